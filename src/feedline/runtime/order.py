"""Order as arithmetic: from an element's position to the record it shows, and to its random key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from feedline.core.gather import gather_arrays
from feedline.core.kernel import brief_kernel, inline_kernel, kernel
from feedline.core.keys import fold

Laps = TypeVar("Laps", int, np.ndarray)

ENDLESS = 1 << 62  # Stands for the length of what never ends, or whose end is not known yet.

_ROUNDS = 6
_BLOCK = 256


@dataclass(slots=True)
class Request:
    """Some of a stage's slots, by their positions."""

    positions: np.ndarray  # int64[rows]
    laps: np.ndarray  # int64[rows]: which pass of the `repeat`s downstream each belongs to.

    @classmethod
    def of(cls, positions: np.ndarray, lap: int = 0) -> "Request":
        return cls(positions, np.full(len(positions), lap))

    @classmethod
    def over(cls, span: range, lap: int) -> "Request":
        return cls.of(np.arange(span.start, span.start + len(span) * span.step, span.step), lap)

    @staticmethod
    def gather(requests: Sequence["Request"], which: np.ndarray, rows: np.ndarray) -> "Request":
        sets = [each.positions for each in requests], [each.laps for each in requests]
        return Request(*gather_arrays(sets, which, rows))

    @property
    def rows(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        return 2 * self.positions.nbytes

    def at(self, positions: np.ndarray) -> "Request":
        return Request(positions, self.laps)

    def of_rows(self, slots: np.ndarray) -> "Request":
        """For the rows that lie in those of the slots. A slot's later rows get other keys than its first."""
        taken = self.take(slots)
        if (slots[1:] > slots[:-1]).all():
            return taken
        later = np.arange(len(slots)) - slots.searchsorted(slots)
        return Request(taken.positions, np.where(later, inner_lap(~taken.laps, later), taken.laps))

    def take(self, rows: np.ndarray | slice) -> "Request":
        return Request(self.positions[rows], self.laps[rows])

    def keys(self, key: np.uint64) -> np.ndarray:
        """A random key for each element."""
        keys = np.empty(len(self.positions), np.uint64)
        _keys(keys, key, self.laps, self.positions)
        return keys


def inner_lap(lap: Laps, passes: Laps) -> Laps:
    """A number for pass `passes` of a `repeat`, within the lap of those that follow it."""
    return (lap * 0x1E3779B97F4A7C15 + passes) & (2**63 - 1)


def permute(request: Request, count: int, key: np.uint64) -> np.ndarray:
    """Where each position lands in a permutation of `range(count)` that `key` and its lap choose."""
    side = max(16, math.isqrt(count - 1) + 1)  # A small grid has too few rounds' worth of permutations.
    landed = np.empty(len(request.positions), np.int64)
    _permute(landed, request.positions, request.laps, count, side, key)
    return landed


def scrambled(positions: np.ndarray, count: int, key: int, block: int) -> np.ndarray:
    """Whole blocks change places, and all is then rotated, so that the odd rows at the end move too."""
    blocks, inside = np.divmod(positions, block)
    whole = blocks < count // block
    if whole.any():
        blocks[whole] = permute(Request.of(blocks[whole]), count // block, np.uint64(key))
    return (blocks * block + inside + key % count) % count


def permutation(count: int, key: int | np.uint64) -> np.ndarray:
    return permute(Request.of(np.arange(count)), max(count, 1), np.uint64(key))


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` consecutive numbers from each of `starts`."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


@brief_kernel
def _keys(keys: np.ndarray, key: np.uint64, laps: np.ndarray, positions: np.ndarray) -> None:
    for row in range(len(keys)):
        keys[row] = fold(fold(key, laps[row]), positions[row])


@kernel
def _permute(
    landed: np.ndarray, positions: np.ndarray, laps: np.ndarray, count: int, side: int, key: np.uint64
) -> None:
    """A Feistel network: a keyed bijection on a `side` x `side` grid of numbers."""
    left, right, keys = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.uint64)
    for first in range(0, len(landed), _BLOCK):
        given, given_laps, out = positions[first:], laps[first:], landed[first : first + _BLOCK]
        # Each round is a loop with no branch, so it is vectorised and no row waits for another.
        for row in range(len(out)):
            left[row], right[row] = _on_grid(given[row], side)
            keys[row] = fold(key, given_laps[row])
        for step in range(_ROUNDS):
            for row in range(len(out)):
                left[row], right[row] = _round(left[row], right[row], step, side, keys[row])
        for row in range(len(out)):
            out[row] = left[row] * side + right[row]
            while out[row] >= count:  # The few that land past the end walk on.
                for step in range(_ROUNDS):
                    left[row], right[row] = _round(left[row], right[row], step, side, keys[row])
                out[row] = left[row] * side + right[row]


@inline_kernel
def _on_grid(number: int, side: int) -> tuple[int, int]:
    left = np.int64(number / side)  # Floats divide several at a time; beyond 2**53 they can be one off.
    left += np.int64(number - left * side >= side) - np.int64(number < left * side)
    return int(left), int(number - left * side)


@inline_kernel
def _round(left: int, right: int, step: int, side: int, key: np.uint64) -> tuple[int, int]:
    noise = fold(key, right * _ROUNDS + step) >> np.uint64(32)
    mixed = left + np.int64(noise * np.uint64(side) >> np.uint64(32))
    return right, int(mixed - side * np.int64(mixed >= side))
