"""Stages that treat each element on its own: `map`, `filter` and `ensure_spec`."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core import arguments, tree
from feedline.core.check import check_sizes
from feedline.core.chunk import Chunk
from feedline.core.column import DenseColumn
from feedline.core.errors import DataError, ShapeError
from feedline.core.keys import key_of
from feedline.core.merge import merge_specs
from feedline.core.spec import Spec, as_specs
from feedline.core.tree import Tree
from feedline.graph.function import Graph
from feedline.graph.node import Input
from feedline.graph.program import Program
from feedline.ops.fusion import optimized
from feedline.ops.image.decoding import Decode
from feedline.runtime.order import Request
from feedline.runtime.parts import Part, Parts, Wanted, numbered
from feedline.runtime.stage import Demand, Read, Stage

Transform: TypeAlias = Callable[[Chunk, Request], Chunk]


class RowWise(Stage):
    """Subclasses write `prepare`, and get both reading by position and streaming from it."""

    scrambles = True

    def __init__(self, label: str, spec: Tree, source: Stage) -> None:
        super().__init__(label, spec, source)
        if self.skipping:
            self.lose_random_access()

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        """The leaves needed from `upstream`, and the function that makes this stage's chunk of its chunk."""
        raise NotImplementedError

    @property
    def upstream(self) -> Stage:
        return self.input

    @property
    def changes_count(self) -> bool:
        """Whether a chunk may come out with other rows than went in."""
        return self.skipping

    def read(self, demand: Demand) -> Read:
        leaves, transform = self._prepared(demand)
        read = self.upstream.reader(replace(demand, leaves=leaves))
        return lambda request: transform(read(request), request)

    def stream(self, demand: Demand) -> Iterator[Part]:
        leaves, transform = self._prepared(demand)

        def read(part: Part, start: int, rows: np.ndarray) -> Chunk:
            return transform(part.read(rows), Request.of(start + rows, demand.lap))

        def transformed(wanted: Wanted) -> Parts:
            for start, part in numbered(self.upstream.parts(replace(demand, leaves=leaves, rows=wanted))):
                yield Part(
                    part.rows, demand.run.meter.timed(self.account, functools.partial(read, part, start))
                )

        if self.changes_count:  # Later stages count elements, so this one cannot put its work off.
            return demand.run.computed(self.account, transformed, skip_failures=self.skipping)
        return transformed(demand.rows)

    def _prepared(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        leaves, transform = demand.run.once((self, demand.leaves), lambda: self.prepare(demand))

        def located(chunk: Chunk, request: Request) -> Chunk:
            try:
                return transform(chunk, request)
            except DataError as error:
                error.origin = error.origin or self.origin
                chunk.places.locate(error)
                raise

        return leaves, located


@dataclass(frozen=True)
class Keys:
    """The input slot that holds one function's random keys."""

    seed: int
    stage_number: int


class Map(RowWise):
    """A traced function. A `map` of a `map` extends its graph, so the two are fused into one program."""

    differs = "another function, or other constants"

    def __init__(self, source: Stage, fn: Callable[[Any], Any], seed: Any, verb: str = "map") -> None:
        seed = arguments.integer("seed", seed)
        super().__init__(verb, None, source)
        before = source if type(source) is Map else None
        self.base: Stage = before.base if before else source
        mask = "valid" if "pad_remainder" in source.label and "valid" in source.spec else None
        self.given: Graph = before.graph if before else Graph.identity(source.spec, mask)
        self.graph: Graph = self.given.then(fn, Keys(seed, self.random_stages), verb)
        self.spec, self.varies = self.graph.spec, self.graph.draws > 0
        self.label = f"{verb}(seed={seed})" if self.varies or seed else f"{verb}()"
        self.random_stages += self.varies

    def keep_input(self) -> None:
        """Give `(element, fn(element))` instead: for a stage that needs a traced fact about each element."""
        results = (self.given.results, self.graph.results)
        self.graph = replace(
            self.graph, whole=Program(tree.leaves(results), self.graph.whole.guards), results=results
        )
        self.spec = self.graph.spec

    @property
    def upstream(self) -> Stage:
        return self.base

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        outputs = sorted(demand.leaves)
        program = self.graph.program(outputs)
        program = optimized(program) if demand.run.options.optimize else program
        slots: list[Any] = [node.op.slot for node in program.inputs if isinstance(node.op, Input)]
        keys = {
            slot: key_of(slot.seed, demand.run.epoch, slot.stage_number)
            for slot in slots
            if isinstance(slot, Keys)
        }

        def transform(chunk: Chunk, request: Request) -> Chunk:
            given = chunk.columns | {slot: DenseColumn(request.keys(key)) for slot, key in keys.items()}
            columns = [given[slot] for slot in slots]
            return Chunk(dict(zip(outputs, program.run(chunk.rows, columns), strict=True)), chunk.places)

        return frozenset(slot for slot in slots if isinstance(slot, int)), transform

    def detail(self) -> Any:
        return hashlib.sha256(repr(self.graph.calls).encode()).hexdigest()

    def content(self) -> Any:
        return self.graph.whole

    def notes(self, optimize: bool) -> list[str]:
        joined = ["runs as one program with the map before it"] * (self.base is not self.input)
        return joined + [
            f"fused: {text}" for text in (optimized(self.graph.whole).fusions() if optimize else [])
        ]

    def remedy(self) -> str:
        if any(isinstance(node.op, Decode) for node in self.graph.whole.steps):
            return (
                "Decoding is the same in every epoch: decode and shrink in a map of its own, and cache() it."
            )
        return (
            "It is compiled already. Cache what is the same in every epoch, and convert to floats on the "
            "device."
        )


class Filter(Map):
    def __init__(self, source: Stage, fn: Callable[[Any], Any], seed: Any) -> None:
        super().__init__(source, fn, seed, "filter")
        if self.spec != Spec("bool[]"):
            advice = "Return one condition, such as x > 0. Reduce an array of them with .all() or .any()."
            raise ShapeError(f"filter needs a bool[] from its function, not {self.spec}.", advice)
        self.keep_input()
        self.spec = source.spec
        self.follow_data()

    @property
    def changes_count(self) -> bool:
        return True

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        verdict = len(self.all_leaves)
        leaves, judge = super().prepare(replace(demand, leaves=demand.leaves | {verdict}))

        def transform(chunk: Chunk, request: Request) -> Chunk:
            chunk = judge(chunk, request)
            return chunk.take(np.flatnonzero(chunk.columns.pop(verdict).dense().values))

        return leaves, transform


class EnsureSpec(RowWise):
    def __init__(self, source: Stage, spec: Tree) -> None:
        self._declared = as_specs(spec)
        super().__init__("ensure_spec()", merge_specs(source.spec, self._declared), source)
        known = zip(tree.leaves(source.spec), tree.leaves(self._declared), strict=True)
        self._undecided = frozenset(i for i, specs in enumerate(known) if not all(s.is_static for s in specs))

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        def transform(chunk: Chunk, request: Request) -> Chunk:
            check_sizes({leaf: chunk.columns[leaf] for leaf in self._undecided}, self._declared)
            return chunk.keeping(demand.leaves)

        return demand.leaves | self._undecided, transform
