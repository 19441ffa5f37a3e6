"""One pass over a pipeline: running its tasks ahead of their use, on threads, and in order."""

import collections
import functools
import math
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from queue import SimpleQueue
from typing import Any, TypeVar

from feedline.core import buffers
from feedline.runtime.meter import Meter
from feedline.runtime.options import Options, default_threads
from feedline.runtime.pace import Owner, Pace
from feedline.runtime.pool import Pool, Stopped, Task

T = TypeVar("T")

WAITING = "waiting"  # The meter's account for time that is no stage's work.
_WORTH_SPREADING = 0.02  # Seconds.


class Run:
    """The threads, measurements and resources that one iterator's stages share.

    One feeder thread runs all the readers, and so keeps the order. The workers compute the parts.

    Attributes:
        on_demand: Nothing is computed before it is asked for, and no thread is started.
        peeking: Only a few elements will be read, so a cache is not filled for them.
        streamed: For a source's signature, whether it is shuffled file by file, if a saved state says so.
        pulled: Bytes that streams have read from files, which a part may keep alive.
    """

    def __init__(
        self,
        options: Options,
        epoch: int,
        *,
        live: bool = False,
        peeking: bool = False,
        streamed: Mapping[str, bool] | None = None,
    ) -> None:
        self.options, self.epoch, self.peeking, self.streamed = options, epoch, peeking, streamed or {}
        self._live = live
        self.on_demand = live or peeking or options.prefetch == 0
        self.pool = Pool(1 if self.on_demand else options.threads or default_threads())
        self.meter = Meter()
        self.pulled = 0
        self._starved = True  # Whether the latest result had to be waited for.
        self._paces: dict[Owner, Pace] = collections.defaultdict(functools.partial(Pace, self.pool.size))
        self._costs: dict[Hashable, float] = {}
        self._scans: collections.Counter[Owner] = collections.Counter()  # Those under way, by owner.
        self._taken: SimpleQueue[bool] = SimpleQueue()  # True for each result taken; False at the end.
        self._made: dict[Hashable, Any] = {}
        self._resources: set[Any] = set()

    def pace(self, owner: Owner) -> Pace:
        return self._paces[owner]

    def rows_for(self, owner: Owner, pinned: float = 0, *, exact: bool = False) -> int:
        """The size of that owner's next task, if each row keeps `pinned` bytes alive while it waits."""
        if self._live or (exact and self.on_demand):  # Not one element more than was asked for.
            return 1
        memory = self._memory() // self._depth()
        return min(self._paces[owner].rows_within(memory), max(1, int(memory / max(pinned, 1))))

    def ahead(self, owner: Owner, tasks: Iterator[Callable[[], T]]) -> Iterator[T]:
        """The tasks' results, for a reader. A few more tasks are started each time that it asks."""
        pending: collections.deque[Task] = collections.deque()
        wait = self.meter.timed(WAITING, lambda: pending.popleft().result())
        self._begin(owner)
        try:
            for task in tasks:
                self.check()
                if self.on_demand:
                    yield task()
                    continue
                pending.append(self.pool.submit(task))
                while len(pending) >= self._window(owner):
                    yield wait()
            while pending:
                yield wait()
        finally:
            self._scans[owner] -= 1

    def in_background(self, owner: Owner, tasks: Any) -> Iterator[Any]:
        """The tasks' results, for the caller. They are made on the feeder thread, which this starts."""
        if self.on_demand:
            yield from self.ahead(owner, tasks)
            return
        started: SimpleQueue[Task | BaseException | None] = SimpleQueue()

        def receive() -> Any:
            self._starved = started.empty()
            task = started.get()
            if isinstance(task, BaseException):
                raise task
            self._starved |= task is not None and not task.done
            return task.result() if task else None

        self._begin(owner)
        self.pool.spawn(functools.partial(self._feed, owner, tasks, started), "feeder")
        for result in self.meter.timed_steps(WAITING, iter(receive, None)):
            self._taken.put(True)
            self.check()
            yield result
        self.check()  # A stream that was stopped must not pass for one that ended.

    def spread(self, owner: Hashable, work: Callable[[slice], T], rows: int) -> dict[int, T]:
        """`work` on all `rows`, by each run's first.

        If it is slow and the caller waits, idle threads help.
        """
        slow = self._costs.get(owner, math.inf) * rows > _WORTH_SPREADING
        ways = min(rows, self.pool.idle + 1) if slow and self._starved and not self.on_demand else 1
        first, *others = (slice(rows * way // ways, rows * (way + 1) // ways) for way in range(ways))
        tasks = {share.start: self.pool.submit(functools.partial(work, share)) for share in others}
        start = time.perf_counter()
        results = {0: work(first)}
        self._costs[owner] = (time.perf_counter() - start) / first.stop
        for row, task in tasks.items():
            task.run()  # If no thread has begun it, waiting could last for ever.
            results[row] = self.meter.timed(WAITING, task.result)()
        return results

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept for the run's other lanes, and its later passes over a `repeat`."""
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def closing(self, resource: T) -> T:
        """Have `resource.close()` called when the run stops, unless it is `released` before."""
        self._resources.add(resource)
        return resource

    def release(self, resource: Any) -> None:
        self._resources.discard(resource)
        resource.close()

    def check(self) -> None:
        """Called between slow steps, so that closing an iterator takes effect soon."""
        if self.pool.stopped:
            raise Stopped

    def close(self) -> None:
        self.pool.stop()
        self._taken.put(False)
        for resource in list(self._resources):
            self.release(resource)
        self.pool.join()
        self._made.clear()  # These refer back to the run, and would wait for a garbage collection.
        buffers.done_with(id(self))

    def _begin(self, owner: Owner) -> None:
        self._scans[owner] += 1
        if not self.pool.stopped:
            buffers.recycle_for(id(self))

    def _feed(self, owner: Owner, tasks: Generator[Any, None, None], started: SimpleQueue[Any]) -> None:
        waiting = 0
        try:
            while True:
                while waiting >= self._window(owner) or not self._taken.empty():
                    if not self._taken.get():
                        raise Stopped
                    waiting -= 1
                self.check()
                if (task := next(tasks, None)) is None:
                    break
                started.put(self.pool.submit(task))
                waiting += 1
                del task
            started.put(None)
        except Stopped:
            started.put(None)
        except BaseException as error:
            started.put(error)
        finally:
            tasks.close()

    def _memory(self) -> int:
        return self.options.memory // max(1, sum(list(self._scans.values())))

    def _depth(self) -> int:
        """Tasks under way or done: one for each thread, and some more to bridge the hand-overs."""
        return self.pool.size + max(1, self.pool.size // 4)

    def _window(self, owner: Owner) -> int:
        if (row_bytes := self._paces[owner].row_bytes) is None:
            return 1
        rows = self.rows_for(owner)
        depth = max(self._depth(), math.ceil((self.options.prefetch or 0) / rows))
        # The lanes share the threads. Each keeps one task going while the feeder is with the others.
        depth = max(2, depth // max(1, self._scans[owner]))
        return max(1, min(depth, int(self._memory() / (rows * row_bytes))))
