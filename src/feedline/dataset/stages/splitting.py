"""Disjoint parts of a dataset, whose members never change."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.keys import key_of
from feedline.core.spec import Spec
from feedline.dataset.stages.buffered import BufferedShuffle
from feedline.dataset.stages.generated import Generated
from feedline.dataset.stages.mapping import Filter
from feedline.dataset.stages.ordering import Repeat
from feedline.dataset.stages.subsets import Subset
from feedline.dataset.stages.unbatching import Unbatch
from feedline.graph.trace import as_tensor
from feedline.ops.text import hash_bucket
from feedline.runtime.demand import Access, Demand
from feedline.runtime.order import Request, permute
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

BY_KEY = "Or split by a key of each element: ds.split(0.9, 0.1, by=lambda example: example['id'])"
_ONLY_BY_KEY = BY_KEY.replace("Or split", "Split")


def split(source: Stage, fractions: Sequence[Any], seed: Any, by: Callable[[Any], Any] | None) -> list[Stage]:
    fractions = [arguments.number("a fraction", each, 0, 1) for each in fractions]
    if abs(sum(fractions) - 1) > 1e-6:
        problem = f"the fractions of a split must add up to 1, but {fractions} add up to {sum(fractions):g}."
        raise ArgumentError(problem, "Name every part: train, test = ds.split(0.9, 0.1)")
    seed = arguments.integer("seed", seed)
    key = key_of("split", seed, sum(stage.name == "split" for stage in source.walk()))
    edges = [0.0, *itertools.accumulate(fractions[:-1]), 1.0]
    shares = [_Share(low, high, seed, key) for low, high in itertools.pairwise(edges)]
    if by is not None:
        return [SplitByKey(source, by, share) for share in shares]
    _refuse_moving_slots(source)
    return [(StreamSplit if source.blocker else Split)(source, share) for share in shares]


class _Share:
    def __init__(self, low: float, high: float, seed: int, key: np.uint64) -> None:
        self.low, self.high, self.key = low, high, key
        self.label = f"split({low:g} to {high:g}, seed={seed})"

    def ranks(self, count: int) -> range:
        return range(round(self.low * count), round(self.high * count))

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        """Without a count, by a hash: the parts' sizes are then approximate."""
        ranks = (Request.of(numbers).keys(self.key) >> 11) / 2**53
        return (self.low <= ranks) & (ranks < self.high)


class Split(Subset):
    """The slots whose random rank lies between two fractions.

    Where any row is cheap to reach they come by rank, and otherwise in the order that they are stored.
    """

    def __init__(self, source: Stage, share: _Share) -> None:
        super().__init__(share.label, source)
        self._share = share
        files = [stage for stage in source.walk() if stage.by_blocks is stage]
        self._in_order = bool(source.sparse) or not all(each.by_blocks.released_order for each in files)
        self.by_blocks = self.by_blocks if self._in_order else None
        self.divides = self.scrambles = bool(self.by_blocks)

    @property
    def likeness(self) -> Any:
        return [self.identity, self._in_order]

    def slots(self, *counts: int) -> int:
        return len(self._share.ranks(self.input_count))

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        if not self._in_order:
            return []
        return [int(self.source_of(np.array([position]))[0]) if position < self.slots() else self.input_count]

    def needed(self, stop: int, *counts: int) -> Sequence[int]:
        return [self.consumed(stop - 1)[0] + 1 if stop else 0]

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(access=max(demand.access, Access.SLOTS if self._in_order else Access.ANY))

    def source_of(self, positions: np.ndarray) -> np.ndarray:
        count = self.input_count
        if not self._in_order:
            return permute(Request.of(positions + self._share.ranks(count).start), count, self._share.key)
        listed, are_members = self._listed
        return listed[positions] if are_members else positions + self._gaps.searchsorted(positions, "right")

    def position_of(self, slots: np.ndarray) -> np.ndarray:
        listed, are_members = self._listed
        before = listed.searchsorted(slots)
        is_listed = listed.searchsorted(slots, "right") > before
        return np.where(is_listed == are_members, before if are_members else slots - before, -1)

    @functools.cached_property
    def input_count(self) -> int:
        for stage in self.input.walk():
            stage.check_count(_ONLY_BY_KEY)
        return self.input.count()

    @functools.cached_property
    def _listed(self) -> tuple[np.ndarray, bool]:
        """Its slots, sorted, or if it has most of them, the others. And which of the two."""
        count, own = self.input_count, self._share.ranks(self.input_count)
        are_members = 2 * len(own) <= count
        spans = [(own.start, own.stop)] if are_members else [(0, own.start), (own.stop, count)]
        ranks = np.concatenate([np.arange(*span) for span in spans])
        return np.sort(permute(Request.of(ranks), max(count, 1), self._share.key)), are_members

    @functools.cached_property
    def _gaps(self) -> np.ndarray:
        """For each slot that is left out, how many members come before it."""
        return self._listed[0] - np.arange(len(self._listed[0]))


