"""Reading many files in order: each is scanned on a thread of its own, a little ahead of its turn."""

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, cast

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.formats.pieces import Piece

_ROUND = 2 << 20
_FILES_AHEAD = 3
_BYTES_AHEAD = 32 << 20  # Over all open files. Each may hold one block more.
_CLOSING = 0.5  # Seconds to wait for the threads. One that waits on a server ends when that answers.

Scan = Callable[[int, threading.Event], Iterator[Piece]]
OnDamage = Callable[[DataError], None]


def stream(
    scan: Scan, order: Iterable[int], interleave: int, on_damage: OnDamage
) -> Generator[Chunk, None, None]:
    """The records of the files in `order`: one from each of `interleave` files in turn."""
    stop = threading.Event()
    running: set[_Reader] = set()

    def start(number: int) -> _Reader:
        reader = _Reader(scan(number, stop), _BYTES_AHEAD // (interleave + _FILES_AHEAD), stop)
        running.add(reader)
        return reader

    def files() -> Iterator[Iterator[Chunk]]:
        readers = map(start, order)
        ahead = collections.deque(itertools.islice(readers, interleave + _FILES_AHEAD - 1))
        while ahead:
            if len(ahead) <= _FILES_AHEAD:
                ahead.extend(itertools.islice(readers, 1))
            yield blocks(ahead.popleft())

    def blocks(reader: _Reader) -> Iterator[Chunk]:
        while (item := reader.take()) is not None:
            if isinstance(item, Exception):
                raise item
            if item.raw:
                yield item.raw
            for _ in range(item.rows if item.error else 0):
                on_damage(cast(DataError, item.error))
        running.remove(reader)

    try:
        yield from _in_turn(files(), interleave) if interleave > 1 else itertools.chain.from_iterable(files())
    finally:
        stop.set()
        deadline = time.monotonic() + _CLOSING
        for reader in running:
            reader.wake()
        for reader in running - {threading.current_thread()}:  # The collector may run on any thread.
            reader.join(max(deadline - time.monotonic(), 0))


def _in_turn(files: Iterator[Iterator[Chunk]], count: int) -> Iterator[Chunk]:
    """One record from each of `count` files in turn. The next file takes the place of one that ends."""
    slots = [_Slot(files) for _ in range(count)]
    while slots:
        heads: list[Chunk] = []
        try:
            for slot in slots:
                if head := slot.head():
                    heads.append(head)
        except DataError:
            if heads:  # Their turn came before that of the damage.
                yield Chunk.concatenate([head.take(slice(1)) for head in heads])
            raise
        slots = [slot for slot in slots if slot.block]
        if heads:
            rounds = min(head.rows for head in heads)
            if len(heads) > 1:
                rounds = min(rounds, 1 + _ROUND // sum(head.nbytes // head.rows for head in heads))
            joined = Chunk.concatenate([head.take(slice(rounds)) for head in heads])
            yield joined.take(np.arange(joined.rows).reshape(-1, rounds).T.reshape(-1))
            for slot, head in zip(slots, heads, strict=True):
                slot.block = head.take(slice(rounds, None)) if head.rows > rounds else None


class _Slot:
    def __init__(self, files: Iterator[Iterator[Chunk]]) -> None:
        self.blocks = itertools.chain.from_iterable(files)
        self.block: Chunk | None = None

    def head(self) -> Chunk | None:
        self.block = self.block or next(self.blocks, None)
        return self.block


class _Reader(threading.Thread):
    """Runs a scan until about `room` bytes of it wait to be taken."""

    def __init__(self, scan: Any, room: int, stop: threading.Event) -> None:
        super().__init__(name="feedline-reader", daemon=True)
        self.scan, self.room, self.stop = scan, room, stop
        self.waiting: collections.deque[Piece | Exception | None] = collections.deque()
        self.changed = threading.Condition()
        self.start()

    def run(self) -> None:
        end = None
        try:
            with contextlib.closing(self.scan):
                for item in self.scan:
                    self._put(item)
                    with self.changed:
                        self.changed.wait_for(lambda: self.room > 0 or self.stop.is_set())
                    if self.stop.is_set():
                        break
        except Exception as error:
            end = None if self.stop.is_set() else error  # Untaken, its traceback would hold the blocks.
        self._put(end)

    def take(self) -> Piece | Exception | None:
        """The next block or error, or None after the last."""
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
