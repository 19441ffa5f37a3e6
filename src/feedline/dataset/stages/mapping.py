"""Stages that run a traced function: `map` and `filter`."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.column import DenseColumn
from feedline.core.errors import ShapeError
from feedline.core.failures import survivors
from feedline.core.keys import key_of
from feedline.core.spec import Spec
from feedline.dataset.stages.rowwise import RowWise, own_inputs, passed_on
from feedline.graph import staging
from feedline.graph.function import Graph
from feedline.graph.node import Input, Node
from feedline.graph.program import Program
from feedline.ops.fusion import optimized
from feedline.ops.image.decoding import Decode
from feedline.runtime.demand import Demand
from feedline.runtime.failing import blame, skipped
from feedline.runtime.parts import Done, Length, Part, Wish, Work
from feedline.runtime.stage import Stage


@dataclass(frozen=True)
class Keys:
    """The input slot that holds one function's random keys."""

    seed: int
    stage_number: int


class Map(RowWise):
    """A traced function. A `map` of a `map` extends its graph, so the two are fused into one program."""

    differs = "another function, or other constants"
    follows_ranks = True

    def __init__(self, source: Stage, fn: Callable[[Any], Any], seed: Any, verb: str = "map") -> None:
        seed = arguments.integer("seed", seed)
        super().__init__(verb, None, source)
        before: Any = source if self.absorbs(source) else None
        self.given: Graph = before.graph if before else Graph.identity(source.spec, source.mask)
        self.graph: Graph = self.given.then(fn, Keys(seed, self.random_stages), verb)
        self.spec, self.varies = self.graph.spec, self.graph.draws > 0
        self.label = f"{verb}(seed={seed})" if self.varies or seed else f"{verb}()"
        self.random_stages += self.varies
        self.draws = self.varies or bool(before and before.draws)

    def absorbs(self, stage: Stage) -> bool:
        return type(stage) is Map

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(leaves=demand.run.once((self, "needs", demand.leaves), lambda: self._needs(demand)))

    def worker(self, demand: Demand) -> Work:
        run, leaves, urgent = demand.run, self.computed(demand), self.urgent_guards()

        @functools.cache
        def step(wish: Wish, known: frozenset[Node]) -> tuple[Program, list[Any], Wish]:
            """A program, what each of its outputs is, and what it needs of the input."""
            outputs = {leaf: node(leaf) for leaf in wish.leaves}
            whole, guards = self.graph.program(sorted(leaves)), urgent if wish.decisive else []
            program, kept = staging.step(whole, list(outputs.values()), guards, known, final=wish.final)
            needs = [_leaf(slot) for slot in _slots(program) if isinstance(slot, int | staging.SizeOf)]
            program = optimized(program) if run.options.optimize else program
            return program, [*outputs, *kept], wish._replace(leaves=frozenset(needs))

        @functools.cache
        def node(leaf: Any) -> Node:
            outputs = self.graph.whole.outputs
            return (
                staging.length(outputs[leaf.leaf], leaf.axis) if isinstance(leaf, Length) else outputs[leaf]
            )

        def work(part: Part, wish: Wish) -> Done:
            if wish.is_idle and not (wish.decisive and urgent):
                return passed_on(part, part.inputs[0].compute(wish))
            program, names, needs = step(wish, frozenset(part.inputs[2].columns))
            given = part.inputs[0].compute(needs)
            return given.then(lambda: ran(program, names, wish, part, given))

        def ran(program: Program, names: list[Any], wish: Wish, part: Part, given: Done) -> Done:
            (request, kept), places = own_inputs(part, given), given.chunk.places
            known = given.chunk.columns | kept.columns
            columns = [
                DenseColumn(request.keys(key_of(slot.seed, run.epoch, slot.stage_number)))
                if isinstance(slot, Keys)
                else known[_leaf(slot)]
                for slot in _slots(program)
            ]
            attempt = functools.partial(program.attempt, given.rows, columns, go_on=bool(self.on_error))
            results, failed = self.reads.watch(attempt) if self.graph.runs_python else attempt()
            blame(failed, places, self.origin, tolerant=bool(self.on_error))
            if len(failed) == given.rows:
                return Done.nothing(failed)
            good = survivors(given.rows, failed) if failed else None
            made = dict(zip(names, results, strict=True))
            places = places if good is None else places.take(good)
            chunk = Chunk({leaf: made.pop(leaf) for leaf in wish.leaves}, places)
            if wish.final:
                return Done.of(chunk, good, failed)
            rest = Part(part.work, given.rest, request, kept)
            source, request, kept = (rest if good is None else rest.take(good)).inputs
            kept = Chunk(kept.columns | made, kept.places)
            return Done(chunk, Part(part.work, source, request, kept), good, failed)

        return work

    def computed(self, demand: Demand) -> frozenset[int]:
        """The leaves of its graph that may be wished for."""
        return demand.leaves

    def urgent_guards(self) -> list[Node]:
        """Those that run before a filter's verdict. A fixed size is a constant, and shows no tie to them."""
        return [guard for guard in self.graph.whole.guards if guard.producer.op.vouches]

    def detail(self) -> Any:
        return hashlib.sha256(repr(self.graph.calls).encode()).hexdigest()

    def content(self) -> Any:
        return self.graph.whole

    def notes(self, optimize: bool) -> list[str]:
        joined = ["runs as one program with the map before it"] if self.absorbs(self.input) else []
        fusions = optimized(self.graph.whole).fusions() if optimize else []
        return joined + [f"fused: {text}" for text in fusions]

    def remedy(self) -> str:
        if any(isinstance(node.op, Decode) for node in self.graph.whole.steps):
            return (
                "Decoding is the same in every epoch: decode and shrink in a map of its own, and cache() it."
            )
        return (
            "It is compiled already. Cache what is the same in every epoch, and convert to floats on the "
            "device."
        )

    def _needs(self, demand: Demand) -> frozenset[int]:
        slots = _slots(self.graph.program(sorted(self.computed(demand))))
        return frozenset(slot for slot in slots if isinstance(slot, int))


