"""Batches of elements that are alike in length."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core import arguments
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError
from feedline.dataset.stages.batching import Batching, CollationFor, Remainder
from feedline.dataset.stages.grouping import Groups, batch_work
from feedline.dataset.stages.mapping import Measure
from feedline.dataset.stages.planning import Planned, planned
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Part
from feedline.runtime.readers import Cursors, Segment, Want
from feedline.runtime.stage import Sequential, Stage

_FAR = 1024  # A held row so far before the others gets cursors of its own, so that a resume can jump the gap.


class ByLength(Batching, Sequential):
    """Batches that go by what `length_fn` says of each element."""

    def __init__(
        self,
        label: str,
        measure: Measure,
        batch: Size,
        size: int,
        remainder: Remainder,
        collation_for: CollationFor,
    ) -> None:
        self._measure = measure.need("iu", "length_fn must give an integer scalar", "Return x.shape[0].")
        super().__init__(label, measure.input, collation_for(batch, size), remainder)
        measure.label, self.varies = label, measure.varies
        self.reorders = any(stage.varies for stage in self.walk())

    def lengths(self, demand: Demand, span: range, wanted: Callable[[], int]) -> Iterator[Planned]:
        return planned(self, self._measure, self.asks(demand, 0), [self._measure.fact], span, wanted)

    def batched(self, demand: Demand, part: Part, groups: Sequence[np.ndarray], sizes: Sequence[int]) -> Part:
        """A batch of each group of that part's rows. If so asked, one that is short of its size is padded."""
        real = np.array([len(rows) for rows in groups])
        if self._remainder.mask_key:
            groups = [
                np.pad(rows, (0, size - len(rows)), "edge") for rows, size in zip(groups, sizes, strict=True)
            ]
        counts = np.array([len(rows) for rows in groups])
        work = batch_work(self, demand, self._collation, demand.share)
        return Part(work, Groups(part.take(np.concatenate(groups)), counts, real))

    def detail(self) -> Any:
        return [self._measure.detail(), self._remainder.drop, self._collation.fills]

    def content(self) -> Any:
        return self._measure.content(), self._collation

    def repeats(self) -> str:
        return "the lengths"


class _Held(NamedTuple):
    """What is known of each row that waits for its batch."""

    numbers: np.ndarray
    buckets: np.ndarray
    restarts: np.ndarray  # Of objects.

    def take(self, rows: np.ndarray) -> "_Held":
        return _Held(*(each[rows] for each in self))


