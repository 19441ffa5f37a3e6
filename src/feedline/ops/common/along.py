"""What ops that work along some axes share, above all running on ragged rows at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, share_items
from feedline.core.errors import DataError
from feedline.core.kernel import inline_kernel
from feedline.core.memory import copy_bytes
from feedline.graph.op import Op


class Flat(NamedTuple):
    """Ragged rows as arrays: the leading axes, which vary, are merged with the axis of rows."""

    arrays: list[np.ndarray]
    leading: np.ndarray  # Each row's sizes on those axes.
    counts: np.ndarray  # How much of the merged axis each row takes.

    def run(self, compute: Callable[..., np.ndarray], items: Column | None) -> RaggedColumn:
        try:
            out = compute(*self.arrays)
        except DataError as error:
            error.row = int(self.counts.cumsum().searchsorted(error.row or 0, "right"))
            raise
        rows, lead = self.leading.shape
        shapes = np.empty((rows, lead + out.ndim - 1), np.int64)
        shapes[:, :lead], shapes[:, lead:] = self.leading, out.shape[1:]
        starts = (self.counts.cumsum() - self.counts) * math.prod(out.shape[1:])
        return RaggedColumn(np.ravel(out), shapes, starts, items)


class OnLastAxes(Op):
    """An op on the last `core` axes of its inputs, which agree on the axes before those.

    `compute` counts axes from the end, so it cannot tell the other axes from rows. When only those vary,
    as in `boxes[n, 4].max(axis=1)`, ragged rows are computed in one call.
    """

    @property
    def core(self) -> int:
        raise NotImplementedError

    def run_ragged(self, *columns: Any) -> Column:
        """The result when the core axes vary too."""
        return Op.run(self, *columns)

    def run(self, *columns: Column) -> Column:
        if all(column.is_uniform for column in columns):
            return Op.run(self, *columns)
        shared = share_items(columns)
        shapes = [column.shapes for column in shared]
        lead = shapes[0].shape[1] - self.core
        if any((each[:, lead:] != each[0, lead:]).any() for each in shapes):
            return self.run_ragged(*shared)
        counts = shapes[0][:, :lead].prod(axis=1)
        if not (total := counts.sum()):
            return Op.run(self, *shared)
        arrays = [c.packed().values.reshape(total, *s[0, lead:]) for c, s in zip(shared, shapes, strict=True)]
        return Flat(arrays, shapes[0][:, :lead], counts).run(self.compute, shared[0].items)


@dataclass(frozen=True)
class AlongAxis(OnLastAxes):
    axis: int  # Counted from the end.

    @property
    def core(self) -> int:
        return -self.axis


def plain_layout(x: np.ndarray) -> np.ndarray:
    """`x` in C order and aligned. The order in which NumPy adds floats follows the layout."""
    return x if x.flags.c_contiguous and x.flags.aligned else x.copy()


def runs_of(column: Column) -> RaggedColumn:
    """`column.ragged()`, but a constant's one row is not written out for every element."""
    if isinstance(column, DenseColumn) and not column.values.strides[0]:
        starts = np.zeros(column.rows, np.int64)
        return RaggedColumn(np.ravel(column.values[:1]), column.shapes, starts, column.items)
    return column.ragged()


def padded_vectors(column: Column, *, largest: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows of rank 1 as a matrix, filled up with the dtype's largest or least value, and the mask of theirs.

    Gives None for other rows, and where the matrix would be mostly filling.
    """
    sizes, dtype = column.sizes, column.values.dtype
    if column.shapes.shape[1] != 1 or dtype.kind not in "biuf" or sizes.max() > 4 * sizes.mean() + 16:
        return None
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (False, True)
    valid = np.arange(sizes.max()) < sizes[:, None]
    values = np.full(valid.shape, ((-np.inf, np.nan) if dtype.kind == "f" else ends)[largest], dtype)
    values[valid] = column.packed().values
    return values, valid


@inline_kernel
def copy_value(to: int, at: int, width: int) -> None:
    """`copy_bytes`, as a single move for the common widths."""
    if width == 8:
        copy_bytes(to, at, 8)
    elif width == 4:
        copy_bytes(to, at, 4)
    elif width == 1:
        copy_bytes(to, at, 1)
    else:
        copy_bytes(to, at, width)
