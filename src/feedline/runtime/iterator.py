"""The iterator over one epoch of a pipeline."""

import os
import time
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, FeedlineError, StateError, point_at_user, public
from feedline.core.tree import Tree
from feedline.runtime import state
from feedline.runtime.handover import hand_over
from feedline.runtime.options import Options
from feedline.runtime.order import Request
from feedline.runtime.parts import ENDLESS, Parts, Wanted
from feedline.runtime.pool import Stopped
from feedline.runtime.report import HANDOVER, Stats, summarize
from feedline.runtime.run import Run
from feedline.runtime.stage import Demand, Stage
from feedline.runtime.state import Progress

T = TypeVar("T")

EVERYTHING = range(ENDLESS)


def results(
    stage: Stage, run: Run, finish: Callable[[Chunk], T], span: range = EVERYTHING
) -> Generator[T, None, None]:
    """`finish` of each chunk of the elements in `span`, in order. The run stops when the generator does."""

    def open_stream(wanted: Wanted) -> Parts:
        return stage.parts_in(Demand(run, stage.all_leaves, rows=wanted), span)

    try:
        yield from run.ahead(HANDOVER, open_stream, finish, last=True)
    finally:
        run.close()


def peek(stage: Stage, options: Options) -> Generator[Tree, None, None]:
    """The first few elements of epoch 0, computed on this thread as they are asked for."""
    for elements in results(stage, Run(options, 0, peeking=True), partial(hand_over, stage.spec)):
        yield from elements


def element_at(stage: Stage, options: Options, position: int) -> Tree:
    run = Run(options, 0, peeking=True)
    try:
        read = stage.reader(Demand(run, stage.all_leaves))
        return hand_over(stage.spec, read(Request.of(np.array([position]))))[0]
    finally:
        run.close()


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

    @public
    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Go on from where `saved` was taken, in its epoch.

        Raises:
            StateError: If it belongs to another pipeline, other seeds or other files.
        """
        progress = state.load(self._stage, saved, self._span)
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
        self._run = Run(self._options, progress.epoch, live=self._stage.live)
        span = self._span[progress.position :]
        self._chunks = results(self._stage, self._run, partial(hand_over, self._stage.spec), span)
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
            self._ready = next(self._chunks)[::-1]
        except (StopIteration, Stopped) as end:
            self._progress.finished |= self._stop.alive and isinstance(end, StopIteration)
            self._waited += (time.perf_counter() - start) * self._stop.alive
            self.close()
            raise StopIteration from None
        except BaseException as error:
            self._failure = error
            self.close()
            raise
        self._waited += time.perf_counter() - start
