"""Cutting a pipeline's rows into pieces that can be computed apart.

The cut follows from the pipeline alone, so that any number of ranks can go on with what others began.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from feedline.runtime.demand import Access, Demand, Lane
from feedline.runtime.order import ENDLESS
from feedline.runtime.readers import Reader
from feedline.runtime.run import Run
from feedline.runtime.scanning import EVERYTHING
from feedline.runtime.stage import Stage
from feedline.storage.stores import is_url

_MOST_PIECES = 256
_FEW_FILES = 16  # Fewer would leave ranks idle, so they are worth counting, if they are local.


@dataclass(frozen=True)
class Cut:
    # Or "files", or ranges of slots: "rows" where any can be sought, and otherwise "stream".
    kind: str = "all"
    pieces: int = 1
    slots: int = 0

    @classmethod
    def of(cls, stage: Stage, run: Run) -> "Cut":
        if stage.blocker:
            return cls()
        # A row that fails keeps its place, which only counting the rows before it can tell.
        if not (stage.sparse and "replace" in stage.on_error) and all(map(_can_count, _sources(stage))):
            slots = stage.count()
            pieces = min(math.isqrt(max(slots - 1, 0)) + 1, _MOST_PIECES)
            return cls("rows" if stage.is_cheap() else "stream", pieces, slots)
        if (files := stage.core).by_blocks is files and not (files.is_cheap() or files.is_cheap(run)):
            return cls("files", min(len(stage.by_blocks.files.paths), _MOST_PIECES))
        return cls()

    def opener(self, stage: Stage, run: Run) -> Callable[[int], tuple[Reader, range]]:
        """Gives each piece's reader and slots. The pieces must be asked for in rising order."""
        demand = Demand(run, stage.all_leaves)
        if self.kind == "all":
            return lambda piece: (stage.rows(demand), EVERYTHING)
        if self.kind == "files":
            opened = stage.rows if "replace" in stage.on_error else stage.open
            return lambda piece: (opened(demand.but(lane=Lane(piece, self.pieces))), EVERYTHING)
        access = Access.ANY if self.kind == "rows" else Access.SLOTS
        reader = functools.cache(lambda: stage.open(demand.but(access=access)))
        edges = [*(self.slots * piece // self.pieces for piece in range(self.pieces)), ENDLESS]
        return lambda piece: (reader(), range(*edges[piece : piece + 2]))


def _sources(stage: Stage) -> Iterator[Stage]:
    """Those that it reads itself, and not through another cache."""
    stack = [stage]
    while stack:
        if not (stage := stack.pop()).inputs:
            yield stage
        stack += stage.inputs if stage.name != "cache" else ()


def _can_count(source: Stage) -> bool:
    if source.is_cheap() or (files := source.by_blocks.files).has_table:
        return True
    return len(files.paths) < _FEW_FILES and not any(map(is_url, files.paths))
