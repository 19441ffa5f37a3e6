"""`fl.Ragged`, and the way from columns to the values that users hold."""

import ctypes
import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn, entries, trim_items
from feedline.core.errors import ArgumentError, public
from feedline.core.fitting import Fitted, common_spec, to_column
from feedline.core.spec import BYTES, Spec


class Ragged(Fitted, Sequence[Any]):
    """Arrays of one dtype and rank whose shapes differ. It indexes like a list of them.

    `Ragged([[1, 2, 3], [4]])` makes one. `ragged_batch` and nested features give them.
    """

    @public
    def __init__(self, rows: Sequence[Any]) -> None:
        if not np.iterable(rows):
            raise ArgumentError(f"Ragged takes a list of arrays, not {rows!r}.")
        self.row_spec = common_spec(rows)
        self.column = to_column(rows, self.row_spec)

    @classmethod
    def wrap(cls, column: Column, row_spec: Spec) -> "Ragged":
        ragged = object.__new__(cls)
        ragged.column, ragged.row_spec = column, row_spec
        return ragged

    @property
    def dtype(self) -> np.dtype:
        return self.row_spec.dtype

    @property
    def spec(self) -> Spec:
        return self.row_spec.nested_in(len(self))

    @property
    def shapes(self) -> np.ndarray:
        """Each row's shape, as `int64[rows, rank]`."""
        return self.column.shapes

    @property
    def lengths(self) -> np.ndarray:
        """Each row's length."""
        return self.column.shapes[:, 0]

    @property
    def values(self) -> Any:
        """All rows flattened and joined: an array, or a `Ragged` if the rows are themselves ragged."""
        flat = self.column.packed()
        spec = self.row_spec.with_outer([None])
        return to_values(DenseColumn(flat.values[None], flat.items), spec)[0]

    def to_padded(self, fill: Any = 0) -> np.ndarray:
        """One array, with each row padded at its end to the largest size on each axis."""
        rows = [row.to_padded(fill) if isinstance(row, Ragged) else np.asarray(row) for row in self]
        shape = np.max([row.shape for row in rows] or [(0,) * self.row_spec.rank], axis=0).astype(int)
        out = np.full((len(rows), *shape), (fill or b"") if self.dtype == BYTES else fill, self.dtype)
        for index, row in enumerate(rows):
            out[index, ...][tuple(slice(size) for size in row.shape)] = row
        return out

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def __len__(self) -> int:
        return self.column.rows

    def __iter__(self) -> Iterator[Any]:
        return iter(to_values(self.column, self.row_spec))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index):
            return Ragged.wrap(self.column.take(np.arange(len(self))[index]), self.row_spec)
        row = range(len(self))[operator.index(index)]
        return to_values(self.column.take(slice(row, row + 1)), self.row_spec)[0]

    def __repr__(self) -> str:
        shown = ", ".join(" ".join(str(row).split()) for row in self[:4])
        return f"Ragged({self.spec}: {shown}{', ...' * (len(self) > 4)})"


class String(np.ndarray):
    """One byte string: an object array of rank 0, on which `bytes(x)`, `==` and its methods also work.

    On a plain one, `bytes(x)` and `io.BytesIO(x)` would give the bytes of a pointer, in silence.
    """

    def __bytes__(self) -> bytes:
        return self.item()

    def __buffer__(self, flags: int) -> memoryview:
        return np.asarray(self).data if self.ndim else memoryview(self.item())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(bytes, name):
            raise AttributeError(f"a byte string has no attribute {name!r}")
        return getattr(self.item(), name)

    def __eq__(self, other: Any) -> Any:
        return np.bool(self.item() == other) if isinstance(other, bytes) else np.asarray(self) == other

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


if sys.version_info < (3, 12):  # It ignores `__buffer__`. Without `tp_as_buffer`, such a use is a TypeError.
    _slots = (ctypes.c_size_t * 22).from_address(id(String))
    if _slots[21] == String.__flags__:  # The next slot, which confirms the layout.
        _slots[20] = 0


def to_values(column: Column, spec: Spec) -> Sequence[Any]:
    """Each row as users see it: an array (at rank 0, a NumPy scalar or a `String`), or a `Ragged`."""
    if spec.is_nested:
        return [_nested(column.row(row), column, spec) for row in range(column.rows)]
    if spec.is_bytes:
        column = trim_items(column)
        strings = _strings(entries(column)).reshape(column.values.shape)
        if not spec.rank:
            return [strings[row, ...].view(String) for row in range(column.rows)]
        column = replace(column, values=strings, items=None)
    if isinstance(column, DenseColumn) or not spec.rank:
        return list(column.dense().values)
    values, runs = column.values, zip(column.starts.tolist(), column.sizes.tolist(), strict=True)
    rows = [values[start : start + size] for start, size in runs]
    return rows if spec.rank == 1 else list(map(np.ndarray.reshape, rows, column.shapes.tolist()))


def _nested(numbers: np.ndarray, column: Column, spec: Spec) -> Ragged:
    assert column.items is not None
    if numbers.ndim == 1:
        return Ragged.wrap(column.items.take(numbers), spec.item())
    return Ragged.wrap(DenseColumn(numbers, column.items), spec.with_outer(spec.outer[1:]))


def _strings(items: Column) -> np.ndarray:
    packed = items.packed()
    data, edges = packed.values.data, [*packed.starts.tolist(), packed.values.size]
    return np.fromiter((data[a:b].tobytes() for a, b in itertools.pairwise(edges)), object, packed.rows)