class Measure(Map):
    """The element, with one leaf more, `fact`: what a traced function says of it, for a stage to go by."""

    follows_ranks = False

    def __init__(self, source: Stage, fn: Callable[[Any], Any], seed: Any, verb: str) -> None:
        super().__init__(source, fn, seed, verb)
        self.result, self.fact = self.spec, len(source.all_leaves)
        results = (self.given.results, self.graph.results)
        whole = Program(tree.leaves(results), self.graph.whole.guards)
        self.graph = replace(self.graph, whole=whole, results=results)
        self.spec = source.spec

    def computed(self, demand: Demand) -> frozenset[int]:
        return demand.leaves | {self.fact}

    def need(self, kinds: str, problem: str, advice: str) -> "Measure":
        """Raise unless the fact is a scalar of one of those dtype kinds."""
        if not isinstance(self.result, Spec) or self.result.rank or self.result.dtype.kind not in kinds:
            raise ShapeError(f"{problem}, not {self.result}.", advice)
        return self

    def guarded(self, demand: Demand, read: Any) -> Any:
        return super().guarded(demand.but(leaves=self.computed(demand)), read)


class Filter(Measure):
    multiplies = True

    def __init__(self, source: Stage, fn: Callable[[Any], Any], seed: Any, verb: str = "filter") -> None:
        super().__init__(source, fn, seed, verb)
        self.check()
        self.reorders = any(stage.varies for stage in self.walk())

    def check(self) -> None:
        advice = "Return one condition, such as x > 0. Reduce an array of them with .all() or .any()."
        self.need("b", "filter needs a bool[] from its function", advice)

    def urgent_guards(self) -> list[Node]:
        return super().urgent_guards() + self.graph.whole.guards[len(self.given.whole.guards) :]

    def goes_back(self) -> None:
        return None

    def repeats(self) -> str | None:
        return super().repeats() if "skip" in self.on_error else "the verdicts"

    def keeps(self, facts: np.ndarray) -> np.ndarray:
        return facts

    def read(self, demand: Demand, *inputs: Any) -> Any:
        read, meter = super().read(demand, *inputs), demand.run.meter
        verdict = Wish(frozenset({self.fact}), decisive=True)

        def sift(part: Part, wish: Wish) -> Done:
            done = part.inputs[0].compute(verdict)
            if self.on_error:  # With no verdict, it has no place to fill.
                done = skipped(done, meter)
            if done.rows:
                done = done.take(np.flatnonzero(self.keeps(done.chunk.columns[self.fact].dense().values)))
            return done.more(wish)

        work = self.work(demand, lambda: sift, "sift")
        return lambda request: Part(work, read(request))


def _slots(program: Program) -> list[Any]:
    return [node.op.slot for node in program.inputs if isinstance(node.op, Input)]


def _leaf(slot: Any) -> Any:
    return Length(slot.slot, slot.axis) if isinstance(slot, staging.SizeOf) else slot
