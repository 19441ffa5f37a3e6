"""Taking batches apart."""

import functools
import threading
from collections.abc import Sequence

import numpy as np

from feedline.core import tree
from feedline.core.batching import ungroup
from feedline.core.chunk import Chunk
from feedline.core.column import entries
from feedline.core.dim import equal
from feedline.core.errors import GuardError, ShapeError
from feedline.dataset.stages.rowwise import RowWise
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Done, Part, Wish, Work
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

_PARENTS_KEPT = 4


def unbatch(source: Stage) -> Stage:
    stage = Unbatch(source)
    return EvenUnbatch(source) if stage.length and not source.sparse else stage


class Unbatch(RowWise):
    """Each slot holds the entries of its element."""

    multiplies = True

    def __init__(self, source: Stage) -> None:
        named = dict(tree.named_leaves(source.spec))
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
        length, *others = {spec.shape[0] for spec in named.values()}
        self.length = length if isinstance(length, int) and not others else 0  # If all elements have one.
        self._named, self.batches, self.mask_key = named, False, None
        self.reorders = self.multiplies and any(stage.varies for stage in self.walk())

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(leaves=demand.leaves or frozenset({0}))

    def worker(self, demand: Demand) -> Work:
        return self.at_once(demand, self.asks(demand, 0).leaves, self.trying(self._entries))

    def _entries(self, chunk: Chunk) -> Done:
        specs, names = list(self._named.values()), list(self._named)
        (first, lengths), *others = ((leaf, column.shapes[:, 0]) for leaf, column in chunk.columns.items())
        for leaf, found in others:
            if (wrong := found != lengths).any():
                row = int(wrong.argmax())
                problem = (
                    f"cannot unbatch: {names[first]!r} has {lengths[row]} rows, but {names[leaf]!r} "
                    f"has {found[row]}."
                )
                raise GuardError(problem, row=row)
        columns = {leaf: ungroup(column) for leaf, column in chunk.columns.items()}
        opened = {leaf: entries(c) for leaf, c in columns.items() if specs[leaf].levels[:1] == (1,)}
        parents = np.arange(chunk.rows).repeat(lengths)
        return Done.of(Chunk(columns | opened, chunk.places.take(parents)), parents)


class EvenUnbatch(Unbatch):
    """Where all elements have one known length, each entry has a slot of its own."""

    keeps_slots = multiplies = False

    def __init__(self, source: Stage) -> None:
        super().__init__(source)
        self.by_blocks = None

    def slots(self, *counts: int) -> int:
        return min(ENDLESS, counts[0] * self.length)

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        return [position // self.length]

    def needed(self, stop: int, *counts: int) -> Sequence[int]:
        return [-(-stop // self.length)]

    def repeats(self) -> str:
        return "each element that it has an entry of"

    def opened(self, stage: Stage, demand: Demand) -> Reader:
        return stage.elements(demand)

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        read_parents, everything = super().read(demand, *inputs), Wish(demand.leaves, final=True)

        making = threading.Lock()

        @functools.lru_cache(_PARENTS_KEPT)
        def shared(position: int, lap: int) -> Part:
            """Tasks that meet inside a parent share it. Otherwise each would compute all of it again."""
            parent, lock = read_parents(Request.of(np.array([position]), lap)), threading.Lock()
            once = functools.cache(lambda: parent.compute(everything))

            def work(part: Part, wish: Wish) -> Done:
                with lock:
                    return once()

            return Part(work, Chunk.blank(1))

        def entries(parents: Part, part: Part, wish: Wish) -> Done:
            (request,) = part.inputs  # Its positions count the entries of `parents`.
            done, own = parents.compute(everything), request.positions // self.length
            good = np.flatnonzero(~np.isin(own, list(done.failed)))
            failed = {slot: done.failed[own[slot]] for slot in np.delete(np.arange(part.rows), good).tolist()}
            rows = done.each_slot.searchsorted(own[good]) + request.positions[good] % self.length
            return Done.of(done.chunk.take(rows), good if failed else None, failed).more(wish)

        def read(request: Request) -> Part:
            parents, inside = np.divmod(request.positions, self.length)
            distinct, which = _distinct(np.column_stack([parents, request.laps]))
            is_cut = np.bincount(which) < self.length
            first, last = int(is_cut[0]), len(distinct) - int(is_cut[-1] and len(distinct) > 1)
            with making:
                cut = [shared(*each) for each in (*distinct[:first].tolist(), *distinct[last:].tolist())]
            parts = cut[:first]
            parts += [read_parents(Request(*distinct[first:last].T.copy()))] if first < last else []
            work = functools.partial(entries, Part.joining(parts + cut[first:]))
            return Part(work, request.at(which * self.length + inside))

        return read


def _distinct(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(pairs, axis=0, return_inverse=True)`, which is slow and holds the GIL."""
    order = np.lexsort(pairs.T[::-1])
    ordered, which = pairs[order], np.empty(len(pairs), np.int64)
    is_new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    which[order] = is_new.cumsum() - 1
    return ordered[is_new], which
