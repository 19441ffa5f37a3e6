"""The waiting and waking behind `fl.Queue`. It knows nothing of specs."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from feedline.core.errors import FeedlineError

T = TypeVar("T")

_POLL = 0.05  # Seconds between a waiting reader's looks at whether it should give up.


class QueueClosed(FeedlineError, EOFError):
    """The queue is closed to a writer, or has nothing more for a reader."""


class QueueTimeout(FeedlineError, TimeoutError, queue.Empty, queue.Full):
    """A queue had no element, or no room, in time."""


class Channel(Generic[T]):
    def __init__(self, capacity: int, reserve: int, rng: np.random.Generator | None) -> None:
        self._capacity, self._reserve, self._rng = capacity, reserve, rng
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._producers: int | None = None  # How many are running. None until there has been one.
        self._wanted: list[int] = []  # By each waiting reader: more than fit may be asked for at once.
        self._closed = False
        self._failure: BaseException | None = None

    def __len__(self) -> int:
        return len(self._items)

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
                raise QueueTimeout(f"the queue stayed full for {timeout:g} s.")
            self._check_open()
            self._items.append(item)
            self._changed.notify_all()

    def take(self, count: int, timeout: float | None, check: Callable[[], None] = lambda: None) -> list[T]:
        """`count` items at once, or the rest when no more will come."""
        needed, deadline = (
            count + self._reserve,
            time.monotonic() + (float("inf") if timeout is None else timeout),
        )
        with self._changed:
            self._wanted.append(needed)
            self._changed.notify_all()
            try:
                while len(self._items) < needed and not self._closed and self._producers != 0:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise QueueTimeout(f"the queue did not have {count} to give within {timeout:g} s.")
                    self._changed.wait(min(left, _POLL))
                    check()
            finally:
                self._wanted.remove(needed)
            if self._failure and len(self._items) < count:
                raise self._failure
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
            raise QueueClosed("the queue is closed.") from self._failure
