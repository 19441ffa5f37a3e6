"""Stages that only choose which elements come, and when. With random access they are arithmetic."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import AccessError, ArgumentError
from feedline.core.keys import key_of
from feedline.runtime.order import Request, inner_lap, permute
from feedline.runtime.parts import ENDLESS, Part, numbered, resized, select
from feedline.runtime.stage import Demand, Read, Stage

_EMPTY_PASSES = 1000  # So many in a row end the repeat of something random.


class Reorder(Stage):
    """Subclasses write `source_of`, and `stream` if they can follow a stage without random access."""

    def __init__(self, label: str, source: Stage) -> None:
        super().__init__(label, source.spec, source)
        self.splits = source.splits

    def source_of(self, request: Request, epoch: int) -> Request:
        """Where in the input those elements are."""
        raise NotImplementedError

    def read(self, demand: Demand) -> Read:
        read = self.input.reader(demand)
        return lambda request: read(self.source_of(request, demand.run.epoch))


class Slice(Reorder):
    """`take`, `skip` and `shard`."""

    def __init__(self, label: str, source: Stage, start: int = 0, stop: int = ENDLESS, step: int = 1) -> None:
        super().__init__(label, source)
        self._span = range(start, min(stop, ENDLESS), step)
        self.endless &= stop >= ENDLESS

    def count(self) -> int:
        span, total = self._span, self.input.count()
        if self.endless and total == ENDLESS:  # An endless repeat of nothing has no elements.
            return ENDLESS
        return len(range(span.start, min(span.stop, total), span.step))

    def source_of(self, request: Request, epoch: int) -> Request:
        return Request(self._span.start + self._span.step * request.positions, request.laps)

    def stream(self, demand: Demand) -> Iterator[Part]:
        return resized(lambda wanted: select(self.input.opener(demand), self._span, wanted), demand.rows)


class Shuffle(Reorder):
    def __init__(self, source: Stage, seed: int, reshuffle: bool) -> None:
        super().__init__(f"shuffle(seed={seed}{', reshuffle=False' * (not reshuffle)})", source)
        advice = "Shuffle before that stage, or shuffle a window of the stream: ds.shuffle(10_000)"
        source.need_random_access("shuffle() with no buffer", advice)
        if source.endless:
            raise AccessError(
                "cannot shuffle the whole of an endless dataset.", "Swap them: ds.shuffle().repeat()"
            )
        self._seed, self.streams = seed, False
        self.varies = self.reorders = reshuffle
        self.random_stages += 1

    def source_of(self, request: Request, epoch: int) -> Request:
        chosen_by = request if self.varies else Request.of(request.positions)
        key = self.key(self._seed, epoch if self.varies else None)
        return Request(permute(chosen_by, self.count(), key), request.laps)


class Repeat(Reorder):
    scrambles = True

    def __init__(self, source: Stage, count: Any) -> None:
        self._passes = None if count is None else arguments.integer("count", count)
        super().__init__(f"repeat({'' if count is None else self._passes})", source)
        self.endless = count is None or (source.endless and self._passes != 0)

    def count(self) -> int:
        return min(ENDLESS, self.input.count() * (ENDLESS if self._passes is None else self._passes))

    def source_of(self, request: Request, epoch: int) -> Request:
        count = self.input.count()
        passes = request.positions // count  # NumPy vectorises this, but not `divmod`.
        return Request(request.positions - passes * count, inner_lap(request.laps, passes))

    def stream(self, demand: Demand) -> Iterator[Part]:
        empty, most_empty = 0, _EMPTY_PASSES if any(stage.varies for stage in self.walk()) else 1
        for number in itertools.islice(itertools.count(), self._passes):
            scramble = demand.scramble and (key_of(int(demand.scramble[0]), number), demand.scramble[1])
            empty += 1
            for part in self.input.parts(
                replace(demand, lap=inner_lap(demand.lap, number), scramble=scramble)
            ):
                empty = 0
                yield part
            if empty == most_empty:
                return


class Split(Reorder):
    """The elements whose random rank lies between two fractions. In a stream, the shares are approximate."""

    def __init__(self, source: Stage, low: float, high: float, seed: int) -> None:
        super().__init__(f"split({low:g} to {high:g}, seed={seed})", source)
        self._low, self._high = low, high
        self._key = key_of("split", seed, sum(isinstance(stage, Split) for stage in source.walk()))
        self.streams = self.blocker is not None

    @classmethod
    def all_of(cls, source: Stage, fractions: Sequence[Any], seed: Any) -> list["Split"]:
        fractions = [arguments.number("a fraction", each, 0, 1) for each in fractions]
        if abs(sum(fractions) - 1) > 1e-6:
            problem = (
                f"the fractions of a split must add up to 1, but {fractions} add up to {sum(fractions):g}."
            )
            raise ArgumentError(problem, "Name every part: train, test = ds.split(0.9, 0.1)")
        for stage in source.walk():
            if stage.reorders or isinstance(stage, Repeat):
                why = (
                    "repeats its elements" if isinstance(stage, Repeat) else "changes the order in each epoch"
                )
                raise ArgumentError(
                    f"cannot split after {stage.label}, which {why}: the parts would leak into each other.",
                    f"That stage is here:\n  {stage.origin}\nSplit first, and {stage.name} each part "
                    "afterwards.",
                )
        edges = [0.0, *itertools.accumulate(fractions[:-1]), 1.0]
        return [
            cls(source, low, high, arguments.integer("seed", seed)) for low, high in itertools.pairwise(edges)
        ]

    def count(self) -> int:
        return round(self._high * self.input.count()) - round(self._low * self.input.count())

    def source_of(self, request: Request, epoch: int) -> Request:
        total = self.input.count()
        ranks = Request.of(request.positions + round(self._low * total))
        return Request(permute(ranks, total, self._key), request.laps)

    def stream(self, demand: Demand) -> Iterator[Part]:
        if any(stage.skipping for stage in self.walk()):  # All parts must skip the same records.
            demand = replace(demand, leaves=self.all_leaves)
        for start, part in numbered(self.input.parts(demand)):
            ranks = (Request.of(start + np.arange(part.rows)).keys(self._key) >> 11) / 2**53
            if (rows := np.flatnonzero((self._low <= ranks) & (ranks < self._high))).size:
                yield part.pick(rows)
