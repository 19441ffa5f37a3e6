"""Columns that grow as rows come, in memory or in files, and are then one column each."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core import sharing
from feedline.core.column import Column, DenseColumn, RaggedColumn, compact
from feedline.core.memory import read_only
from feedline.core.spec import Spec
from feedline.core.storage import replacing
from feedline.storage import mappings

_Arrays = Iterator[np.ndarray]


class Pile:
    """Each leaf is some flat arrays: its values, its shapes and starts unless it is static, then its items'.

    Attributes:
        nbytes: Of all that was added.
        waiting: Those of them that are in memory.
    """

    def __init__(self, specs: Mapping[int, Spec], empty: Mapping[int, Column]) -> None:
        self._heaps = {
            leaf: _Heap(empty[leaf], spec.is_static and not spec.is_nested) for leaf, spec in specs.items()
        }
        self._buffers = [buffer for heap in self._heaps.values() for buffer in heap.buffers()]
        self._name, self.nbytes, self.waiting, self.rows = sharing.own_name(), 0, 0, 0

    def add(self, columns: Mapping[int, Column], rows: int) -> None:
        size = sum(heap.add(compact(columns[leaf])) for leaf, heap in self._heaps.items())
        self.nbytes, self.waiting, self.rows = self.nbytes + size, self.waiting + size, self.rows + rows

    def held(self) -> dict[int, Column]:
        """The columns, if nothing was flushed."""
        return self._columns((np.frombuffer(buffer, np.uint8) for buffer in self._buffers), self.rows)

    def flush(self, item: Path, *, sync: bool = False) -> None:
        """Move what is in memory to the end of files whose names start with the item's."""
        for path, buffer in zip(self._paths(item), self._buffers, strict=True):
            with path.open("ab") as file:
                file.write(buffer)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            buffer.clear()
        self.waiting = 0

    def save(self, item: Path, facts: Any) -> None:
        self.flush(item, sync=True)
        files = {path.name: _stamp(path) for path in self._paths(item)}
        if sum(size for size, _ in files.values()) != self.nbytes:
            raise FileNotFoundError("a part of it was removed meanwhile")
        with replacing(item.with_suffix(".json")) as temporary:
            temporary.write_text(json.dumps({"files": files, "rows": self.rows, "facts": facts}))

    def load(self, item: Path) -> tuple[dict[int, Column], Any] | None:
        """The columns and the facts that were saved, unless a file is gone or has been written to."""
        try:
            saved = json.loads(item.with_suffix(".json").read_text())
            paths = {item.with_name(name): stamp for name, stamp in saved["files"].items()}
            changed = (_stamp(path) != stamp for path, stamp in paths.items())
            if len(paths) != len(self._buffers) or any(changed):
                return None
            return self._columns(map(mappings.whole, map(str, paths)), saved["rows"]), saved["facts"]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _columns(self, arrays: _Arrays, rows: int) -> dict[int, Column]:
        return {leaf: heap.column(arrays, rows) for leaf, heap in self._heaps.items()}

    def _paths(self, item: Path) -> list[Path]:
        return [item.with_name(f"{item.name}.{self._name}.{n}.values") for n in range(len(self._buffers))]


class _Heap:
    def __init__(self, empty: Column, is_static: bool) -> None:
        self._dtype, self._rank = empty.values.dtype, empty.shapes.shape[1]
        self._shape = empty.values.shape[1:] if is_static and isinstance(empty, DenseColumn) else None
        self._items = None if empty.items is None else _Heap(empty.items, False)
        self._own, self._size = [bytearray() for _ in range(3 if self._shape is None else 1)], 0

    def buffers(self) -> list[bytearray]:
        return self._own + (self._items.buffers() if self._items else [])

    def add(self, column: Column) -> int:
        """Returns how many bytes that took. The column is compact, so its items are numbered in turn."""
        flat = column.packed() if self._shape is None else column.dense()
        values = flat.values + self._size if self._items else flat.values
        arrays = [values.astype(self._dtype, copy=False)]
        if isinstance(flat, RaggedColumn):
            arrays += [flat.shapes, flat.starts + self._size]
        for buffer, array in zip(self._own, arrays, strict=True):
            buffer += np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        self._size += values.size
        inner = self._items.add(column.items) if self._items and column.items else 0
        return inner + sum(array.nbytes for array in arrays)

    def column(self, arrays: _Arrays, rows: int) -> Column:
        values, *places = (read_only(next(arrays)) for _ in self._own)
        values, items = values.view(self._dtype), self._items.column(arrays, -1) if self._items else None
        if self._shape is not None:
            return DenseColumn(values.reshape(rows, *self._shape), items)
        shapes, starts = (each.view(np.int64) for each in places)
        return RaggedColumn(values, shapes.reshape(len(starts), self._rank), starts, items)


def _stamp(path: Path) -> list[int]:
    return [(status := path.stat()).st_size, status.st_mtime_ns]
