"""Stages that keep some slots, in their order: `take`, `skip` and `shard`, and what `split` builds on."""

import gc
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.dataset.stages.ordering import Repeat
from feedline.runtime.arranging import Span
from feedline.runtime.demand import Demand, Selection
from feedline.runtime.order import ENDLESS
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

# For each source, the `take`s and `skip`s of its shuffles, by the stages between and by their spans.
_cuts: Any = weakref.WeakKeyDictionary()


class Subset(Stage):
    """Some of its input's slots, in their order.

    Over files that are read by blocks, the source itself drops the others when it shuffles or deals them.
    """

    anchors = selects = True

    def __init__(self, label: str, source: Stage) -> None:
        super().__init__(label, source.spec, source)
        self.by_blocks = None if self.counts_rows and source.sparse else source.by_blocks
        self.divides = bool(self.by_blocks)
        self.scrambles = self.divides and not self.by_blocks.released_order

    def source_of(self, positions: np.ndarray) -> np.ndarray:
        """Where those slots are in the input."""
        raise NotImplementedError

    def position_of(self, slots: np.ndarray) -> np.ndarray:
        """The inverse, which is -1 for a slot that is left out."""
        raise NotImplementedError

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        (source,) = inputs
        return lambda request: source.read(request.at(self.source_of(request.positions)))

    def reader(self, demand: Demand) -> Reader:
        if not (self.by_blocks and (demand.scramble or demand.lane or demand.within)):
            return super().reader(demand)
        outer = demand.within
        span = range(self.count())[: outer.span.stop if outer else None][outer.span.start if outer else 0 :]
        first, last = self.source_of(np.array([span[0], span[-1]])).tolist() if span else (0, -1)

        def holds(slots: np.ndarray) -> np.ndarray:
            positions = self.position_of(slots)
            return (positions >= 0) & (outer.holds(positions.clip(0)) if outer else True)

        return self.input.open(demand.but(within=Selection(range(first, last + 1), holds)))

    def takes_any_order(self, demand: Demand) -> bool:
        return self.is_cheap(demand.run)


class Slice(Subset):
    """`take`, `skip` and `shard`."""

    counts_rows = True

    def __init__(self, label: str, source: Stage, start: int = 0, stop: int = ENDLESS, step: int = 1) -> None:
        super().__init__(label, source)
        self._span = Span(start, min(stop, ENDLESS), step)
        self.endless &= stop >= ENDLESS
        if step == 1:
            self._refuse_leak(start, stop)

    def slots(self, *counts: int) -> int:
        return self._span.slots(*counts)

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        return self._span.consumed(position, *counts)

    def needed(self, stop: int, *counts: int) -> Sequence[int]:
        return self._span.needed(stop, *counts)

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(again=demand.again and self._span.stop == ENDLESS)

    def source_of(self, positions: np.ndarray) -> np.ndarray:
        return self._span.start + self._span.step * positions

    def position_of(self, slots: np.ndarray) -> np.ndarray:
        positions, off = np.divmod(slots - self._span.start, self._span.step)
        return np.where((positions >= 0) & (off == 0) & (slots < self._span.stop), positions, -1)

    def _refuse_leak(self, start: int, stop: int) -> None:
        """One shuffle's head and tail are no split: each epoch deals them anew."""
        stages = list(self.input.walk())
        shuffle = next((each for each in stages if each.reorders and not each.keeps_slots), None)
        if not shuffle or any(isinstance(each, Repeat) for each in stages):
            return
        between = tuple(each.label for each in stages if not each.keeps_slots)
        cuts = _cuts.setdefault(stages[0], {}).setdefault(between, {})
        for (other_start, other_stop), (other, its_input, label, origin) in cuts.items():
            if not min(stop, other_stop) or (start < other_stop and other_start < stop):
                continue
            gc.collect()  # One that was only looked at, and is gone, does no harm.
            if other() or (its_input() is self.input and (start == other_stop or stop == other_start)):
                raise ArgumentError(
                    f"{label} and {self.label} of one shuffled dataset would leak into each other, as "
                    f"{shuffle.label} changes the order in each epoch.",
                    f"The other is here:\n  {origin}\nSplit first, and shuffle the parts: "
                    "train, test = ds.split(0.9, 0.1)\nOr keep one order: ds.shuffle(reshuffle=False)",
                )
        cuts[start, stop] = weakref.ref(self), weakref.ref(self.input), self.label, self.origin
