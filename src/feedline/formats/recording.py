"""Columns written down once and read back at random: the store behind `cache`.

Each level of each leaf is two append-only arrays, its values and (unless they are static) its rows' shapes.
On disk each is a file, beside a manifest with the format's version, the sizes and the checksums.
"""

import contextlib
import io
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column, DenseColumn, RaggedColumn, compact
from feedline.core.spec import Spec

VERSION = 1
_MANIFEST = "manifest.json"
_STRING = Spec("uint8[?]")


class Recorder:
    """Takes chunks in turn, into `folder` or into memory."""

    def __init__(self, specs: Sequence[Spec], folder: Path | None) -> None:
        self._specs, self._folder = specs, folder
        if folder:
            folder.mkdir()
        self._sinks: dict[str, Any] = {}
        self._checksums: dict[str, int] = {}
        self._paths: dict[str | None, int] = {}
        self._rows = 0
        self._batched = False

    def add(self, chunk: Chunk) -> None:
        for leaf, spec in enumerate(self._specs):
            self._add(str(leaf), compact(chunk.columns[leaf]), spec)
        self._append("places", chunk.places.renumbered(self._paths))
        self._rows, self._batched = self._rows + chunk.rows, chunk.places.batched

    def finish(self) -> Chunk | None:
        """All that was added, if it is in memory. A folder is made whole instead, for `load`."""
        manifest = {
            "version": VERSION,
            "rows": self._rows,
            "paths": list(self._paths),
            "batched": self._batched,
        }
        if self._folder is None:
            buffers = {name: np.frombuffer(sink.getbuffer(), np.uint8) for name, sink in self._sinks.items()}
            return _assemble(self._specs, manifest, buffers)
        manifest["files"] = {name: [sink.tell(), self._checksums[name]] for name, sink in self._sinks.items()}
        for sink in self._sinks.values():
            sink.flush()
            os.fsync(sink.fileno())
        (self._folder / _MANIFEST).write_text(json.dumps(manifest))
        return None

    def close(self) -> None:
        for sink in self._sinks.values() if self._folder else ():
            with contextlib.suppress(OSError):  # What `finish` has not flushed is being thrown away.
                sink.close()

    def _add(self, name: str, column: Column, spec: Spec) -> None:
        if not _is_fixed(spec):
            self._append(f"{name}.shapes", column.shapes)
        if column.items is None:
            self._append(f"{name}.values", column.values)
        else:  # The values just count up, so only the items need keeping.
            self._add(f"{name}.items", column.items, spec.item() if spec.is_nested else _STRING)

    def _append(self, name: str, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if name not in self._sinks:
            self._sinks[name] = (self._folder / name).open("wb") if self._folder else io.BytesIO()
        self._sinks[name].write(data)
        if self._folder:
            self._checksums[name] = _crc(data, self._checksums.get(name, 0))


def load(specs: Sequence[Spec], folder: Path, check: Callable[[], None]) -> Chunk | None:
    """What was recorded in `folder`, mapped into memory. None if it is absent or damaged.

    Every byte is verified, and `check` is called along the way.
    """
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        if manifest["version"] != VERSION:
            return None
        buffers = {}
        for name, (size, expected) in manifest["files"].items():
            path = folder / Path(name).name
            data = np.asarray(np.memmap(path, np.uint8, "r")) if size else np.empty(0, np.uint8)
            checksum = 0
            for start in range(0, data.size, 64 << 20):
                check()
                checksum = _crc(data[start : start + (64 << 20)].data, checksum)
            if (data.size, checksum) != (size, expected):
                return None
            buffers[name] = data
        return _assemble(specs, manifest, buffers)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _assemble(specs: Sequence[Spec], manifest: dict[str, Any], buffers: dict[str, np.ndarray]) -> Chunk:
    def array(name: str, dtype: Any) -> np.ndarray:
        return buffers.get(name, np.empty(0, np.uint8)).view(dtype)

    def column(name: str, spec: Spec, rows: int) -> Column:
        outer: Any = spec.outer
        shapes = (
            None if _is_fixed(spec) else array(f"{name}.shapes", np.int64).reshape(rows, len(outer)).copy()
        )
        count = rows * math.prod(outer) if shapes is None else int(shapes.prod(axis=1).sum())
        if spec.is_nested or spec.is_bytes:
            values = np.arange(count)
            items = column(f"{name}.items", spec.item() if spec.is_nested else _STRING, count)
        else:
            values, items = array(f"{name}.values", spec.dtype).reshape(count), None
        return (
            DenseColumn(values.reshape(rows, *outer), items)
            if shapes is None
            else RaggedColumn.of(values, shapes, items)
        )

    rows = manifest["rows"]
    places = Places(manifest["paths"], array("places", np.int64).reshape(rows, 3), manifest["batched"])
    return Chunk({leaf: column(str(leaf), spec, rows).read_only() for leaf, spec in enumerate(specs)}, places)


def _is_fixed(spec: Spec) -> bool:
    return all(isinstance(size, int) for size in spec.outer)


def _crc(data: memoryview, start: int) -> int:
    from isal import isal_zlib

    return isal_zlib.crc32(data, start)
