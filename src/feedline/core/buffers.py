"""Large arrays whose memory is recycled once nothing refers to it.

Fresh memory costs a page fault every 4 KB, which is more than filling it does.
"""

import contextlib
import math
import mmap
import sys
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np

_SMALLEST = 128 << 10  # Below this, malloc recycles well enough.
_STEPS = 4  # Sizes of block to each doubling.
_IDLE_SECONDS = 2.0  # A block that nothing has wanted for this long goes back to the system.
_SPARE = 0.5  # So do the oldest beyond this share of what is in use, when a block of another size is needed.

# Arrays die at any moment, on any thread, so there is no lock: each step on these is atomic.
_idle: dict[int, deque[tuple[float, mmap.mmap]]] = defaultdict(deque)  # By size class, oldest first.
_leases: dict[int, tuple[weakref.ref, int, mmap.mmap]] = {}
_swept = [0.0]
_users: set[Hashable] = set()  # The runs under way. Without one, nothing is kept.


def empty(shape: tuple[int, ...] | int, dtype: Any) -> np.ndarray:
    """Like `np.empty`. The memory is reused only after the array and all its views are gone."""
    size = int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    if size < _SMALLEST:
        return np.empty(shape, dtype)
    size_class, block = _take(math.ceil(math.log2(size + 1) * _STEPS))
    # Views of `lease` keep it alive, because its own base is not an array.
    lease = np.frombuffer(block, np.uint8, size)
    watch = weakref.ref(lease, _give_back)
    _leases[id(watch)] = watch, size_class, block
    return lease.view(dtype).reshape(shape)


def recycle_for(user: Hashable) -> None:
    _users.add(user)


def done_with(user: Hashable) -> None:
    """After the last user, all that is free goes back to the system."""
    _users.discard(user)
    if not _users:
        _release(idle_since=math.inf)
        if pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
            pool().release_unused()  # It would keep all that the ended threads had freed.


def _take(size_class: int) -> tuple[int, mmap.mmap]:
    for each in range(size_class, size_class + _STEPS):
        if _idle[each]:
            try:
                return each, _idle[each].pop()[1]  # The newest is the likeliest to be in the CPU's cache.
            except IndexError:  # Another thread was quicker.
                continue
    size = math.ceil(2 ** (size_class / _STEPS))
    spare = _SPARE * (size + sum(len(block) for *_, block in list(_leases.values())))
    idle = [(since, len(block)) for blocks in list(_idle.values()) for since, block in list(blocks)]
    for since, idle_size in sorted(idle, reverse=True):
        if (spare := spare - idle_size) < 0:
            _release(idle_since=since)
            break
    try:
        # Straight from the system: malloc's heaps would fragment, and keep what is freed.
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size:,} bytes") from None
    with contextlib.suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return size_class, block


def _give_back(watch: weakref.ref) -> None:
    _, size_class, block = _leases.pop(id(watch))
    now = time.monotonic()
    _idle[size_class].append((now, block))
    if not _users:
        _release(idle_since=now)
    elif now - _swept[0] > _IDLE_SECONDS / 4:
        _swept[0] = now
        _release(idle_since=now - _IDLE_SECONDS)


def _release(idle_since: float) -> None:
    for blocks in list(_idle.values()):
        with contextlib.suppress(IndexError):
            while blocks[0][0] <= idle_since:
                blocks.popleft()
