"""The shuffle for streams: blocks in a random order, and then a window."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.kernel import brief_kernel
from feedline.core.keys import fold, key_of, unit
from feedline.runtime.parts import Part, resized
from feedline.runtime.stage import Demand, Stage

_BLOCKS_IN_WINDOW = 64
_LARGEST_BLOCK = 256


class BufferedShuffle(Stage):
    def __init__(self, source: Stage, buffer: int, seed: int, reshuffle: bool) -> None:
        label = f"shuffle({buffer}, seed={seed}{', reshuffle=False' * (not reshuffle)})"
        super().__init__(label, source.spec, source)
        self._buffer, self._seed = buffer, seed
        self.varies = self.reorders = reshuffle
        self.random_stages += 1
        self.lose_random_access()

    def stream(self, demand: Demand) -> Iterator[Part]:
        return resized(lambda wanted: self._shuffled(demand), demand.rows)

    def _shuffled(self, demand: Demand) -> Iterator[Part]:
        """Each arrival takes the place of a random element of the window, which goes out."""
        epoch, lap = (demand.run.epoch, demand.lap) if self.varies else (None, 0)
        key = key_of(int(self.key(self._seed, epoch)), lap)
        block = min(max(1, self._buffer // _BLOCKS_IN_WINDOW), _LARGEST_BLOCK)
        arrivals = self.input.chunks(replace(demand, scramble=(key_of(int(key)), block)), self.account)
        held: list[Chunk] = []
        rows = drawn = 0
        # Rebuilding the window copies it, so that waits until the arrivals are worth the copy.
        enough = self._buffer + (1 if self.live else max(1, self._buffer // 2))
        for chunk in arrivals:
            held.append(chunk)
            if (rows := rows + chunk.rows) >= enough:
                pool, order = Chunk.concatenate(held), _order(rows, self._buffer, key, drawn, drain=False)
                held, out = [pool.take(order[-self._buffer :])], order[: -self._buffer]
                rows, drawn = self._buffer, drawn + len(out)
                yield Part.taking(pool, out)
        if rows:
            yield Part.taking(Chunk.concatenate(held), _order(rows, self._buffer, key, drawn, drain=True))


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
