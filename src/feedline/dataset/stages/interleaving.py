"""Reading several files or blocks at once: one record from each in turn."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import DataError
from feedline.dataset.stages.dealing import Deal, Unit
from feedline.formats.reading.ahead import ReadAhead
from feedline.formats.reading.pieces import Piece, Pieces
from feedline.runtime.demand import Demand
from feedline.runtime.parts import Part
from feedline.runtime.readers import Cursors, Restart, Segment

_UNITS_AHEAD = 3
_BYTES_AHEAD = 32 << 20  # Over all open units. Each may hold one piece more.


class _Head(NamedTuple):
    """What is left of the latest piece of a unit."""

    part: Part | None
    rows: np.ndarray
    unit: tuple[int, int]
    place: list[Any]  # The piece's, which starts with the number of its first record.

    def cursor(self, given: int) -> list[Any]:
        row = self.rows[given] if given < len(self.rows) else self.rows[-1] + 1
        return [*self.unit, [self.place[0] + int(row), *self.place[1:]]]


def in_turn(
    name: str,
    demand: Demand,
    deal: Deal,
    cursor: Any,
    read: Callable[[Unit, threading.Event], Pieces],
    wanted: Callable[[Unit, Piece], tuple[Part, np.ndarray]],
) -> Iterator[Segment]:
    """The next unit takes the place of one that ends. The cursor, `name`, is a place in each open unit."""
    row, following = cursor["row"], cursor.get("next", [0, 0])
    opened = [
        deal.group(group)[number]._replace(start=place) for group, number, place in cursor.get("open", [])
    ]
    width, lanes = len(opened) if "open" in cursor else deal.width, demand.lane.of if demand.lane else 1
    units, ahead = itertools.chain(opened, deal.units(*following)), -(-_UNITS_AHEAD // lanes)
    fetching = demand.run.options.memory // 8 if deal.is_remote else 0
    reading = demand.run.closing(
        ReadAhead(read, units, width, ahead, _BYTES_AHEAD // min(lanes, 4), fetching)
    )
    resumed = list(itertools.islice(reading, len(opened)))

    def heads(first: list[tuple[Unit, Iterator[Piece]]]) -> Iterator[_Head]:
        nonlocal following
        for unit, pieces in itertools.chain(first, reading):
            following = max(following, [unit.name[0], unit.name[1] + 1])
            for piece in pieces:
                if len((found := wanted(unit, piece))[1]):
                    yield _Head(*found, unit.name, piece.place)

    strands: list[tuple[Iterator[_Head], _Head | None]] = [
        (heads(resumed[n : n + 1]), None) for n in range(width)
    ]
    restart: Restart = lambda _: {name: cursor}  # noqa: E731
    try:
        while strands:
            ready: list[tuple[Iterator[_Head], _Head]] = []
            try:
                ready += ((more, head) for more, left in strands if (head := left or next(more, None)))
            except DataError:
                if ready:  # Their turn came before that of the damage.
                    yield Segment(row, _alternating([head for _, head in ready], 1), _fixed(restart, row))
                raise
            if not ready:
                return
            rounds = min(len(head.rows) for _, head in ready)
            places = [h._replace(part=None) for _, h in ready]
            restart = functools.partial(_restart, name, row, following, places)
            yield Segment(row, _alternating([head for _, head in ready], rounds), restart)
            row += rounds * len(ready)
            strands = [
                (more, h._replace(rows=h.rows[rounds:]) if len(h.rows) > rounds else None)
                for more, h in ready
            ]
    finally:
        demand.run.release(reading)


def _alternating(heads: list[Any], rounds: int) -> Part:
    if len(heads) == 1 and heads[0].part.rows == rounds:
        return heads[0].part
    starts = itertools.accumulate((head.part.rows for head in heads), initial=0)
    index = np.column_stack([start + head.rows[:rounds] for start, head in zip(starts, heads, strict=False)])
    return Part.joining([head.part for head in heads], index.reshape(-1))


def _restart(name: str, first: int, following: list[int], heads: list[_Head], row: int) -> Cursors:
    rounds = (row - first) // len(heads)
    places = [head.cursor(rounds) for head in heads]
    return {name: {"row": first + rounds * len(heads), "next": following, "open": places}}


def _fixed(restart: Restart, row: int) -> Restart:
    return lambda _: restart(row)
