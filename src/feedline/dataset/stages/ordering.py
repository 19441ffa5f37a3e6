"""Stages that only choose which slots come, and when."""

import functools
import gc
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import AccessError, ArgumentError
from feedline.core.keys import key_of
from feedline.dataset.stages.mixing import refuse_unread
from feedline.runtime.arranging import Span
from feedline.runtime.demand import Access, Demand, Scramble, Selection
from feedline.runtime.order import ENDLESS, Request, inner_lap, permute
from feedline.runtime.readers import Cursors, Read, Reader, Restart, Segment, Want
from feedline.runtime.stage import Stage, digest, taped

_EMPTY_PASSES = 1000  # So many in a row end the repeat of something random.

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


class Shuffle(Stage):
    anchors = selects = True

    def __init__(self, source: Stage, seed: int, reshuffle: bool) -> None:
        super().__init__(f"shuffle(seed={seed}{', reshuffle=False' * (not reshuffle)})", source.spec, source)
        advice = "Shuffle before that stage, or shuffle a window of the stream: ds.shuffle(10_000)"
        source.need_slots("shuffle() with no buffer", advice)
        if source.endless:
            raise AccessError(
                "cannot shuffle the whole of an endless dataset.", "Swap them: ds.shuffle().repeat()"
            )
        refuse_unread(self)
        self._seed = seed
        self.varies = self.reorders = reshuffle
        self.random_stages += 1

    @property
    def likeness(self) -> Any:
        return [self.identity, self.random_stages]

    @functools.cached_property
    def signature(self) -> str:
        return digest([self.input.signature, self.identity])  # Its own cursor tells its number.

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(access=Access.ANY, again=True)

    def count(self) -> int:
        if files := self.input.by_blocks:  # So that counting them and copying them take one fetch.
            files.prepare()
        return super().count()

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        return []

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        (source,), place = inputs, demand.saved.get(self.named("@"), {})
        number = place.get("random") if "from" in place else None  # The pass ends in the order that it began.
        key = self.key(self._seed, demand.run.epoch if self.varies else None, number)

        def read(request: Request) -> Any:
            chosen_by = request if self.varies else Request.of(request.positions)
            return source.read(request.at(permute(chosen_by, source.count, key)))

        return read


class Repeat(Stage):
    """Arithmetic where each pass has the same known slots. Otherwise its input is opened for each pass."""

    scrambles = divides = True

    def __init__(self, source: Stage, count: Any) -> None:
        self._passes = None if count is None else arguments.integer("count", count)
        super().__init__(f"repeat({'' if count is None else self._passes})", source.spec, source)
        self.endless = count is None or (source.endless and self._passes != 0)
        refuse_unread(self)

    def slots(self, *counts: int) -> int:
        return min(ENDLESS, counts[0] * (ENDLESS if self._passes is None else self._passes))

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        return [position - self._pass(position, counts[0]) * counts[0]]

    def cursor(self, position: int, *counts: int) -> Cursors:
        number = self._pass(position, counts[0])
        return self._cursor(number * counts[0], number)

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(again=True)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        (source,) = inputs

        def read(request: Request) -> Any:
            passes = request.positions // source.count  # NumPy vectorises this, but not `divmod`.
            inside = request.positions - passes * source.count
            return source.read(Request(inside, inner_lap(request.laps, passes)))

        return read

    def reader(self, demand: Demand) -> Reader:
        if demand.access == Access.ANY:
            return super().reader(demand)
        cursor = demand.saved.get(self.named(), {"row": 0, "pass": 0})
        if not (demand.scramble or demand.lane or any("from" in each for each in demand.saved.values())):
            reader = super().reader(demand)
            if reader.can_seek and reader.is_dense and cursor["row"] == cursor["pass"] * self.input.count():
                return reader
        return taped(self, demand, self._stream)

    def _stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        row, saved, empty, number = cursor["row"], demand.saved, 0, 0
        may_differ = demand.lane or any(stage.varies for stage in self.walk())
        for number in range(cursor.get("pass", 0), ENDLESS if self._passes is None else self._passes):
            asked = self._of_pass(demand, number).but(saved=saved)
            reader, start = self.input.rows(asked), cursor.get("used", 0) if saved else 0
            while True:
                start = max(start, want.first - row)
                if (end := reader.reach(start, start + want.rows)) <= start:
                    break
                restart = functools.partial(self._restart, reader.restarts(), row, number)
                yield Segment(row + start, reader.later(Request.over(range(start, end), asked.lap)), restart)
                start = end
            empty = 0 if reader.count or saved else empty + 1
            row, saved = row + reader.count, {}
            if empty == (_EMPTY_PASSES if may_differ else 1):
                break
        yield Segment.empty(row, lambda position: self._cursor(row, self._passes or number))

    def _of_pass(self, demand: Demand, number: int) -> Demand:
        scramble, lane = demand.scramble, demand.lane
        if lane and not self.input.endless:  # The parts are dealt anew, and each lane gets another.
            lap = inner_lap(lane.lap, number)
            lane = lane._replace(key=int(key_of("lanes", demand.run.epoch, lane.lap)) // 2 + number, lap=lap)
        scramble = scramble and Scramble(int(key_of(scramble.key, number)), scramble.block)
        return demand.but(lap=inner_lap(demand.lap, number), scramble=scramble, lane=lane, again=True)

    def _pass(self, position: int, count: int) -> int:
        return position // count if count else 0

    def _cursor(self, row: int, number: int, **more: int) -> Cursors:
        return {self.named(): {"is": self.sources_signature, "row": row, "pass": number, **more}}

    def _restart(self, inner: Restart, first: int, number: int, row: int) -> Cursors:
        return {**inner(row - first), **self._cursor(first, number, used=row - first)}
