"""Reading records by number, for any format."""

import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.errors import ChangedError, DataError
from feedline.core.failures import Partial
from feedline.core.progress import waiting
from feedline.formats.format import offers
from feedline.formats.reading.columns import Wanted
from feedline.formats.reading.index import Index, Joined
from feedline.formats.reading.reader import Reader
from feedline.formats.reading.table import ends
from feedline.storage import faults
from feedline.storage.file import File
from feedline.storage.threads import side_by_side

Take: TypeAlias = Callable[[np.ndarray], Chunk]
TakeFrom: TypeAlias = Callable[[int, np.ndarray], Chunk]  # From a file or a block, by its own numbers.


def in_groups(firsts: np.ndarray, take_from: TakeFrom, numbers: np.ndarray) -> Chunk:
    """The records, of which there must be some, where group `n` has those from `firsts[n]` up to the next."""
    order = numbers.argsort(kind="stable")
    ascending = numbers[order]
    if ascending[0] < firsts[0] or ascending[-1] >= firsts[-1]:
        raise IndexError("a record number lies outside the files")
    groups = firsts.searchsorted(ascending, "right") - 1
    cuts = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(numbers)]
    chunks = []
    for start, stop in itertools.pairwise(cuts):
        try:
            chunks.append(take_from(int(groups[start]), ascending[start:stop] - firsts[groups[start]]))
        except DataError as error:
            error.row = int(order[start + (error.row or 0)])
            raise
    joined = Chunk.concatenate(chunks)
    return joined if (ascending == numbers).all() else joined.take(order.argsort())


def no_rows(stored: Wanted, paths: Sequence[str]) -> Chunk:
    return Chunk(stored.none(), Places(paths, np.empty((0, 3), np.int64)))


def refusing_damage(take: Take, joined: Joined, paths: Sequence[str], tolerant: bool) -> Take:
    """`take`, but for the records that the index knows to be damaged."""
    known = [(number, each) for number, damage in joined.damage.items() for each in damage]
    starts = np.array([joined.firsts[number] + each.record for number, each in known], np.int64)
    stops = starts + [max(each.rows, 1) for _, each in known]

    def refusing(numbers: np.ndarray) -> Chunk:
        try:
            if known:
                before = starts.searchsorted(numbers, "right") - 1
                for row in np.flatnonzero((before >= 0) & (numbers < stops[before]))[:1].tolist():
                    number, damage = known[before[row]]
                    error = damage.error(paths[number])
                    error.record, error.row = int(numbers[row] - joined.firsts[number]), row
                    raise error
            return take(numbers)
        except DataError as error:
            if tolerant:
                faults.passed_over(error)
            raise

    return refusing


class Rows:
    """Takes records with the format's own `take` or `take_at`, from plain local files or copies."""

    def __init__(self, reader: Reader, index: Index, paths: Sequence[str]) -> None:
        self.reader, self.index, self.paths = reader, index, paths
        self._local: dict[int, File] = {}

    def taker(self, leaves: Collection[int], joined: Joined) -> Take:
        names, stored, format = self.reader.names(leaves), self.reader.stored(leaves), self.reader.format

        def from_file(number: int, rows: np.ndarray) -> Chunk:
            table = np.full((len(rows), 3), (number, 0, -1), np.int64)
            table[:, 1], places = rows, Places(self.paths, table)
            file = self._local.get(number) or self._plain(number)
            try:
                with self.reader.guarding(file):
                    if not stored.keys:
                        given = {}
                    elif offers(format, "take"):
                        given = format.take(file, rows, names)
                    else:
                        entries = joined.of_file(number)
                        table[:, 2] = starts = np.where(rows, ends(entries[rows - 1]), joined.heads[number])
                        given = format.take_at(file, starts, ends(entries[rows]) - starts, names)
                    file.check_unchanged()
                    return Chunk(stored.checked(stored.pick(given, len(rows))[0]), places)
            except Partial as partial:
                row, error = min(partial.failed.items())
            except DataError as failure:
                row, error = failure.row or 0, failure
            error.row = row
            places.locate(error).row = row
            raise error

        def renewing(number: int, rows: np.ndarray) -> Chunk:
            try:
                return from_file(number, rows)
            except ChangedError:  # It may be only the copy that is gone.
                self._local.pop(number, None)
                return from_file(number, rows)

        def take(numbers: np.ndarray) -> Chunk:
            if len(self._local) < len(self.paths):
                self._fetch(np.unique(joined.firsts.searchsorted(numbers, "right") - 1).tolist(), joined)
            return (
                in_groups(joined.firsts, renewing, numbers) if len(numbers) else no_rows(stored, self.paths)
            )

        return take

    def _fetch(self, numbers: list[int], joined: Joined) -> None:
        """Make the copies that these files need, side by side. Damage is met again, with its row."""

        def plain(number: int, cancel: threading.Event) -> None:
            self.index.files[number].serving(cancel).copied()

        needed = [n for n in numbers if n not in self._local and 0 <= n < len(self.paths)]
        if len(needed) > 1 and not joined.is_plain_local:
            with waiting("copying files, for random access") as say:
                for done, _ in enumerate(side_by_side(plain, needed), 1):
                    say(f"copying files, for random access: {done:,} of {len(needed):,}")

    def _plain(self, number: int) -> File:
        # A scan has found where a damaged stream's records end. A table would not know.
        self._local[number] = file = self.index.files[number].plain(salvage=not self.reader.has_table)
        return file
