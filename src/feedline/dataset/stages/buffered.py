"""The shuffle for streams: blocks in a random order, and then a window."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.kernel import brief_kernel, kernel
from feedline.core.keys import fold, key_of, unit
from feedline.dataset.stages.mixing import refuse_unread
from feedline.runtime.demand import Demand, Scramble
from feedline.runtime.failing import with_failures
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Cursors, History, Restart, Segment, Want
from feedline.runtime.scanning import Scan
from feedline.runtime.stage import Sequential, Stage

_BLOCKS_IN_WINDOW = 64
_LARGEST_BLOCK = 256
_POOLS = 16  # Each costs a little in every task. Large rows may have more, which spares them a copy.
_POOL_BYTES = 64 << 10
_SLACK = 1.4  # The pools may have this many rows for each that is still held.


class BufferedShuffle(Sequential):
    """Each arrival takes the place of a random element of the window, which goes out.

    The draws do not depend on the data, so the count of rows given tells which arrivals are still held.
    """

    anchors = divides = True

    def __init__(self, source: Stage, buffer: int, seed: int, reshuffle: bool) -> None:
        label = f"shuffle({buffer}, seed={seed}{', reshuffle=False' * (not reshuffle)})"
        super().__init__(label, source.spec, source)
        self._buffer, self._seed = buffer, seed
        self.varies = self.reorders = reshuffle
        self.random_stages += 1
        self.looks_back += int(buffer * (math.log(buffer) + 1))
        refuse_unread(self)

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        epoch, lap = (demand.run.epoch, demand.lap) if self.varies else (None, 0)
        key = key_of(int(self.key(self._seed, epoch)), lap)
        # Before the repeat, the lanes' windows together are the one that was asked for.
        buffer = -(-self._buffer // demand.lane.of) if demand.lane and not self.endless else self._buffer
        block = min(max(1, self._buffer // _BLOCKS_IN_WINDOW), _LARGEST_BLOCK)
        reader = self.input.rows(demand.but(scramble=Scramble(int(key_of(int(key))), block), again=True))
        window, history, drawn = _Window(), History(), cursor["row"]

        def together() -> int:
            """How many rows go out at once: enough to be worth moving the window, and what is wanted."""
            wanted = min(want.first + want.rows - drawn, demand.run.options.memory // 8 // window.row_bytes)
            return 1 if self.live else max(1, buffer // 8, wanted)

        def release(*, drain: bool = False) -> Segment:
            nonlocal drawn
            first = drawn
            count = window.rows - buffer * (not drain)
            last = drawn + max(0, window.rows - buffer)
            part, oldest = window.give(_order(window.rows, buffer, key, drawn, drain), count)
            drawn += count
            return Segment(
                first, part, functools.partial(self._restart, buffer, key, last, history.since(oldest))
            )

        def arrivals(numbers: Any) -> Iterator[None]:
            for stretch in scan.over(numbers):
                history.add(int(stretch.slots[0]), stretch.restart)
                window.add(with_failures(stretch.done, stretch.result), np.asarray(stretch.slots))
                yield

        # A row that is put off costs what it is made from, which for one entry of a batch is all of that.
        is_lazy = demand.sparing and not any(stage.name == "unbatch" for stage in self.walk())
        wish = Wish() if is_lazy else Wish(demand.leaves, final=True)
        scan = Scan(
            demand.run,
            self.owner(self.input),
            reader,
            demand.lap,
            wish,
            lambda: max(1, buffer + together() - window.rows),
            _compact,
            True,
        )
        if drawn:
            held = _held(buffer, key, drawn)
            for _ in arrivals(np.sort(held)):
                pass
            window.give(held.argsort().argsort(), 0)
        try:
            for _ in arrivals(range(drawn and buffer + drawn, ENDLESS)):
                if window.rows >= buffer + together():
                    yield release()
        except Exception:
            if window.rows > buffer:  # The rows that were due before the error come first.
                yield release()
            raise
        if window.rows:
            yield release(drain=True)

    def goes_back(self) -> str:
        planned = self.looks_back - self.input.looks_back
        return f"the {self._buffer:,} elements that it held, and only the plan of about {planned:,}"

    def _restart(self, buffer: int, key: np.uint64, last: int, inner: Restart, row: int) -> Cursors:
        drawn = min(row, last)  # The final emptying of the window starts over.
        return {**inner(int(_held(buffer, key, drawn).min()) if drawn else 0), self.named(): {"row": drawn}}


def _compact(done: Done) -> Part:
    return done.rest.compact()


class _Window:
    """The rows that are held. They stay in the pool that they arrived in, until it is the oldest.

    By then few of them are left, so most rows are copied only once, as they leave.
    """

    def __init__(self) -> None:
        self._pools: list[Part] = []  # Oldest first. Their rows are numbered through, as if joined.
        self._held = np.empty((2, 0), np.int64)  # For each place, its row's number there and as it arrived.
        self._new: list[tuple[Part, np.ndarray]] = []
        self.rows, self.row_bytes = 0, 1

    def add(self, part: Part, arrivals: np.ndarray) -> None:
        self._new.append((part, arrivals))
        self.rows, self.row_bytes = self.rows + part.rows, max(1, part.nbytes // part.rows)

    def give(self, order: np.ndarray, count: int) -> tuple[Part, int]:
        """Put the rows in that order, and let the first `count` go. Also tells the oldest of them all."""
        self._shrink()
        parts, first = [part for part, _ in self._new], sum(pool.rows for pool in self._pools)
        arrivals = np.concatenate([self._held[1], *(numbers for _, numbers in self._new)])
        numbers = np.concatenate([self._held[0], first + np.arange(self.rows - self._held.shape[1])])
        self._pools = self._pools + (parts if len(parts) <= self._most // 4 else [Part.joining(parts).flat()])
        self._new = []
        out, kept = np.split(order, [count])
        self._held, self.rows = np.array([numbers[kept], arrivals[kept]]), len(kept)
        return Part.joining(self._pools, numbers[out]), int(arrivals.min())

    @property
    def _most(self) -> int:
        return (
            _POOLS
            if self.row_bytes < 4096
            else max(_POOLS, min(1024, self.rows * self.row_bytes // _POOL_BYTES))
        )

    def _shrink(self) -> None:
        """Move what is left of the pools that are too many or too empty."""
        numbers, old, total = self._held[0], 0, sum(pool.rows for pool in self._pools)
        kept = total
        while len(self._pools) - old >= self._most or kept > _SLACK * len(numbers):
            old, kept = old + 1, kept - self._pools[old].rows
        moving = np.flatnonzero(numbers < total - kept)
        moved = [Part.joining(self._pools[:old], numbers[moving]).flat()] if len(moving) else []
        numbers -= total - kept
        numbers[moving] = kept + np.arange(len(moving))
        self._pools = self._pools[old:] + moved


def _order(rows: int, buffer: int, key: np.uint64, drawn: int, drain: bool) -> np.ndarray:
    """The rows in the order that they leave, followed by those that stay, in their places in the window."""
    order = np.empty(rows, np.int64)
    _draw(order, np.arange(min(rows, buffer)), key, drawn, drain)
    return order


def _held(buffer: int, key: np.uint64, drawn: int) -> np.ndarray:
    """The arrival in each place of the window, after that many draws."""
    window = np.arange(buffer)
    _look_back(window, key, drawn)
    return window


@brief_kernel
def _draw(order: np.ndarray, window: np.ndarray, key: np.uint64, drawn: int, drain: bool) -> None:
    size, arrivals = len(window), len(order) - len(window)
    for out in range(arrivals):
        slot = int(unit(fold(key, drawn + out)) * size)
        order[out], window[slot] = window[slot], size + out
    for kept in range(size):
        slot = kept + int(unit(fold(key, drawn + arrivals + kept)) * (size - kept)) if drain else kept
        order[arrivals + kept], window[slot] = window[slot], window[kept]


@kernel
def _look_back(window: np.ndarray, key: np.uint64, drawn: int) -> None:
    size = unknown = len(window)
    while unknown and drawn:
        drawn -= 1
        slot = int(unit(fold(key, drawn)) * size)
        if window[slot] < size:
            window[slot], unknown = size + drawn, unknown - 1
