"""What goes into a cache, and how it comes out again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import DenseColumn
from feedline.core.errors import DataError
from feedline.core.failures import survivors
from feedline.formats.recording import InMemory, Store, Writer
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Done, Length, Part, Wish
from feedline.runtime.readers import Read, Reader
from feedline.runtime.run import Run
from feedline.runtime.scanning import EVERYTHING, Scan, Stretch
from feedline.runtime.stage import Stage

T = TypeVar("T")

_FACTS = ("problem", "advice", "path", "record", "offset", "feature")


def tasks(cache: Stage, run: Run, reader: Reader, slots: range = EVERYTHING) -> Iterator[Callable[[], Any]]:
    """Each computes a stretch of the cache's input."""
    wish = Wish(cache.all_leaves, final=True)
    keeps_failures = "replace" in cache.on_error
    scan = Scan(run, cache.owner(), reader, 0, wish, lambda: ENDLESS, keeps_failures=keeps_failures)
    return scan.tasks(slots)


def computed(stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    """An error is raised after the rows before it."""
    for stretch in stretches:
        if stretch.done.rows or stretch.done.failed:
            yield stretch
        if stretch.error:
            raise stretch.error


class Recorder:
    """Under `on_error="replace"` a row that failed is kept as its error, and fails again when it is read.

    So its stand-in is chosen, counted and marked as it would be with no cache.
    """

    def __init__(self, sink: InMemory | Writer) -> None:
        self.sink = sink
        self.failures: list[list[Any]] = []  # JSON: each one's position, and then its facts.

    def add(self, done: Done) -> None:
        first = self.sink.rows + len(self.failures)
        for slot, error in sorted(done.failed.items()):
            self.failures.append([first + slot, *(getattr(error, name) for name in _FACTS)])
        if done.rows:
            self.sink.add(done.chunk)


class Kept:
    def __init__(self, store: InMemory | Store, failures: Sequence[list[Any]]) -> None:
        self.rows, self._store, self._failures = store.rows + len(failures), store, failures
        self._holes = np.array([each[0] for each in failures], np.int64)

    def read(self, stage: Stage, demand: Demand) -> Read:
        def work(part: Part, wish: Wish) -> Done:
            if wish.is_idle:
                return Done(Chunk.blank(part.rows), part)
            rows, failed = self._located(part.inputs[0].positions)
            chunk = self._from_store(demand.run, lambda store: _taken(store, rows, wish))
            good = survivors(part.rows, failed) if failed else None
            if wish.final or demand.leaves <= wish.leaves:
                return Done.of(chunk, good, failed)
            return Done(chunk, part if good is None else part.take(good), good, failed)

        timed = stage.work(demand, lambda: work, self)
        return lambda request: Part(timed, request)

    def _from_store(self, run: Run, use: Callable[[Any], T]) -> T:
        return use(self._store)

    def _located(self, positions: np.ndarray) -> tuple[np.ndarray, dict[int, DataError]]:
        """The store's rows for the positions that have one, and the others' errors."""
        if not self._failures:
            return positions, {}
        before = self._holes.searchsorted(positions)
        is_hole = self._holes.searchsorted(positions, "right") > before
        failed = {
            slot: DataError(**dict(zip(_FACTS, self._failures[before[slot]][1:], strict=True)))
            for slot in np.flatnonzero(is_hole).tolist()
        }
        return (positions - before)[~is_hole], failed


def _taken(store: InMemory | Store, rows: np.ndarray, wish: Wish) -> Chunk:
    """A plan that wants a leaf's length does not read its values."""
    lengths = {leaf for leaf in wish.leaves if isinstance(leaf, Length)}
    chunk = store.take(rows, wish.leaves - lengths)
    for length in lengths:
        whole = chunk.columns.get(length.leaf)
        shapes = whole.shapes if whole else store.shapes(rows, length.leaf)
        chunk.columns[length] = DenseColumn(shapes[:, length.axis].copy())
    return chunk
