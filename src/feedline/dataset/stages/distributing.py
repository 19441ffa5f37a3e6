"""One rank's part of every batch: its slice of the whole, or what its own lanes make."""

import os
import sys
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, ShapeError
from feedline.dataset.stages.lanes import in_lanes
from feedline.runtime.demand import Access, Demand
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage


class Distribute(Stage):
    counts_rows = True

    def __init__(self, source: Stage, rank: Any, world_size: Any, lanes: Any) -> None:
        if rank is None or world_size is None:
            found = launched_as()
            rank = found[0] if rank is None else rank
            world_size = found[1] if world_size is None else world_size
        self.rank = arguments.integer("rank", rank)
        self.ranks = arguments.integer("world_size", world_size, 1)
        self.lanes = None if lanes is None else arguments.integer("lanes", lanes, 1)
        if self.rank >= self.ranks:
            raise ArgumentError(f"rank must be below world_size, {self.ranks}, not {self.rank}.")
        shown = f"rank={self.rank}, world_size={self.ranks}{f', lanes={self.lanes}' * bool(self.lanes)}"
        super().__init__(f"distribute({shown})", None, source)
        self.distributed = self
        self.on_error = frozenset()  # A rank that dropped a batch would be out of step.
        self._check_batches()
        if self.lanes:
            self.lane, self._own = in_lanes(source, self.rank, self.ranks, self.lanes)
            self.spec = self._own.spec
        else:
            self._check_division()
            self.spec = tree.map_leaves(
                lambda s: s.with_outer([s.shape[0] // self.ranks, *s.outer[1:]]), source.spec
            )

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(share=(self.rank, self.ranks)) if self.input.splits else demand

    def opened(self, stage: Stage, demand: Demand) -> Reader:
        return stage.elements(demand)

    def reader(self, demand: Demand) -> Reader:
        return self._own.rows(demand.but(access=Access.ROWS)) if self.lanes else super().reader(demand)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        def sliced(part: Part, wish: Wish) -> Done:
            done = part.inputs[0].compute(Wish(demand.leaves, final=True))
            columns = {leaf: self._share(column) for leaf, column in done.chunk.columns.items()}
            return Done.of(Chunk(columns, done.chunk.places), done.slots, done.failed).more(wish)

        return inputs[0].read if self.input.splits else lambda request: Part(sliced, inputs[0].read(request))

    def _share(self, column: Column) -> Column:
        if isinstance(column, DenseColumn):  # A copy, or the slice would keep the whole batch's memory.
            return DenseColumn(np.split(column.values, self.ranks, axis=1)[self.rank].copy(), column.items)
        shapes = column.shapes.copy()
        shapes[:, 0] //= self.ranks
        starts = column.starts + column.sizes // self.ranks * self.rank
        return RaggedColumn(column.values, shapes, starts, column.items)

    def _check_batches(self) -> None:
        if self.live:
            raise ArgumentError(
                "cannot distribute a queue: its order differs between ranks.", "Shard the producers."
            )
        if not self.batches:
            raise ShapeError(
                "distribute slices batches, but this dataset is not batched.",
                "Batch it first, by the global batch size: ds.batch(n, drop_remainder=True).distribute()",
            )

    def _check_division(self) -> None:
        for name, spec in tree.named_leaves(self.input.spec):
            size = spec.shape[0] if spec.rank else None
            if isinstance(size, Dim) and size.symbol and size.symbol.short_of:
                raise ShapeError(
                    "cannot distribute: the last batch could be short, and would not divide among the ranks.",
                    f"The batches are made here:\n  {size.origin}\n"
                    "For training, pass drop_remainder=True or repeat() first. "
                    "For evaluation, pad_remainder=True.",
                )
            if size is None or size % self.ranks != 0:
                raise ShapeError(
                    f"cannot distribute {name!r}: the first axis of {spec} does not divide among "
                    f"{self.ranks} ranks.",
                    "Every leaf needs the batch as its first axis, "
                    f"and a batch size that is a multiple of {self.ranks}.",
                )


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of ranks. A framework is asked only if the program uses it."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    if os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    raise ArgumentError(
        "distribute cannot tell this process's rank: neither torch.distributed nor jax.distributed is "
        "initialized, and RANK and WORLD_SIZE are not both set.",
        "Initialize one of them first, or say it: ds.distribute(rank=0, world_size=1)",
    )
