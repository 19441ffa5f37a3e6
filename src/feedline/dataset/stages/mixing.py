"""Drawing from several datasets in fixed proportions."""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError
from feedline.core.keys import key_of
from feedline.dataset.stages.combining import common_spec, interleave
from feedline.runtime.order import Request
from feedline.runtime.parts import ENDLESS, Part
from feedline.runtime.stage import Demand, Read, Stage

_BLOCK = 64  # Each run of this many elements has the exact proportions, in a random order.


@dataclass(frozen=True)
class Schedule:
    """Which input each position draws on, and which of its elements, from `start` until an input runs out.

    It is the same in every epoch, so that a mix has one length.
    """

    weights: tuple[float, ...]
    key: np.uint64
    start: int
    used: tuple[int, ...]  # How many elements each input has given before `start`.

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
        return sources, np.array(self.used)[sources] + before[which, sources] + ranks - earlier

    def end(self, counts: Sequence[int]) -> tuple[int, int]:
        """The first position that asks an input for more than it has, and that input."""

        def overdrawn(block: int) -> bool:
            return bool((self._given(np.array([(block + 1) * _BLOCK]))[0] + self.used > counts).any())

        block = bisect.bisect_left(range(2**52 // _BLOCK), True, key=overdrawn)
        positions = self.start + block * _BLOCK + np.arange(_BLOCK)
        sources, numbers = self.locate(positions)
        over = numbers >= np.array(counts)[sources]
        return (int(positions[over][0]), int(sources[over][0])) if over.any() else (ENDLESS, -1)

    def without(self, source: int, position: int) -> "Schedule | None":
        """What follows from `position` on, once `source` has run out there."""
        weights = tuple(0.0 if each == source else weight for each, weight in enumerate(self.weights))
        whole = (position - self.start) // _BLOCK * _BLOCK
        used = self.used + self._given(np.array([whole]))[0]
        if self.start + whole < position:
            used += np.bincount(
                self.locate(np.arange(self.start + whole, position))[0], minlength=len(weights)
            )
        return Schedule(weights, self.key, position, tuple(used)) if any(weights) else None

    def _given(self, totals: np.ndarray) -> np.ndarray:
        """How `totals` elements divide among the inputs. Each takes its share of what the others left."""
        shares = []
        for source, weight in enumerate(self.weights):
            share = weight and weight / math.fsum(self.weights[source:])
            shares.append(np.floor(totals * share + 0.5).astype(np.int64))
            totals = totals - shares[-1]
        return np.column_stack(shares)


class Mix(Stage):
    scrambles = True

    def __init__(self, inputs: Sequence[Stage], weights: Any, seed: Any, stop: str) -> None:
        weights = [1] * len(inputs) if weights is None else weights
        if not inputs or np.shape(weights) != (len(inputs),):
            raise ArgumentError(
                f"mix needs a weight for each dataset, but has {len(inputs)} datasets and {weights!r}."
            )
        weights = tuple(arguments.number("a weight", weight, 0, 1e300) for weight in weights)
        if not any(weights):
            raise ArgumentError("mix needs a weight above zero.")
        seed = arguments.integer("seed", seed)
        self._to_the_end = arguments.choice("stop", stop, ("first", "all")) == "all"
        label = f"mix([{', '.join(f'{weight:g}' for weight in weights)}], seed={seed}, stop={stop!r})"
        super().__init__(label, common_spec("mix", inputs), *inputs)
        self.random_stages += 1
        self.splits = all(each.splits for each in inputs)
        drawn_on = [each.endless for each, weight in zip(inputs, weights, strict=True) if weight]
        self.endless = any(drawn_on) if self._to_the_end else all(drawn_on)
        self._first = Schedule(weights, key_of("mix", seed, self.random_stages), 0, (0,) * len(inputs))

    def count(self) -> int:
        return self._phases[1]

    def read(self, demand: Demand) -> Read:
        readers = [each.reader(demand) for each in self.inputs]
        schedules = self._phases[0]

        def read(request: Request) -> Chunk:
            phases = np.searchsorted([each.start for each in schedules], request.positions, side="right") - 1
            sources, numbers = np.empty((2, len(phases)), np.int64)
            for phase in np.unique(phases).tolist():
                now = phases == phase
                sources[now], numbers[now] = schedules[phase].locate(request.positions[now])
            return interleave(
                sources,
                demand.leaves,
                lambda source, rows: readers[source](Request(numbers[rows], request.laps[rows])),
            )

        return read

    def stream(self, demand: Demand) -> Iterator[Part]:
        taps = [each.tap(demand) for each in self.inputs]
        schedule: Schedule | None = self._first
        position = 0
        while schedule:
            sources, _ = schedule.locate(position + np.arange(demand.rows()))
            rows = [np.flatnonzero(sources == source) for source in range(len(taps))]
            parts = [tap.take(len(each)) for tap, each in zip(taps, rows, strict=True)]
            short = [(int(rows[i][part.rows]), i) for i, part in enumerate(parts) if part.rows < len(rows[i])]
            good, ended = min(short, default=(len(sources), None))
            if good:
                yield Part(good, functools.partial(_read_mixed, demand.leaves, sources, rows, parts))
            position += good
            if ended is not None:
                taps[ended].confirm_end()
                for tap, each, part in zip(taps, rows, parts, strict=True):
                    tap.put_back(part.pick(range(int(each.searchsorted(good)), part.rows)))
                schedule = schedule.without(ended, position) if self._to_the_end else None

    def detail(self) -> Any:
        return self._first.weights

    @functools.cached_property
    def _phases(self) -> tuple[list[Schedule], int]:
        """The schedules that follow each other as inputs run out, and the length of the whole."""
        counts, schedules = [each.count() for each in self.inputs], [self._first]
        while True:
            end, source = schedules[-1].end(counts)
            if end == ENDLESS or not self._to_the_end or not (rest := schedules[-1].without(source, end)):
                return schedules, end
            schedules.append(rest)


def _read_mixed(
    leaves: frozenset[int], sources: np.ndarray, rows: list[np.ndarray], parts: list[Part], which: np.ndarray
) -> Chunk:
    return interleave(
        sources[which],
        leaves,
        lambda source, chosen: parts[source].read(rows[source].searchsorted(which[chosen])),
    )
