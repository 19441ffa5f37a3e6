"""A mix whose weights are shares of the elements' sizes, such as tokens or seconds."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.core.errors import GuardError
from feedline.core.keys import key_of
from feedline.dataset.stages.mapping import Measure
from feedline.dataset.stages.mixing import Mixing
from feedline.dataset.stages.planning import Planned, planned
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Part, Wish
from feedline.runtime.readers import Cursors, Restart, Segment, Want, above, below
from feedline.runtime.stage import Sequential, Stage


class MixBySize(Mixing, Sequential):
    """Each source has a clock, which its elements move on by their size over its weight.

    An element is due at a random moment of its span, and elements come as they are due.
    """

    def __init__(
        self, inputs: Sequence[Stage], weights: Any, seed: Any, stop: str, by: Callable[[Any], Any]
    ) -> None:
        super().__init__(inputs, weights, seed, stop, ", by=...")
        advice = "Return the element's size, such as x.shape[0]."
        self._measures = [
            Measure(each, by, 0, "mix").need("iuf", "by must give a number", advice) for each in inputs
        ]
        self.varies = any(each.varies for each in self._measures)
        self.reorders, self.splits = any(stage.varies for stage in self.walk()), False

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        row, places = cursor["row"], cursor.get("sources", [[0, 0]] * len(self.inputs))
        sources = [
            _Source(self, demand, number, start, total, want) for number, (start, total) in enumerate(places)
        ]
        while going := [each for each in sources if each.weight and (each.has_more() or not self.to_the_end)]:
            # Whatever is due before the earliest clock can no longer be overtaken.
            first = min(going, key=lambda each: each.clock)
            counts = [each.due_by(first.clock, each.number <= first.number) for each in sources]
            if sum(counts):
                due = np.concatenate([each.due[:n] for each, n in zip(sources, counts, strict=True)])
                order = due.argsort(kind="stable")
                which = np.arange(len(sources)).repeat(counts)[order]
                restart = functools.partial(self._restart, row, which, [each.place() for each in sources])
                yield Segment(
                    row,
                    Part.joining([each.give(n) for each, n in zip(sources, counts, strict=True)], order),
                    restart,
                )
                row += sum(counts)
            elif not first.has_more():
                for number in self.in_one_order * (demand.again and not demand.scramble):
                    if sources[number].has_much_more():
                        raise self.unread(number)
                return

    def detail(self) -> Any:
        return [self.weights, self._measures[0].detail()]

    def content(self) -> Any:
        return [each.content() for each in self._measures]

    def repeats(self) -> str:
        return "the sizes"

    def _restart(
        self, first: int, which: np.ndarray, places: list[tuple[int, np.ndarray, Restart]], row: int
    ) -> Cursors:
        given = np.bincount(which[: row - first], minlength=len(places)).tolist()
        found: dict[str, Any] = {}
        for prefix, count, (start, _, inner) in zip(self.prefixes, given, places, strict=True):
            found |= above(prefix, inner(start + count))
        sources = [
            [start + count, float(totals[count])]
            for count, (start, totals, _) in zip(given, places, strict=True)
        ]
        return found | {self.named(): {"row": row, "sources": sources}}


class _Source:
    """The elements of one input whose sizes are known, and that have not been given."""

    def __init__(
        self, mix: MixBySize, demand: Demand, number: int, start: int, total: float, want: Want
    ) -> None:
        saved, measure = below(mix.prefixes[number], demand.saved), mix._measures[number]
        self.number, self.weight, self._origin = number, mix.weights[number], mix.origin
        self._key, share = key_of(int(mix.key_for(demand)), number), self.weight / sum(mix.weights)
        self._stream = planned(
            mix,
            measure,
            demand.but(saved=saved, branch=demand.branch + mix.prefixes[number]),
            [measure.fact],
            range(start, ENDLESS),
            lambda: 1 + int(want.rows * share),
        )
        self._found = Planned(start, Part.joining([]), np.empty(0), lambda position: saved)
        # The totals before each, and after all.
        self._totals = np.array([float(total)])
        self.due = np.empty(0)

    @property
    def clock(self) -> float:
        return self._totals[-1] / self.weight

    def has_more(self) -> bool:
        if not len(self.due) and (found := next(self._stream, None)):
            sizes = found.lengths[:, 0].astype(np.float64)
            if (wrong := ~((sizes >= 0) & np.isfinite(sizes))).any():
                error = GuardError(f"by must give a size, not {sizes[wrong][0]}.", origin=self._origin, row=0)
                raise (
                    found.part.take(np.flatnonzero(wrong)[:1])
                    .compute(Wish(final=True))
                    .chunk.places.locate(error)
                )
            sizes[sizes == 0] = 1
            self._found, self._totals = found, np.append(self._totals[-1], sizes).cumsum()
            moments = (Request.of(found.first + np.arange(len(sizes))).keys(self._key) >> 11) / 2**53
            self.due = np.minimum(self._totals[:-1] + moments * sizes, self._totals[1:]) / self.weight
        return bool(len(self.due))

    def has_much_more(self) -> bool:
        given, left = self._found.first, 0
        while left <= given // 20 + 1 and self.has_more():
            left += self.give(len(self.due)).rows
        return left > given // 20 + 1

    def due_by(self, time: float, inclusive: bool) -> int:
        return int(self.due.searchsorted(time, "right" if inclusive else "left"))

    def place(self) -> tuple[int, np.ndarray, Restart]:
        return self._found.first, self._totals, self._found.restart

    def give(self, count: int) -> Part:
        first, part = self._found[:2]
        self._found = self._found._replace(first=first + count, part=part.take(slice(count, None)))
        self._totals, self.due = self._totals[count:], self.due[count:]
        return part.take(slice(count))
