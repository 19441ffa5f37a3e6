"""The `cache` stage. Read in order, it fills during the first epoch. By position or by ranks, before it."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from feedline.core import tree
from feedline.core.errors import ArgumentError
from feedline.core.functions.digest import Survey, survey
from feedline.core.progress import waiting
from feedline.core.text import printable
from feedline.dataset.stages.caching.entry import Declared, Entry
from feedline.dataset.stages.caching.filling import Filling
from feedline.dataset.stages.caching.kept import Kept, Recorder, computed, tasks
from feedline.dataset.stages.caching.mending import OnDisk
from feedline.dataset.stages.distributing import launched_as
from feedline.formats.recording import VERSION, InMemory
from feedline.runtime.arranging import Span
from feedline.runtime.demand import Access, Demand
from feedline.runtime.failing import with_failures
from feedline.runtime.options import Options
from feedline.runtime.order import Request
from feedline.runtime.parts import Part
from feedline.runtime.readers import Reader, Segment, Want
from feedline.runtime.run import Run
from feedline.runtime.scanning import Stretch
from feedline.runtime.stage import Stage, taped


class Cache(Stage):
    """It has random access, whatever came before it."""

    counts_rows = anchors = True

    def __init__(self, source: Stage, path: Any, depends_on: Any = ()) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise ArgumentError(f"cache takes a folder's path or nothing, not {path!r}.")
        if varying := next((stage for stage in source.walk() if stage.varies), None):
            raise ArgumentError(
                f"cannot cache after {varying.label}, which is random: every epoch would repeat the first "
                "one's draws.",
                f"That stage is here:\n  {varying.origin}\nCache first, then shuffle and augment.",
            )
        if source.endless or source.live:
            what = "a queue, which has no second pass" if source.live else "an endless dataset"
            raise ArgumentError(
                f"cannot cache {what}.", "Cache before repeat(), or in the queue's producers."
            )
        super().__init__("cache()", source.spec, source)
        self._folder = Path(os.path.abspath(os.path.expanduser(path))) if path else None
        self._declared = Declared(depends_on, self._folder)
        self.blocker, self.splits = None, False
        self._kept: Kept | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": None}  # It stays behind when sent to another process.

    def is_cheap(self, run: Run | None = None) -> bool:
        return False  # It may have to be filled, and what comes out must not depend on whether it has been.

    def takes_any_order(self, demand: Demand) -> bool:
        return True

    def count(self) -> int:
        if not self._kept and self._can_bypass:
            return self.input.count()
        with contextlib.closing(Run(Options(), 0)) as run:
            return self.reader(Demand(run, self.all_leaves, access=Access.ANY)).count

    def reader(self, demand: Demand) -> Reader:
        run, found = demand.run, self._open(demand.run)
        # A disk cache that follows must hear of all that this one's rows depend on.
        is_heard = bool(self._folder and self.reads.journals)
        in_order = demand.access != Access.ANY and not (demand.in_lanes or is_heard)
        if not (kept := self._kept):
            if run.peeking and (in_order or self._can_bypass) and not is_heard:
                return self._bypass(demand, in_order)
            filling = found and self._filling(run, *found)
            if in_order and (reader := self._passing(demand, filling)):
                return reader
            kept = self._fill(run, filling)
        if is_heard and isinstance(kept, OnDisk):
            for _, notes in kept.entry.notes(set()):
                self.reads.add(notes)
        return Reader(kept.rows, kept.read(self, demand))

    def survey(self) -> Survey:
        """Of this very pipeline: any change to its files, code or values gives another digest."""
        stages = [(stage.label, stage.spec, stage.detail(), stage.content()) for stage in self.walk()]
        return survey([VERSION, metadata.version("feedline"), stages])

    def content(self) -> Any:
        return self._declared.stamps()

    def repeats(self) -> str | None:
        return None if self._folder else "all that fills it, once"

    def notes(self, optimize: bool) -> list[str]:
        return [f"kept in {printable(str(self._folder or 'memory'))}"]

    @property
    def _can_bypass(self) -> bool:
        return self.input.is_counted and self.input.is_cheap()

    def _bypass(self, demand: Demand, in_order: bool) -> Reader:
        reader = Span().of(self.input.rows(demand.but(leaves=self.all_leaves)))
        reader.can_seek &= not in_order  # So that the next pass of a repeat fills it.
        return reader

    def _open(self, run: Run) -> tuple[Entry, Survey] | None:
        """Take up what is on disk, if it is whole. If not, say where it belongs."""
        if self._kept or not self._folder:
            return None
        found = self.survey()
        entry = Entry.find(self._folder, found.digest[:32])
        if paths := entry.pieces():
            self._kept = OnDisk(self, run, entry, paths)
        return entry, found

    def _filling(self, run: Run, entry: Entry, found: Survey) -> Filling:
        for stage in self.input.walk():  # What filled a memory cache was not all heard, so it is read again.
            if isinstance(stage, Cache) and not stage._folder and any(s.reads.first for s in stage.walk()):
                stage._kept = None
        return Filling(self, run, entry, found)

    def _fill(self, run: Run, filling: Filling | None) -> Kept:
        if not filling:
            with waiting("filling the cache in memory"):
                collections.deque(self._into_memory(run), maxlen=0)
        else:
            for turn in itertools.count():
                filling.fill(range(filling.cut.pieces))
                if self._finish(run, filling):
                    break
                # Another rank may have read other files. If that happens twice, they cannot share a cache.
                filling = self._filling(run, filling.entry.current(alone=turn > 0), self.survey())
        assert self._kept
        return self._kept

    def _finish(self, run: Run, filling: Filling) -> bool:
        run.release(filling)
        if filling.missing(range(filling.cut.pieces)) or filling.entry.change():
            return False
        filling.finish()
        self._kept = OnDisk(self, run, filling.entry, filling.paths)
        return True

    def _passing(self, demand: Demand, filling: Filling | None) -> Reader | None:
        """A reader that fills it on the way, unless ranks had better share that work."""
        if filling and filling.cut.pieces > 1:
            if demand.sparing or _has_other_ranks():
                return None
            return taped(self, demand, lambda _, cursor, want: self._by_pieces(demand, filling, want))
        # In one piece, its rows keep the cursors of the input, which a resumed pass then reads instead.
        if any(cursor.get("at") for cursor in demand.saved.values()):
            if filling:
                demand.run.release(filling)
            return self._bypass(demand, True)
        stretches = self._as_one(demand.run, filling) if filling else self._into_memory(demand.run)
        has_cursors = not filling or filling.cut.kind == "all"
        return taped(self, demand, lambda *_: _segments(stretches, 0, has_cursors))

    def _computed(self, run: Run) -> Iterator[Stretch]:
        reader = self.input.rows(Demand(run, self.all_leaves))
        return computed(run.ahead(self.owner(), tasks(self, run, reader)))

    def _into_memory(self, run: Run) -> Iterator[Stretch]:
        recorder = Recorder(store := InMemory(tree.leaves(self.spec)))
        for stretch in self._computed(run):
            recorder.add(stretch.done)
            yield stretch
        store.finish()
        self._kept = self._kept or Kept(store, recorder.failures)

    def _as_one(self, run: Run, filling: Filling) -> Iterator[Stretch]:
        """Nobody waits for a pass, as it may pause. So if another has the claim, this one only computes."""
        claim = filling.claim(0, may_pause=True)
        yield from filling.computing([(0, claim)]) if claim else self._computed(run)
        self._finish(run, filling)

    def _by_pieces(self, demand: Demand, filling: Filling, want: Want) -> Iterator[Segment]:
        """Finished pieces are read, and the others computed. If another is at work, they share the rest."""
        run, row, piece, count = demand.run, 0, 0, filling.cut.pieces

        def claims() -> Iterator[tuple[int, Any]]:
            nonlocal piece
            while piece < count and (claim := filling.claim(piece, may_pause=True)):
                piece += 1
                yield piece - 1, claim

        while piece < count:
            start, stop = piece, min(filling.missing(range(piece, count)), default=count)
            if stop > start and not filling.entry.change():
                kept = OnDisk(self, run, filling.entry, filling.paths[start:stop])
                yield from self._stored(demand, kept, row, row, want)
                row, piece = row + kept.rows, stop
                continue
            for segment in _segments(filling.computing(claims()), row, False):
                row = segment.first + segment.part.rows
                yield segment
            if piece == start:
                yield from self._stored(demand, self._fill(run, filling), 0, row, want)
                return
        self._finish(run, filling)

    def _stored(self, demand: Demand, kept: Kept, first: int, row: int, want: Want) -> Iterator[Segment]:
        """The rows from `row` on, where `kept` begins with the one numbered `first`."""
        read, end = kept.read(self, demand), first + kept.rows
        while (start := max(row, want.first)) < end:
            row = min(start + want.rows, end)
            yield Segment(start, read(Request.over(range(start - first, row - first), 0)), _no_cursors)
        yield Segment.empty(end, _no_cursors)


def _segments(stretches: Iterable[Stretch], row: int, has_cursors: bool) -> Iterator[Segment]:
    for stretch in stretches:
        done = stretch.done
        part: Part = with_failures(done, done.rest) if done.failed else done.rest
        yield Segment(row, part, stretch.restart if has_cursors else _no_cursors)
        row += part.rows


def _no_cursors(position: int) -> dict[str, Any]:
    """A resumed pass finds its place by the pieces that are finished."""
    return {}


def _has_other_ranks() -> bool:
    with contextlib.suppress(ArgumentError):
        return launched_as()[1] > 1
    return False
