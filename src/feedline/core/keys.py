"""Counter-based randomness: a draw is a hash of what names it, so no generator has a state to share.

These functions decide every shuffle and random draw. Changing one changes what saved states resume into.
"""

import hashlib

import numpy as np

from feedline.core.kernel import inline_kernel


def key_of(*parts: int | str) -> np.uint64:
    """One key for a tuple of seeds, counters and labels."""
    digest = hashlib.blake2b(":".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@inline_kernel
def fold(key: np.uint64, counter: int) -> np.uint64:
    """64 random bits, which also serve as a new key: the SplitMix64 stream of `key`, at `counter`."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline_kernel
def unit(bits: np.uint64) -> float:
    """Random bits as a float in [0, 1)."""
    return np.int64(bits >> np.uint64(11)) * 2.0**-53
