"""Which files or blocks a stream reads, and in what order: all in turn, shuffled, or one lane's."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.core import tree
from feedline.core.keys import key_of
from feedline.formats.reading.source import Source
from feedline.runtime.arranging import dealt
from feedline.runtime.demand import Demand
from feedline.runtime.order import permutation
from feedline.storage.threads import side_by_side, started

_FILES_AT_ONCE, _BLOCKS_AT_ONCE = 8, 16  # In a buffered shuffle.
_OPEN_BYTES, _COLUMN_BYTES = 256 << 20, 2 << 20  # What all open blocks may hold, and one column of one does.
_GROUP = 16  # Files whose tables are read together, so that the first batch does not wait for all.
_FEW = 128  # The blocks of up to this many files are shuffled as one set.
_FILES_FOR_A_LANE = 4  # With fewer, blocks are dealt instead.
_RUN_BYTES = 4 << 20  # In order, small blocks are read in runs of this size.


class Unit(NamedTuple):
    """Records that one thread reads from start to end."""

    file: int
    start: Any = None  # A place in the file.
    stop: int | None = None
    every: tuple[int, int] = (0, 1)  # Where lanes share it, record n is kept if n % every[1] == every[0].
    name: tuple[int, int] = (0, 0)  # Its group, and its number in that.


class Deal:
    """The units of one pass. A unit is a block where the format has a table of them, and otherwise a file."""

    def __init__(self, files: Source, demand: Demand, tolerant: bool) -> None:
        self._files, self._tolerant, self._within = files, tolerant, demand.within
        self._key, self._lane = demand.scramble and demand.scramble.key, demand.lane
        self.is_remote = files.is_remote
        self.is_plain = not (demand.scramble or demand.lane or demand.within)
        numbers, self._every = np.arange(len(files.paths)), (0, 1)
        if self._within:
            self.firsts = np.append(0, files.counts(tolerant).cumsum())
            span = self._within.span
            numbers = numbers[(self.firsts[1:] > span.start) & (self.firsts[:-1] < span.stop)]
        self._deals_blocks = bool(
            self._lane and files.has_table and len(numbers) < _FILES_FOR_A_LANE * self._lane.of
        )
        if self._lane and not self._deals_blocks:
            own, self._every = self._own(len(numbers))
            numbers = numbers[own]
        is_one_group = (
            not files.has_table or self._deals_blocks or (self._key is not None and len(numbers) <= _FEW)
        )
        if self._key is not None and not (files.has_table and is_one_group):
            numbers = numbers[(_spread if files.has_table else permutation)(len(numbers), self._key)]
        self._groups = [numbers] if is_one_group else np.split(numbers, range(_GROUP, len(numbers), _GROUP))
        self.group = functools.lru_cache(4)(self._group)

    @property
    def width(self) -> int:
        """How many units are open at once."""
        at_once = 1
        if self._key is not None:
            at_once = self._blocks_at_once if self._files.has_table else _FILES_AT_ONCE
        return -(-at_once // self._lane.of) if self._lane else at_once

    @functools.cached_property
    def _blocks_at_once(self) -> int:
        """Fewer of a wide table's. The order follows from it, so it depends on the files alone."""
        most = _COLUMN_BYTES * len(tree.leaves(self._files.spec))
        if most * _BLOCKS_AT_ONCE <= _OPEN_BYTES or not len(self._groups[0]):
            return _BLOCKS_AT_ONCE
        size = max((block.nbytes for block in self._files.blocks(int(self._groups[0][0]), True)), default=0)
        return min(max(_OPEN_BYTES // max(min(size, most), 1), 4), _BLOCKS_AT_ONCE)

    def units(self, group: int, number: int) -> Iterator[Unit]:
        """From that one on."""
        for each in range(group, len(self._groups)):
            units = self.group(each)[number if each == group else 0 :]
            if self.is_remote and each + 1 < len(self._groups):  # Its tables come while these are read.
                started(self.group, each + 1)
            yield from units

    def cursor_at(self, row: int) -> dict[str, Any]:
        """For all the records in order: a cursor at that one, or at the end."""
        ends = self._files.counts(self._tolerant).cumsum()
        if (file := int(ends.searchsorted(row, "right"))) == len(ends):
            return {"row": int(ends[-1]), "open": []}
        record = row - (int(ends[file - 1]) if file else 0)
        block = next(b for b in self._files.blocks(file, self._tolerant) if record < b.first + b.rows)
        units = self.group(file // _GROUP if self._files.has_table else 0)
        group, number = next(u.name for u in units if u.file == file and (u.stop is None or record < u.stop))
        return {
            "row": row,
            "next": [group, number + 1],
            "open": [[group, number, [record, *block.place[1:]]]],
        }

    def _group(self, group: int) -> list[Unit]:
        numbers = self._groups[group].tolist()
        if not self._files.has_table:
            units = [Unit(file, every=self._every) for file in numbers]
        else:  # A damaged table is raised in its turn, when its file is read.
            tables = side_by_side(lambda file, cancel: self._files.blocks(file, True), numbers, _GROUP)
            units = [
                unit
                for file, blocks in zip(numbers, tables, strict=True)
                for unit in self._of_blocks(file, blocks)
            ]
            if self._deals_blocks:
                own, every = self._own(len(units))
                units = [units[each]._replace(every=every) for each in own]
            if self._key is not None:
                order = _spread(len(units), int(key_of(self._key, group)), self._blocks_at_once)
                units = [units[each] for each in order]
        return [unit._replace(name=(group, number)) for number, unit in enumerate(units)]

    def _of_blocks(self, file: int, blocks: list[Any]) -> Iterator[Unit]:
        blocks = [block for block in blocks if block.rows]
        if self._within:
            span, first = self._within.span, int(self.firsts[file])
            start, stop = span.start - first, span.stop - first
            blocks = [block for block in blocks if block.first + block.rows > start and block.first < stop]
        runs: Any = range(len(blocks))
        if self._key is None and not self._lane:
            runs = np.cumsum([0, *(block.nbytes or _RUN_BYTES for block in blocks)])[:-1] // _RUN_BYTES
        for _, pairs in itertools.groupby(zip(runs, blocks, strict=True), lambda pair: pair[0]):
            run = [block for _, block in pairs]
            yield Unit(file, run[0].place, run[-1].first + run[-1].rows)

    def _own(self, count: int) -> tuple[np.ndarray, tuple[int, int]]:
        """Which of `count` things are this lane's, and which of their records."""
        assert self._lane
        lanes, key, part = self._lane.of, self._lane.key, dealt(self._lane)
        if key is None or not count:
            return np.arange(count * part // lanes, count * (part + 1) // lanes), (0, 1)
        order = permutation(count, int(key_of(key)))
        if count >= lanes:
            return np.sort(order[part::lanes]), (0, 1)
        return order[[part % count]], (part // count, len(range(part % count, lanes, count)))


def _spread(count: int, key: int, at_once: int = _BLOCKS_AT_ONCE) -> np.ndarray:
    """A random order in which the units that are open together come from all over: data may be sorted."""
    strata = np.arange(count) * min(count, at_once) // max(count, 1)
    order = permutation(count, key)
    by_stratum = order[strata[order].argsort(kind="stable")]
    turns = np.arange(count) - strata.searchsorted(strata)
    return by_stratum[np.lexsort((permutation(count, int(key_of(key))), turns))]
