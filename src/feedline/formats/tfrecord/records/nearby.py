"""Ordering a shuffled request so that records which lie near each other are fetched together.

A small record at a random address costs a walk of the page tables, which takes longer than its copy.
Neighbours share most of that walk. Only numbers are sorted: no record is moved afterwards.
"""

import numpy as np

from feedline.core.kernel import kernel

SMALL_RECORD = 512  # For larger ones, parsing them out of order costs as much as the walks did.
_BUCKETS = 2048


def is_scattered(numbers: np.ndarray) -> bool:
    return len(numbers) >= _BUCKETS and bool((numbers[1:] < numbers[:-1]).any())


def nearby_first(numbers: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, which lie below `total`, roughly sorted; and the rows of those that restore the order."""
    roughly, back = np.empty_like(numbers), np.empty_like(numbers)
    _sort(numbers, (total // _BUCKETS).bit_length(), np.zeros(_BUCKETS + 1, np.int64), roughly, back)
    return roughly, back


@kernel
def _sort(numbers: np.ndarray, shift: int, free: np.ndarray, roughly: np.ndarray, back: np.ndarray) -> None:
    """A counting sort by the high bits."""
    for row in range(numbers.size):
        free[(numbers[row] >> shift & _BUCKETS - 1) + 1] += 1
    for bucket in range(_BUCKETS):
        free[bucket + 1] += free[bucket]
    for row in range(numbers.size):
        bucket = numbers[row] >> shift & _BUCKETS - 1
        back[row], roughly[free[bucket]] = free[bucket], numbers[row]
        free[bucket] += 1
