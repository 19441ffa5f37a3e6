"""Reading many files in order: each is scanned on a thread of its own, a little ahead of its turn."""

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.formats.tfrecord.records.block import Block
from feedline.formats.tfrecord.records.scan import WINDOW
from feedline.storage.faults import is_damage, passed_over

_FILES_AHEAD = 3
_BYTES_AHEAD = 32 << 20  # Over all open files. Each may hold one block more.
_CLOSING = 0.5  # Seconds to wait for the threads. One that waits on a server ends when that answers.

Scan = Callable[[int, threading.Event], Iterator[Block | DataError]]
OnDamage = Callable[[DataError], None]


def stream(
    scan: Scan, order: Iterable[int], interleave: int, on_damage: OnDamage | None
) -> Generator[Block, None, None]:
    """The records of the files in `order`: one from each of `interleave` files in turn."""
    stop = threading.Event()
    running: set[_Reader] = set()

    def start(number: int) -> _Reader:
        reader = _Reader(scan(number, stop), _BYTES_AHEAD // (interleave + _FILES_AHEAD), stop)
        running.add(reader)
        return reader

    def files() -> Iterator[Iterator[Block]]:
        readers = map(start, order)
        ahead = collections.deque(itertools.islice(readers, interleave + _FILES_AHEAD - 1))
        while ahead:
            if len(ahead) <= _FILES_AHEAD:
                ahead.extend(itertools.islice(readers, 1))
            yield blocks(ahead.popleft())

    def blocks(reader: _Reader) -> Iterator[Block]:
        while (item := reader.take()) is not None:
            if isinstance(item, Block):
                yield item
            elif on_damage and isinstance(item, DataError) and is_damage(item):
                on_damage(passed_over(item))
            else:
                raise item
        running.remove(reader)

    try:
        yield from _merged(_in_turn(files(), interleave))
    finally:
        stop.set()
        deadline = time.monotonic() + _CLOSING
        for reader in running:
            reader.wake()
        for reader in running - {threading.current_thread()}:  # The collector may run on any thread.
            reader.join(max(deadline - time.monotonic(), 0))


def _in_turn(files: Iterator[Iterator[Block]], count: int) -> Iterator[Block]:
    """One record from each of `count` files in turn. The next file takes the place of one that ends."""
    slots = [_Slot(files) for _ in range(count)]
    while slots:
        heads: list[Block] = []
        try:
            for slot in slots:
                if head := slot.head():
                    heads.append(head)
        except DataError:
            if heads:  # Their turn came before that of the damage.
                yield Block.join([head[:1] for head in heads])
            raise
        slots = [slot for slot in slots if slot.block]
        if heads:
            rounds = min(head.rows for head in heads)
            if len(heads) > 1:
                rounds = min(rounds, 1 + 2 * WINDOW // sum(head.nbytes // head.rows for head in heads))
            yield Block.join([head[:rounds] for head in heads], alternate=True)
            for slot, head in zip(slots, heads, strict=True):
                slot.block = head[rounds:] if head.rows > rounds else None


class _Slot:
    def __init__(self, files: Iterator[Iterator[Block]]) -> None:
        self.blocks = itertools.chain.from_iterable(files)
        self.block: Block | None = None

    def head(self) -> Block | None:
        self.block = self.block or next(self.blocks, None)
        return self.block


def _merged(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same records, with small blocks joined."""
    held: list[Block] = []
    size = 0
    try:
        for block in blocks:
            held.append(block)
            size += block.nbytes
            if size >= WINDOW // 2:
                joined, held, size = Block.join(held), [], 0
                yield joined
    except DataError:
        if held:
            yield Block.join(held)
        raise
    if held:
        yield Block.join(held)


class _Reader(threading.Thread):
    """Runs a scan until about `room` bytes of it wait to be taken."""

    def __init__(self, scan: Any, room: int, stop: threading.Event) -> None:
        super().__init__(name="feedline-reader", daemon=True)
        self.scan, self.room, self.stop = scan, room, stop
        self.waiting: collections.deque[Block | Exception | None] = collections.deque()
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

    def take(self) -> Block | Exception | None:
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

    def _put(self, item: Block | Exception | None) -> None:
        with self.changed:
            self.waiting.append(item)
            self.room -= _weight(item)
            self.changed.notify()


def _weight(item: Block | Exception | None) -> int:
    return item.windows[0].nbytes + item.table.nbytes if isinstance(item, Block) else 4096
