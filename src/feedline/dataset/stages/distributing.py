"""One rank's slice of every batch."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, ShapeError
from feedline.runtime.parts import Part
from feedline.runtime.stage import Demand, Read, Stage


class Distribute(Stage):
    closes = True

    def __init__(self, source: Stage, rank: Any, world_size: Any) -> None:
        if rank is None or world_size is None:
            found = _launched_as()
            rank, world_size = (
                found[0] if rank is None else rank,
                found[1] if world_size is None else world_size,
            )
        self.rank, self.ranks = (
            arguments.integer("rank", rank),
            arguments.integer("world_size", world_size, 1),
        )
        if self.rank >= self.ranks:
            raise ArgumentError(f"rank must be below world_size, {self.ranks}, not {self.rank}.")
        super().__init__(f"distribute(rank={self.rank}, world_size={self.ranks})", None, source)
        self._check_batches()
        self.spec = tree.map_leaves(
            lambda s: s.with_outer([s.shape[0] // self.ranks, *s.outer[1:]]), source.spec
        )

    def read(self, demand: Demand) -> Read:
        if self.input.splits:
            return self.input.reader(replace(demand, share=(self.rank, self.ranks)))
        read = self.input.reader(demand)
        return lambda request: self._slice(read(request))

    def stream(self, demand: Demand) -> Iterator[Part]:
        if self.input.splits:
            return self.input.parts(replace(demand, share=(self.rank, self.ranks)))
        return (part.then(self._slice) for part in self.input.parts(demand))

    def notes(self, optimize: bool) -> list[str]:
        stages = list(self.input.walk())
        # Rows are left uncomputed back to the last stage that has to see them all.
        seeing_all = (
            [i for i, stage in enumerate(stages) if stage.sees_all or getattr(stage, "changes_count", False)]
            if self.input.splits
            else [len(stages) - 1]
        )
        if not seeing_all:
            return ["each rank computes only its own rows"]
        last = stages[seeing_all[-1]]
        own = "; each rank computes only its own rows of the rest" * self.input.splits
        return [f"everything up to {last.label} ({last.origin.place}) runs on every rank{own}"]

    def _slice(self, chunk: Chunk) -> Chunk:
        return Chunk({leaf: self._share(column) for leaf, column in chunk.columns.items()}, chunk.places)

    def _share(self, column: Column) -> Column:
        if isinstance(column, DenseColumn):  # A copy, or the slice would keep the whole batch's memory.
            return DenseColumn(np.split(column.values, self.ranks, axis=1)[self.rank].copy(), column.items)
        shapes = column.shapes.copy()
        shapes[:, 0] //= self.ranks
        return RaggedColumn(
            column.values, shapes, column.starts + column.sizes // self.ranks * self.rank, column.items
        )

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
        for name, spec in zip(tree.names(self.input.spec), tree.leaves(self.input.spec), strict=True):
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


def _launched_as() -> tuple[int, int]:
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
