"""How much work goes into one task. Results never depend on it, so it follows what is measured."""

import math
import time
from collections.abc import Callable

import numpy as np

from feedline.core.chunk import Chunk

_CPU_SECONDS = 0.048  # Long enough that the Python around the kernels is a few percent of a task.
_WALL_SECONDS = 0.1  # For work that waits: short enough to share out well, and to stop promptly.
_BYTES = 64 << 20
_WORTH_JOINING = 2 << 20  # Bytes.
_ROWS = 1 << 16
_GROWTH = 4


class Pace:
    """Starts at one row, so that the first element comes soon, and grows as far as time and memory allow."""

    def __init__(self) -> None:
        self.rows = 1
        self.row_bytes: float | None = None  # None until a task has ended.

    def rows_within(self, memory: int) -> int:
        return max(1, min(self.rows, int(min(memory, _BYTES) / (self.row_bytes or 1))))

    def enough(self) -> int:
        """So many rows make a task of their own: copying them to join more would cost more than it saves."""
        return math.ceil(_WORTH_JOINING / (self.row_bytes or 1))

    def measure(self, read: Callable[[np.ndarray], Chunk], rows: np.ndarray, waited: float) -> Chunk:
        """Call `read`, and learn from it. `waited` is the time that the rows took to arrive."""
        cpu, wall = time.thread_time(), time.perf_counter()
        chunk = read(rows)
        cpu, wall = time.thread_time() - cpu, time.perf_counter() - wall + waited
        scale = min(_CPU_SECONDS / max(cpu, 1e-9), _WALL_SECONDS / max(wall, 1e-9), _GROWTH)
        self.row_bytes = max(1.0, chunk.nbytes / len(rows))
        # Small corrections are not made: tasks of one size reuse each other's buffers.
        fitting = max(1, min(int(len(rows) * scale), _ROWS))
        if fitting > 1.3 * self.rows or (scale < 0.5 and fitting < self.rows):
            self.rows = fitting
        return chunk
