"""Stages that treat each element on its own: what they share, and `ensure_spec`."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from feedline.core import tree
from feedline.core.check import check_sizes
from feedline.core.chunk import Chunk
from feedline.core.merge import merge_specs
from feedline.core.spec import as_specs
from feedline.core.tree import Tree
from feedline.runtime.demand import Access, Demand
from feedline.runtime.failing import blame, skipped, tried
from feedline.runtime.order import Request, inner_lap
from feedline.runtime.parts import Done, Length, Part, Wish, Work
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

Transform: TypeAlias = Callable[[Chunk, Request], Done]


class RowWise(Stage):
    """Subclasses write `worker`. Its parts' inputs are the input's part, the request, and a chunk to keep."""

    keeps_slots = scrambles = divides = True
    draws = False  # Its rows' random keys depend on their numbers.
    multiplies = False  # It makes any number of rows of each.

    def __init__(self, label: str, spec: Tree, source: Stage) -> None:
        super().__init__(label, spec, source)
        self.splits, self.by_blocks = False, source.by_blocks
        self.sparse = self.sparse or (self if self.thins else None)

    def worker(self, demand: Demand) -> Work:
        raise NotImplementedError

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        work = self.work(demand, lambda: self.worker(demand))
        rank = self.distributed and self.distributed.rank

        def read(request: Request) -> Part:
            keyed = Request(request.positions, inner_lap(~request.laps, rank)) if rank else request
            return Part(work, inputs[0].read(request), keyed, Chunk.blank(request.rows))

        return self.guarded(demand, read)

    def opened(self, stage: Stage, demand: Demand) -> Reader:
        return stage.rows(demand) if self.draws and demand.access == Access.ROWS else stage.open(demand)

    @property
    def thins(self) -> bool:
        return self.multiplies or "skip" in self.on_error

    def goes_back(self) -> str | None:
        return "one element" if self.multiplies else None

    def repeats(self) -> str | None:
        if "skip" in self.on_error:
            return 'all its work, to see what fails (on_error="replace" need not)'
        return "all its work" if self.multiplies else None

    def at_once(self, demand: Demand, needs: frozenset[int], transform: Transform) -> Work:
        """The work of a stage that gives all its leaves together, and so runs once for each row."""

        def work(part: Part, wish: Wish) -> Done:
            if wish.is_idle and not self.multiplies:
                return passed_on(part, part.inputs[0].compute(wish))
            given = part.inputs[0].compute(Wish(needs, final=True))
            done = given.then(lambda: transformed(given.chunk, own_inputs(part, given)[0]))
            # Nothing can stand in for a row when it is not known how many it would have made.
            return (skipped(done, demand.run.meter) if self.multiplies and self.on_error else done).more(wish)

        def transformed(chunk: Chunk, request: Request) -> Done:
            done = transform(chunk, request)
            blame(done.failed, chunk.places, self.origin, tolerant=bool(self.on_error))
            return done

        return work

    def trying(self, transform: Callable[[Chunk], Chunk | Done]) -> Transform:
        """For a function that raises for a bad row."""
        return lambda chunk, request: tried(transform, chunk, go_on=bool(self.on_error))


def own_inputs(part: Part, given: Done) -> tuple[Request, Chunk]:
    """The request and the kept chunk of a row-wise part, for the rows that its input gave."""
    _, request, kept = part.inputs
    return (request, kept) if given.slots is None else (request.of_rows(given.slots), kept.take(given.slots))


def passed_on(part: Part, given: Done) -> Done:
    """What the input gave, with the part's own work still to do."""
    return Done(given.chunk, Part(part.work, given.rest, *own_inputs(part, given)), given.slots, given.failed)


class EnsureSpec(RowWise):
    follows_ranks = True

    def __init__(self, source: Stage, spec: Tree) -> None:
        self._declared = as_specs(spec)
        super().__init__("ensure_spec()", merge_specs(source.spec, self._declared), source)
        known = zip(tree.leaves(source.spec), tree.leaves(self._declared), strict=True)
        self._undecided = frozenset(i for i, specs in enumerate(known) if not all(s.is_static for s in specs))

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(leaves=demand.leaves | self._undecided)

    def worker(self, demand: Demand) -> Work:
        checked = self.at_once(demand, demand.leaves | self._undecided, self.trying(self._checked))
        return functools.partial(self._work, checked)

    def _work(self, checked: Work, part: Part, wish: Wish) -> Done:
        if wish.final or any(leaf in self._undecided for leaf in wish.leaves if not isinstance(leaf, Length)):
            return checked(part, wish)
        return passed_on(part, part.inputs[0].compute(wish))

    def _checked(self, chunk: Chunk) -> Chunk:
        check_sizes({leaf: chunk.columns[leaf] for leaf in self._undecided}, self._declared)
        return chunk
