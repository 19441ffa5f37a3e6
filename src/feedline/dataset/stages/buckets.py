"""Batches of elements that are alike in length."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.spec import Spec
from feedline.dataset.stages.collation import Collation
from feedline.dataset.stages.rowwise import Map
from feedline.runtime.parts import Part
from feedline.runtime.stage import Demand, Stage


class Buckets(Stage):
    def __init__(
        self,
        source: Stage,
        length_fn: Callable[[Any], Any],
        boundaries: Sequence[Any],
        batch_sizes: Sequence[Any],
        drop: Any,
        collation_for: Callable[[Size], Collation],
    ) -> None:
        self._boundaries, self._sizes = (
            _integers("boundaries", boundaries, 0),
            _integers("batch_sizes", batch_sizes, 1),
        )
        if any(a >= b for a, b in itertools.pairwise(self._boundaries)):
            raise ArgumentError(f"boundaries must increase, but are {self._boundaries}.")
        if len(self._sizes) != len(self._boundaries) + 1:
            raise ArgumentError(
                f"{len(self._boundaries)} boundaries make {len(self._boundaries) + 1} buckets, but there "
                f"are {len(self._sizes)} batch_sizes.",
                "Give a size for each bucket, the last being for everything from the last boundary on.",
            )
        self._drop = arguments.flag("drop_remainder", drop)
        self._measured = Map(source, length_fn, 0, "bucket_by_length")
        length = self._measured.spec
        if not isinstance(length, Spec) or length.rank or length.dtype.kind not in "iu":
            raise ShapeError(f"length_fn must give an integer scalar, not {length}.", "Return x.shape[0].")
        self._measured.keep_input()
        batch: Size = Dim("batch", short_of=max(self._sizes))
        if (
            self._drop or source.endless
        ):  # Written as a multiple, so that `distribute` can prove that it divides.
            batch = self._sizes[0] if len(set(self._sizes)) == 1 else math.gcd(*self._sizes) * Dim("n")
        self._collation = collation_for(batch)
        super().__init__(f"bucket_by_length({self._boundaries}, {self._sizes})", self._collation.spec, source)
        self._measured.label = self.label
        self.batches, self.skipping = True, False
        self.varies = self._measured.varies
        self.follow_data()

    def stream(self, demand: Demand) -> Iterator[Part]:
        """A batch comes when its last element has. What is left at the end comes bucket by bucket."""
        length = len(self.input.all_leaves)
        upstream = replace(demand, leaves=self._collation.needs(demand.leaves) | {length})
        held: list[Chunk] = []
        for chunk in self._measured.chunks(upstream, self.account):
            pool = Chunk.concatenate([*held, chunk])
            full, rest = self._sort(pool.columns[length].dense().values)
            held = [pool.take(np.sort(np.concatenate(rest)))] if rest else []
            if full:
                yield Part(len(full), functools.partial(self._collate, demand, pool, full))
        if held and not self._drop:
            _, rest = self._sort(held[0].columns[length].dense().values)
            yield Part(len(rest), functools.partial(self._collate, demand, held[0], rest))

    def detail(self) -> Any:
        return [self._measured.detail(), self._drop, self._collation.fills]

    def content(self) -> Any:
        return self._measured.content(), self._collation

    def _sort(self, lengths: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The rows of each full batch, in the order that they filled, and the rows left in each bucket."""
        buckets = np.searchsorted(self._boundaries, lengths, side="right")
        full: list[np.ndarray] = []
        rest = []
        for bucket, size in enumerate(self._sizes):
            rows = np.flatnonzero(buckets == bucket)
            used = len(rows) // size * size
            full += list(rows[:used].reshape(-1, size))
            rest += [rows[used:]] * (used < len(rows))
        return sorted(full, key=lambda rows: rows[-1]), rest

    def _collate(self, demand: Demand, pool: Chunk, batches: list[np.ndarray], which: np.ndarray) -> Chunk:
        chosen = [batches[number] for number in which]
        return self._collation(
            pool.take(np.concatenate(chosen)), demand.leaves, np.array([len(rows) for rows in chosen])
        )


def _integers(name: str, values: Any, minimum: int) -> list[int]:
    if not np.iterable(values):
        raise ArgumentError(f"{name} must be a list of integers, not {values!r}.")
    return [arguments.integer(f"each of {name}", value, minimum) for value in values]
