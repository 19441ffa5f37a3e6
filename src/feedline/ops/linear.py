"""Linear maps: matrix products and Fourier transforms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers, dim
from feedline.core.errors import GuardError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor, unsupported
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.along import one_axis, plain_layout
from feedline.ops.broadcasting import broadcast, broadcast_shape
from feedline.ops.elementwise import promoted
from feedline.ops.ordering import AlongAxis


@dataclass(frozen=True)
class MatMul(Op):
    """Each element is a product of its own: merging rows into one matrix would change the rounding."""

    def infer(self, a: Node, b: Node) -> Spec:
        stack = broadcast_shape([a.spec, b.spec], "np.matmul", core=2)
        return Spec(a.spec.dtype, [*stack, a.spec.shape[-2], b.spec.shape[-1]])

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rows, rank = len(a), max(a.ndim, b.ndim)
        a, b = (plain_layout(x if x.strides[0] else x[:1]) for x in (a, b))
        if np.may_share_memory(a, b):  # NumPy would see x @ x.T, and switch to another routine.
            b = b.copy()
        a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (a, b))
        shape = (rows, *np.broadcast_shapes(a.shape[1:-2], b.shape[1:-2]), a.shape[-2], b.shape[-1])
        with np.errstate(all="ignore"):
            return np.matmul(a, b, out=buffers.empty(shape, a.dtype))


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


@implements(np.matmul)
def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = promoted("np.matmul", x1, x2)
    purpose = f"cannot multiply the matrices {as_tensor(x1).spec} and {as_tensor(x2).spec}"
    if not (a.ndim and b.ndim):
        raise ShapeError(f"{purpose}: one is a scalar.", "Write a * b.")
    a = expect(a, [None] * (a.ndim - 1) + [b.shape[-min(b.ndim, 2)]], purpose)
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    product = apply(MatMul(), *broadcast([left, right], "np.matmul", core=2))
    if min(a.ndim, b.ndim) > 1:
        return product
    return product[..., slice(None) if a.ndim > 1 else 0, slice(None) if b.ndim > 1 else 0]


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = Tensor(as_tensor(a).node), Tensor(as_tensor(b).node)
    if a.ndim > 1 and b.ndim > 2:
        raise unsupported(f"np.dot of {a.spec} and {b.spec}", "For stacks of matrices, write a @ b.")
    return matmul(a, b) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    return as_tensor(a).flatten()[:, None] * as_tensor(b).flatten()


def _register(function: Callable[..., np.ndarray]) -> None:
    def transform(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Tensor:
        x, points = as_tensor(a), None if n is None else arguments.integer("n", n, 1)
        norm = arguments.choice("norm", norm, (None, "backward", "ortho", "forward"))
        return apply(Fourier(one_axis(axis, x.spec) - x.ndim, function, points, norm), x)

    transform.__name__ = function.__name__
    implements(function)(transform)


for _function in (np.fft.rfft, np.fft.irfft, np.fft.fft, np.fft.ifft):
    _register(_function)
