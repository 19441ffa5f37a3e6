"""Lanes: the pipeline runs once for each, on its own part of the data, and a batch takes from all of them."""

import numpy as np

from feedline.core import tree
from feedline.core.batching import group, ungroup
from feedline.core.chunk import Chunk
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, ShapeError
from feedline.dataset.stages.batching import Batching
from feedline.dataset.stages.grouping import Groups, grouped_work, so_far
from feedline.dataset.stages.ordering import Repeat
from feedline.dataset.stages.subsets import Slice
from feedline.runtime.demand import Demand, Lane
from feedline.runtime.order import Request, inner_lap
from feedline.runtime.parts import Done, Part, Wish, Work
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

_AFTER_DISTRIBUTE = "Move what follows the batching to after distribute, where it sees all of a rank's rows."


def in_lanes(source: Stage, rank: int, ranks: int, lanes: int) -> tuple[Stage, Stage]:
    """The pipeline of one lane, and that of a rank."""
    if lanes % ranks:
        advice = f"Choose lanes that every number of ranks you will use divides, such as lanes={ranks * 8}."
        raise ArgumentError(f"{ranks} ranks cannot share {lanes} lanes equally.", advice)
    steps = source
    while isinstance(steps, Slice) or steps.keeps_slots:
        steps = steps.input
    if not steps.endless:
        raise ArgumentError(
            "lanes need an endless pipeline, as lanes that end would end at different steps.",
            "Repeat each source before batching: ds.repeat().batch(n). A last take(steps) may follow.\n"
            "For one pass, as in evaluation, leave lanes out.",
        )
    lane = _narrowed(source, lanes)
    later: list[Stage] = []
    if any(isinstance(size, Dim) for spec in tree.leaves(lane.spec) for size in spec.outer):
        # The lanes' parts differ in shape, so they are padded together. What follows sees the rank's batch.
        while not isinstance(source, Batching):
            if not (source.follows_ranks or isinstance(source, Slice)):
                raise ArgumentError(
                    f"with lanes, {source.label} cannot come between batches whose shapes differ and "
                    "distribute.",
                    f"It is here:\n  {source.origin}\nMove it before the batching.",
                )
            source, later = source.input, [source, *later]
        lane = source.for_lane(lanes)
    else:
        for (name, part), whole in zip(tree.named_leaves(lane.spec), tree.leaves(source.spec), strict=True):
            if not part.rank or whole.outer != (part.outer[0] * lanes, *part.outer[1:]):
                raise ShapeError(
                    f"cannot join the lanes' parts of {name!r}: the first axis of {whole} is not the batch.",
                    _AFTER_DISTRIBUTE,
                )
    own: Stage = Lanes(lane, range(lanes // ranks * rank, lanes // ranks * (rank + 1)), lanes)
    for stage in later:
        own = stage.again(own)
    return lane, own


def _narrowed(stage: Stage, lanes: int) -> Stage:
    """The same pipeline, with its last batches a lane's."""
    batches = stage.input if isinstance(stage, Repeat) else stage
    if isinstance(stage, Batching | Repeat) and not batches.endless:
        raise ArgumentError(
            "lanes divide the data at its repeat, so the batches must be made after that.",
            f"They are made here:\n  {batches.origin}\nSwap them: ds.repeat().batch(n)",
        )
    if isinstance(stage, Batching):
        return stage.for_lane(lanes)
    inputs = [_narrowed(each, lanes) for each in stage.inputs]
    try:
        return stage.again(*inputs)
    except ShapeError as error:
        problem = f"with lanes, {stage.label} sees one lane's part of each batch: {error.problem}"
        raise ShapeError(problem, f"It is here:\n  {stage.origin}\n{_AFTER_DISTRIBUTE}") from None


class Lanes(Stage):
    """Joins the batches of a rank's lanes."""

    counts_rows = True

    def __init__(self, lane: Stage, own: range, lanes: int) -> None:
        self._own, self._lanes, rows = own, lanes, Dim("batch")

        def joined(spec: tree.Tree) -> tree.Tree:
            size = spec.shape[0] * len(own) if isinstance(spec.shape[0], int) else rows
            return spec.with_outer([size, *spec.outer[1:]])

        super().__init__(f"distribute(lanes={lanes})", tree.map_leaves(joined, lane.spec), lane)
        self.branches = (lane,) * len(own)

    @property
    def prefixes(self) -> list[str]:
        return [f"{number}/" for number in self._own]

    def slots(self, *counts: int) -> int:
        return min(counts)

    def asks(self, demand: Demand, number: int) -> Demand:
        lane = self._own[number]
        return demand.but(lane=Lane(lane, self._lanes), lap=self._lap(lane), in_lanes=True)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        work = self._regrouped if isinstance(self.input, Batching) else self._stacked(demand)

        def read(request: Request) -> Part:
            parts = [
                each.read(Request.of(request.positions, self._lap(n)))
                for each, n in zip(inputs, self._own, strict=True)
            ]
            by_step = np.arange(len(parts) * request.rows).reshape(len(parts), -1).T.reshape(-1)
            return Part(work, Groups.of(Part.joining(parts, by_step), np.full(request.rows, len(parts))))

        return read

    def _lap(self, lane: int) -> int:
        return inner_lap(lane + 1, 1 << 40)

    def _regrouped(self, part: Part, wish: Wish) -> Done:
        """The lanes' elements for one step are collated as one batch."""
        (steps,) = part.inputs
        steps, _, failed = steps.computed(steps.part.compute(Wish()))

        def batches() -> Done:
            lanes = steps.part if isinstance(steps.part.inputs[0], Groups) else steps.part.flat()
            (groups,) = lanes.inputs
            counts = groups.counts.reshape(steps.rows, -1).sum(axis=1)
            return Part(lanes.work, Groups.of(groups.part, counts)).compute(wish)

        return so_far(Part(part.work, steps), failed).then(batches)

    def _stacked(self, demand: Demand) -> Work:
        def joined(steps: Groups, chunk: Chunk) -> Chunk:
            columns = {
                leaf: group(ungroup(column), steps.counts * column.shapes[0, 0])
                for leaf, column in chunk.columns.items()
            }
            return Chunk(columns, chunk.places.take(steps.starts))

        return grouped_work(self, demand, demand.leaves, joined)
