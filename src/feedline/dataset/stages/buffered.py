"""The shuffle for streams: blocks in a random order, and then a window."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column, interleave
from feedline.core.kernel import brief_kernel
from feedline.core.keys import fold, key_of, unit
from feedline.runtime.parts import Part
from feedline.runtime.stage import Demand, Stage

_BLOCKS_IN_WINDOW = 64
_LARGEST_BLOCK = 256
_POOLS = 32
_SLACK = 2  # The pools may have this many rows for each that is still held.
_LARGE_ROW = 4096  # Bytes. Copying smaller rows again costs less than gathering them from several pools.


class BufferedShuffle(Stage):
    def __init__(self, source: Stage, buffer: int, seed: int, reshuffle: bool) -> None:
        label = f"shuffle({buffer}, seed={seed}{', reshuffle=False' * (not reshuffle)})"
        super().__init__(label, source.spec, source)
        self._buffer, self._seed = buffer, seed
        self.varies = self.reorders = reshuffle
        self.random_stages += 1
        self.lose_random_access()

    def stream(self, demand: Demand) -> Iterator[Part]:
        """Each arrival takes the place of a random element of the window, which goes out."""
        epoch, lap = (demand.run.epoch, demand.lap) if self.varies else (None, 0)
        key = key_of(int(self.key(self._seed, epoch)), lap)
        block = min(max(1, self._buffer // _BLOCKS_IN_WINDOW), _LARGEST_BLOCK)
        arrivals = self.input.chunks(replace(demand, scramble=(key_of(int(key)), block)), self.account)
        window, drawn = _Window(), 0
        waiting: list[Chunk] = []
        rows, pools = 0, 1

        def release(*, drain: bool = False) -> Part:
            nonlocal waiting, rows, drawn
            out = rows if drain else rows - self._buffer
            window.add(waiting, pools)
            part = window.give(_order(rows, self._buffer, key, drawn, drain=drain), out)
            waiting, rows, drawn = [], rows - out, drawn + out
            return part

        try:
            for chunk in arrivals:
                row_bytes = max(1, chunk.nbytes // max(1, chunk.rows))
                pools = _POOLS if row_bytes > _LARGE_ROW else 1
                while chunk.rows:
                    missing = max(1, self._buffer + self._together(demand, pools, row_bytes) - rows)
                    waiting.append(chunk.take(slice(missing)))
                    rows, chunk = rows + waiting[-1].rows, chunk.take(slice(missing, None))
                    if waiting[-1].rows == missing:
                        yield release()
        except Exception:
            if rows > self._buffer:  # The rows that were due before the error come first.
                yield release()
            raise
        if rows:
            yield release(drain=True)

    def _together(self, demand: Demand, pools: int, row_bytes: int) -> int:
        """How many rows go out at once: enough to be worth moving the window, and what the reader wants."""
        worth = self._buffer // (2 if pools == 1 else pools // 4)
        wanted = min(demand.rows(), demand.run.options.memory // 8 // row_bytes)
        return 1 if self.live else max(1, worth, wanted)


class _Window:
    """The rows that are held. They stay in the pool that they arrived in, until it is the oldest.

    By then few of them are left, so most large rows are copied only once, as they leave.
    """

    def __init__(self) -> None:
        self._pools: list[Chunk] = []  # Oldest first. Their rows are numbered through, as if joined.
        self._held = np.empty(0, np.int64)  # For each place in the window, its row's number.

    def add(self, arrivals: list[Chunk], most_pools: int) -> None:
        """Hold `arrivals` too. First, what is left of the pools that are too many or too empty is moved."""
        old, total = 0, sum(pool.rows for pool in self._pools)
        kept = total
        while len(self._pools) - old >= most_pools or kept > _SLACK * len(self._held):
            old, kept = old + 1, kept - self._pools[old].rows
        moving = np.flatnonzero(self._held < total - kept)
        moved = [_gather(self._pools[:old], self._held[moving])] if len(moving) else []
        separate = [[each] for each in arrivals] if len(arrivals) <= most_pools // 4 else [arrivals]
        groups = [moved + arrivals] if most_pools == 1 else [moved, *separate]
        self._pools = self._pools[old:] + [Chunk.concatenate(group).compact() for group in groups if group]
        held, numbers = self._held - (total - kept), np.arange(kept, sum(pool.rows for pool in self._pools))
        held[moving] = numbers[: len(moving)]
        self._held = np.concatenate([held, numbers[len(moving) :]])

    def give(self, order: np.ndarray, count: int) -> Part:
        """Put the rows in that order, and let the first `count` go. They are copied when they are read."""
        pools, (out, self._held) = self._pools, np.split(self._held[order], [count])
        return Part(count, lambda rows: _gather(pools, out[rows]))


def _gather(pools: list[Chunk], numbers: np.ndarray) -> Chunk:
    """Those rows of the joined pools, without joining them."""
    if len(pools) == 1:
        return pools[0].take(numbers)
    places, starts = numbers.argsort(), np.cumsum([0, *(pool.rows for pool in pools)])
    groups = np.split(ascending := numbers[places], ascending.searchsorted(starts[1:-1]))
    picks = [
        (pool, rows - start) for pool, rows, start in zip(pools, groups, starts, strict=False) if rows.size
    ]
    columns: dict[int, Column] = {
        leaf: interleave([pool.columns[leaf].ragged().take(rows) for pool, rows in picks], places)
        for leaf in pools[0].columns
    }
    origins = Places.concatenate([pool.places.take(rows) for pool, rows in picks])
    return Chunk(columns, origins.take(places.argsort()))


def _order(rows: int, buffer: int, key: np.uint64, drawn: int, *, drain: bool) -> np.ndarray:
    """The rows in the order that they leave, followed by those that stay, in their places in the window."""
    order = np.empty(rows, np.int64)
    _draw(order, np.arange(min(rows, buffer)), key, drawn, drain)
    return order


@brief_kernel
def _draw(order: np.ndarray, window: np.ndarray, key: np.uint64, drawn: int, drain: bool) -> None:
    size, arrivals = len(window), len(order) - len(window)
    for out in range(arrivals):
        slot = int(unit(fold(key, drawn + out)) * size)
        order[out], window[slot] = window[slot], size + out
    for kept in range(size):
        slot = kept + int(unit(fold(key, drawn + arrivals + kept)) * (size - kept)) if drain else kept
        order[arrivals + kept], window[slot] = window[slot], window[kept]
