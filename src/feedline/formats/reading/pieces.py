"""Reading one file in order, from any place in it."""

import contextlib
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.errors import DataError
from feedline.core.failures import attempt
from feedline.formats.format import Block, Columns
from feedline.formats.reading.reader import Reader
from feedline.formats.reading.table import Table
from feedline.storage import faults
from feedline.storage.file import File

_LARGEST = 4 << 20  # A piece with more bytes is cut into ones of about half as many.


@dataclass(slots=True)
class Piece:
    """Consecutive records of one file: read but not decoded, or else damaged."""

    first: int  # The number of its first record in the file.
    rows: int
    # That number again. For a scanned file, then the record from which to read on to it, and its place there.
    place: list[Any]
    raw: Chunk | None = None
    error: DataError | None = None

    def part(self, start: int, stop: int) -> "Piece":
        """The records with those numbers in the file."""
        if (start, stop) == (self.first, self.first + self.rows):
            return self
        raw = self.raw and self.raw.take(slice(start - self.first, stop - self.first))
        return Piece(start, stop - start, [start, *self.place[1:]], raw, self.error)


Pieces = Generator[Piece, None, None]


class FileReader:
    """Turns what a format gives for one file, which is `paths[number]`, into pieces."""

    def __init__(
        self,
        reader: Reader,
        file: File,
        paths: Sequence[str],
        number: int,
        leaves: Collection[int],
        tolerant: bool,
    ) -> None:
        self.tolerant = tolerant
        self.reader, self.file, self.paths, self.number = reader, file, paths, number
        self.names, self.stored = reader.names(leaves), reader.stored(leaves)

    def scanned(self, first: int, place: Any) -> Pieces:
        """From the record `first`, which lies at the format's `place`."""
        anchor = [first, place]
        try:
            with contextlib.closing(self.reader.scan(self.file, place, self.names, self.tolerant)) as scan:
                for block, given in scan:
                    anchor = anchor if block.place is None else [first, block.place]
                    yield from self._of_scan(Piece(first, max(block.rows, 1), [first, *anchor]), block, given)
                    first += max(block.rows, 1)
        except DataError as error:  # Not damage, which comes in pieces.
            error.record = first
            raise

    def listed(self, table: Table, first: int) -> Pieces:
        """From the block that has the record `first`."""
        if table.damage:
            yield Piece(0, 1, [0], error=table.damage[0].error(self.file.path))
            return
        for block in table.blocks[table.holding(first) :]:
            done, end = block.first, block.first + block.rows
            try:
                for piece in self._block(block):
                    yield piece
                    done += piece.rows
            except DataError as error:
                yield self._damaged(Piece(done, end - done, [done]), error)

    def _of_scan(self, piece: Piece, block: Block, given: Columns | DataError) -> list[Piece]:
        if isinstance(given, DataError):
            return [self._damaged(piece, given)]
        try:
            pieces = self._checked(piece, self.stored.pick(given, block.rows)[0], block.offsets)
            return _handy(pieces) if block.nbytes > _LARGEST else pieces
        except DataError as error:
            return [self._damaged(piece, error)]

    def _block(self, block: Block) -> Iterator[Piece]:
        first, end = block.first, block.first + block.rows
        picked: dict[int, Any]
        with self.reader.guarding(self.file):
            read = self.reader.format.read(self.file, block, self.names) if self.stored.keys else {}
            parts: Iterator[Columns | DataError] = iter([read] if isinstance(read, Mapping) else read)
            for given in parts:
                if isinstance(given, DataError):
                    picked, rows = {}, 1
                else:
                    picked, rows = self.stored.pick(given, block.rows if given is read else None)
                # The last rows wait for the format to finish, so that a late error has records to stand for.
                if first + rows > end or (first + rows == end and any(map(self._has_rows, parts))):
                    raise DataError(f"a block that should have {block.rows:,} rows has more.", faults.RECOVER)
                self.file.check_unchanged()  # The format's library may have opened the file for itself.
                piece = Piece(first, rows, [first])
                if isinstance(given, DataError):
                    yield self._damaged(piece, given)
                elif rows:
                    yield from _handy(self._checked(piece, picked, None))
                first += rows
            if first < end:
                problem = f"a block that should have {block.rows:,} rows has {first - block.first:,}."
                raise DataError(problem, faults.RECOVER)

    def _has_rows(self, given: Columns | DataError) -> bool:
        return isinstance(given, DataError) or bool(self.stored.pick(given)[1])

    def _checked(self, piece: Piece, picked: dict[int, Any], offsets: np.ndarray | None) -> list[Piece]:
        """The piece with its columns or, if some rows do not fit the spec, in runs around those."""
        table = np.empty((piece.rows, 3), np.int64)
        table[:, 0], table[:, 1] = self.number, np.arange(piece.first, piece.first + piece.rows)
        table[:, 2] = -1 if offsets is None else offsets
        places = Places(self.paths, table)
        try:
            piece.raw = Chunk(self.stored.checked(picked), places)
            return [piece]
        except DataError as error:
            if error.row is None:
                raise

        def run(rows: slice) -> Piece:
            raw = Chunk(self.stored.checked(picked, rows), places.take(rows))
            return replace(piece.part(piece.first + rows.start, piece.first + rows.stop), raw=raw)

        pieces, failed = attempt(run, piece.rows, go_on=self.tolerant)
        for row, failure in failed.items() if self.tolerant else [min(failed.items())]:
            failure.row = row
            pieces.append(
                self._damaged(piece.part(piece.first + row, piece.first + row + 1), places.locate(failure))
            )
        return sorted(pieces, key=lambda each: each.first)

    def _damaged(self, piece: Piece, error: DataError) -> Piece:
        error.path, error.record, error.row = error.path or self.file.path, piece.first, None
        if not error.is_damage:
            raise error
        if piece.rows > 1:
            error.problem += f" That loses {piece.rows:,} records."
        return replace(piece, error=error)


def _handy(pieces: list[Piece]) -> list[Piece]:
    """The same records, with large pieces cut up."""
    parts = []
    for piece in pieces:
        size, end = piece.raw.nbytes if piece.raw else 0, piece.first + piece.rows
        step = piece.rows if size <= _LARGEST else max(piece.rows * _LARGEST // (2 * size), 1)
        parts += [piece.part(at, min(at + step, end)) for at in range(piece.first, end, step)]
    return parts


def between(pieces: Pieces, first: int, stop: int | None, tolerant: bool) -> Pieces:
    """Just the records from `first` up to `stop`. No more than those are read."""
    with contextlib.closing(pieces):
        for piece in pieces if stop is None or first < stop else ():
            start, end = max(piece.first, first), piece.first + piece.rows
            end = end if stop is None else min(end, stop)
            if start < end and piece.error:
                if not tolerant:
                    raise piece.error
                faults.passed_over(piece.error)
            if start < end:
                yield piece.part(start, end)
            if end == stop:
                return
