"""Fourier transforms. The case that spectrograms need has a kernel, which transforms eight frames at once."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from feedline.core import arguments, buffers, dim
from feedline.core.dim import Dim
from feedline.core.errors import GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, read_only
from feedline.core.simd import Lanes, load, routine, shuffle, store
from feedline.core.spec import Spec
from feedline.graph.dispatch import unsupported
from feedline.graph.node import Node
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.common.along import AlongAxis, plain_layout
from feedline.ops.common.checks import as_axis

Point: TypeAlias = tuple[Lanes, Lanes]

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
            if frames.shape[1] < points:
                frames = read_only(np.pad(frames, [(0, 0), (0, points - frames.shape[1])]))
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
        if isinstance(n, Dim):  # NumPy itself takes this call.
            raise unsupported(f"np.fft.{function.__name__} of {n} points")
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


def _point(address: Lanes) -> Point:
    return load(address, "float64", _FRAMES), load(address + _POINT // 2, "float64", _FRAMES)


def _put(address: Lanes, real: Lanes, imag: Lanes) -> None:
    store(address, real)
    store(address + _POINT // 2, imag)


def _turned(real: Lanes, imag: Lanes, root: Lanes) -> Point:
    cos, sin = load(root, "float64"), load(root + 8, "float64")
    return real * cos - imag * sin, real * sin + imag * cos


def _butterfly(first: Point, second: Point, root: Lanes) -> tuple[Point, Point]:
    (a, b), (c, d) = first, _turned(*second, root)
    return (a + c, b + d), (a - c, b - d)


@routine
def _one_stage(at: Lanes, gap: Lanes, root: Lanes) -> None:
    for index, point in enumerate(_butterfly(_point(at), _point(at + gap), root)):
        _put(at + gap * index, *point)


@routine
def _two_stages(at: Lanes, gap: Lanes, root: Lanes, next_root: Lanes, quarter_turn: Lanes) -> None:
    """Four points go through two stages in registers, which halves the traffic to memory."""
    points = [_point(at + gap * index) for index in range(4)]
    low, high = _butterfly(points[0], points[1], root), _butterfly(points[2], points[3], root)
    for side in (0, 1):
        for index, point in enumerate(_butterfly(low[side], high[side], next_root + quarter_turn * side)):
            _put(at + gap * (side + 2 * index), *point)


def _transposed(vectors: list[Lanes]) -> list[Lanes]:
    halves = [[at + side for at in range(start, start + 4) for side in (0, 8)] for start in (0, 4)]
    for _ in range(3):
        vectors = [shuffle(vectors[at], vectors[at + 4], lanes) for at in range(4) for lanes in halves]
    return vectors


@routine
def _take_samples(work: Lanes, order: Lanes, source: Lanes, stride: Lanes, last: Lanes) -> None:
    """Eight samples of each frame become four points. Spare lanes repeat the `last` frame."""
    frames = [load(source + last.minimum(lane) * stride, "float32", 8) for lane in range(_FRAMES)]
    for index, samples in enumerate(_transposed(frames)):
        point = work + load(order + index // 2 * 8, "int64") * _POINT
        store(point + index % 2 * (_POINT // 2), samples.astype("float64"))


@routine
def _give_bins(points: Lanes, target: Lanes, stride: Lanes, last: Lanes) -> None:
    """Four points become four bins of each frame."""
    parts = [part.astype("float32") for index in range(4) for part in _point(points + index * _POINT)]
    for lane, bins in enumerate(_transposed(parts)):
        store(target + last.minimum(lane) * stride, bins)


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
    source_stride, target_stride = 4 * frames.shape[1], 4 * out.shape[1]
    for first in range(0, frames.shape[0], _FRAMES):
        last = min(_FRAMES, frames.shape[0] - first) - 1
        source, target = address_of(frames) + first * source_stride, address_of(out) + first * target_stride
        for point in range(0, half, 4):
            _take_samples(base, address_of(order) + 8 * point, source + 8 * point, source_stride, last)
        span = 1
        while 4 * span <= half:
            turn = half // span * 8
            for start in range(0, half, 4 * span):
                for step in range(span):
                    at = base + (start + step) * _POINT
                    _two_stages(at, span * _POINT, root + 2 * step * turn, root + step * turn, 8 * half)
            span *= 4
        for step in range(half - span):
            _one_stage(base + step * _POINT, span * _POINT, root + step * 32)
        for index in range(1, half // 2 + 1):
            _untangle(base + index * _POINT, base + (half - index) * _POINT, root + index * 16)
        for point in range(0, half, 4):
            _give_bins(base + point * _POINT, target + 8 * point, target_stride, last)
        for lane in range(last + 1):  # The first point holds the first and the last bin, which are real.
            bins, even, odd = out[first + lane], work[0, 0, lane], work[0, 1, lane]
            bins[0], bins[1], bins[2 * half], bins[2 * half + 1] = even + odd, 0, even - odd, 0
