"""One pass over a pipeline: computing its parts ahead of their use, on threads, and in order."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.runtime.meter import Meter
from feedline.runtime.options import Options, default_threads
from feedline.runtime.pace import Pace
from feedline.runtime.parts import Part, Parts, Wanted, resized
from feedline.runtime.pool import Pool, Stopped, Task

T = TypeVar("T")

WAITING = "waiting"  # The meter's account for time that is no stage's work.
_WORTH_SPREADING = 0.02  # Seconds.


class Run:
    """The threads, measurements and resources that one iterator's stages share.

    Attributes:
        on_demand: Nothing is computed before it is asked for, and no thread is started.
        peeking: Only a few elements will be read, so a cache is not filled for them.
    """

    def __init__(self, options: Options, epoch: int, *, live: bool = False, peeking: bool = False) -> None:
        self.options = options
        self.epoch = epoch
        self.peeking = peeking
        self._live = live
        self.on_demand = live or peeking or options.prefetch == 0
        self.pool = Pool(1 if self.on_demand else options.threads or default_threads())
        self.meter = Meter()
        self.starved = True  # Whether the latest result had to be waited for.
        self._paces: dict[Hashable, Pace] = defaultdict(Pace)
        self._costs: dict[Hashable, float] = {}
        self._feeds: set[SimpleQueue[bool]] = set()
        self._made: dict[Hashable, Any] = {}
        self._resources: list[Any] = []

    def ahead(
        self,
        owner: Hashable,
        open_stream: Callable[[Wanted], Iterable[Part]],
        finish: Callable[[Chunk], T],
        *,
        skip_failures: bool = False,
        last: bool = False,
    ) -> Generator[T, None, None]:
        """`finish` of each computed part of the stream, in order.

        An error is raised after the elements before it, however they fell into tasks. `last` marks the
        stream that the caller reads.
        """
        pace = self._paces[owner]
        compute = functools.partial(self._compute, pace, self.meter.timed(owner, finish), skip_failures)
        exact = self._live or (self.on_demand and last)  # Not one element more than was asked for.
        parts = resized(open_stream, lambda: 1 if exact else self._rows(pace), pace.enough)
        if self.on_demand:
            outcomes: Iterator[Any] = (compute(part, 0) for part in parts)
        else:
            outcomes = self._in_background(parts, compute, pace)
        for results, error in outcomes:
            self.check()
            while results:
                yield results.pop(0)
            if error:
                raise error

    def computed(
        self, owner: Hashable, open_stream: Callable[[Wanted], Iterable[Part]], *, skip_failures: bool
    ) -> Parts:
        """The same stream, computed now: for a stage that cannot tell its number of rows beforehand."""
        chunks = self.ahead(owner, open_stream, Part.holding, skip_failures=skip_failures)
        return (part for part in chunks if part.rows)

    def spread(self, owner: Hashable, read: Callable[[slice], Chunk], rows: int) -> Chunk:
        """`read` of all `rows`. If several are bad, the error is the earliest one's."""
        chunks: list[Chunk] = []

        def some(which: np.ndarray) -> Chunk:
            if len(which) == rows:
                return self._shared(owner, read, rows)
            return read(slice(int(which[0]), int(which[-1]) + 1))

        _salvage(some, np.arange(rows), chunks, None)
        return chunks[0]

    def _shared(self, owner: Hashable, read: Callable[[slice], Chunk], rows: int) -> Chunk:
        """If reading is slow and the consumer is waiting, idle threads take a share."""
        slow = self._costs.get(owner, math.inf) * rows > _WORTH_SPREADING
        ways = min(rows, self.pool.idle + 1) if slow and self.starved and not self.on_demand else 1
        first, *others = (slice(rows * way // ways, rows * (way + 1) // ways) for way in range(ways))
        tasks = [self.pool.submit(functools.partial(read, share)) for share in others]
        start = time.perf_counter()
        chunks = [read(first)]
        self._costs[owner] = (time.perf_counter() - start) / first.stop
        for task in tasks:
            task.run()  # If no thread has begun it, waiting could last for ever.
            chunks.append(self.meter.timed(WAITING, task.result)())
        return Chunk.concatenate(chunks)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept for the run's later passes over a `repeat`."""
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def closing(self, resource: T) -> T:
        """Have `resource.close()` called when the run stops."""
        self._resources.append(resource)
        return resource

    def check(self) -> None:
        """Called between slow steps, so that closing an iterator takes effect soon."""
        if self.pool.stopped:
            raise Stopped

    def close(self) -> None:
        self.pool.stop()
        for taken in list(self._feeds):
            taken.put(False)
        for resource in self._resources:
            resource.close()
        self.pool.join()
        self._made.clear()  # These refer back to the run, and would wait for a garbage collection.

    def _in_background(self, parts: Parts, compute: Callable[..., T], pace: Pace) -> Iterator[T]:
        tasks: SimpleQueue[Task | BaseException | None] = SimpleQueue()
        taken: SimpleQueue[bool] = SimpleQueue()  # True for each result taken; False when no more will be.

        def feed() -> None:
            waiting = 0
            try:
                while True:
                    while waiting >= self._window(pace) or not taken.empty():
                        if not taken.get():
                            raise Stopped
                        waiting -= 1
                    self.check()
                    start = time.perf_counter()
                    if (part := next(parts, None)) is None:
                        break
                    tasks.put(self.pool.submit(functools.partial(compute, part, time.perf_counter() - start)))
                    waiting += 1
                tasks.put(None)
            except Stopped:
                tasks.put(None)
            except BaseException as error:
                tasks.put(error)
            finally:
                parts.close()

        def receive() -> T | None:
            self.starved = tasks.empty()
            task = tasks.get()
            if isinstance(task, BaseException):
                raise task
            self.starved |= task is not None and not task.done
            return task.result() if task else None

        self._feeds.add(taken)
        try:
            self.pool.spawn(feed, "feeder")
            for outcome in self.meter.timed_steps(WAITING, iter(receive, None)):
                taken.put(True)
                yield outcome
            self.check()  # A stream that was stopped must not pass for one that ended.
        finally:
            taken.put(False)
            self._feeds.discard(taken)

    def _compute(
        self, pace: Pace, finish: Callable[[Chunk], T], skip_failures: bool, part: Part, waited: float
    ) -> tuple[list[T], Exception | None]:
        """The part's results up to its first bad row, and that row's error."""
        results: list[T] = []
        on_failure = self.meter.skip if skip_failures else None
        try:
            _salvage(
                lambda rows: finish(pace.measure(part.read, rows, waited)),
                np.arange(part.rows),
                results,
                on_failure,
            )
        except Exception as error:
            return results, error
        return results, None

    def _memory(self) -> int:
        return self.options.memory // max(1, len(self._feeds))

    def _depth(self) -> int:
        """Tasks under way or done: one for each thread, and some more to bridge the hand-overs."""
        return self.pool.size + max(1, self.pool.size // 4)

    def _rows(self, pace: Pace) -> int:
        return pace.rows_within(self._memory() // self._depth())

    def _window(self, pace: Pace) -> int:
        if pace.row_bytes is None:
            return 1
        rows = self._rows(pace)
        depth = max(self._depth(), math.ceil((self.options.prefetch or 0) / rows))
        return max(1, min(depth, int(self._memory() / (rows * pace.row_bytes))))


def _salvage(
    compute: Callable[[np.ndarray], T],
    rows: np.ndarray,
    results: list[T],
    skip: Callable[[DataError], None] | None,
) -> None:
    """Add to `results` what the good rows give. Halving finds a bad one, which is skipped or raised."""
    try:
        results.append(compute(rows))
        return
    except DataError as error:
        failure = error
    if len(rows) == 1 and skip:
        return skip(failure)
    before = len(results)
    for half in np.array_split(rows, 2) if len(rows) > 1 else ():
        _salvage(compute, half, results, skip)
    if not skip:  # One row, or a failure that did not come back: that too is reported.
        del results[before:]
        raise failure
