"""What the stages that group elements by their lengths share: finding those lengths, in order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Cursors, History, Restart
from feedline.runtime.scanning import Scan
from feedline.runtime.stage import Stage


class Planned(NamedTuple):
    """Consecutive elements, of which perhaps only the lengths have been computed."""

    first: int
    part: Part
    lengths: np.ndarray  # [elements, facts]
    restart: Restart


def planned(
    stage: Stage,
    source: Stage,
    demand: Demand,
    facts: Sequence[Any],
    span: range,
    wanted: Callable[[], int],
    *,
    eager: bool = False,
) -> Iterator[Planned]:
    """The elements of `source` in `span`, for `stage`, with those scalar leaves.

    `eager` computes all leaves.
    """
    asked = demand.but(leaves=demand.leaves | {fact for fact in facts if isinstance(fact, int)})
    wish = Wish(frozenset(facts) | (demand.leaves if eager else set()), final=eager)

    def finish(done: Done) -> tuple[Part, np.ndarray]:
        lengths = np.column_stack([done.chunk.columns[fact].dense().values for fact in facts])
        return done.rest.compact(), lengths

    scan = Scan(
        demand.run,
        stage.owner(source),
        source.elements(asked),
        demand.lap,
        wish,
        wanted,
        lambda done: done.rows and finish(done),
    )
    for stretch in scan.over(span):
        part, lengths = stretch.result
        yield Planned(stretch.slots[0], part, lengths, stretch.restart)


def windows(
    open_stream: Callable[[range, Callable[[], int]], Iterator[Planned]],
    start: int,
    size_of: Callable[[np.ndarray, bool], int],
) -> Iterator[Planned]:
    """The elements from `start` on, in windows.

    `size_of(lengths, ended)` is the next one's, or 0 if more must come.
    """
    parts: list[Part] = []
    history, lengths, last = History(), np.empty((0, 0), np.int64), 0

    def closed(ended: bool) -> Iterator[Planned]:
        nonlocal start, lengths, last
        while len(lengths) and (size := size_of(lengths, ended)):
            own, missing = [], size
            while missing:
                own.append(part := parts.pop(0))
                if part.rows > missing:
                    own[-1], parts[:0] = part.take(slice(missing)), [part.take(slice(missing, None))]
                missing -= own[-1].rows
            yield Planned(start, Part.joining(own), lengths[:size], history.since(start))
            start, lengths, last = start + size, lengths[size:], size

    def wanted() -> int:
        return max(32, len(lengths) // 4, last - len(lengths))

    for found in open_stream(range(start, ENDLESS), wanted):
        history.add(found.first, found.restart)
        parts.append(found.part)
        lengths = np.concatenate([lengths, found.lengths]) if len(lengths) else found.lengths
        yield from closed(False)
    yield from closed(True)


def window_restart(name: str, window: Planned, first: int, rows: int, number: int = 0) -> Restart:
    """For the `rows` that a window makes, from row `first` on: its start, or after them, the next one's."""
    inner, start, size = window.restart, window.first, len(window.lengths)

    def restart(row: int) -> Cursors:
        over = row >= first + rows
        return {
            **inner(start + size * over),
            name: {"row": first + rows * over, "next": start + size * over, "window": number + over},
        }

    return restart