class Buckets(ByLength):
    """A batch comes when its last element has. What is left at the end comes bucket by bucket."""

    def __init__(
        self,
        source: Stage,
        length_fn: Callable[[Any], Any],
        boundaries: Sequence[Any],
        batch_sizes: Sequence[Any],
        remainder: Remainder,
        collation_for: CollationFor,
    ) -> None:
        self._boundaries = _integers("boundaries", boundaries, 0)
        self._sizes = _integers("batch_sizes", batch_sizes, 1)
        if any(a >= b for a, b in itertools.pairwise(self._boundaries)):
            raise ArgumentError(f"boundaries must increase, but are {self._boundaries}.")
        if len(self._sizes) != len(self._boundaries) + 1:
            raise ArgumentError(
                f"{len(self._boundaries)} boundaries make {len(self._boundaries) + 1} buckets, but there "
                f"are {len(self._sizes)} batch_sizes.",
                "Give a size for each bucket, the last being for everything from the last boundary on.",
            )
        batch: Size = Dim("batch", short_of=max(self._sizes))
        if source.endless or not remainder.is_kept:
            # As a multiple, so that `distribute` sees that it divides.
            batch = self._sizes[0] if len(set(self._sizes)) == 1 else math.gcd(*self._sizes) * Dim("n")
        measure = Measure(source, length_fn, 0, "bucket_by_length")
        label = f"bucket_by_length({self._boundaries}, {self._sizes})"
        super().__init__(label, measure, batch, max(self._sizes), remainder, collation_for)

    def for_lane(self, lanes: int) -> Stage:
        sizes = [self.per_lane("a bucket's size", size, lanes) for size in self._sizes]
        return self.again(self.input, at={3: sizes})

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        row, closed = cursor["row"], cursor.get("next", 0)  # The latest batch ended just before `closed`.
        firsts = np.array(cursor.get("firsts", [0] * len(self._sizes)))
        pool, held = Part.joining([]), _Held(np.empty(0, int), np.empty(0, int), np.empty(0, object))
        latest: Callable[[], Cursors] = demand.saved.copy  # type: ignore[attr-defined]

        def found() -> Iterator[Planned]:
            for start, stop, saved in cursor.get("spans", [(0, None, None)]):
                asked = demand.but(saved=demand.saved if saved is None else saved)
                yield from self.lengths(
                    asked, range(start, stop or ENDLESS), lambda: want.rows * min(self._sizes)
                )

        for first, part, lengths, inner in found():
            buckets = np.searchsorted(self._boundaries, lengths[:, 0], side="right")
            new = _Held(first + np.arange(part.rows), buckets, np.full(part.rows, inner, object))
            if first < closed:  # A resume goes over some rows that have been given.
                wanted = np.flatnonzero(new.numbers >= firsts[buckets])
                part, new = part.take(wanted), new.take(wanted)
            pool, held = Part.joining([pool, part]), _Held(*map(np.concatenate, zip(held, new, strict=True)))
            full, rest = self._sort(held.buckets)
            if full:
                restart = functools.partial(self._restart, row, latest, held, full)
                yield Segment(row, self.batched(demand, pool, full, list(map(len, full))), restart)
                latest = functools.partial(self._restart, row, dict, held, full, row + len(full))
                row += len(full)
                closed = int(held.numbers[full[-1][-1]]) + 1
            waiting = np.sort(np.concatenate([np.empty(0, int), *rest]))
            pool, held = pool.take(waiting).flat() if len(waiting) else Part.joining([]), held.take(waiting)
        if pool.rows and not self._remainder.drop:
            _, rest = self._sort(held.buckets)
            sizes = [self._sizes[held.buckets[rows[0]]] for rows in rest]
            yield Segment(row, self.batched(demand, pool, rest, sizes), lambda _: latest())

    def goes_back(self) -> str:
        return "the elements that its buckets held"

    def _sort(self, buckets: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The rows of each full batch, in the order that they filled, and the rows left in each bucket."""
        full: list[np.ndarray] = []
        rest = []
        for bucket, size in enumerate(self._sizes):
            rows = np.flatnonzero(buckets == bucket)
            used = len(rows) // size * size
            full += list(rows[:used].reshape(-1, size))
            if used < len(rows):
                rest.append(rows[used:])
        return sorted(full, key=lambda rows: rows[-1]), rest

    def _restart(
        self, first: int, before: Callable[[], Cursors], held: _Held, full: list[np.ndarray], row: int
    ) -> Cursors:
        """After the batch before `row`: the spans of the input that hold the rows which were waiting then."""
        if not (given := full[: row - first]):
            return before()
        last = given[-1][-1]
        waiting = held.take(np.delete(np.arange(last + 1), np.concatenate(given)))
        numbers = [*waiting.numbers.tolist(), int(held.numbers[last]) + 1]
        restarts = [*waiting.restarts, held.restarts[last]]
        starts = [0, *(np.flatnonzero(np.diff(numbers) > _FAR + self.looks_back) + 1).tolist()]
        stops = [numbers[at - 1] + 1 for at in starts[1:]] + [None]
        spans = [
            [numbers[at], stop, restarts[at](numbers[at]) if at else None]
            for at, stop in zip(starts, stops, strict=True)
        ]
        firsts = [
            int(waiting.numbers[waiting.buckets == each].min(initial=numbers[-1]))
            for each in range(len(self._sizes))
        ]
        return {
            **restarts[0](numbers[0]),
            self.named(): {"row": row, "next": numbers[-1], "firsts": firsts, "spans": spans},
        }


def _integers(name: str, values: Any, minimum: int) -> list[int]:
    if not np.iterable(values):
        raise ArgumentError(f"{name} must be a list of integers, not {values!r}.")
    return [arguments.integer(f"each of {name}", value, minimum) for value in values]
