"""Batches that are limited by their padded size, not by their number of elements."""

import bisect
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.dim import Dim, Size
from feedline.core.errors import GuardError
from feedline.core.keys import key_of
from feedline.dataset.stages.batching import CollationFor, Remainder
from feedline.dataset.stages.buckets import ByLength
from feedline.dataset.stages.mapping import Measure
from feedline.dataset.stages.planning import Planned, window_restart, windows
from feedline.runtime.demand import Demand
from feedline.runtime.order import permutation
from feedline.runtime.parts import Wish
from feedline.runtime.readers import Segment, Want
from feedline.runtime.stage import Stage

_BATCHES = 48  # In a window. With more, each batch's lengths are closer, and more elements are held.


class BySize(ByLength):
    """A window of elements is sorted by length and cut into batches, which come in a random order.

    Each window makes the same number of batches, in an order that all lanes share. So the parts that lanes
    give to one batch are alike in length too.
    """

    def __init__(
        self,
        source: Stage,
        length_fn: Callable[[Any], Any],
        max_total: Any,
        multiple: Any,
        remainder: Remainder,
        collation_for: CollationFor,
    ) -> None:
        self._total = arguments.integer("max_total", max_total, 1)
        self._multiple = arguments.integer("multiple", multiple, 1)
        batch: Size = self._multiple * Dim("n") if self._multiple > 1 else Dim("batch")
        if self._multiple > 1 and remainder.is_kept and not source.endless and not self._divides(source):
            batch = Dim("batch", short_of=self._total)
        label = f"batch_by_size({self._total}{f', multiple={self._multiple}' * (self._multiple > 1)})"
        measure = Measure(source, length_fn, 0, "batch_by_size")
        super().__init__(label, measure, batch, self._multiple, remainder, collation_for)

    def for_lane(self, lanes: int) -> Stage:
        """Lanes give different numbers of rows, so each must keep to the multiple."""
        return self.again(self.input, at={2: max(1, self._total // lanes)})

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        row = cursor["row"]
        found = windows(functools.partial(self._checked, demand), cursor.get("next", 0), self._size)
        for number, window in enumerate(found, cursor.get("window", 0)):
            lengths = np.maximum(window.lengths[:, 0], 1)
            order = np.argsort(-lengths.astype(np.int64), kind="stable")
            groups = np.split(order, self._cuts(lengths[order])[1:-1])
            short = [groups.pop()] if len(groups[-1]) % self._multiple else []
            turns = permutation(len(groups), key_of("sizes", demand.run.epoch, number))
            groups = [groups[each] for each in turns] + ([] if self._remainder.drop else short)
            if groups:
                sizes = [max(len(rows), self._multiple) for rows in groups]
                part = self.batched(demand, window.part, groups, sizes)
                yield Segment(row, part, window_restart(self.named(), window, row, len(groups), number))
                row += len(groups)

    def goes_back(self) -> str:
        return f"the lengths of up to {_BATCHES} batches"

    def _divides(self, source: Stage) -> bool:
        return source.is_counted and source.is_cheap() and source.count() % self._multiple == 0

    def _checked(self, demand: Demand, span: range, wanted: Callable[[], int]) -> Iterator[Planned]:
        for found in self.lengths(demand, span, wanted):
            if (wrong := found.lengths[:, 0] > self._total // self._multiple).any():
                row, part = int(wrong.argmax()), ", which is one lane's part" * demand.in_lanes
                error = GuardError(
                    f"an element of length {found.lengths[row, 0]:,} does not fit in a batch of "
                    f"{f'{self._multiple} rows and ' * (self._multiple > 1)}at most {self._total:,} in "
                    f"all{part}.",
                    "Raise max_total, or filter out or cut the long elements first.",
                    origin=self.origin,
                    row=0,
                )
                raise found.part.take(np.array([row])).compute(Wish(final=True)).chunk.places.locate(error)
            yield found

    def _size(self, lengths: np.ndarray, ended: bool) -> int:
        """The most elements that make no more than a window's batches."""
        sizes = np.maximum(lengths[:, 0], 1).astype(np.int64)
        most = int(sizes.cumsum().searchsorted(_BATCHES * self._total, "right"))
        if most == len(sizes) and not ended:
            return 0
        order = np.argsort(-sizes[:most], kind="stable")

        def batches(count: int) -> int:
            return len(self._cuts(sizes[order[order < count]])) - 1

        if most == len(sizes) and batches(most) <= _BATCHES:
            return most
        counts = range(0, most + 1, self._multiple)
        return counts[bisect.bisect_right(counts, _BATCHES, key=batches) - 1]

    def _cuts(self, falling: np.ndarray) -> list[int]:
        """Where each batch of elements with those lengths starts, and the end."""
        cuts, whole = [0], len(falling) - len(falling) % self._multiple
        while cuts[-1] < whole:
            rows = self._total // int(falling[cuts[-1]]) // self._multiple * self._multiple
            cuts.append(min(cuts[-1] + rows, whole))
        return [*cuts, len(falling)] if whole < len(falling) else cuts
