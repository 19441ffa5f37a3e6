"""Stages that make batches of a fixed number of elements, and that take batches apart."""

import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.batching import ungroup
from feedline.core.chunk import Chunk
from feedline.core.column import entries
from feedline.core.dim import Dim, Size, equal
from feedline.core.errors import ArgumentError, DataError, GuardError, ShapeError
from feedline.dataset.stages.collation import Collation
from feedline.dataset.stages.rowwise import RowWise, Transform
from feedline.runtime.order import Request
from feedline.runtime.parts import ENDLESS, Part
from feedline.runtime.stage import Demand, Read, Stage

_LARGEST = 10**12
_PARENTS_KEPT = 4


class Batch(Stage):
    """`collation_for(batch dimension, size)` says how the elements of one batch are put together."""

    def __init__(
        self,
        verb: str,
        source: Stage,
        size: Any,
        drop: Any,
        pad: Any,
        collation_for: Callable[[Size, int], Collation],
    ) -> None:
        self._size = arguments.integer("batch_size", size, minimum=1)
        if self._size > _LARGEST:
            raise ArgumentError(f"batch_size must be at most {_LARGEST:,}, not {self._size:,}.")
        self._drop, self._pad = arguments.flag("drop_remainder", drop), arguments.flag("pad_remainder", pad)
        if self._drop and self._pad:
            raise ArgumentError("drop_remainder and pad_remainder cannot both be set.", "Choose one.")
        whole = self._drop or self._pad or source.endless
        self._collation = collation_for(
            self._size if whole else Dim("batch", short_of=self._size), self._size
        )
        options = ", drop_remainder=True" * self._drop + ", pad_remainder=True" * self._pad
        super().__init__(f"{verb}({self._size}{options})", self._collation.spec, source)
        self.batches, self.splits = True, not self._collation.shape_is_shared
        self.skipping = False  # From here on a failure would cost a whole batch, so it is raised.

    def count(self) -> int:
        total = self.input.count()
        return total if total == ENDLESS else self._batches_in(total)

    def read(self, demand: Demand) -> Read:
        read = self.input.reader(self._upstream(demand))
        total = self.input.count()

        def batches(request: Request) -> Chunk:
            def elements(rows: np.ndarray, counts: np.ndarray) -> Callable[[slice], Chunk]:
                wanted = Request(rows, request.laps.repeat(counts))
                return lambda share: read(wanted.take(share))

            return self._batches(demand, request.positions, total, elements)

        return batches

    def stream(self, demand: Demand) -> Iterator[Part]:
        def batches(part: Part, numbers: np.ndarray) -> Chunk:
            return self._batches(
                demand, numbers, part.rows, lambda rows, _: lambda share: part.read_any(rows[share])
            )

        tap = self.input.tap(self._upstream(demand))
        while True:
            wanted = demand.rows() * self._size
            part = tap.take(wanted)
            whole = part.rows // self._size
            if whole:
                yield Part(whole, functools.partial(batches, part))
            if part.rows < wanted:
                tap.confirm_end()
                if self._batches_in(part.rows) > whole:
                    yield Part(1, functools.partial(batches, part.pick(range(whole * self._size, part.rows))))
                return

    def detail(self) -> Any:
        return self._collation.fills

    def content(self) -> Any:
        return self._collation

    def _upstream(self, demand: Demand) -> Demand:
        return replace(demand, leaves=self._collation.needs(demand.leaves), share=None)

    def _batches_in(self, total: int) -> int:
        return total // self._size if self._drop else -(-total // self._size)

    def _batches(
        self, demand: Demand, numbers: np.ndarray, total: int, elements: Callable[..., Any]
    ) -> Chunk:
        """Those batches of an input of `total` elements. A rank's share leaves the other rows uncomputed."""
        rank, ranks = demand.share or (0, 1)
        width = self._size // ranks
        inside = np.arange(width if self._pad else min(width, total))  # A batch may exceed the whole dataset.
        rows = np.add.outer(numbers * self._size + rank * width, inside)
        counts, real = np.full(len(numbers), width), None
        if (int(numbers.max()) + 1) * self._size > total:
            real = rows < total
            if self._pad:  # With the last element again, so that whatever follows gets valid data.
                rows, real = np.minimum(rows, total - 1), real.reshape(-1)
            else:
                rows, counts = rows[real], real.sum(axis=1)
        chunk = demand.run.spread(self, elements(rows.reshape(-1), counts), rows.size)
        try:
            return self._collation(chunk, demand.leaves, counts, real)
        except DataError as error:
            error.origin = error.origin or self.origin
            raise


