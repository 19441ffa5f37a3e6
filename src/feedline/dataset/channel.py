"""The waiting and waking behind `fl.Queue`. It knows nothing of specs."""

import contextlib
import copy
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from feedline.core.errors import FeedlineError, StateError

T = TypeVar("T")

_POLL = 0.05  # Seconds between a waiting reader's looks at whether it should give up.


class QueueClosed(FeedlineError, EOFError):
    """The queue is closed to a writer, or has nothing more for a reader."""


class QueueTimeout(FeedlineError, TimeoutError, queue.Empty, queue.Full):
    """A queue had no element, or no room, in time."""


class Channel(Generic[T]):
    """A bounded buffer that knows when no more will come. With `rng`, it gives items in a random order."""

    def __init__(self, capacity: int, reserve: int, rng: np.random.Generator | None) -> None:
        self._capacity, self._reserve, self._rng = capacity, reserve, rng
        self._items: deque[T] = deque()
        self._condition, self._pid = threading.Condition(), os.getpid()
        self._producers: int | None = None  # How many are running. None until there has been one.
        self._wanted: list[int] = []  # By each waiting reader: more than fit may be asked for at once.
        self._closed = False
        self._failure: BaseException | None = None

    def __len__(self) -> int:
        return len(self._items)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that the channel's threads run in."""
        return os.getpid() != self._pid

    @property
    def _changed(self) -> threading.Condition:
        if self.is_inherited:
            raise StateError(
                "this queue was made before a fork: it joins threads, not processes.",
                "Make a queue in each process, or give each its own ds.shard(count, index).",
            )
        return self._condition

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Count one more producer, if the block succeeds."""
        with self._changed:
            self._check_open()
            yield
            self._producers = (self._producers or 0) + 1

    def producer_ended(self, failure: BaseException | None) -> None:
        """A failure closes the queue, and reaches each reader after the elements before it."""
        with self._changed:
            self._producers = (self._producers or 0) - 1
            if failure and not self._closed:
                self._closed, self._failure = True, failure
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def put(self, item: T, timeout: float | None) -> None:
        def has_room() -> bool:
            return self._closed or len(self._items) < max([self._capacity, *self._wanted])

        with self._changed:
            if not self._changed.wait_for(has_room, timeout):
                raise QueueTimeout(f"the queue stayed full for {timeout:g} s.", "Is anything reading it?")
            self._check_open()
            self._items.append(item)
            self._changed.notify_all()

    def take(self, count: int, timeout: float | None, check: Callable[[], None] = lambda: None) -> list[T]:
        """`count` items at once, or the rest when no more will come."""
        needed = count + self._reserve
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._changed:
            self._wanted.append(needed)
            self._changed.notify_all()
            try:
                while len(self._items) < needed and not self._closed and self._producers != 0:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise self._too_slow(count, timeout)
                    self._changed.wait(min(left, _POLL))
                    check()
            finally:
                self._wanted.remove(needed)
            if self._failure and len(self._items) < count:
                raise _again(self._failure)
            if not self._items:
                raise QueueClosed("the queue is empty, and is closed or its producers have ended.")
            self._changed.notify_all()
            return [self._pop() for _ in range(min(count, len(self._items)))]

    def _pop(self) -> T:
        if self._rng:
            chosen = int(self._rng.integers(len(self._items)))
            self._items[0], self._items[chosen] = self._items[chosen], self._items[0]
        return self._items.popleft()

    def _check_open(self) -> None:
        if self._closed:
            why = ", as a producer failed" if self._failure else ""
            raise QueueClosed(f"the queue is closed{why}.") from self._failure

    def _too_slow(self, count: int, timeout: float | None) -> QueueTimeout:
        kept = f", and keeps {self._reserve} back for shuffling" if self._reserve else ""
        return QueueTimeout(
            f"the queue did not have {count} to give within {timeout:g} s: it holds {len(self)}{kept}.",
            "" if self._producers else "Nothing feeds it. Call q.feed(ds), or q.close() after the last put.",
        )


def _again(failure: BaseException) -> BaseException:
    """A reader's own copy. One shared error would gather every reader's frames, and keep them alive."""
    if not isinstance(failure, FeedlineError):
        return failure
    again = copy.copy(failure)
    again.__cause__ = failure.__cause__
    return again
