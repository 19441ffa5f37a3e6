"""Fourier transforms. The case that spectrograms need has a kernel, which transforms eight frames at once."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers, dim
from feedline.core.errors import GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, read_only
from feedline.core.simd import Lanes, load, routine, store
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.along import AlongAxis, plain_layout
from feedline.ops.checks import as_axis

_FRAMES = 8
_POINT = 2 * _FRAMES * 8  # The bytes of one complex point of all frames: real parts, then imaginary ones.
_KERNEL_POINTS = [1 << bits for bits in range(5, 14)]


@dataclass(frozen=True)
class Fourier(AlongAxis):
    function: Callable[..., np.ndarray]
    points: int | None
    norm: str | None

    def infer(self, x: Node) -> Spec:
        shape = list(x.spec.shape)
        points, shape[self.axis] = self._lengths(shape[self.axis])
        if dim.bounds(points)[1] < 1:
            raise ShapeError(f"{x.spec} is too short for np.fft.{self.function.__name__}.")
        if x.spec.dtype.kind == "c" and self.function is np.fft.rfft:
            raise ShapeError(f"np.fft.rfft takes real numbers, not {x.spec}.", "Write np.fft.fft(x).")
        return Spec(self._dtype(x.spec.dtype), shape)

    def compute(self, x: np.ndarray) -> np.ndarray:
        shape = list(x.shape)
        points, shape[self.axis] = self._lengths(shape[self.axis])
        if points < 1:
            problem = f"an axis of {x.shape[self.axis]} is too short for np.fft.{self.function.__name__}."
            raise GuardError(problem, "Give the number of points: n=512", row=0)
        out = buffers.empty(tuple(shape), self._dtype(x.dtype))
        if not x.size:
            return np.zeros_like(out)
        is_usual = (self.function, self.axis, self.norm, x.dtype) == (np.fft.rfft, -1, None, np.float32)
        if is_usual and points in _KERNEL_POINTS:
            frames = read_only(plain_layout(x).reshape(-1, x.shape[-1]))
            work = np.zeros((points // 2, 2, _FRAMES))
            _real_transform(out.view(np.float32).reshape(len(frames), -1), frames, work, *_tables(points))
            return out
        with np.errstate(all="ignore"):
            return self.function(x, points, self.axis, self.norm, out)

    def _lengths(self, size: Any) -> tuple[Any, Any]:
        """The number of points, and the length of the result, for an input of this length."""
        points = self.points or (2 * (size - 1) if self.function is np.fft.irfft else size)
        return points, points // 2 + 1 if self.function is np.fft.rfft else points

    def _dtype(self, given: np.dtype) -> np.dtype:
        if self.function is np.fft.irfft:
            return np.result_type(np.empty(0, given).real.dtype, 1.0)
        return np.result_type(given, 1j)


def _register(function: Callable[..., np.ndarray]) -> None:
    def transform(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Tensor:
        x, points = as_tensor(a), None if n is None else arguments.integer("n", n, 1)
        norm = arguments.choice("norm", norm, (None, "backward", "ortho", "forward"))
        return apply(Fourier(as_axis(axis, x.spec) - x.ndim, function, points, norm), x)

    transform.__name__ = function.__name__
    implements(function)(transform)


for _function in (np.fft.rfft, np.fft.irfft, np.fft.fft, np.fft.ifft):
    _register(_function)


@functools.cache
def _tables(points: int) -> tuple[np.ndarray, np.ndarray]:
    """The roots of unity of half a turn, and the numbers below `points / 2` with their bits reversed."""
    order = np.zeros(1, np.int64)
    while order.size < points // 2:
        order = np.concatenate([2 * order, 2 * order + 1])
    return np.exp(-2j * np.pi * np.arange(points // 2) / points), order


def _point(address: Lanes) -> tuple[Lanes, Lanes]:
    return load(address, "float64", _FRAMES), load(address + _POINT // 2, "float64", _FRAMES)


def _put(address: Lanes, real: Lanes, imag: Lanes) -> None:
    store(address, real)
    store(address + _POINT // 2, imag)


def _turned(real: Lanes, imag: Lanes, root: Lanes) -> tuple[Lanes, Lanes]:
    cos, sin = load(root, "float64"), load(root + 8, "float64")
    return real * cos - imag * sin, real * sin + imag * cos


@routine
def _butterfly(first: Lanes, second: Lanes, root: Lanes) -> None:
    (a, b), (c, d) = _point(first), _turned(*_point(second), root)
    _put(first, a + c, b + d)
    _put(second, a - c, b - d)


@routine
def _untangle(low: Lanes, high: Lanes, root: Lanes) -> None:
    """Two mirrored bins of the real signal, from those of its even samples plus i times its odd ones."""
    (a, b), (c, d) = _point(low), _point(high)
    even_real, even_imag = (a + c) * 0.5, (b - d) * 0.5
    odd_real, odd_imag = _turned((b + d) * 0.5, (c - a) * 0.5, root)
    _put(high, even_real - odd_real, odd_imag - even_imag)
    _put(low, even_real + odd_real, even_imag + odd_imag)


@kernel
def _real_transform(
    out: np.ndarray, frames: np.ndarray, work: np.ndarray, roots: np.ndarray, order: np.ndarray
) -> None:
    """A radix-2 transform of half the length. Like NumPy's, it computes in float64 and rounds once."""
    half, base, root = order.size, address_of(work), address_of(roots)
    samples, points = min(frames.shape[1], 2 * half), work.reshape(-1)
    for first in range(0, frames.shape[0], _FRAMES):
        last = frames.shape[0] - 1 - first  # Spare lanes repeat the last frame.
        for sample in range(2 * half):
            to = (2 * order[sample >> 1] + (sample & 1)) * _FRAMES
            for lane in range(_FRAMES):
                value = (
                    frames[np.uint64(first + min(lane, last)), np.uint64(sample)] if sample < samples else 0
                )
                points[np.uint64(to + lane)] = value
        span = 1
        while span < half:
            turn = half // span * 16
            for start in range(0, half, 2 * span):
                for step in range(span):
                    at = base + (start + step) * _POINT
                    _butterfly(at, at + span * _POINT, root + step * turn)
            span *= 2
        for index in range(1, half // 2 + 1):
            _untangle(base + index * _POINT, base + (half - index) * _POINT, root + index * 16)
        for lane in range(min(_FRAMES, last + 1)):
            row, even, odd = np.uint64(first + lane), points[lane], points[lane + _FRAMES]
            for place in range(2, 2 * half):
                out[row, np.uint64(place)] = points[np.uint64(place * _FRAMES + lane)]
            out[row, 0], out[row, 1], out[row, 2 * half], out[row, 2 * half + 1] = (
                even + odd,
                0,
                even - odd,
                0,
            )
