"""Giving the same values, in the same order, another shape."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import dim
from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.dispatch import unsupported
from feedline.graph.lengths import lengths
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements, may_share, view
from feedline.ops.common.checks import as_sequence

_ADVICE = "Check the sizes, and the dtype that the bytes are decoded as."
_BYTES_ADVICE = "A byte string is one value. Decode it first: fl.decode_raw(x, 'uint8').reshape(...)"


@dataclass(frozen=True)
class Reshape(Op):
    """Its inputs are the values, and the sizes that `shape` gives as `Dim`s. One size may be -1."""

    shape: tuple[Size, ...]
    takes = "bytes"

    def infer(self, x: Node, *sizes: Node) -> Spec:
        total, given = math.prod(x.spec.shape), math.prod(size for size in self.shape if size != -1)
        advice = _BYTES_ADVICE if x.spec.is_bytes and not x.spec.rank else _ADVICE
        if -1 not in self.shape:
            if dim.equal(total, given) is False:
                held = "1 value is" if total == 1 else f"{total} values are"
                problem = f"cannot reshape {x.spec} to {list(self.shape)}: {held} not {given}."
                raise ShapeError(problem, advice)
            dim.refuse_fixed_batch(total, given)
            return Spec(x.spec.dtype, self.shape)
        if given == 0 or dim.equal(total % given, 0) is False:
            problem = (
                f"cannot reshape {x.spec} to {list(self.shape)}: {given} does not divide {total} values."
            )
            raise ShapeError(problem, advice)
        return Spec(x.spec.dtype, [total // given if size == -1 else size for size in self.shape])

    def run(self, x: Column, *sizes: Column) -> Column:
        if not sizes and x.is_uniform:
            total = x.values[0].size if isinstance(x, DenseColumn) else math.prod(x.shapes[0].tolist())
            shape = self._fitted(total, list(self.shape), 0)
            if isinstance(x, DenseColumn):
                return DenseColumn(x.values.reshape(x.rows, *shape), x.items)
            shapes = np.ndarray((x.rows, len(shape)), np.int64, np.array(shape, np.int64), strides=(0, 8))
        else:
            shapes = self._shapes(x.sizes, sizes)
        return replace(x.ragged(), shapes=shapes)

    def _shapes(self, totals: np.ndarray, sizes: tuple[Column, ...]) -> np.ndarray:
        shapes, traced = np.empty((len(totals), len(self.shape)), np.int64), iter(sizes)
        for axis, size in enumerate(self.shape):
            shapes[:, axis] = next(traced).dense().values if isinstance(size, Dim) else size
        given = abs(shapes.prod(axis=1, dtype=np.float64))  # Integers could wrap around to the right count.
        free = -1 in self.shape
        wrong = (given == 0) | (totals % given.clip(1) != 0) if free else given != totals
        if wrong.any():
            row = int(wrong.argmax())
            self._fitted(int(totals[row]), shapes[row].tolist(), row)
        if free:
            shapes[:, self.shape.index(-1)] = totals // given
        return shapes

    def _fitted(self, total: int, shape: list[Any], row: int) -> list[int]:
        given = abs(math.prod(shape))
        if given and total % given == 0 if -1 in shape else total == given:
            return [total // given if size == -1 else size for size in shape]
        named = f"{list(self.shape)} = " if any(isinstance(size, Dim) for size in self.shape) else ""
        needs = f"{'a multiple of ' * (-1 in shape)}{given:,}"
        problem = f"cannot reshape {total:,} values to {named}{shape}, which takes {needs}."
        raise GuardError(problem, _ADVICE, row=row)


@implements(np.reshape, views=True)
def reshape(x: Any, shape: Any, order: str = "C") -> Tensor:
    x = as_tensor(x)
    if order == "F":
        return reshape(x.T, as_sequence("shape", shape)[::-1]).T
    if order != "C":
        raise unsupported(f"order={order!r}", "A traced array has no layout in memory: use 'C' or 'F'.")
    sizes = [
        None if _is_free(size) else as_size(size, "a size in reshape") for size in as_sequence("shape", shape)
    ]
    if sum(size is None for size in sizes) > 1:
        raise ArgumentError("reshape can work out only one size, but several are -1.")
    wanted: Any = tuple(-1 if size is None else size.node.size for size in sizes)
    if wanted == x.spec.shape or (wanted == (-1,) and x.ndim == 1):
        return x
    traced = [size for size in sizes if size is not None and isinstance(size.node.size, Dim)]
    if x.place.is_contiguous or (x.ndim == 1 and len(wanted) > 1):
        return view(Reshape(wanted), x, *traced, put=_shaped_like, is_contiguous=True)
    return may_share(apply(Reshape(wanted), x, *traced), x)


@implements(np.ravel, views=True)
def ravel(x: Any, order: str = "C") -> Tensor:
    x = as_tensor(x)
    return reshape(x, -1, order) if x.place.is_contiguous else may_share(reshape(x, -1, order).copy(), x)


@implements(np.ndarray.flat, views=True)
def flat(x: Tensor) -> Tensor:
    return view(Reshape((-1,)), x, put=_shaped_like, is_contiguous=False)


def _shaped_like(base: Node, values: Node) -> Node:
    known = lengths(base)
    sizes = [Tensor(known[size]) for size in base.spec.shape if isinstance(size, Dim)]
    return apply(Reshape(base.spec.shape), Tensor(values), *sizes).node


def _is_free(size: Any) -> bool:
    value = size.node.value if isinstance(size, Tensor) else size
    return isinstance(value, int | np.integer | np.ndarray) and np.array_equal(value, -1)
