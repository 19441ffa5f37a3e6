"""Large arrays whose memory is recycled once nothing refers to it.

Fresh memory costs a page fault every 4 KB, which is more than filling it does.
"""

import math
import weakref
from typing import Any

import numpy as np

_SMALLEST = 128 << 10  # Below this, malloc recycles well enough.
_IDLE_LIMIT = 512 << 20
_ALIGNMENT = 64  # A cache line, and what JAX needs to use a buffer in place.

# Oldest first. Finalizers run at any moment, so this takes no lock: each dict operation is atomic.
_idle: dict[int, np.ndarray] = {}


def empty(shape: tuple[int, ...] | int, dtype: Any) -> np.ndarray:
    """Like `np.empty`. The memory is reused only after the array and all its views are gone."""
    size = (math.prod(shape) if isinstance(shape, tuple) else int(shape)) * np.dtype(dtype).itemsize
    if size < _SMALLEST:
        return np.empty(shape, dtype)
    block = _take(int(size))
    # Views of `lease` keep it alive, because its own base is a memoryview rather than an array.
    lease = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease.view(dtype).reshape(shape)


def release() -> None:
    """Return the idle memory to the system."""
    _idle.clear()


def _take(size: int) -> np.ndarray:
    for key, block in reversed(_idle.copy().items()):  # The newest is the likeliest to be in the CPU's cache.
        if size <= block.size <= 2 * size and _idle.pop(key, None) is not None:
            return block
    capacity = size + size // 8  # Room for the next request to be a little larger.
    block = np.empty(capacity + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:capacity]


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)] = block
    held = 0
    for key, each in reversed(_idle.copy().items()):
        held += each.size
        if held > _IDLE_LIMIT and each is not block:
            _idle.pop(key, None)
