"""Stages that only choose when each slot comes: `shuffle` and `repeat`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.core import arguments
from feedline.core.errors import AccessError
from feedline.core.keys import key_of
from feedline.dataset.stages.mixing import refuse_unread
from feedline.runtime.demand import Access, Demand, Scramble
from feedline.runtime.order import ENDLESS, Request, inner_lap, permute
from feedline.runtime.readers import Cursors, Read, Reader, Restart, Segment, Want
from feedline.runtime.stage import Stage, digest, taped

_EMPTY_PASSES = 1000  # So many in a row end the repeat of something random.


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
