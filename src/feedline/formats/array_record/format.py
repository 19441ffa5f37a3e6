"""ArrayRecord as a `Format`. Its records are those of TFRecord files: payloads, or the Examples in them."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import DataError
from feedline.core.values import strings_column
from feedline.formats.array_record import readers
from feedline.formats.array_record.footer import Footer
from feedline.formats.arrays.fixed import PIECE, even_blocks
from feedline.formats.format import Block, Columns, Format
from feedline.formats.memo import Memo
from feedline.formats.tfrecord.format import Enclosing
from feedline.formats.tfrecord.records.payloads import checked
from feedline.storage import faults
from feedline.storage.file import File

_CHEAP_CHUNK = 256 << 10  # A chunk is decoded whole, for any one of its records.
_FOOTERS = 64  # Those of so many remote files are kept.


class _Shape(NamedTuple):
    rows: int
    group: int  # The records in a chunk.


@dataclass(frozen=True, kw_only=True)
class GroupedArrayRecord(Enclosing):
    """For files whose chunks are too large to decode for one record."""

    _shapes: Memo = field(default_factory=Memo, repr=False)
    _edges: Memo = field(default_factory=Memo, repr=False)
    _footers: Memo = field(default_factory=lambda: Memo(_FOOTERS), repr=False)

    suffixes = (".array_record", ".arrayrecord", ".array-record")

    def blocks(self, file: File) -> Sequence[Block]:
        rows, group = self._shape(file)
        return even_blocks(rows, max(file.size - (1 << 16), rows), group)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns | DataError]:
        (_, group), row, end = self._shape(file), block.first, block.first + block.rows
        parts = {}
        if (edges := self._chunks(file)) is not None:
            start, stop = edges[[row // group, -(-end // group)]].tolist()
            parts[start] = file.read(start, stop - start)
        while row < end:
            payloads: list[bytes] = []
            size, failure = 0, None
            try:
                with self._reader(file, parts or None) as reader:
                    reader.seek(row)
                    while row < end:
                        payloads.append(payload := reader.read())
                        row, size = row + 1, size + len(payload)
                        if size >= PIECE:
                            yield checked(strings_column(payloads))
                            payloads, size = [], 0
            except RuntimeError:
                failure = min(group - row % group, end - row)
            yield checked(strings_column(payloads))
            for _ in range(failure or 0):
                yield _damaged(file)
                row += 1

    def _shape(self, file: File) -> _Shape:
        return self._shapes.of(file, self._read_shape)

    def _read_shape(self, file: File) -> _Shape:
        try:
            with self._reader(file, {}) as reader:
                size = re.search(r"group_size:(\d+)", reader.writer_options_string() or "")
                rows = reader.num_records()
        except RuntimeError:
            Footer.of(file)
            raise DataError("ArrayRecord's footer is damaged.", faults.RECOVER) from None
        return _Shape(rows, max(int(size[1]), 1) if size else 1)

    def _chunks(self, file: File) -> np.ndarray | None:
        """Where each starts, and then where the last ends, if the footer can be read here."""

        def edges(file: File) -> np.ndarray | None:
            rows, group = self._shape(file)
            found = (self._footers.of(file, Footer.of) if file.stored.is_remote else Footer.of(file)).edges()
            return found if found is not None and len(found) - 1 == -(-rows // group) else None

        return self._edges.of(file, edges)

    def _reader(self, file: File, parts: dict[int, bytes] | None) -> contextlib.AbstractContextManager[Any]:
        """One that can read the footer and those parts or, with None, everything."""
        if parts is None or not file.stored.is_remote or file.size < 0:
            return readers.local(file)
        footer = self._footers.of(file, Footer.of)
        return readers.sparse(file.size, {footer.start: footer.data, **parts})


@dataclass(frozen=True, kw_only=True)
class ArrayRecord(GroupedArrayRecord):
    def for_files(self, files: Sequence[File]) -> Format:
        readers.library()
        try:
            rows, group = self._shape(files[0])
        except DataError as error:  # Reading will meet damage in its turn.
            if not error.is_damage:
                raise
            return self
        is_cheap = group == 1 or min(group, rows) * files[0].size <= _CHEAP_CHUNK * rows
        return self if is_cheap else GroupedArrayRecord(**vars(self))

    def take(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        # The library holds the GIL while it waits for a disk, and has one error for any fault. So we wait.
        if (edges := self._chunks(file)) is not None:
            chunks = np.unique(rows // self._shape(file).group)
            file.gather(edges[chunks], edges[chunks + 1] - edges[chunks])
        payloads = []
        try:
            with readers.local(file) as reader:
                for row in rows.tolist():
                    reader.seek(row)
                    payloads.append(reader.read())
        except RuntimeError:
            raise _damaged(file, len(payloads)) from None
        return checked(strings_column(payloads))


def _damaged(file: File, row: int | None = None) -> DataError:
    file.read(0, 1)  # It raises if the fault is rather that the file cannot be opened.
    return DataError("the record's chunk is damaged: it fails its checksum.", faults.RECOVER, row=row)
