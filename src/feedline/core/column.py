"""Columns: one leaf of many elements, stored so that work is done on all rows at once.

A column is dense (`[rows, ...]`) or ragged (flat values, and a shape for each row). Which of the two
says nothing about the spec: rows of one shape may lie scattered in a read buffer, as a ragged column.

Byte strings, and the rows inside an `fl.Ragged`, are kept in a second column, `items`. The values are
then row numbers in `items`, so that whatever moves numbers around moves these too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core import buffers
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, copy_bytes, read_only

Rows: TypeAlias = np.ndarray | slice


@dataclass(slots=True)
class DenseColumn:
    values: np.ndarray  # [rows, ...], with any strides. A constant repeats one row with stride 0.
    items: "Column | None" = None

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def shapes(self) -> np.ndarray:
        return np.full((self.rows, self.values.ndim - 1), self.values.shape[1:], np.int64)

    @property
    def sizes(self) -> np.ndarray:
        return np.full(self.rows, self.values[:1].size, np.int64)

    @property
    def is_uniform(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + _item_bytes(self.items, self.values.size)

    def row(self, index: int) -> np.ndarray:
        return self.values[index, ...]

    def take(self, rows: Rows) -> "DenseColumn":
        if isinstance(rows, slice):
            return DenseColumn(self.values[rows], self.items)
        shape = (len(rows), *self.values.shape[1:])
        if self.values.strides[0] == 0 and self.rows:
            return DenseColumn(np.broadcast_to(self.values[0], shape), self.items)
        if not self.values.flags.c_contiguous:  # `np.take` would first copy all of it.
            return DenseColumn(self.values[rows], self.items)
        # With any mode but "clip", NumPy fills a buffer of its own and copies that to `out`.
        return DenseColumn(
            self.values.take(rows, 0, buffers.empty(shape, self.values.dtype), "clip"), self.items
        )

    def read_only(self) -> "DenseColumn":
        return DenseColumn(read_only(self.values), self.items and self.items.read_only())

    def dense(self) -> "DenseColumn":
        return self

    def ragged(self) -> "RaggedColumn":
        shapes, size = self.shapes, self.values[:1].size
        flat = np.ascontiguousarray(self.values).reshape(-1)
        return RaggedColumn(flat, shapes, np.arange(self.rows) * size, self.items)

    def packed(self) -> "RaggedColumn":
        return self.ragged()


@dataclass(slots=True)
class RaggedColumn:
    values: np.ndarray  # Flat and contiguous. Rows may lie anywhere in it, and may overlap.
    shapes: np.ndarray  # int64[rows, rank]
    starts: np.ndarray  # int64[rows]: where each row begins in `values`.
    items: "Column | None" = None

    @classmethod
    def of(cls, values: np.ndarray, shapes: np.ndarray, items: "Column | None" = None) -> "RaggedColumn":
        """Rows that lie back to back in `values`. For rows of rank 1, `shapes` may be their lengths."""
        shapes = shapes[:, None] if shapes.ndim == 1 else shapes
        sizes = _products(shapes)
        return cls(values, shapes, sizes.cumsum() - sizes, items)

    @property
    def rows(self) -> int:
        return len(self.starts)

    @property
    def sizes(self) -> np.ndarray:
        """How many values each row has."""
        return _products(self.shapes)

    @property
    def is_uniform(self) -> bool:
        return self.shapes.tobytes() == self.shapes[:1].tobytes() * self.rows

    @property
    def nbytes(self) -> int:
        count = int(self.sizes.sum())
        return count * self.values.itemsize + self.starts.nbytes + _item_bytes(self.items, count)

    def row(self, index: int) -> np.ndarray:
        start, shape = self.starts[index], self.shapes[index]
        return self.values[start : start + (shape[0] if len(shape) == 1 else shape.prod())].reshape(shape)

    def take(self, rows: Rows) -> "RaggedColumn":
        """Those rows, without copying any values."""
        return RaggedColumn(self.values, self.shapes[rows], self.starts[rows], self.items)

    def read_only(self) -> "RaggedColumn":
        return RaggedColumn(
            read_only(self.values), self.shapes, self.starts, self.items and self.items.read_only()
        )

    def dense(self) -> DenseColumn:
        """The same rows as one array. They must be uniform."""
        shape = self.shapes[0] if self.rows else np.zeros(self.shapes.shape[1], np.int64)
        return DenseColumn(self.packed().values.reshape(self.rows, *shape), self.items)

    def ragged(self) -> "RaggedColumn":
        return self

    def packed(self) -> "RaggedColumn":
        """The same rows, back to back and with nothing else in `values`. Copies only if they are not."""
        sizes = self.sizes
        starts = sizes.cumsum() - sizes
        first, total = (self.starts[0], starts[-1] + sizes[-1]) if self.rows else (0, 0)
        if (self.starts - first).tobytes() == starts.tobytes():
            return RaggedColumn(self.values[first : first + total], self.shapes, starts, self.items)
        values = buffers.empty(total, self.values.dtype)
        copy_runs(values, starts, self.values, self.starts, sizes)
        return RaggedColumn(values, self.shapes, starts, self.items)


Column: TypeAlias = DenseColumn | RaggedColumn


def concatenate(columns: Sequence[Column]) -> Column:
    """The rows of all `columns`, in turn."""
    columns = [column for column in columns if column.rows] or columns[:1]
    if len(columns) == 1:
        return columns[0]
    columns = share_items(columns)
    first = columns[0]
    if all(isinstance(c, DenseColumn) and c.values.shape[1:] == first.values.shape[1:] for c in columns):
        out = buffers.empty((sum(c.rows for c in columns), *first.values.shape[1:]), first.values.dtype)
        return DenseColumn(np.concatenate([c.values for c in columns], out=out), first.items)
    return interleave(columns, np.arange(sum(column.rows for column in columns)))


def interleave(columns: Sequence[Column], places: np.ndarray) -> RaggedColumn:
    """The rows of all `columns`, in one copy. Taken in turn, row `i` goes to `places[i]`."""
    parts = [column.ragged() for column in share_items(columns)]
    first, shapes = parts[0], np.empty((len(places), parts[0].shapes.shape[1]), np.int64)
    shapes[places] = np.concatenate([part.shapes for part in parts])
    joined = RaggedColumn.of(buffers.empty(_products(shapes).sum(), first.values.dtype), shapes, first.items)
    starts, done = joined.starts[places], 0
    for part in parts:
        copy_runs(joined.values, starts[done : done + part.rows], part.values, part.starts, part.sizes)
        done += part.rows
    return joined


def stack(arrays: Sequence[np.ndarray], items: Column | None = None) -> Column:
    """A column with these rows, which have one dtype and one rank. There must be at least one."""
    dtype, shapes = arrays[0].dtype, [array.shape for array in arrays]
    if dtype.hasobject or arrays[0].nbytes > 1 << 16:
        values = np.concatenate(arrays, axis=None)
    else:  # NumPy would give up the GIL for each array, and taking it back costs more than the copy.
        contiguous: list[Any] = [*map(np.ascontiguousarray, arrays)]
        values = np.frombuffer(bytearray().join(contiguous), dtype)
    if shapes.count(shapes[0]) == len(shapes):
        return DenseColumn(values.reshape(len(arrays), *shapes[0]), items)
    return RaggedColumn.of(values, np.array(shapes, np.int64), items)


def share_items(columns: Sequence[Column]) -> list[Column]:
    """The same columns, with all those that have items drawing on one common column of them."""
    if len({id(column.items) for column in columns if column.items is not None}) < 2:
        return list(columns)
    trimmed = [trim_items(column) for column in columns]
    pools = [column.items for column in trimmed if column.items is not None]
    pool, bases = concatenate(pools), iter(np.cumsum([0] + [each.rows for each in pools]))
    return [c if c.items is None else replace(c, values=c.values + next(bases), items=pool) for c in trimmed]


def trim_items(column: Column) -> Column:
    """The same column, with just the items that it uses, in the order that it uses them."""
    if column.items is None:
        return column
    items, column = column.items, column.packed() if isinstance(column, RaggedColumn) else column
    numbers = np.arange(column.values.size).reshape(column.values.shape)
    return replace(column, values=numbers, items=items.take(column.values.reshape(-1)))


def compact(column: Column) -> Column:
    """The same column, holding on to nothing but its own rows: for keeping, or sending elsewhere."""
    column = trim_items(column)
    column = column.packed() if isinstance(column, RaggedColumn) else column
    return replace(column, items=column.items and compact(column.items))


def entries(column: Column) -> Column:
    """The byte strings or nested rows of `column`, one to a row, in order. Byte strings are `uint8[?]`."""
    items = trim_items(column).items
    assert items is not None
    return items


def nest(column: Column) -> DenseColumn:
    """A column of scalars, each standing for one row of `column`: the inverse of `entries`."""
    return DenseColumn(np.arange(column.rows), column)


def copy_runs(
    target: np.ndarray, to: np.ndarray, source: np.ndarray, at: np.ndarray, counts: np.ndarray
) -> None:
    """For each run, `target[to : to + count] = source[at : at + count]`, on flat arrays of one dtype."""
    places = np.array([to, at, counts], np.int64)
    # Always read-only, so that there is one signature to compile.
    _copy_runs(target.view(np.uint8), read_only(source.view(np.uint8)), places, target.itemsize)


@kernel
def _copy_runs(target: np.ndarray, source: np.ndarray, places: np.ndarray, width: int) -> None:
    for run in range(places.shape[1]):
        to, at, count = places[0, run] * width, places[1, run] * width, places[2, run] * width
        if count > 0:
            if min(to, at) < 0 or to + count > target.size or at + count > source.size:
                raise IndexError("a run lies outside its array")
            copy_bytes(address_of(target) + to, address_of(source) + at, count)


def _products(shapes: np.ndarray) -> np.ndarray:
    return shapes[:, 0] if shapes.shape[1] == 1 else shapes.prod(axis=1)


def _item_bytes(items: Column | None, used: int) -> int:
    return 0 if items is None else items.nbytes * used // max(items.rows, 1)
