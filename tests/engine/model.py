"""What pipelines mean, in plain Python on whole lists: no tasks, cursors, plans or kernels.

A stage is a function from a `Pass` to its slots, each a list of elements. An element is a dict of Python
values.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

MASK = 2**64 - 1


def key_of(*parts):
    digest = hashlib.blake2b(":".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def fold(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & MASK
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & MASK
    return bits ^ bits >> 31


def below(key, counter, count):
    return int((fold(key, counter) >> 11) * 2.0**-53 * count)


def permuted(position, count, key, lap=0):
    side, key = max(16, math.isqrt(count - 1) + 1), fold(key, lap)
    left, right = divmod(position, side)
    while True:
        for step in range(6):
            left, right = right, (left + ((fold(key, right * 6 + step) >> 32) * side >> 32)) % side
        if left * side + right < count:
            return left * side + right


def inner_lap(lap, number):
    return (lap * 0x1E3779B97F4A7C15 + number) & (2**63 - 1)


@dataclass(frozen=True)
class Pass:
    epoch: int
    lap: int = 0
    scramble: tuple[int, int] | None = None
    by_slot: bool = False  # A shuffle or a split follows, so a draw goes by its slot, not by the rows before.


@dataclass(frozen=True)
class Model:
    body: Any
    cheap: bool = True  # Any slot can be had at once.
    sparse: bool = False
    blocked: bool = False
    scrambles: bool = False
    randoms: int = 0
    splits: int = 0

    def slots(self, at):
        if at.scramble and self.cheap and not self.blocked and not (self.sparse and self.scrambles):
            slots, (key, block) = self.body(replace(at, scramble=None, by_slot=True)), at.scramble
            whole = len(slots) // block
            blocks = [permuted(n, whole, key) for n in range(whole)] + [whole]
            return [
                slots[(blocks[n // block] * block + n % block + key) % len(slots)] for n in range(len(slots))
            ]
        return self.body(at if self.scrambles else replace(at, scramble=None))

    def rows(self, at):
        by_slot = at.by_slot and not self.sparse
        return [row for slot in self.slots(replace(at, by_slot=by_slot)) for row in slot]

    def flat_map(self, fn, *, thins=True):
        def body(at):
            return [[made for row in slot for made in fn(row)] for slot in self.slots(at)]

        return replace(self, body=body, sparse=self.sparse or thins, scrambles=True)

    def map(self, fn):
        return self.flat_map(lambda row: [fn(row)], thins=False)

    def draw(self, fn, seed):
        def body(at):
            key, slots = key_of(seed, at.epoch, self.randoms), self.slots(at)
            slots = slots if at.by_slot else [[row] for slot in slots for row in slot]
            laps = [at.lap] + [inner_lap(~at.lap, n) for n in range(1, max(map(len, slots), default=0))]
            return [
                [
                    fn(row, np.random.default_rng(fold(fold(key, laps[n]), number)))
                    for n, row in enumerate(slot)
                ]
                for number, slot in enumerate(slots)
            ]

        return replace(self, body=body, scrambles=True, randoms=self.randoms + 1)

    def counting(self, fn, **traits):
        """A stage that makes a list of elements of its input's rows."""
        traits = {"blocked": self.blocked or self.sparse, "sparse": False, "scrambles": False} | traits
        return replace(self, body=lambda at: [[row] for row in fn(self.rows(at))], **traits)

    def shuffle(self, seed):
        def body(at):
            slots, key = self.slots(replace(at, by_slot=True)), key_of(seed, at.epoch, self.randoms)
            return [slots[permuted(n, len(slots), key, at.lap)] for n in range(len(slots))]

        return replace(self, body=body, scrambles=False, randoms=self.randoms + 1)

    def buffered(self, size, seed):
        def body(at):
            key = key_of(key_of(seed, at.epoch, self.randoms), at.lap)
            rows = self.rows(Pass(at.epoch, at.lap, (key_of(key), min(max(1, size // 64), 256))))
            window, out = rows[:size], []
            for row in rows[size:]:
                place = below(key, len(out), size)
                out, window[place] = [*out, window[place]], row
            for kept in range(len(window)):
                place = kept + below(key, len(out), len(window) - kept)
                out, window[place] = [*out, window[place]], window[kept]
            return [[row] for row in out]

        return replace(self, body=body, sparse=False, blocked=True, scrambles=False, randoms=self.randoms + 1)

    def repeat(self, count):
        def body(at):
            scrambles = [at.scramble and (key_of(at.scramble[0], n), at.scramble[1]) for n in range(count)]
            passes = [replace(at, lap=inner_lap(at.lap, n), scramble=scrambles[n]) for n in range(count)]
            return [slot for each in passes for slot in self.slots(each)]

        return replace(self, body=body, scrambles=True)

    def split(self, low, high, *, in_order):
        key = key_of("split", 0, self.splits)

        def body(at):
            slots = self.slots(replace(at, by_slot=True))
            own = [
                permuted(n, len(slots), key) for n in range(round(low * len(slots)), round(high * len(slots)))
            ]
            return [slots[n] for n in (sorted(own) if in_order else own)]

        return replace(self, body=body, scrambles=False, splits=self.splits + 1)


def source(rows, **traits):
    return Model(lambda at: [[row] for row in rows], **traits)


def files(shards, *, cheap, damaged=None):
    """Files that cannot be sought, or that skip damage, are shuffled whole and read eight at a time."""

    def body(at):
        if not at.scramble:
            return [[row] * (row["id"] != damaged) for shard in shards for row in shard]
        order = [shards[permuted(n, len(shards), at.scramble[0])] for n in range(len(shards))]
        waiting, out = [[row for row in shard if row["id"] != damaged] for shard in order], []
        strands = [[] for _ in range(8)]
        while waiting or any(strands):
            for strand in strands:
                while waiting and not strand:
                    strand += waiting.pop(0)
                out += [[strand.pop(0)]] if strand else []
        return out

    return Model(body, cheap=cheap, sparse=damaged is not None, scrambles=True)


def _joined(body, a, b, **traits):
    both = {name: getattr(a, name) + getattr(b, name) for name in ("randoms", "splits")}
    both |= {"cheap": a.cheap and b.cheap, "blocked": a.blocked or b.blocked or a.sparse or b.sparse}
    return Model(body, **both | traits)


def concatenate(a, b):
    traits = {"sparse": a.sparse or b.sparse, "blocked": a.blocked or b.blocked, "scrambles": True}
    return _joined(lambda at: a.slots(at) + b.slots(at), a, b, **traits)


def zip_(a, b):
    return _joined(lambda at: [[pair] for pair in zip(a.rows(at), b.rows(at), strict=False)], a, b)


def mix(a, b, weights, to_the_end):
    key = key_of("mix", 0, a.randoms + b.randoms + 1)

    def body(at):
        left, out = [a.rows(at), b.rows(at)], []
        while True:
            start = len(out)
            first = [math.floor(n * (weights[0] / sum(weights)) + 0.5) for n in (start, start + 64)]
            sources = [int(n >= first[1] - first[0]) for n in range(64)]
            for n in sorted(range(64), key=lambda n: fold(fold(key, 0), start + n)):
                if not left[sources[n]]:
                    return [[row] for row in out + left[1 - sources[n]] * to_the_end]
                out.append(left[sources[n]].pop(0))

    return _joined(body, a, b, scrambles=True, randoms=a.randoms + b.randoms + 1)


def batches(rows, size, *, drop=False):
    return [rows[n : n + size] for n in range(0, len(rows) - (size - 1) * drop, size)]


def buckets(rows, boundary, sizes):
    held, out = [[], []], []
    for row in rows:
        bucket = int(len(row["tokens"]) >= boundary)
        held[bucket].append(row)
        if len(held[bucket]) == sizes[bucket]:
            out, held[bucket] = [*out, held[bucket]], []
    return out


def packed(sequences, room):
    """First fit, the longest first, within windows of 128 rows' worth."""
    out, window = [], []
    for number, sequence in enumerate(sequences, 1):
        window.append(sequence)
        if sum(map(len, window)) >= 128 * room or number == len(sequences):
            rows = []
            for n in sorted(range(len(window)), key=lambda n: -len(window[n])):
                fitting = [row for row in rows if sum(len(window[m]) for m in [*row, n]) <= room]
                fitting[0].append(n) if fitting else rows.append([n])
            out += [[token for n in sorted(row) for token in window[n]] for row in sorted(rows, key=min)]
            window = []
    return out
