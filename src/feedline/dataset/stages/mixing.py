"""Drawing from several datasets in fixed proportions."""

import bisect
import copy
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ArgumentError
from feedline.core.kernel import brief_kernel
from feedline.core.keys import key_of
from feedline.dataset.stages.combining import common_spec, interleaved, refuse_twins
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Part, grouped
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

_BLOCK = 64  # Each run of this many elements has the exact proportions, in a random order.
_UNREAD = 1.05  # A source with this many times the elements that a mix takes of it is too much left unread.


@dataclass(frozen=True)
class Schedule:
    """Which input each position draws on, and which of its elements, from `start` until an input runs out.

    It is the same in every epoch, so that a mix has one length.
    """

    weights: tuple[float, ...]
    key: np.uint64
    start: int
    used: np.ndarray  # How many elements each input has given before `start`.

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks, inside = np.divmod(positions - self.start, _BLOCK)
        blocks, which = np.unique(blocks, return_inverse=True)
        before = self._given(blocks * _BLOCK)
        counts = self._given((blocks + 1) * _BLOCK) - before
        sorted_sources = np.tile(np.arange(len(self.weights)), len(blocks)).repeat(counts.reshape(-1))
        noise = Request.of(np.add.outer(blocks * _BLOCK, np.arange(_BLOCK)).reshape(-1)).keys(self.key)
        sources = np.take_along_axis(
            sorted_sources.reshape(-1, _BLOCK), noise.reshape(-1, _BLOCK).argsort(), 1
        )
        # A stable sort lines each block's elements up by input, so each input keeps its own order.
        ranks = sources.argsort(kind="stable").argsort()[which, inside]
        sources = sources[which, inside]
        earlier = (counts.cumsum(axis=1) - counts)[which, sources]
        return sources, self.used[sources] + before[which, sources] + ranks - earlier

    def before(self, position: int) -> np.ndarray:
        """How many elements each input has given before that position."""
        whole = (position - self.start) // _BLOCK * _BLOCK
        used = self.used + self._given(np.array([whole]))[0]
        if self.start + whole < position:
            used += np.bincount(self.locate(np.arange(self.start + whole, position))[0], minlength=len(used))
        return used

    def end(self, counts: np.ndarray) -> tuple[int, int]:
        """The first position that asks an input for more than it has, and that input."""

        def overdrawn(block: int) -> bool:
            return bool((self._given(np.array([(block + 1) * _BLOCK]))[0] + self.used > counts).any())

        if not overdrawn(last := 2**52 // _BLOCK):
            return ENDLESS, -1
        positions = (
            self.start + bisect.bisect_left(range(last), True, key=overdrawn) * _BLOCK + np.arange(_BLOCK)
        )
        sources, numbers = self.locate(positions)
        over = numbers >= counts[sources]
        return int(positions[over][0]), int(sources[over][0])

    def without(self, source: int, position: int) -> "Schedule | None":
        """What follows from `position` on, once `source` has run out there."""
        weights = (*self.weights[:source], 0.0, *self.weights[source + 1 :])
        return Schedule(weights, self.key, position, self.before(position)) if any(weights) else None

    @functools.cached_property
    def _shares(self) -> np.ndarray:
        """Each input's share of what those before it left.

        The sums are exact, whatever the weights' order.
        """
        ratios = [weight.as_integer_ratio() for weight in self.weights]
        scale = max(below for _, below in ratios)
        rests = list(itertools.accumulate(above * (scale // below) for above, below in reversed(ratios)))
        return np.array(
            [w and w / (rest / scale) for w, rest in zip(self.weights, reversed(rests), strict=True)]
        )

    def _given(self, totals: np.ndarray) -> np.ndarray:
        """How `totals` elements divide among the inputs."""
        _divide(given := np.empty((len(totals), len(self.weights)), np.int64), totals, self._shares)
        return given


class Mixing(Stage):
    """What a mix by elements and a mix by their sizes share."""

    counts_rows = scrambles = True

    def __init__(
        self, inputs: Sequence[Stage], weights: Any, seed: Any, stop: str, options: str = ""
    ) -> None:
        weights = [1] * len(inputs) if weights is None else weights
        if not inputs or np.shape(weights) != (len(inputs),):
            raise ArgumentError(
                f"mix needs a weight for each dataset, but has {len(inputs)} datasets and {weights!r}."
            )
        self.weights = tuple(arguments.number("a weight", weight, 0, 1e300) for weight in weights)
        if not any(self.weights):
            raise ArgumentError("mix needs a weight above zero.")
        seed = arguments.integer("seed", seed)
        self.divides = self.to_the_end = arguments.choice("stop", stop, ("first", "all")) == "all"
        shown = ", ".join(f"{weight:g}" for weight in self.weights)
        super().__init__(
            f"mix([{shown}], seed={seed}, stop={stop!r}{options})", common_spec("mix", inputs), *inputs
        )
        self.random_stages += 1
        self._key = key_of("mix", seed, self.random_stages)
        drawn_on = [each for each, weight in zip(inputs, self.weights, strict=True) if weight]
        self.endless = (any if self.to_the_end else all)(each.endless for each in drawn_on)
        refuse_twins("mix", drawn_on)

    def detail(self) -> Any:
        return self.weights

    @property
    def likeness(self) -> Any:
        return [self.identity, self.random_stages]

    def key_for(self, demand: Demand) -> np.uint64:
        return key_of(int(self._key), demand.lane.number) if demand.lane else self._key

    def unread(self, number: int) -> ArgumentError:
        return ArgumentError(
            "this mix ends when its first dataset runs out, so shuffling or repeating it would only ever "
            f"read the start of dataset {number}.",
            f"The mix is here:\n  {self.origin}\nShuffle and repeat each dataset instead: "
            'fl.mix([a.shuffle().repeat(), b.shuffle().repeat()], weights)\nOr read all of each: stop="all"',
        )

    @property
    def in_one_order(self) -> list[int]:
        """The inputs of which a mix that ends early takes the same elements each time."""
        pairs = enumerate(zip(self.inputs, self.weights, strict=True))
        fixed = [n for n, (each, weight) in pairs if weight and not any(s.reorders for s in each.walk())]
        return [] if self.to_the_end or self.endless else fixed


class Mix(Mixing):
    def __init__(self, inputs: Sequence[Stage], weights: Any, seed: Any, stop: str) -> None:
        super().__init__(inputs, weights, seed, stop)
        self._first = Schedule(self.weights, self._key, 0, np.zeros(len(inputs), np.int64))
        self._known: tuple[tuple[int, ...], list[Schedule], int] = (), [], 0
        self.slack = 2 * _BLOCK * self.to_the_end

    def slots(self, *counts: int) -> int:
        if self.to_the_end:
            return min(
                ENDLESS, sum(count for count, weight in zip(counts, self.weights, strict=True) if weight)
            )
        return self._first.end(np.array(counts))[0]

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        schedules = self._schedules(counts, position)
        return (
            schedules[bisect.bisect_right(schedules, position, key=lambda s: s.start) - 1]
            .before(position)
            .tolist()
        )

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        def read(request: Request) -> Part:
            schedules = self._schedules(tuple(each.count for each in inputs), int(request.positions.max()))
            phases = np.searchsorted([each.start for each in schedules], request.positions, side="right") - 1
            sources, numbers = np.empty((2, request.rows), np.int64)
            for phase, at in grouped(phases).items():
                sources[at], numbers[at] = schedules[phase].locate(request.positions[at])
            return interleaved(inputs, sources, request.at(numbers))

        return read

    def reader(self, demand: Demand) -> Reader:
        own = copy.copy(self)
        own.__dict__ = vars(self) | {
            "_first": replace(self._first, key=self.key_for(demand)),
            "_known": ((), [], 0),
        }
        reader: Any = Stage.reader(own, demand)
        if demand.again and not demand.scramble:
            reader.at_end(self.check_read)
        return reader

    def check_read(self, inputs: Sequence[Any]) -> None:
        """Once it has ended, raise if an input has much more to give. These are readers, or the like."""
        rounds = min(each.count / weight for each, weight in zip(inputs, self.weights, strict=True) if weight)
        for number in self.in_one_order:
            most = int(_UNREAD * rounds * self.weights[number]) + 1
            if inputs[number].reach(0, most + 1) > most:
                raise self.unread(number)

    def _schedules(self, counts: tuple[int, ...], position: int) -> list[Schedule]:
        """Those that follow each other as inputs run out, at least up to that position."""
        if not self.to_the_end:
            return [self._first]
        known, schedules, end = self._known
        if counts != known or position >= end:
            changed = np.array(counts) != np.array(known or counts)
            valid = (each for each in schedules[1:] if (each.used < counts)[changed].all())
            schedules = [self._first, *valid]
            while (ended := schedules[-1].end(np.array(counts)))[0] <= position:
                if not (rest := schedules[-1].without(ended[1], ended[0])):
                    break
                schedules.append(rest)
            self._known = counts, schedules, ended[0]
        return schedules


def refuse_unread(stage: Stage) -> None:
    """For a shuffle or a repeat: raise now, where lengths are at hand, if a mix before it ends early."""
    source = stage.input
    while len(source.inputs) == 1 and source.name != "take" and not source.reorders:
        source = source.input
    if isinstance(source, Mix) and source.in_one_order and source.is_counted and source.is_cheap():
        source.check_read([Reader(each.count(), Part.joining) for each in source.inputs])  # type: ignore[arg-type]


@brief_kernel
def _divide(given: np.ndarray, totals: np.ndarray, shares: np.ndarray) -> None:
    for row, left in enumerate(totals):
        for source, share in enumerate(shares):
            given[row, source] = np.floor(left * share + 0.5)
            left -= given[row, source]
