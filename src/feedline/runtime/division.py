"""An epoch in consecutive pieces that separate processes can compute."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.core.tree import Tree
from feedline.runtime.demand import Demand, Lane
from feedline.runtime.handover import hand_over
from feedline.runtime.iterator import results
from feedline.runtime.options import Options
from feedline.runtime.order import ENDLESS
from feedline.runtime.pace import Owner
from feedline.runtime.parts import Wish
from feedline.runtime.readers import Restart
from feedline.runtime.run import Run
from feedline.runtime.scanning import EVERYTHING, Scan
from feedline.runtime.stage import Stage


@dataclass
class Task:
    epoch: int
    span: range = EVERYTHING
    asked: dict[str, Any] = field(default_factory=dict)  # More of its `Demand`.

    def elements(self, stage: Stage, options: Options) -> Iterator[Tree]:
        for elements in results(
            stage, Run(options, self.epoch), partial(hand_over, stage.spec), self.span, **self.asked
        ):
            yield from elements


def divided(stage: Stage, options: Options, epoch: int, count: int, keep_batches: bool) -> list[Task]:
    """Unless told to `keep_batches`, the last stage makes batches that may be cut anywhere."""
    if stage.is_counted:
        edges = sorted({stage.count() * task // count for task in range(count + 1)})
        return [Task(epoch, range(*pair)) for pair in itertools.pairwise(edges)]
    if not keep_batches and divides_in_order(stage.input):
        return [Task(epoch, asked={"lane": Lane(task, count)}) for task in range(count)]
    marks = _marks(stage, options, epoch, count)
    ends = [position for position, _ in marks[1:]] + [ENDLESS]
    return [
        Task(epoch, range(start, end), {"saved": restart(start)})
        for (start, restart), end in zip(marks, ends, strict=True)
    ]


def divides_in_order(stage: Stage) -> bool:
    """Whether `Lane(0, n)`, `Lane(1, n)` and so on give its very rows, one stretch after another."""
    while stage.keeps_slots:
        if getattr(stage, "draws", False) and (stage.sparse or not stage.is_cheap()):
            return False  # Its draws would go by the count of rows in the part.
        stage = stage.input
    return not stage.blocker and (
        bool(stage.by_blocks) or not stage.divides or (stage.is_counted and stage.is_cheap())
    )


def _marks(stage: Stage, options: Options, epoch: int, count: int) -> list[tuple[int, Restart]]:
    """Up to `count` evenly spaced positions, with their restarts. It takes one pass over the plan alone."""
    marks: list[tuple[int, int, Restart]] = []
    with contextlib.closing(Run(options, epoch)) as run:
        reader = stage.elements(Demand(run, stage.all_leaves, sparing=True))
        for stretch in Scan(run, Owner("plan"), reader, 0, Wish(), lambda: 1).over():
            marks.append((stretch.slots[0], len(stretch.slots), stretch.restart))
    total = sum(rows for _, rows, _ in marks)
    starts = sorted({total * task // count for task in range(count)})
    return [(start, next(r for first, rows, r in marks if start < first + rows)) for start in starts if marks]
