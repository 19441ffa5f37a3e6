"""The iterator over one epoch of a pipeline."""

import contextlib
import copy
import os
import time
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Self, TypeVar

from feedline.core.chunk import Chunk
from feedline.core.errors import LESS_MEMORY, ArgumentError, FeedlineError, StateError, point_at_user, public
from feedline.core.tree import Tree
from feedline.runtime import state
from feedline.runtime.demand import Demand
from feedline.runtime.handover import hand_over
from feedline.runtime.options import Options
from feedline.runtime.pace import Owner
from feedline.runtime.parts import Wish
from feedline.runtime.pool import Stopped
from feedline.runtime.readers import Cursors, Restart
from feedline.runtime.report import HANDOVER, Stats, summarize
from feedline.runtime.run import Run
from feedline.runtime.scanning import EVERYTHING, Scan, Stretch
from feedline.runtime.stage import Stage
from feedline.runtime.state import Progress

T = TypeVar("T")


def stretches(
    stage: Stage, run: Run, finish: Callable[[Chunk], Any], span: range = EVERYTHING, **asked: Any
) -> Generator[Stretch, None, None]:
    """The elements in `span`, in order, with `finish` of their chunks.

    The run stops when the generator does.
    """
    try:
        reader = stage.elements(Demand(run, stage.all_leaves, **asked))
        wish = Wish(stage.all_leaves, final=True)
        scan = Scan(
            run, Owner(HANDOVER), reader, 0, wish, finish=lambda done: done.rows and finish(done.chunk)
        )
        yield from scan.over(span)
    finally:
        run.close()


def results(
    stage: Stage, run: Run, finish: Callable[[Chunk], T], span: range = EVERYTHING, **asked: Any
) -> Generator[T, None, None]:
    with contextlib.closing(stretches(stage, run, finish, span, **asked)) as found:
        yield from (stretch.result for stretch in found)


def peek(
    stage: Stage, options: Options, span: range = EVERYTHING, **asked: Any
) -> Generator[Tree, None, None]:
    """A few elements of epoch 0, computed on this thread as they are asked for."""
    run = Run(options, 0, peeking=True)
    for elements in results(stage, run, partial(hand_over, stage.spec), span, **asked):
        yield from elements


class Iterator:
    """Gives one epoch's elements in order, while threads compute the next ones.

    The threads start at the first `next`. They stop at the end, on an error, on `close`, on Ctrl-C,
    and when the iterator is garbage collected. It is also a context manager.
    """

    _chunks: Any
    _ready: list[Tree]  # The next element is the last.
    _stop: Any
    _ended: float

    def __init__(
        self,
        stage: Stage,
        options: Options,
        progress: Progress,
        span: range = EVERYTHING,
        on_load: Callable[[Progress], None] | None = None,
    ) -> None:
        if not isinstance(span, range) or span.start < 0 or span.step < 0:
            raise ArgumentError(f"positions must be a rising range from 0 or above, not {span!r}.")
        self._stage, self._options, self._span, self._on_load = stage, options, span, on_load
        self._pid = os.getpid()
        self._begin(progress)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tree:
        if os.getpid() != self._pid:
            raise StateError(
                "this iterator was made before a fork, and its threads did not come along.",
                "Call iter(ds) in the new process. A dataset itself can cross a fork.",
            )
        if not self._ready:
            try:
                self._refill()
            except FeedlineError as error:
                point_at_user(error)
                raise
        self._progress.position += 1
        return self._ready.pop()

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    @public
    def state_dict(self) -> dict[str, Any]:
        """Small JSON that says how far the caller has come. Prefetched elements do not count."""
        return state.save(self._stage, self._progress, self._span)

    def mark(self) -> Callable[[], dict[str, Any]]:
        """The state as it is now, for whoever reads ahead of the caller. Only calling it costs anything."""
        return partial(state.save, self._stage, copy.copy(self._progress), self._span)

    @public
    def load_state_dict(self, saved: Any, *, strict: bool = True) -> None:
        """Go on from where `saved` was taken, in its epoch. See `Dataset.load_state_dict`.

        Raises:
            StateError: If it belongs to another pipeline, other seeds or other files.
        """
        progress = state.load(self._stage, saved, self._span, strict)
        self.close()
        self._begin(progress)
        if self._on_load:
            self._on_load(progress)

    def stats(self) -> Stats:
        """The rate so far, each stage's share of the work, who waits for whom, and what would help."""
        seconds = (self._ended or time.perf_counter()) - self._started if self._started else 0.0
        taken = self._progress.position - self._first_position
        return summarize(self._stage, self._run, taken, seconds, self._waited)

    def close(self) -> None:
        """Stop the threads and drop what they prefetched. The state and the statistics remain."""
        self._stop()
        self._ready, self._chunks = [], iter(())
        self._ended = self._ended or time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, progress: Progress) -> None:
        self._progress, self._first_position = progress, progress.position
        self._run = Run(self._options, progress.epoch, live=self._stage.live, streamed=progress.streamed)
        span, finish = self._span[progress.position :], partial(hand_over, self._stage.spec)
        self._chunks = stretches(self._stage, self._run, finish, span, saved=progress.cursors())
        self._ready = []
        self._stop = weakref.finalize(self, self._run.close)
        self._started = self._ended = self._waited = 0.0
        self._failure: BaseException | None = None

    def _refill(self) -> None:
        if self._failure:  # Ending quietly now would pass off part of an epoch as the whole.
            raise StateError(
                f"this iterator has stopped, at {type(self._failure).__name__}.",
                "To go on from the same element: it.load_state_dict(it.state_dict())",
            ) from self._failure
        start = time.perf_counter()
        self._started = self._started or start
        try:
            stretch = next(self._chunks)
            self._ready = stretch.result[::-1]
            self._progress.restart = partial(_within, stretch.restart, self._span, stretch.slots[-1] + 1)
        except (StopIteration, Stopped) as end:
            self._progress.finished |= self._stop.alive and isinstance(end, StopIteration)
            self._waited += (time.perf_counter() - start) * self._stop.alive
            self.close()
            raise StopIteration from None
        except BaseException as error:
            self._failure = error
            self.close()
            if isinstance(error, MemoryError):
                raise MemoryError(f"{str(error).rstrip('.') or 'out of memory'}.\n{LESS_MEMORY}") from error
            raise
        self._waited += time.perf_counter() - start


def _within(restart: Restart, span: range, end: int, position: int) -> Cursors:
    return restart(min(span.start + span.step * position, end))
