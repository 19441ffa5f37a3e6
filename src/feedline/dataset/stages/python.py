"""Stages that run the user's own Python on real arrays."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.elements import OBSERVED, observed_spec, snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.origin import Origin
from feedline.core.spec import as_specs
from feedline.core.tree import Tree
from feedline.dataset.stages.rowwise import RowWise, Transform
from feedline.graph.function import check_callable
from feedline.runtime.handover import hand_over
from feedline.runtime.iterator import results
from feedline.runtime.options import Options
from feedline.runtime.order import Request
from feedline.runtime.processes import Workers
from feedline.runtime.run import Run
from feedline.runtime.stage import Demand, Stage

DECLARE = (
    f"That spec was taken from the first {OBSERVED} elements. Declare it with spec=, and ? for what varies."
)
SLOW_PYTHON = (
    'Write it as a traced map if you can. If it holds the GIL, use map_python(fn, workers="processes").'
)


def call_user(stage: Any, who: str, call: Callable[[], Any], **where: int) -> Any:
    """`call()`. Whatever it raises becomes a `DataError` that says for which element."""
    try:
        return call()
    except Exception as error:
        problem = f"{who} raised {type(error).__name__}: {error}"
        raise DataError(problem, origin=stage.origin, **where) from error  # type: ignore[arg-type]


def no_elements(verb: str) -> NoReturn:
    raise ShapeError(f"{verb} has no element to take a spec from.", f"Declare it: {verb}(..., spec=...)")


@dataclass
class Job:
    """A Python function, applied to each element of a chunk. It travels to worker processes."""

    fn: Callable[..., Any]
    many: bool  # Whether it yields any number of results.
    takes: Tree
    origin: Origin
    gives: Tree = None
    advice: str = ""

    def __call__(self, chunk: Chunk, keys: np.ndarray | None, on_row: Callable[[int], None]) -> Chunk:
        found = list(self.results(chunk, keys, on_row))
        parents = np.array([row for row, _ in found], np.int64)
        try:
            columns = to_columns([result for _, result in found], self.gives, self.advice)
        except DataError as error:
            error.row, error.origin = int(parents[error.row]), self.origin
            raise
        return Chunk(columns, chunk.places.take(parents))

    def results(
        self, chunk: Chunk, keys: np.ndarray | None, on_row: Callable[[int], None]
    ) -> Iterator[tuple[int, Tree]]:
        # The function gets copies: it may change them, and may be called again while an error is located.
        kept = Chunk({leaf: column.read_only() for leaf, column in chunk.columns.items()}, chunk.places)
        for row, element in enumerate(hand_over(self.takes, kept)):
            on_row(row)
            extra = () if keys is None else (np.random.default_rng(keys[row]),)
            for result in call_user(
                self, "the function", functools.partial(self._call, element, *extra), row=row
            ):
                yield row, result

    def _call(self, *args: Any) -> list[Tree]:
        result = self.fn(*args)
        if self.many and isinstance(result, dict):
            raise TypeError("flat_map needs an iterable of elements, not one dict: use yield, or map_python")
        return list(map(snapshot, result)) if self.many else [snapshot(result)]


class Python(RowWise):
    """What `map_python` and `flat_map` share."""

    def __init__(
        self, verb: str, source: Stage, fn: Callable[..., Any], spec: Tree | None, workers: str, seed: Any
    ) -> None:
        self._seed = None if seed is None else arguments.integer("seed", seed)
        super().__init__(f"{verb}({'' if seed is None else f'seed={self._seed}'})", None, source)
        self._processes = arguments.choice("workers", workers, ("threads", "processes")) == "processes"
        self.varies = seed is not None
        self.random_stages += self.varies
        check_callable(fn, verb, source.spec, 1 + self.varies)
        self._job = Job(
            fn, verb == "flat_map", source.spec, self.origin, advice=DECLARE if spec is None else ""
        )
        self.spec = self._job.gives = self._observe() if spec is None else as_specs(spec)
        if self._processes:
            self._pickled_job()

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        run, job = demand.run, self._job
        workers = run.closing(Workers(self._pickled_job())) if self._processes else None

        def transform(chunk: Chunk, request: Request) -> Chunk:
            keys = self._keys(request, run.epoch)
            result = workers(chunk.compact(), keys) if workers else job(chunk, keys, lambda row: run.check())
            return result.keeping(demand.leaves)

        return self.input.all_leaves, transform

    def content(self) -> Any:
        return self._job.fn

    def remedy(self) -> str:
        return (
            "Write it as a traced map if you can, or cache() its results." if self._processes else SLOW_PYTHON
        )

    def _keys(self, request: Request, epoch: int) -> np.ndarray | None:
        return None if self._seed is None else request.keys(self.key(self._seed, epoch))

    def _pickled_job(self) -> bytes:
        import cloudpickle

        try:
            return cloudpickle.dumps(self._job)
        except Exception as error:
            advice = "Create that object inside the function, or use threads."
            raise ArgumentError(f"the function cannot be sent to a process: {error}", advice) from None

    def _observe(self) -> Tree:
        if self.live:
            raise ShapeError(
                f"{self.name} cannot try its function on a queue's elements.", "Declare spec=..."
            )

        def first_results() -> Iterator[Tree]:
            failure = None
            for position, chunk in zip(range(1000), chunks, strict=False):
                try:
                    with chunk.locating():
                        keys = self._keys(Request.of(np.array([position])), 0)
                        yield from (result for _, result in self._job.results(chunk, keys, lambda row: None))
                except DataError as error:
                    failure = error
                    if not self.skipping:
                        break
            if failure:
                raise failure

        with contextlib.closing(
            results(self.input, Run(Options(), 0, peeking=True), lambda chunk: chunk)
        ) as chunks:
            spec = observed_spec(first_results())
        return no_elements(self.name) if spec is None else spec


class FlatMap(Python):
    def __init__(
        self, source: Stage, fn: Callable[..., Any], spec: Tree | None, workers: str, seed: Any
    ) -> None:
        super().__init__("flat_map", source, fn, spec, workers, seed)
        self.follow_data()

    @property
    def changes_count(self) -> bool:
        return True
