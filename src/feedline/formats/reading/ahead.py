"""Reading many files or blocks in turn: each on a thread of its own, a little before it is needed."""

import collections
import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from feedline.formats.reading.pieces import Piece, Pieces
from feedline.storage.threads import ALLOWANCE, Stopped

T = TypeVar("T")

_CLOSING = 0.5  # Seconds to wait for the threads. One that waits on a server ends when that answers.
_MOST_AHEAD = 64  # Units of remote files.

_fetching: "weakref.WeakSet[ReadAhead[Any]]" = weakref.WeakSet()  # They share what may be fetched ahead.


class ReadAhead(Generic[T]):
    """Gives each unit with its pieces.

    Of `width` that are read at once, and `ahead` more, about `room` bytes wait. Remote files may have
    `fetching` more on their way, and the smaller their units prove to be, the more of them are read ahead.
    """

    def __init__(
        self,
        read: Callable[[T, threading.Event], Pieces],
        units: Iterator[T],
        width: int,
        ahead: int,
        room: int,
        fetching: int = 0,
    ) -> None:
        if fetching:
            ahead = max(ahead, width)  # Units that start together end together.
            _fetching.add(self)
        self._read, self._units, self._first, self._ahead = read, units, width + ahead, ahead + 1
        self._fetching, self._width, self._least = fetching, width, self._ahead
        self._room = self._own_room = room
        self._ended = self._bytes = 0
        self._stop = threading.Event()
        self._waiting: collections.deque[tuple[T, _Reader]] = collections.deque()
        self._running: set[_Reader] = set()

    def __iter__(self) -> "ReadAhead[T]":
        return self

    def __next__(self) -> tuple[T, Iterator[Piece]]:
        for unit in itertools.islice(self._units, max(0, (self._first or self._ahead) - len(self._waiting))):
            room = self._room // (self._width + self._ahead - 1)
            reader = _Reader(self._read(unit, self._stop), room, self._stop, self._allowance)
            self._waiting.append((unit, reader))
            self._running.add(reader)
        self._first = 0
        if not self._waiting:
            raise StopIteration
        unit, reader = self._waiting.popleft()
        return unit, self._pieces(reader)

    def close(self) -> None:
        self._stop.set()
        _fetching.discard(self)
        deadline, running = time.monotonic() + _CLOSING, set(self._running)
        for reader in running:
            reader.wake()
        for reader in running - {threading.current_thread()}:  # The collector may run on any thread.
            reader.join(max(deadline - time.monotonic(), 0))

    def _share(self) -> int:
        return self._fetching // max(len(_fetching), 1)

    def _allowance(self) -> int:
        return self._share() // (self._width + self._ahead - 1)

    def _widen(self) -> None:
        """Units that fit whole have nothing on its way while they wait, so they get that room too."""
        whole = self._own_room + self._share() // 2
        fitting = whole * self._ended // (self._bytes + 1) - self._width
        self._room = whole if fitting >= self._least else self._own_room
        self._ahead = max(min(self._least + 2 * self._ended, fitting, _MOST_AHEAD), self._least)

    def _pieces(self, reader: "_Reader") -> Iterator[Piece]:
        while (item := reader.take()) is not None:
            if isinstance(item, Exception):
                raise item
            self._bytes += _weight(item)
            yield item
        self._running.discard(reader)
        if self._fetching:
            self._ended += 1
            self._widen()
        if self._stop.is_set():
            raise Stopped  # It must not pass for the unit's end.


class _Reader(threading.Thread):
    """Runs a scan until about `room` bytes of it wait to be taken."""

    def __init__(self, scan: Any, room: int, stop: threading.Event, allowance: Callable[[], int]) -> None:
        super().__init__(name="feedline-reader", daemon=True)
        self.scan, self.room, self.stop, self.allowance = scan, room, stop, allowance
        self.waiting: collections.deque[Piece | Exception | None] = collections.deque()
        self.changed = threading.Condition()
        self.start()

    def run(self) -> None:
        end = None
        ALLOWANCE.set(self.allowance)
        try:
            with contextlib.closing(self.scan):
                for item in self.scan:
                    self._put(item)
                    with self.changed:
                        self.changed.wait_for(lambda: self.room > 0 or self.stop.is_set())
                    if self.stop.is_set():
                        break
        except Exception as error:
            end = None if self.stop.is_set() else error  # Untaken, its traceback would hold the pieces.
        self._put(end)

    def take(self) -> Piece | Exception | None:
        """The next piece or error, or None after the last."""
        with self.changed:
            self.changed.wait_for(lambda: self.waiting)
            self.room += _weight(item := self.waiting.popleft())
            self.changed.notify()
        return item

    def wake(self) -> None:
        # After a fork, or as Python exits, the thread may be gone with the lock in its hands.
        if self.is_alive() and self.changed.acquire(timeout=_CLOSING):
            self.changed.notify()
            self.changed.release()

    def _put(self, item: Piece | Exception | None) -> None:
        with self.changed:
            self.waiting.append(item)
            self.room -= _weight(item)
            self.changed.notify()


def _weight(item: Piece | Exception | None) -> int:
    return item.raw.nbytes if isinstance(item, Piece) and item.raw else 4096
