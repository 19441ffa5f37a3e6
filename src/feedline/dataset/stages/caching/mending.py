"""A disk cache as it is read. A piece that turns out to be damaged is computed again."""

import collections
import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from feedline.core import tree
from feedline.dataset.stages.caching.entry import Entry
from feedline.dataset.stages.caching.filling import Filling
from feedline.dataset.stages.caching.kept import Kept
from feedline.formats.recording import Damaged, Store
from feedline.runtime.run import Run
from feedline.storage.threads import ProcessLock

T = TypeVar("T")

_log = logging.getLogger("feedline")
_TRIES = 3  # As it is open, opened anew (another rank may have mended it), and computed again.


class OnDisk(Kept):
    def __init__(self, cache: Any, run: Run, entry: Entry, paths: Sequence[Path]) -> None:
        self.entry, self._cache, self._paths, self._lock = entry, cache, paths, ProcessLock()
        store, failures, first = self._opened(run), [], 0
        for count, own in zip(store.counts, store.notes, strict=True):
            failures += [[first + position, *facts] for position, *facts in own]
            first += count + len(own)
        super().__init__(store, failures)

    def _from_store(self, run: Run, use: Callable[[Any], T]) -> T:
        tries: collections.Counter[str | None] = collections.Counter()
        while True:
            store: Any = self._store
            try:
                return use(store)
            except Damaged as damage:
                with self._lock():
                    if self._store is not store:  # Another thread has seen to it.
                        continue
                    tries[damage.path] += 1
                    if tries[damage.path] == _TRIES:
                        raise
                    if tries[damage.path] == _TRIES - 1:
                        self._mend(run, damage)
                    self._store = self._alike(self._opened(run), store, damage)

    def _opened(self, run: Run) -> Store:
        mended = set()
        while True:
            try:
                return Store(tree.leaves(self._cache.spec), self._paths)
            except Damaged as damage:
                if damage.path in mended:
                    raise
                mended.add(damage.path)
                self._mend(run, damage)

    def _mend(self, outer: Run, damage: Damaged) -> None:
        damage.advice = f"Delete {str(self.entry.folder)!r}, and run the program again."
        path = Path(str(damage.path))
        try:
            path.unlink(missing_ok=True)
        except OSError:
            raise damage from None
        # What the pipeline would compute now must be what it computed then.
        survey = self._cache.survey()
        if not survey.digest.startswith(self.entry.name) or self.entry.change(anew=True):
            damage.advice = "It has been removed. Run the program again, and that part is computed anew."
            raise damage
        _log.warning("the cache's file %r is damaged, and is rebuilt", damage.path)
        # With threads of its own, as the others may all be waiting for this piece.
        with contextlib.closing(outer.closing(Run(outer.options, outer.epoch))) as run:
            filling = Filling(self._cache, run, self.entry, survey)
            if path not in filling.paths:
                raise damage
            filling.fill([filling.paths.index(each) for each in self._paths])

    def _alike(self, new: Store, old: Any, damage: Damaged) -> Store:
        if (new.counts, new.notes) != (old.counts, old.notes):
            damage.problem += " Computing it again gave another number of elements."
            damage.advice = "Run the program again."
            raise damage
        return new
