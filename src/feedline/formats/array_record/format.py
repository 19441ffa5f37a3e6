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
_FOOTERS = 64  # Those of so many files are kept.


class _Shape(NamedTuple):
    rows: int
    group: int  # The records in a chunk.


@dataclass(frozen=True, kw_only=True)
class GroupedArrayRecord(Enclosing):
    """For files whose chunks are too large to decode for one record."""

    _shapes: Memo = field(default_factory=Memo, repr=False)
    _edges: Memo = field(default_factory=lambda: Memo(_FOOTERS), repr=False)
    _footers: Memo = field(default_factory=lambda: Memo(_FOOTERS), repr=False)

    suffixes = (".array_record", ".arrayrecord", ".array-record")

    def blocks(self, file: File) -> Sequence[Block]:
        rows, group = self._shape(file)
        return even_blocks(rows, max(file.size - (1 << 16), rows), group)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns | DataError]:
        group, end = self._shape(file).group, block.first + block.rows
        step = max(block.rows * PIECE // max(block.nbytes, 1) // group, 1) * group
        parts = self._fetched(file, block.first, end) if file.stored.is_remote else None
        spans = [(first, min(first + step, end)) for first in reversed(range(block.first, end, step))]
        while spans:
            try:
                with self._reader(file, parts) as reader:
                    while spans:
                        yield checked(strings_column(reader.read(*spans[-1])))
                        spans.pop()
            except RuntimeError:
                first, stop = spans.pop()
                if stop - first > group:  # Halving finds the chunks at fault.
                    middle = first + max((stop - first) // group // 2, 1) * group
                    spans += [(middle, stop), (first, middle)]
                else:
                    self._fetched(file, first, stop)
                    yield from (_damaged() for _ in range(first, stop))

    def _fetched(self, file: File, first: int, stop: int) -> dict[int, bytes] | None:
        """The chunks of those records, by offset. Unlike the library, this tells other faults from damage."""
        group, edges = self._shape(file).group, self._edges.of(file, self._read_edges)
        if edges is None:
            return None
        start, end = edges[[first // group, -(-stop // group)]].tolist()
        return {start: file.read(start, end - start)}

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

    def _read_edges(self, file: File) -> np.ndarray | None:
        (rows, group), edges = self._shape(file), self._footers.of(file, Footer.of).edges()
        return edges if edges is not None and len(edges) - 1 == -(-rows // group) else None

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
        try:
            with readers.local(file) as reader:  # Given a list, it lets go of the GIL.
                return checked(strings_column(reader.read(rows.tolist())))
        except RuntimeError:
            if len(rows) == 1:
                self._fetched(file, rows[0], rows[0] + 1)
                raise _damaged() from None
        half = len(rows) // 2  # Halving finds the first row at fault.
        self.take(file, rows[:half], names)
        try:
            self.take(file, rows[half:], names)
        except DataError as error:
            error.row = half + (error.row or 0)
            raise
        raise faults.unreadable(file.path, OSError("a read failed, though its records are whole"))


def _damaged() -> DataError:
    return DataError("the record's chunk is damaged: it fails its checksum.", faults.RECOVER)
