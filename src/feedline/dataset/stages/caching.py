"""Computing the elements once."""

import collections
import contextlib
import logging
import os
import shutil
import time
from collections.abc import Generator, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.digest import digest
from feedline.core.errors import ArgumentError, DataError
from feedline.core.text import printable
from feedline.dataset.stages.sources import loading
from feedline.formats import recording
from feedline.runtime.arranging import Span
from feedline.runtime.demand import Access, Demand
from feedline.runtime.options import Options
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Wish
from feedline.runtime.readers import Reader, Segment
from feedline.runtime.run import Run
from feedline.runtime.scanning import Scan, Stretch
from feedline.runtime.stage import Stage, taped

_log = logging.getLogger("feedline")


class Cache(Stage):
    """Read in order, it fills as the first epoch goes by. Read by position, it fills first.

    Either way it has random access, whatever came before it.
    """

    counts_rows = anchors = True

    def __init__(self, source: Stage, path: Any) -> None:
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
        self._folder = Path(path).expanduser().absolute() if path else None
        self.blocker, self.splits = None, False
        self._held = _Held()

    def is_cheap(self, run: Run | None = None) -> bool:
        return False  # It may have to be filled, and what comes out must not depend on whether it has been.

    def takes_any_order(self, demand: Demand) -> bool:
        return True

    def count(self) -> int:
        if self._held.chunk is None and self._can_bypass:
            return self.input.count()
        with contextlib.closing(Run(Options(), 0)) as run:
            return self._filled(Demand(run, self.all_leaves)).rows

    def reader(self, demand: Demand) -> Reader:
        in_order, entry = (
            demand.access != Access.ANY and not demand.in_lanes,
            None if self._held.chunk else self._entry(),
        )
        if not self._open(entry, demand.run):
            is_resumed = any(cursor.get("at") for cursor in demand.saved.values())
            if (demand.run.peeking and self._can_bypass) or (in_order and (demand.run.peeking or is_resumed)):
                reader = Span().of(self.input.elements(demand.but(leaves=self.all_leaves)))
                reader.can_seek &= not in_order  # So that the next pass of a repeat fills it.
                return reader
            if in_order:
                return taped(
                    self,
                    demand,
                    lambda *_: (
                        Segment(s.slots[0], s.done.rest, s.restart) for s in self._passing(demand, entry)
                    ),
                )
        chunk = self._filled(demand)
        load = loading(
            self, demand, lambda: lambda request, leaves: chunk.keeping(leaves).take(request.positions)
        )
        return Reader(chunk.rows, load)

    def repeats(self) -> str | None:
        return None if self._folder else "all that fills it, once"

    @property
    def _can_bypass(self) -> bool:
        return self.input.is_counted and self.input.is_cheap()

    def notes(self, optimize: bool) -> list[str]:
        return [f"kept in {printable(str(self._folder or 'memory'))}"]

    def _filled(self, demand: Demand) -> Chunk:
        """All the elements. Of several ranks, one computes them while the others wait."""
        entry = None if self._held.chunk else self._entry()
        while not self._open(entry, demand.run):
            with self._claim(entry, "fill") as mine:
                if mine and not self._open(entry, demand.run):
                    collections.deque(self._record(demand, entry, "fill"), maxlen=0)
            if not mine:
                time.sleep(0.05)
                demand.run.check()
        assert self._held.chunk
        return self._held.chunk

    def _passing(self, demand: Demand, entry: Path | None) -> Iterator[Stretch]:
        """The input's elements, which one rank records on the way. Nobody waits for it, as it may pause."""
        with self._claim(entry, "pass") as mine:
            yield from self._record(demand, entry, "pass") if mine else self._computed(demand)

    def _computed(self, demand: Demand) -> Iterator[Stretch]:
        reader = self.input.elements(Demand(demand.run, self.all_leaves))
        return Scan(
            demand.run, self.account, reader, 0, Wish(self.all_leaves, final=True), lambda: ENDLESS
        ).over()

    def _record(self, demand: Demand, entry: Path | None, role: str) -> Iterator[Stretch]:
        # Only the claim's holder writes here, so what a killed writer left behind can be cleared.
        partial = entry and entry.with_suffix(f".{role}")
        with contextlib.ExitStack() as cleanup:
            if partial:
                shutil.rmtree(partial, ignore_errors=True)
                cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
            with self._writing():
                recorder = recording.Recorder(tree.leaves(self.spec), partial)
            cleanup.callback(recorder.close)
            for stretch in self._computed(demand):
                with self._writing():
                    recorder.add(stretch.done.chunk)
                yield stretch
            with self._writing():
                self._held.chunk = self._held.chunk or recorder.finish()
                if entry and partial and not self._open(entry, demand.run):
                    shutil.rmtree(entry, ignore_errors=True)
                    partial.rename(entry)
                    if not self._open(entry, demand.run):
                        raise OSError("it does not read back as it was written")

    def _open(self, entry: Path | None, run: Run) -> bool:
        if entry and self._held.chunk is None and entry.exists():
            self._held.chunk = recording.load(tree.leaves(self.spec), entry, run.check)
            if self._held.chunk is None:
                run.once(entry, lambda: _log.warning("the cache %r is damaged, and is rebuilt", str(entry)))
        return self._held.chunk is not None

    @contextlib.contextmanager
    def _claim(self, entry: Path | None, role: str) -> Generator[bool, None, None]:
        """Whether this caller is the one to write `entry` in that role. It does not wait."""
        import filelock

        with contextlib.ExitStack() as held:
            with self._writing(), contextlib.suppress(filelock.Timeout):
                mine = False
                if entry:
                    held.enter_context(
                        filelock.FileLock(f"{entry}.{role}.lock", timeout=0, thread_local=False)
                    )
                mine = True
            yield mine

    @contextlib.contextmanager
    def _writing(self) -> Generator[None, None, None]:
        try:
            yield
        except OSError as error:
            problem = f"cannot write the cache: {error.strerror or error}."
            advice = "Choose a folder that is writable and has room, or cache in memory: ds.cache()"
            raise DataError(problem, advice, path=str(self._folder), origin=self.origin) from error

    def _entry(self) -> Path | None:
        """The subfolder for this very pipeline: any change to its files, code or values names another."""
        if self._folder is None:
            return None
        stages = [(stage.label, stage.spec, stage.detail(), stage.content()) for stage in self.input.walk()]
        return self._folder / digest([recording.VERSION, metadata.version("feedline"), stages])[:32]


class _Held:
    """What a cache holds. It stays behind when the dataset is sent to another process."""

    def __init__(self) -> None:
        self.chunk: Chunk | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, ()
