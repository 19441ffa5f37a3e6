"""Opening a stage as a demand has it arranged: scrambled, as one lane's part, or from a saved place on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.runtime.demand import Access, Demand, Lane, Scramble
from feedline.runtime.order import ENDLESS, Request, scrambled
from feedline.runtime.readers import Cursors, Derived, Reader
from feedline.runtime.scanning import counted


@dataclass(frozen=True)
class Span:
    """The arithmetic of a range of positions."""

    start: int = 0
    stop: int = ENDLESS
    step: int = 1
    cursor: Callable[..., Cursors] = lambda position, count: {}

    def slots(self, count: int) -> int:
        is_endless = count == self.stop == ENDLESS
        return ENDLESS if is_endless else len(range(self.start, min(self.stop, count), self.step))

    def consumed(self, position: int, count: int) -> Sequence[int]:
        return [self.start - self.start % self.step + self.step * position]  # The same for all shards.

    def needed(self, stop: int, count: int) -> Sequence[int]:
        return [self.start + self.step * (stop - 1) + 1 if stop else 0]

    def of(self, reader: Reader, lap: int | None = None) -> Reader:
        def read(request: Request) -> Any:
            positions = self.start + self.step * request.positions
            return reader.read(request.at(positions) if lap is None else Request.of(positions, lap))

        is_all = self.start == 0 and self.step == 1 and lap is None
        return Derived(self, reader.read if is_all else read, [reader], [""])  # type: ignore[arg-type]


def opened(stage: Any, demand: Demand) -> Reader:
    """The stage's reader. If its slots are those of a stage that `anchors`, states record the position."""
    core, name = stage.core, stage.core.named("@")
    is_anchor = core.anchors and core is not demand.anchored and (stage is core or not stage.sparse)
    if not is_anchor or demand.access == Access.ANY or demand.within:
        return _arranged(stage, demand)
    place = {"random": core.random_stages, "scramble": demand.scramble and list(demand.scramble)}
    if "from" in (saved := demand.saved.get(name, {})):  # Another pipeline began this pass.
        place = {key: saved.get(key) for key in (*place, "from")}
    start, scramble = place.get("from", 0), place["scramble"] and Scramble(*place["scramble"])

    def cursor(position: int, count: int) -> Cursors:
        known = {key: value for key, value in place.items() if value}
        return {name: {"is": core.signature, "at": min(start + position, count), **known}}

    return Span(start, cursor=cursor).of(_arranged(stage, demand.but(anchored=core, scramble=scramble)))


def _arranged(stage: Any, demand: Demand) -> Reader:
    # A lane passes through all that follows the repeat, which a last `take(steps)` does not make finite data.
    is_steps = demand.in_lanes and stage.batches and demand.lane and demand.lane.key is None
    lane = None if stage.endless or is_steps else demand.lane
    if (demand.scramble or lane) and not stage.endless and stage.takes_any_order(demand):
        return _by_position(stage.reader(demand.whole(Access.ANY)), demand.scramble, lane)
    demand = demand if stage.scrambles else demand.but(scramble=None)
    if not lane or (stage.divides and not (lane.aligned and stage.by_blocks and stage.is_counted)):
        return stage.reader(demand)
    if not stage.blocker:
        return _part(stage.count(), lane).of(stage.reader(demand.whole(Access.SLOTS)), lane.lap)
    # Only going through all of it tells what is where, so each lane does, and keeps every n-th row.
    reader = stage.reader(demand.whole(Access.ROWS))
    if not reader.is_dense:
        reader = counted(demand.run, stage.account, reader, lane.lap, stage.named("l"), demand.saved)
    return Span(dealt(lane), step=lane.of).of(reader, lane.lap)


def _by_position(reader: Reader, scramble: Scramble | None, lane: Lane | None) -> Reader:
    def read(request: Request) -> Any:
        assert scramble
        key = (lane.key or 0) if lane else scramble.key
        return reader.read(request.at(scrambled(request.positions, reader.count, key, scramble.block)))

    result = Reader(reader.count, read if scramble else reader.read)
    result.is_dense = reader.is_dense
    return _part(reader.count, lane).of(result, lane.lap) if lane else result


def _part(count: int, lane: Lane) -> Span:
    number = dealt(lane)
    return Span(count * number // lane.of, count * (number + 1) // lane.of)


def dealt(lane: Lane) -> int:
    """Which of the parts is this lane's."""
    return (lane.number + (lane.key or 0)) % lane.of
