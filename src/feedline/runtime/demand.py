"""What a stage is asked for when a run opens it. Each stage passes its own demand on to its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from feedline.runtime.readers import Cursors
from feedline.runtime.run import Run


class Access(IntEnum):
    ROWS = 0  # In order. Draws are keyed by the count of rows.
    SLOTS = 1  # In order, and a slot's position matters, so nothing may close the gaps.
    ANY = 2  # In any order.


class Scramble(NamedTuple):
    """A buffered shuffle follows, and would like the data's blocks in a random order."""

    key: int
    block: int  # Rows, where the source leaves that open.


class Lane(NamedTuple):
    """One of `count` parts of the data. Until a `repeat` deals them, they are its stretches in order."""

    number: int
    of: int
    key: int | None = None  # Chooses the parts. It is the same in all lanes, as is `lap`.
    lap: int = 0
    aligned: str = ""  # It is zipped, so all must be parted alike: by "ranges", or taking "rows" in turn.


class Selection(NamedTuple):
    """The slots that a later stage keeps: a source that shuffles its blocks drops the others itself."""

    span: range
    holds: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Demand:
    run: Run
    leaves: frozenset[int]  # All that may be wished for. The others need not be read or computed.
    saved: Cursors = field(default_factory=dict)  # Where to go on from.
    lap: int = 0  # Which pass of the `repeat`s downstream it is, for readers that cannot seek.
    access: Access = Access.ROWS
    share: tuple[int, int] | None = None  # (rank, ranks): only that slice of each batch.
    sparing: bool = False  # Most rows are for other ranks, so work is put off wherever it can be.
    again: bool = False  # The user expects all the data, as they shuffle or repeat it.
    scramble: Scramble | None = None
    lane: Lane | None = None
    in_lanes: bool = False  # Other lanes have the same stages open.
    within: Selection | None = None
    anchored: Any = None  # The stage whose position a later one records already.
    branch: str = ""  # The way to this stage through the joins downstream.

    def but(self, **changes: Any) -> "Demand":
        return replace(self, **changes)

    def whole(self, access: Access) -> "Demand":
        """For all of the data, in its own order."""
        lap = self.lane.lap if self.lane else self.lap
        return self.but(scramble=None, lane=None, within=None, lap=lap, access=access)
