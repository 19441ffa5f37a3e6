"""NumPy's broadcasting, on specs and on columns.

Only a size that is known to be at most 1 is stretched. Any other has to equal the sizes that it meets.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import dim
from feedline.core.column import Column
from feedline.core.dim import Dim, Size
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor
from feedline.ops.common.along import Flat
from feedline.ops.common.checks import given_at_most, plain_size
from feedline.ops.window.axes import whole
from feedline.ops.window.building import move

_SHORT_LOOP = 16  # NumPy is slow when the last axis is shorter than this and cannot merge with the next.
_LONGEST_PATTERN = 1 << 14


def broadcast_shape(specs: Sequence[Spec], name: str = "this op", core: int = 0) -> list[Size]:
    """The shape that `specs` broadcast to, leaving out their last `core` axes."""
    shapes = [spec.shape[: spec.rank - core] for spec in specs]
    result: list[Size] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1] or [1]
        merged: Size | None = sizes[0]
        for size in sizes[1:]:
            merged = None if merged is None else dim.unify(merged, size)
        if merged is None:
            clash = " and ".join(map(str, dict.fromkeys(sizes)))
            raise ShapeError(
                f"{_purpose(specs, name)}: the sizes {clash} meet on axis {axis - core}.",
                "Shapes line up from the right, and each pair of sizes must be equal or have a 1.\n"
                "Add an axis where one is missing: x[:, None]",
            )
        result.append(merged)
    return result


def broadcast(tensors: Sequence[Tensor], name: str, core: int = 0) -> list[Tensor]:
    """The same tensors, with a guard on each size that is not yet known to fit the others."""
    specs = [x.spec for x in tensors]
    if any(spec.is_nested for spec in specs):  # Applying the op says what to do with these.
        return list(tensors)
    tensors = [_stretched_to(x, tensors, core, name) for x in tensors]
    result = broadcast_shape([x.spec for x in tensors], name, core)

    @functools.cache
    def value(axis: int) -> Any:
        holders = (x for x in tensors if x.ndim - core >= -axis and x.spec.shape[axis - core] == result[axis])
        return next(holders).shape[axis - core]

    def checked(x: Tensor) -> Tensor:
        sizes = enumerate(x.spec.shape[: x.ndim - core], core - x.ndim)
        wanted = [None if size in (1, result[axis]) else value(axis) for axis, size in sizes]
        return expect(x, wanted, _purpose(specs, name))

    return [checked(x) for x in tensors]


def stretched(x: Tensor, axis: int, size: Any, purpose: str) -> Tensor:
    """`x[:1]` of an unknown length has one entry, which is repeated to `size`, or none, which must fit."""
    if not _is_one_or_none(x.spec.shape[axis]) or plain_size(size) == 1 or _is_one_or_none(plain_size(size)):
        return x
    size = given_at_most(size, (np.minimum(size, 1), x.shape[axis]), f"{purpose}: axis {axis} is empty.")
    axes = whole(x.ndim)
    axes[axis] = axes[axis].take(0, size, 0)
    return move("broadcast_to", x, axes, read_only=True)


def aligned(arrays: Sequence[np.ndarray]) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The shape that columns' values broadcast to, and the values with that rank."""
    shape = arrays[0].shape
    if all(x.shape == shape for x in arrays):
        return shape, list(arrays)
    rank = max(x.ndim for x in arrays)
    arrays = [x[(slice(None), *[None] * (rank - x.ndim))] for x in arrays]
    shape = np.broadcast(*arrays).shape
    return shape, [_lengthened(x, shape) for x in arrays]


def flattened(columns: Sequence[Column]) -> Flat | None:
    """Ragged columns for one NumPy call, unless one is stretched along just some of the axes that vary."""
    is_ragged = [not column.is_uniform for column in columns]
    ragged = list(itertools.compress(columns, is_ragged))
    model = ragged[0].shapes
    rank = lead = model.shape[1]
    while lead > 1 and all(c.shapes.shape[1] == rank and _is_fixed(c.shapes[:, lead - 1]) for c in ragged):
        lead -= 1
    counts = model[:, 0] if lead == 1 else model[:, :lead].prod(axis=1)
    total, arrays = counts.sum(), []
    for column, varies in zip(columns, is_ragged, strict=True):
        own = column.row(0).shape
        if varies and len(own) == rank and column.shapes[:, :lead].tobytes() == model[:, :lead].tobytes():
            arrays.append(column.packed().values.reshape(total, *own[lead:]))
        elif not varies and len(own) <= rank and set((own := (1,) * (rank - len(own)) + own)[:lead]) == {1}:
            values = column.dense().values
            values = values.repeat(counts, axis=0) if values.strides[0] else values[:1]
            arrays.append(values.reshape(len(values), *own[lead:]))
        else:
            return None
    return Flat(arrays, model[:, :lead], counts)


def _stretched_to(x: Tensor, tensors: Sequence[Tensor], core: int, name: str) -> Tensor:
    for axis in range(-x.ndim, -core):
        for other in tensors if _is_one_or_none(x.spec.shape[axis]) else ():
            if other.ndim >= -axis:
                x = stretched(x, axis, other.shape[axis], _purpose([each.spec for each in tensors], name))
    return x


def _is_one_or_none(size: Size) -> bool:
    return isinstance(size, Dim) and dim.bounds(size)[1] <= 1


def _is_fixed(sizes: np.ndarray) -> bool:
    return sizes.tobytes() == sizes[:1].tobytes() * len(sizes)


def _lengthened(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A constant for each channel, written out along the next axis too, to lengthen NumPy's inner loop."""
    is_constant = len(x) == 1 or x.strides[0] == 0
    if is_constant and x.ndim > 2 and 1 < x.shape[-1] == x[:1].size < _SHORT_LOOP:
        pattern = (*x.shape[:-2], *shape[-2:])[1:]
        if shape[-2] * shape[-1] <= _LONGEST_PATTERN:
            return np.ascontiguousarray(np.broadcast_to(x[:1], (1, *pattern)))
    return x


def _purpose(specs: Sequence[Spec], name: str) -> str:
    return f"{name} cannot broadcast {' with '.join(str(spec) for spec in specs if spec.rank)}"
