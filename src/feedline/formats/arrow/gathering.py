"""Taking rows from all over a table of many chunks, which pyarrow would first join."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedline.core.errors import DataError
from feedline.core.gather import gather_runs
from feedline.formats.arrow.kinds import Path, is_list, is_text, is_view, nodes
from feedline.formats.arrow.values import numbers, plain
from feedline.storage import faults


class Chunks:
    """Arrays of one type, which may lie in a mapped file: no byte is read but those of the rows taken."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        while isinstance(arrays[0], pa.ExtensionArray):
            arrays = [each.storage for each in arrays]
        arrays = list(map(plain, arrays)) if is_view(arrays[0].type) else arrays
        self._arrays, self._type = arrays, arrays[0].type
        self._offsets, self._lengths = np.array([(each.offset, len(each)) for each in arrays], np.int64).T
        self._has_gaps = np.array([each.null_count > 0 for each in arrays])
        self._inner: dict[Any, Chunks] = {}

    def take(self, which: np.ndarray, starts: np.ndarray, counts: np.ndarray | None, paths: set[Path]) -> Any:
        """Runs of rows, or single rows, from those chunks. Structs keep only the fields on `paths`."""
        sizes = np.ones_like(starts) if counts is None else counts
        if ((starts < 0) | (sizes < 0) | (sizes > self._lengths[which] - starts)).any():
            raise DataError("the column is damaged: an offset points outside it.", faults.RECOVER)
        kind, total, at = self._type, int(sizes.sum()), starts + self._offsets[which]
        if types.is_null(kind):
            return pa.nulls(total)
        valid = self._valid(*_each(which, at, counts)) if self._has_gaps.any() else None
        mask = None if valid is None else _packed(valid)
        if types.is_struct(kind):
            fields = {}
            for name in sorted({path[0] for path in paths if path and kind.get_field_index(path[0]) >= 0}):
                inner = {path[1:] for path in paths if path[:1] == (name,)}
                fields[name] = self._within(name).take(which, starts, counts, inner)
            struct = pa.struct([(name, each.type) for name, each in fields.items()])
            return pa.Array.from_buffers(struct, total, [mask], children=list(fields.values()))
        if types.is_fixed_size_list(kind):
            items = self._within(None).take(which, at * kind.list_size, sizes * kind.list_size, paths)
            return pa.Array.from_buffers(
                pa.list_(items.type, kind.list_size), total, [mask], children=[items]
            )
        if types.is_boolean(kind):
            return pa.Array.from_buffers(
                kind, total, [mask, _packed(self._bits(1, *_each(which, at, counts)))]
            )
        if is_list(kind) or (is_text(kind) and not types.is_fixed_size_binary(kind)):
            return self._varying(*_each(which, at, counts), mask, paths)
        data = pa.py_buffer(self._runs(1, which, at, sizes, kind.bit_width // 8))
        if not types.is_dictionary(kind):
            return pa.Array.from_buffers(kind, total, [mask, data])
        which, known = _each(which, at, counts)[0], np.ones(total, bool) if valid is None else valid
        indices = numbers(pa.Array.from_buffers(kind.index_type, total, [None, data])).astype(np.int64)
        values = self._within(None).take(which[known], indices[known], None, paths)
        return values.take(pa.Array.from_buffers(pa.int64(), total, [mask, pa.py_buffer(known.cumsum() - 1)]))

    def _varying(self, which: np.ndarray, at: np.ndarray, mask: Any, paths: set[Path]) -> Any:
        """Single rows of lists or strings."""
        width = 8 if str(self._type).startswith("large") else 4
        edges = self._runs(1, which, at, np.full_like(at, 2), width).view(f"i{width}").astype(np.int64)
        starts, sizes = edges[::2], edges[1::2] - edges[::2]
        buffers = [mask, pa.py_buffer(np.append(0, sizes.cumsum()))]
        if is_list(self._type):
            items = self._within(None).take(which, starts, sizes, paths)
            return pa.Array.from_buffers(pa.large_list(items.type), len(at), buffers, children=[items])
        data = pa.py_buffer(self._runs(2, which, starts, sizes, 1))
        return pa.Array.from_buffers(pa.large_binary(), len(at), [*buffers, data])

    def _within(self, name: str | None) -> "Chunks":
        """Those of a struct's field, a list's items or a dictionary's values."""
        if name not in self._inner:
            part = "dictionary" if types.is_dictionary(self._type) else "values"
            inner = [getattr(each, part) if name is None else each.field(name) for each in self._arrays]
            self._inner[name] = Chunks(inner)
        return self._inner[name]

    @cached_property
    def _buffers(self) -> np.ndarray:
        """`int64[buffers, chunks, 2]`: the address and the size of each."""
        own = [each.buffers()[: self._type.num_buffers] for each in self._arrays]
        places = [[(buffer.address, buffer.size) if buffer else (0, 0) for buffer in each] for each in own]
        return np.array(places, np.int64).swapaxes(0, 1)

    def _runs(
        self, buffer: int, which: np.ndarray, at: np.ndarray, sizes: np.ndarray, width: int
    ) -> np.ndarray:
        try:
            return gather_runs(self._buffers[buffer], which, at, sizes, width)
        except IndexError:
            raise DataError("the column is damaged: an offset points outside it.", faults.RECOVER) from None

    def _bits(self, buffer: int, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        return (self._runs(buffer, which, at >> 3, np.ones_like(at), 1) >> (at & 7) & 1).astype(bool)

    def _valid(self, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        valid, in_doubt = np.ones(len(at), bool), self._has_gaps[which]
        valid[in_doubt] = self._bits(0, which[in_doubt], at[in_doubt])
        return valid


class Rows:
    """The rows of record batches, by number."""

    def __init__(self, schema: Any, batches: Sequence[Any]) -> None:
        self.schema = schema
        batches = [batch for batch in batches if len(batch)]
        self._firsts, self._batches = np.cumsum([0, *map(len, batches)]), batches
        self._columns: dict[str, Chunks] = {}

    def take(self, rows: np.ndarray, paths: set[Path]) -> dict[str, Any]:
        """The arrays of the columns on `paths`. An error names the column, but not the row."""
        if (rows >= self._firsts[-1]).any():
            raise DataError("the file has fewer rows than it had.", faults.RECOVER)
        which = self._firsts.searchsorted(rows, "right") - 1
        starts, counts = rows - self._firsts[which], None
        if len(rows) > 1 and (np.diff(rows) == 1).mean() > 0.75:
            firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (starts == 0))
            which, starts, counts = which[firsts], starts[firsts], np.diff(firsts, append=len(rows))
        inner: dict[str, set[Path]] = {}
        for path in paths:
            inner.setdefault(path[0], set()).add(path[1:])
        arrays = {}
        for name in inner.keys() & set(self.schema.names):
            if name not in self._columns:
                self._columns[name] = Chunks([batch.column(name) for batch in self._batches])
            try:
                arrays[name] = self._columns[name].take(which, starts, counts, inner[name])
            except DataError as error:
                error.feature = name
                raise
        return arrays


def has_views(schema: Any) -> bool:
    """Whether taking a row would first convert a whole column."""
    kinds = (each for each, _, _ in nodes(pa.struct(list(schema))))
    return any(is_view(each.value_type if types.is_dictionary(each) else each) for each in kinds)


def _each(which: np.ndarray, at: np.ndarray, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Runs, as single rows."""
    if counts is None:
        return which, at
    return which.repeat(counts), (at - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())


def _packed(bits: np.ndarray) -> Any:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
