"""Computing a disk cache's pieces, together with whichever ranks share its folder."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

from feedline.core import tree
from feedline.core.errors import UnavailableError
from feedline.core.functions.digest import Survey
from feedline.core.functions.watching import Journal
from feedline.core.progress import waiting
from feedline.dataset.stages.caching.cutting import Cut
from feedline.dataset.stages.caching.entry import Entry
from feedline.dataset.stages.caching.kept import Recorder, computed, tasks
from feedline.formats.recording import Writer
from feedline.runtime.run import Run
from feedline.runtime.scanning import Stretch
from feedline.runtime.stage import Stage
from feedline.storage import faults
from feedline.storage.claims import Claim, Claims

_NOTES_HELD = 20_000
_SHOWN_EVERY = 1.0  # Seconds.


class Filling:
    """Until it is closed, it hears of the files that the cache's functions read."""

    def __init__(self, cache: Stage, run: Run, entry: Entry, survey: Survey) -> None:
        self._cache, self._run, self.entry = cache, run, entry
        self._claims, self._held = Claims(), set[Claim]()
        self._journal = Journal([stage.reads for stage in cache.input.walk()], survey.keepers)
        for memo in survey.memos:  # What they hold may have been read unseen.
            memo.cache_clear()
        run.closing(self)

    @functools.cached_property
    def cut(self) -> Cut:
        return Cut.of(self._cache.input, self._run)

    @functools.cached_property
    def paths(self) -> list[Path]:
        return self.entry.paths(self.cut.kind, self.cut.pieces)

    def fill(self, pieces: Sequence[int]) -> None:
        """Compute those that nobody has claimed, and wait for the others, or for their ranks to die."""
        rows, pause, shown = 0, 0.01, 0.0
        with waiting("filling the cache") as say:

            def show() -> None:
                nonlocal shown
                if time.monotonic() - shown > _SHOWN_EVERY:
                    shown, whole = time.monotonic(), len(pieces) - len(self.missing(pieces))
                    say(
                        f"filling the cache: {whole} of {len(pieces)} pieces, {rows:,} elements computed here"
                    )

            for turn in itertools.count():
                if not (missing := self.missing(pieces)):
                    return
                claims = ((piece, self.claim(piece, insist=turn > 0)) for piece in missing)
                for stretch in self.computing((piece, claim) for piece, claim in claims if claim):
                    rows, pause = rows + stretch.done.rows, 0.0
                    show()
                show()
                time.sleep(pause)
                pause = min(2 * pause + 0.01, 0.25)
                self._run.check()

    def missing(self, pieces: Iterable[int]) -> list[int]:
        names = {path.name for path in self.entry.folder.glob("*.values")}
        return [piece for piece in pieces if self.paths[piece].name not in names]

    def claim(self, piece: int, **how: bool) -> Claim | None:
        with self._writing():
            claim = self._claims.claim(self.paths[piece], **how)
        if claim:
            self._held.add(claim)
        return claim

    def computing(self, claims: Iterable[tuple[int, Claim]]) -> Iterator[Stretch]:
        """The rows of those pieces, written on the way. The next is claimed when the threads need work."""
        cache, run = self._cache, self._run
        opened = self.cut.opener(cache.input, run)

        def tagged() -> Iterator[Callable[[], tuple[Claim, Stretch | None]]]:
            for piece, claim in claims:
                own = tasks(cache, run, *opened(piece))
                for task in itertools.chain([next(own, lambda: None)], own):  # An empty piece is written too.
                    yield functools.partial(lambda claim, task: (claim, task()), claim, task)

        try:
            for claim, results in itertools.groupby(run.ahead(cache.owner(), tagged()), lambda pair: pair[0]):
                yield from self._written(claim, computed(stretch for _, stretch in results if stretch))
        finally:
            self._give_up()

    def finish(self) -> None:
        with self._writing():
            self.entry.finish(self.cut.kind, self.cut.pieces)

    def close(self) -> None:
        self._journal.close()
        self._give_up()

    def _give_up(self) -> None:
        held, self._held = self._held, set()
        for claim in held:
            claim.close()

    def _written(self, claim: Claim, stretches: Iterator[Stretch]) -> Iterator[Stretch]:
        recorder = None
        with contextlib.ExitStack() as cleanup:
            with self._writing(claim):
                writer = Writer(tree.leaves(self._cache.spec), claim.file)
                cleanup.callback(writer.close)
                recorder = Recorder(writer)
            for stretch in stretches:
                with self._writing(claim):
                    if recorder:
                        recorder.add(stretch.done)
                    if len(self._journal.notes) > _NOTES_HELD:
                        self.entry.add(self._journal.take())
                yield stretch
            self._run.check()  # Once it is closed, its journal hears nothing.
            with self._writing():
                self.entry.add(self._journal.take())
            with self._writing(claim):
                if recorder and not claim.target.exists():
                    writer.finish(recorder.failures)
                claim.publish()
            claim.close()

    @contextlib.contextmanager
    def _writing(self, claim: Claim | None = None) -> Generator[None, None, None]:
        try:
            yield
        except OSError as error:
            if claim and claim.target.exists():  # Another has made it, and removed ours.
                claim.close()
            else:
                raise UnavailableError(
                    f"cannot write the cache: {faults.reason(error)}.",
                    "Choose a folder that is writable and has room, or cache in memory: ds.cache()",
                    path=str(self.entry.root),
                    origin=self._cache.origin,
                ) from error
