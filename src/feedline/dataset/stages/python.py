"""Stages that run the user's own Python on real arrays."""

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.elements import observed_spec
from feedline.core.errors import DataError, ShapeError
from feedline.core.functions.generators import undisturbed
from feedline.core.spec import Spec, as_specs
from feedline.core.tree import Tree
from feedline.dataset.stages.calling import DECLARE, Job, for_processes, no_elements, runner, workers_key
from feedline.dataset.stages.rowwise import RowWise
from feedline.graph.function import check_callable
from feedline.runtime.demand import Demand
from feedline.runtime.iterator import results
from feedline.runtime.options import Options
from feedline.runtime.order import Request
from feedline.runtime.parts import Done, Part, Work
from feedline.runtime.run import Run
from feedline.runtime.stage import Stage


class Python(RowWise):
    """`map_python`, and what `flat_map` and `filter_python` share with it."""

    verb = "map_python"
    follows_ranks = True

    def __init__(
        self, source: Stage, fn: Callable[..., Any], spec: Tree | None, workers: str, seed: Any
    ) -> None:
        self._seed = None if seed is None else arguments.integer("seed", seed)
        super().__init__(f"{self.verb}({'' if seed is None else f'seed={self._seed}'})", None, source)
        self._processes = arguments.choice("workers", workers, ("threads", "processes")) == "processes"
        self.varies = self.draws = seed is not None
        self.random_stages += self.varies
        check_callable(fn, self.verb, source.spec, 1 + self.varies)
        self._job = Job(
            fn, self.verb == "flat_map", source.spec, self.origin, self.reads, bool(self.on_error)
        )
        self._job.advice, self._job.takes_rng = DECLARE if spec is None else "", self.varies
        with undisturbed(fn if self._processes else None):
            self.spec = self._job.gives = self._observe() if spec is None else as_specs(spec)
        self.reorders = self.multiplies and any(stage.varies for stage in self.walk())
        self._seeds = for_processes(self._job) if self._processes else []

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(leaves=self.input.all_leaves)

    def work(self, demand: Demand, make: Callable[[], Work], *key: Hashable) -> Work:
        return super().work(demand, make, demand.branch, *key)

    def worker(self, demand: Demand) -> Work:
        run, key = runner(demand, self._job, self._processes), self._key(demand.run.epoch)
        if self._processes:
            key = workers_key(self, demand, self._seeds) if key is None else key

        def transform(chunk: Chunk, request: Request) -> Done:
            done = self.outcome(chunk, run(chunk, None if key is None else request.keys(key)))
            return done.then(lambda: Done.of(done.chunk.keeping(demand.leaves)))

        return self.at_once(demand, self.input.all_leaves, transform)

    def outcome(self, given: Chunk, done: Done) -> Done:
        return done

    def again(self, *inputs: Stage, at: Any = None) -> Stage:
        """For smaller batches. What it gives is known, so the function is not tried again."""
        (source,), stage = inputs, copy.copy(self)
        old, new = (tree.leaves(each.spec)[0].shape[0] for each in (self.input, source))

        def scaled(spec: Spec) -> Spec:
            return spec.with_outer([new, *spec.outer[1:]]) if spec.outer[:1] == (old,) else spec

        for cached in ("branches", "core", "signature"):
            vars(stage).pop(cached, None)
        RowWise.__init__(stage, self.label, tree.map_leaves(scaled, self.spec), source)
        stage.random_stages, stage.origin, stage.reads = self.random_stages, self.origin, self.reads
        stage._job = replace(self._job, takes=source.spec, gives=tree.map_leaves(scaled, self._job.gives))
        return stage

    def content(self) -> Any:
        return self._job.fn

    def remedy(self) -> str:
        if self._processes:
            return "Write it as a traced map if you can, or cache() its results."
        return (
            "Write it as a traced map if you can. "
            'If it holds the GIL, use map_python(fn, workers="processes").'
        )

    def _key(self, epoch: int) -> np.uint64 | None:
        return None if self._seed is None else self.key(self._seed, epoch)

    def _observe(self) -> Tree:
        if self.live:
            raise ShapeError(
                f"{self.name} cannot try its function on a queue's elements.", "Declare spec=..."
            )

        def first_results() -> Iterator[Tree]:
            failure, key = None, self._key(0)
            for position, chunk in zip(range(1000), chunks, strict=False):
                keys = None if key is None else Request.of(np.array([position])).keys(key)
                try:
                    for call in self._job.calls(chunk, keys):
                        yield from call()
                except DataError as error:
                    error.row = 0
                    failure = chunk.places.locate(error)
                    if not self.on_error:
                        break
            if failure:
                raise failure

        chunks = results(self.input, Run(Options(), 0, peeking=True), lambda chunk: chunk)
        with contextlib.closing(chunks):
            spec = observed_spec(first_results())
        return no_elements(self.name) if spec is None else spec


class FlatMap(Python):
    verb = "flat_map"
    multiplies, follows_ranks = True, False


class FilterPython(Python):
    verb = "filter_python"
    multiplies, follows_ranks = True, False

    def __init__(self, source: Stage, fn: Callable[..., Any], workers: str, seed: Any) -> None:
        super().__init__(source, fn, "bool[]", workers, seed)
        self.spec, self._job.advice = source.spec, "Return True or False."

    def outcome(self, given: Chunk, done: Done) -> Done:
        if not done.rows:
            return done
        kept = done.each_slot[done.chunk.columns[0].dense().values]
        return Done(chunk := given.take(kept), Part.holding(chunk), kept, done.failed)
