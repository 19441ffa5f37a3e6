"""How much work goes into one task. Results never depend on it, so it follows what is measured."""

import time
from collections.abc import Hashable
from typing import NamedTuple

from feedline.runtime.parts import Done, Part, Wish

_CPU_SECONDS = 0.048  # Long enough that the Python around the kernels is a few percent of a task.
_WALL_SECONDS = 0.1  # For work that waits: short enough to share out well, and to stop promptly.
# About five tasks' results exist at once on two threads, and each costs a millisecond with the GIL held.
# So few threads get small tasks, which saves memory, and many get large ones, which saves waiting.
_BYTES_FOR_A_THREAD, _LEAST_BYTES, _MOST_BYTES = 8 << 20, 32 << 20, 128 << 20
_LEAST_ROW_BYTES = 1024  # What a small row costs on its way: its record, its place, its lengths.
_GROWTH = 4


class Owner(NamedTuple):
    """Whose tasks these are. Each owner has a pace: cheap rows must not set the size of costly tasks."""

    account: Hashable  # On the meter. Stages that one line made may share it.
    stages: Hashable = None  # See `Stage.owner`.


class Pace:
    """Starts at one row, so that the first element comes soon, and grows as far as time and memory allow."""

    def __init__(self, threads: int) -> None:
        self._bytes = min(max(threads * _BYTES_FOR_A_THREAD, _LEAST_BYTES), _MOST_BYTES)
        self.rows = 1
        self.row_bytes: float | None = None  # None until a task has ended.
        self._singles: list[float] = []  # The CPU time of the latest tasks of one row. One may have compiled.
        self._fixed: float | None = None  # What any task costs, where one row proved slow.

    def rows_within(self, memory: int) -> int:
        return max(1, min(self.rows, int(min(memory, self._bytes) / (self.row_bytes or 1))))

    def measure(self, part: Part, wish: Wish, waited: float) -> Done:
        """Compute the part, and learn from that. `waited` is the time that its slots took to arrive."""
        cpu, wall = time.thread_time(), time.perf_counter()
        done = part.compute(wish)
        cpu, wall = time.thread_time() - cpu, time.perf_counter() - wall + waited
        least = _GROWTH * (self._fixed or 0)
        scale = min(
            max(_CPU_SECONDS, least) / max(cpu, 1e-9), max(_WALL_SECONDS, least) / max(wall, 1e-9), _GROWTH
        )
        if self._wants_a_pair(part.rows, cpu):
            scale = max(scale, 2)
        if done.rows or self.row_bytes is None:  # The rows that a filter drops took memory too.
            self.row_bytes = max(1.0, done.rest.nbytes / max(1, min(done.rows, part.rows)))
        # Small corrections are not made: tasks of one size reuse each other's buffers.
        fitting = max(1, min(int(part.rows * scale), self._bytes // _LEAST_ROW_BYTES))
        if fitting > 1.3 * self.rows or (scale < 0.5 and fitting < self.rows):
            self.rows = fitting
        return done

    def _wants_a_pair(self, rows: int, cpu: float) -> bool:
        """Only a second row tells slow rows from a long program, which costs the same for one as for many."""
        if self._fixed is not None:
            return False
        if rows == 1:
            self._singles = [*self._singles[-2:], cpu]
        is_slow = len(self._singles) == 3 and (one := min(self._singles)) > _CPU_SECONDS / 2
        if is_slow and rows > 1:
            self._fixed = min(max((rows * one - cpu) / (rows - 1), 0), one)
        return is_slow and rows == 1