class Unbatch(RowWise):
    cuts_parts = True  # They end where parents do, so tasks seldom wait for each other's.

    def __init__(self, source: Stage) -> None:
        named = dict(zip(tree.names(source.spec), tree.leaves(source.spec), strict=True))
        for name, spec in named.items():
            if not spec.rank:
                raise ShapeError(
                    f"cannot unbatch {name!r}: {spec} has no first axis.", "Drop it, or tile it, in a map."
                )
            for other, other_spec in named.items():
                if equal(spec.shape[0], other_spec.shape[0]) is False:
                    raise ShapeError(
                        f"cannot unbatch: {name!r} is {spec}, but {other!r} is {other_spec}.",
                        "Their first axes must agree.",
                    )
        super().__init__(
            "unbatch()", tree.map_leaves(lambda s: s.with_outer(s.outer[1:]), source.spec), source
        )
        self._named, self.batches = named, False
        lengths = {spec.shape[0] for spec in named.values()}
        self._length = length if len(lengths) == 1 and isinstance(length := lengths.pop(), int) else 0
        if self.changes_count:
            self.follow_data()

    @property
    def changes_count(self) -> bool:
        return not self._length

    def count(self) -> int:
        return min(ENDLESS, self.input.count() * self._length)

    def read(self, demand: Demand) -> Read:
        return self._elements(super().read(demand))

    def stream(self, demand: Demand) -> Iterator[Part]:
        if self.changes_count:
            return super().stream(demand)

        def elements(part: Part) -> Part:
            read = self._elements(lambda parents: part.read(parents.positions))
            return Part(part.rows * self._length, lambda rows: read(Request.of(rows)))

        return map(
            elements, super().stream(replace(demand, rows=lambda: max(1, demand.rows() // self._length)))
        )

    def _elements(self, read_parents: Read) -> Read:
        """Tasks that meet inside a parent share it. Otherwise each would compute all of it again."""

        @functools.lru_cache(_PARENTS_KEPT)
        def slot(position: int, lap: int) -> tuple[threading.Lock, list[Chunk]]:
            return threading.Lock(), []

        def parent(position: int, lap: int) -> Chunk:
            lock, kept = slot(position, lap)
            with lock:
                if not kept:
                    kept.append(read_parents(Request.of(np.array([position]), lap)))
            return kept[0]

        def elements(request: Request) -> Chunk:
            parents, inside = np.divmod(request.positions, self._length)
            distinct, which = _distinct(np.column_stack([parents, request.laps]))
            if len(distinct) <= 2:
                whole = Chunk.concatenate([parent(*key) for key in distinct.tolist()])
            elif (inside[0] or inside[-1] < self._length - 1) and (np.diff(request.positions) == 1).all():
                first, last = distinct[[0, -1]].tolist()
                pieces = parent(*first), read_parents(Request(*distinct[1:-1].T.copy())), parent(*last)
                whole = Chunk.concatenate(pieces)
            else:
                whole = read_parents(Request(*distinct.T.copy()))
            return whole.take(which * self._length + inside)

        return elements

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        specs, names = list(self._named.values()), list(self._named)

        def transform(chunk: Chunk, request: Request) -> Chunk:
            (first, lengths), *others = (
                (leaf, column.shapes[:, 0]) for leaf, column in chunk.columns.items()
            )
            for leaf, found in others:
                if (wrong := found != lengths).any():
                    row = int(wrong.argmax())
                    problem = (
                        f"cannot unbatch: {names[first]!r} has {lengths[row]} rows, but {names[leaf]!r} "
                        f"has {found[row]}."
                    )
                    raise GuardError(problem, row=row)
            columns = {leaf: ungroup(chunk.columns[leaf]) for leaf in demand.leaves}
            opened = {leaf: entries(c) for leaf, c in columns.items() if specs[leaf].levels[:1] == (1,)}
            return Chunk(columns | opened, chunk.places.take(np.arange(chunk.rows).repeat(lengths)))

        return demand.leaves or frozenset({0}), transform


def _distinct(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(pairs, axis=0, return_inverse=True)`, which is slow and holds the GIL."""
    order = np.lexsort(pairs.T[::-1])
    ordered, which = pairs[order], np.empty(len(pairs), np.int64)
    is_new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    which[order] = is_new.cumsum() - 1
    return ordered[is_new], which
