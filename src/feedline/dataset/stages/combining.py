"""Stages with several inputs: `concatenate` and `zip`."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.merge import either
from feedline.core.tree import Tree
from feedline.runtime.order import Request
from feedline.runtime.parts import ENDLESS, Part
from feedline.runtime.stage import Demand, Read, Stage


def common_spec(verb: str, stages: Sequence[Stage]) -> Tree:
    """The spec of elements that come from any of `stages`."""
    try:
        return functools.reduce(either, (stage.spec for stage in stages))
    except ShapeError as error:
        sides = "\n".join(f"  {stage.origin}\n    {stage.spec}" for stage in stages)
        advice = (
            f"The datasets are:\n{sides}\nGive them one spec in a map: with astype, fl.pad_to or "
            "fl.image.resize."
        )
        raise ShapeError(error.problem.replace("merge", verb, 1), advice) from None


def interleave(
    sources: np.ndarray, leaves: frozenset[int], read: Callable[[int, np.ndarray], Chunk]
) -> Chunk:
    """A chunk whose row `i` comes from input `sources[i]`. `read(source, rows)` gives those rows of it."""
    groups = {
        source: np.flatnonzero(sources == source) for source in np.flatnonzero(np.bincount(sources)).tolist()
    }
    # An input may give more leaves than are wanted, and another may not.
    chunk = Chunk.concatenate([read(source, rows).keeping(leaves) for source, rows in groups.items()])
    return (
        chunk
        if (np.diff(sources) >= 0).all()
        else chunk.take(np.concatenate(list(groups.values())).argsort())
    )


class Concatenate(Stage):
    scrambles = True

    def __init__(self, first: Stage, second: Stage) -> None:
        if first.endless:
            raise ArgumentError(
                "the first dataset never ends, so the second would never be read.",
                "Repeat afterwards, or use fl.mix.",
            )
        super().__init__("concatenate()", common_spec("concatenate", [first, second]), first, second)
        self.splits = first.splits and second.splits

    def count(self) -> int:
        return min(ENDLESS, sum(each.count() for each in self.inputs))

    def read(self, demand: Demand) -> Read:
        readers, edge = [each.reader(demand) for each in self.inputs], self.input.count()

        def read(request: Request) -> Chunk:
            sources = (request.positions >= edge).astype(np.int64)
            inner = Request(request.positions - sources * edge, request.laps)
            return interleave(sources, demand.leaves, lambda source, rows: readers[source](inner.take(rows)))

        return read

    def stream(self, demand: Demand) -> Iterator[Part]:
        for each in self.inputs:
            for part in each.parts(demand):
                yield part.then(lambda chunk: chunk.keeping(demand.leaves))


class Zip(Stage):
    def __init__(self, stages: Tree) -> None:
        inputs = tree.leaves(stages)
        # Two inputs may descend from one dataset and share its Dims, though their elements are unrelated.
        super().__init__("zip()", tree.map_leaves(lambda stage: _with_own_dims(stage.spec), stages), *inputs)
        self.endless = all(each.endless for each in inputs)
        self.splits = all(each.splits for each in inputs)
        self._firsts = [0, *itertools.accumulate(len(each.all_leaves) for each in inputs)]

    def count(self) -> int:
        return min(each.count() for each in self.inputs)

    def read(self, demand: Demand) -> Read:
        readers = [stage.reader(each) for stage, each in zip(self.inputs, self._demands(demand), strict=True)]
        return functools.partial(self._joined, readers)

    def stream(self, demand: Demand) -> Iterator[Part]:
        taps = [stage.tap(each) for stage, each in zip(self.inputs, self._demands(demand), strict=True)]
        while True:
            wanted = demand.rows()
            parts = [tap.take(wanted) for tap in taps]
            rows = min(part.rows for part in parts)
            if rows:
                yield Part(rows, functools.partial(self._joined, [part.read for part in parts]))
            if rows < wanted:
                return next(
                    tap for tap, part in zip(taps, parts, strict=True) if part.rows == rows
                ).confirm_end()

    def _demands(self, demand: Demand) -> list[Demand]:
        spans = itertools.pairwise(self._firsts)
        return [
            replace(demand, leaves=frozenset(n - a for n in demand.leaves if a <= n < b)) for a, b in spans
        ]

    def _joined(self, readers: Sequence[Callable[..., Chunk]], which: Request | np.ndarray) -> Chunk:
        chunks = [read(which) for read in readers]
        pairs = zip(self._firsts, chunks, strict=False)
        places = next((chunk.places for chunk in chunks if any(chunk.places.paths[:1])), chunks[0].places)
        return Chunk(
            {first + leaf: column for first, chunk in pairs for leaf, column in chunk.columns.items()}, places
        )


def _with_own_dims(specs: Tree) -> Tree:
    fresh: dict[Size, Size] = {}

    def own(size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        symbol = size.symbol
        made = (
            Dim(symbol.name, origin=symbol.origin, feature=symbol.feature, short_of=symbol.short_of)
            if symbol
            else Dim()
        )
        return fresh.setdefault(size, made)

    return tree.map_leaves(lambda spec: spec.with_outer(map(own, spec.outer)), specs)
