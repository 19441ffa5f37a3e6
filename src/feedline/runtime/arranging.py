"""Opening a stage as a demand has it arranged: scrambled, as one lane's part, or from a saved place on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.runtime.demand import Access, Demand, Lane, Scramble
from feedline.runtime.order import ENDLESS, Request, scrambled
from feedline.runtime.readers import Cursors, Derived, Reader
from feedline.runtime.scanning import counted

_log = logging.getLogger("feedline")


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
    """The stage's reader. If its slots are those of an anchor, states record the position.

    An anchor is a stage that `anchors`, or one whose inputs are read in no order, so that they cannot.
    """
    core, name = stage.core, stage.core.named("@")
    if core is demand.anchored or (stage is not core and stage.sparse):
        return _arranged(stage, demand)
    if demand.access == Access.ANY:  # There is no place to record, or to go on from.
        return _arranged(stage, demand.but(saved={}))
    saved = demand.saved.get(name, {})
    is_adopted = "from" in saved  # Another pipeline began this pass.
    place = saved if is_adopted else {"random": core.random_stages, "scramble": demand.scramble}
    scramble = Scramble(*place["scramble"]) if place.get("scramble") else None
    is_arranged = (scramble or demand.lane) and not core.endless
    seeks = is_arranged and core.takes_any_order(demand)
    if not (core.anchors or seeks) or demand.within:
        return _arranged(stage, demand)
    by_blocks = int(bool(is_arranged and not seeks))
    if is_adopted and saved.get("blocks", 0) != by_blocks:
        log_restart(core)
        return opened(stage, demand.but(saved={}))
    start, known = place.get("from", 0), {**place, "blocks": by_blocks}
    known = {key: value for key, value in known.items() if value or key == "from"}

    def cursor(position: int, count: int) -> Cursors:
        return {name: known | {"is": core.signature, "at": min(start + position, count)}}

    return Span(start, cursor=cursor).of(_arranged(stage, demand.but(anchored=core, scramble=scramble)))


def log_restart(stage: Any) -> None:
    _log.warning("%s starts its pass anew, as this pipeline orders or selects it otherwise", stage.label)


def _arranged(stage: Any, demand: Demand) -> Reader:
    # A lane passes through all that follows the repeat, which a last `take(steps)` does not make finite data.
    is_steps = demand.in_lanes and stage.batches and demand.lane and demand.lane.key is None
    lane = None if stage.endless or is_steps else demand.lane
    if lane and lane.aligned == "rows":
        return _every_nth(stage, demand, lane)
    if (demand.scramble or lane) and not stage.endless and stage.takes_any_order(demand):
        return _by_position(stage.reader(demand.whole(Access.ANY)), demand.scramble, lane)
    demand = demand if stage.scrambles else demand.but(scramble=None)
    if not lane or (stage.divides and not (lane.aligned and stage.by_blocks and stage.is_counted)):
        return stage.reader(demand)
    if not stage.blocker:
        return _part(stage.count(), lane).of(stage.reader(demand.whole(Access.SLOTS)), lane.lap)
    return _every_nth(stage, demand, lane)


def _every_nth(stage: Any, demand: Demand, lane: Lane) -> Reader:
    """Where only going through all of it tells what is where, each lane does, and keeps its own rows."""
    reader = stage.reader(demand.whole(Access.ROWS))
    if not reader.is_dense:
        reader = counted(demand.run, stage.owner(), reader, lane.lap, stage.named("l"), demand.saved)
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
