"""Stages with several inputs: `concatenate` and `zip`."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.failures import survivors
from feedline.core.functions.digest import digest
from feedline.core.merge import either
from feedline.core.tree import Tree
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Done, Length, Part, Wish, grouped
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage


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


def interleaved(inputs: Sequence[Reader], sources: np.ndarray, request: Request) -> Part:
    """A part whose slot `i` is that of the request in input `sources[i]`."""
    places = grouped(sources)
    return Part.merging(
        [inputs[source].read(request.take(at)) for source, at in places.items()], list(places.values())
    )


def refuse_twins(verb: str, stages: Sequence[Stage]) -> None:
    """Branches with the same stages and seeds draw alike, which keeps different data in step."""
    alike: dict[Any, list[Stage]] = {}
    for stage in stages:
        if (random := next((each for each in stage.walk() if each.varies), None)) is None:
            continue
        others = alike.setdefault(tuple(each.identity for each in stage.walk()), [])
        if any(all(map(_is_same, stage.walk(), other.walk())) for other in others):
            raise ArgumentError(
                f"two of the datasets in this {verb} are the same from their source to their end, so "
                f"{random.label} would give both the same elements.",
                f"That stage is here:\n  {random.origin}\nGive each its own seed: ds.{random.name}(..., "
                "seed=1)",
            )
        others.append(stage)


def _refuse_unlike_splits(stages: Sequence[Stage]) -> None:
    """Equal splits have the same members, but a table's come as they are stored, and others' by lot."""
    first: dict[str, Stage] = {}
    for split in (s for stage in stages for s in stage.walk() if s.name == "split" and s.is_counted):
        if first.setdefault(split.identity, split).likeness != split.likeness:
            raise ArgumentError(
                f"two of the datasets in this zip have {split.label}, but give its members in different "
                "orders, so the wrong elements would be paired.",
                "Zip first, and then split: fl.zip((a, b)).split(0.9, 0.1)\n"
                "If they are unrelated, give one split another seed.",
            )


def _is_same(a: Stage, b: Stage) -> bool:
    with contextlib.suppress(ArgumentError):  # What cannot be looked into is taken to differ.
        return a is b or a.content() is b.content() or digest(a.content()) == digest(b.content())
    return False


class Concatenate(Stage):
    scrambles = divides = True

    def __init__(self, first: Stage, second: Stage) -> None:
        if first.endless:
            raise ArgumentError(
                "the first dataset never ends, so the second would never be read.",
                "Repeat afterwards, or use fl.mix.",
            )
        super().__init__("concatenate()", common_spec("concatenate", [first, second]), first, second)
        if first.random_stages and second.random_stages and not self.absorbs(first):
            refuse_twins("concatenation", self.inputs)

    def absorbs(self, stage: Stage) -> bool:
        return isinstance(stage, Concatenate)

    def takes_any_order(self, demand: Demand) -> bool:
        return self.is_cheap(demand.run) and not self.sparse

    def slots(self, *counts: int) -> int:
        return min(ENDLESS, sum(counts))

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        starts = itertools.accumulate(counts, initial=0)
        return [min(max(position - start, 0), count) for start, count in zip(starts, counts, strict=False)]

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        def read(request: Request) -> Part:
            edges = itertools.accumulate((each.count for each in inputs), initial=0)
            starts = np.array([min(at, ENDLESS) for at in edges])
            sources = starts.searchsorted(request.positions, "right") - 1
            return interleaved(inputs, sources, request.at(request.positions - starts[sources]))

        return read


class Zip(Stage):
    counts_rows = anchors = selects = True

    def __init__(self, stages: Tree, label: str = "zip()") -> None:
        inputs = tree.leaves(stages)
        # Two inputs may descend from one dataset and share its Dims, though their elements are unrelated.
        super().__init__(label, tree.map_leaves(lambda stage: _with_own_dims(stage.spec), stages), *inputs)
        self.endless, self.mask_key = all(each.endless for each in inputs), None
        self._firsts = [0, *itertools.accumulate(len(each.all_leaves) for each in inputs)]
        refuse_twins("zip", inputs)
        _refuse_unlike_splits(inputs)

    def slots(self, *counts: int) -> int:
        return min(counts)

    def asks(self, demand: Demand, number: int) -> Demand:
        lane = demand.lane
        if lane and not lane.aligned:
            has_no_ranges = any(each.blocker and not (each.inputs or each.divides) for each in self.walk())
            lane = lane._replace(aligned="rows" if has_no_ranges else "ranges")
        return demand.but(leaves=frozenset(self._own(demand.leaves, number)), lane=lane, again=False)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        work = self.work(demand, lambda: self._zipped)
        return lambda request: Part(work, *(each.read(request) for each in inputs))

    def _own(self, leaves: frozenset[Any], number: int) -> dict[Any, Any]:
        """Those of the leaves that are that input's, by its name for them."""
        first, end = self._firsts[number : number + 2]
        own = {leaf: leaf.leaf if isinstance(leaf, Length) else leaf for leaf in leaves}
        return {
            leaf._replace(leaf=n - first) if isinstance(leaf, Length) else n - first: leaf
            for leaf, n in own.items()
            if first <= n < end
        }

    def _zipped(self, part: Part, wish: Wish) -> Done:
        names = [self._own(wish.leaves, number) for number in range(len(part.inputs))]
        dones = [
            each.compute(wish._replace(leaves=frozenset(own)))
            for each, own in zip(part.inputs, names, strict=True)
        ]
        failed = {slot: error for done in dones[::-1] for slot, error in done.failed.items()}
        good = survivors(part.rows, failed) if failed else None
        if good is not None and not len(good):
            return Done.nothing(failed)
        dones = dones if good is None else [done.take(done.each_slot.searchsorted(good)) for done in dones]
        known = [done.chunk.places for done in dones if not done.chunk.is_blank] or [dones[0].chunk.places]
        places = next((each for each in known if any(each.paths[:1])), known[0])
        pairs = zip(names, dones, strict=True)
        columns = {leaf: done.chunk.columns[name] for own, done in pairs for name, leaf in own.items()}
        chunk = Chunk(columns, places)
        rest = Part.holding(chunk) if wish.final else Part(part.work, *(done.rest for done in dones))
        return Done(chunk, rest, good, failed)


def _with_own_dims(specs: Tree) -> Tree:
    fresh: dict[Size, Size] = {}

    def own(size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        symbol = size.symbol
        if not symbol:
            return fresh.setdefault(size, Dim())
        made = Dim(symbol.name, origin=symbol.origin, feature=symbol.feature, short_of=symbol.short_of)
        return fresh.setdefault(size, made)

    return tree.map_leaves(lambda spec: spec.with_outer(map(own, spec.outer)), specs)