class StreamSplit(Stage):
    """The same for slots that cannot be counted, such as a generator's: it empties the others' slots."""

    anchors = selects = thins = True

    def __init__(self, source: Stage, share: _Share) -> None:
        super().__init__(share.label, source.spec, source)
        self._share, self.sparse, self.splits = share, source.sparse or self, False

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(access=Access.SLOTS)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        def work(part: Part, wish: Wish) -> Done:
            source, request = part.inputs
            own = np.flatnonzero(self._share.holds(request.positions))
            return Done(Chunk.blank(len(own)), source.take(own), own).more(wish)

        return lambda request: Part(work, inputs[0].read(request), request)


class SplitByKey(Filter):
    def __init__(self, source: Stage, by: Callable[[Any], Any], share: _Share) -> None:
        def hashed(element: Any) -> Any:
            key = by(element)
            spec = None if isinstance(key, dict | tuple) else as_tensor(key).spec
            if not isinstance(spec, Spec) or spec.rank or not (spec.is_bytes or spec.dtype.kind in "iu"):
                advice = "Return what the members of a group share, such as a user's id or a document's URL."
                raise ShapeError(f"by must give an integer or a byte string, not {spec or key}.", advice)
            return hash_bucket(key, 2**63 - 1)

        super().__init__(source, hashed, 0, "split")
        if self.varies:
            raise ArgumentError("by must not draw random numbers: the parts would leak into each other.")
        self._share, self.label = share, f"{share.label[:-1]}, by=...)"

    def check(self) -> None:
        pass

    def keeps(self, facts: np.ndarray) -> np.ndarray:
        return self._share.holds(np.array(facts))


def _refuse_moving_slots(source: Stage) -> None:
    """A slot must hold the same record in every epoch, on every store, and whatever is damaged."""
    stages = list(source.walk())
    counts_rows = source.blocker or any(stage.name == "cache" for stage in stages)
    # Stand-ins are chosen where elements are grouped or stored.
    is_replaced = any(
        "replace" in s.input.on_error for s in stages if s.batches or s.name in ("cache", "unbatch", "pack")
    )
    for stage in stages:
        way = (
            f"Split first, and {stage.name if stage.inputs else 'go on with'} each part afterwards.\n{BY_KEY}"
        )
        if isinstance(stage, Repeat):
            why = "repeats its elements"
        elif stage.reorders and (counts_rows or not stage.keeps_slots):
            why = "changes the order in each epoch"
        elif isinstance(stage, Generated) and stage.looks_at & {"epoch", "rng"}:
            why, way = "may change the order in each epoch", _ONLY_BY_KEY
        elif isinstance(stage, BufferedShuffle) and any(each.moves for each in stage.walk()):
            why = "orders files by where they are stored"
        elif isinstance(stage, Unbatch) and stage.length and stage.input.sparse:
            why = "numbers its entries otherwise where elements may be dropped"
        elif not stage.inputs and stage.on_error and (counts_rows if stage.sparse else is_replaced):
            why = "passes over damaged records before they are numbered"
        else:
            continue
        raise ArgumentError(
            f"cannot split after {stage.label}, which {why}: the parts would leak into each other.",
            f"That stage is here:\n  {stage.origin}\n{way}",
        )
