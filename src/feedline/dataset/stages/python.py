"""Stages that run the user's own Python on real arrays."""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.elements import OBSERVED, observed_spec, snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.failures import Failures, attempt, survivors
from feedline.core.functions.generators import Generators, chosen_seeds, undisturbed
from feedline.core.functions.watching import Reads
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.spec import Spec, as_specs
from feedline.core.tree import Tree
from feedline.dataset.stages.rowwise import RowWise
from feedline.graph.function import check_callable
from feedline.runtime.demand import Demand
from feedline.runtime.failing import tried
from feedline.runtime.handover import hand_over
from feedline.runtime.iterator import results
from feedline.runtime.options import Options
from feedline.runtime.order import Request
from feedline.runtime.parts import Done, Part, Work
from feedline.runtime.processes import Workers
from feedline.runtime.run import Run
from feedline.runtime.stage import Stage

DECLARE = (
    f"That spec was taken from the first {OBSERVED} elements. Declare it with spec=, and ? for what varies."
)


def call_user(stage: Any, who: str, call: Callable[[], Any], **where: int) -> Any:
    """`call()`. Whatever it raises becomes a `DataError` that says for which element."""
    try:
        return stage.reads.watch(call)
    except Exception as error:
        problem = f"{who} raised {type(error).__name__}: {error}"
        raise DataError(problem, origin=stage.origin, **where) from error  # type: ignore[arg-type]


def no_elements(verb: str) -> NoReturn:
    raise ShapeError(f"{verb} has no element to take a spec from.", f"Declare it: {verb}(..., spec=...)")


@dataclass
class Job:
    """A Python function, called once for each element of a chunk. It travels to worker processes."""

    fn: Callable[..., Any]
    many: bool  # Whether it yields any number of results.
    takes: Tree
    origin: Origin
    reads: Reads
    go_on: bool  # After an element fails.
    gives: Tree = None
    advice: str = ""
    who: str = "the function"
    takes_rng: bool = False

    @functools.cached_property
    def _generators(self) -> Generators:
        return Generators(self.fn)

    def __call__(
        self, chunk: Chunk, keys: np.ndarray | None, on_row: Callable[[int], None], alone: bool = False
    ) -> Done:
        """If it is `alone` in its process, the keys also seed every generator that it may draw from."""
        found: list[list[Tree]] = []
        failed: Failures = {}
        for row, call in enumerate(self.calls(chunk, keys)):
            on_row(row)
            if alone and keys is not None:
                again = functools.partial(self._again, chunk, keys, row)
                call = functools.partial(self._generators.seeded, int(keys[row]), call, again)
            try:
                found.append(call())
            except DataError as error:
                found.append([])
                failed |= dict.fromkeys(range(row, row + 1 if self.go_on else chunk.rows), error)
                if not self.go_on:
                    break
        return self.columns(chunk, found, failed)

    def calls(self, chunk: Chunk, keys: np.ndarray | None) -> Iterator[Callable[[], list[Tree]]]:
        # The function gets copies, which it may change: the rows may be a cache's, or be needed again.
        kept = Chunk({leaf: column.read_only() for leaf, column in chunk.columns.items()}, chunk.places)
        for row, element in enumerate(hand_over(self.takes, kept)):
            extra = (np.random.default_rng(keys[row]),) if keys is not None and self.takes_rng else ()
            yield functools.partial(call_user, self, self.who, functools.partial(self._call, element, *extra))

    def columns(self, chunk: Chunk, found: list[list[Tree]], failed: Failures) -> Done:
        """Each row's results, held to the spec."""
        counts = np.fromiter(map(len, found), np.int64, len(found))

        def some(rows: slice) -> Chunk:
            parents = np.arange(rows.start, rows.stop).repeat(counts[rows])
            try:
                columns = to_columns([each for row in found[rows] for each in row], self.gives, self.advice)
            except DataError as error:
                error.row, error.origin = int(parents[error.row]) - rows.start, self.origin
                raise
            return Chunk(columns, chunk.places.take(parents))

        chunks, misfits = attempt(some, len(found), go_on=self.go_on)
        good, failed = survivors(len(found), misfits), failed | misfits
        if not (chunks := [each for each in chunks if each.rows]):
            return Done.nothing(failed)
        slots = good.repeat(counts[good]) if failed or self.many else None
        return Done.of(Chunk.concatenate(chunks), slots, failed)

    def _again(self, chunk: Chunk, keys: np.ndarray, row: int) -> list[Tree]:
        """On a new copy, as the function may have changed the first."""
        return next(self.calls(chunk.take(slice(row, row + 1)), keys[row:]))()

    def _call(self, *args: Any) -> list[Tree]:
        result = self.fn(*args)
        if self.many and isinstance(result, dict):
            raise TypeError("flat_map needs an iterable of elements, not one dict: use yield, or map_python")
        return list(map(snapshot, result)) if self.many else [snapshot(result)]


def runner(demand: Demand, job: Job, processes: bool) -> Callable[[Chunk, np.ndarray | None], Done]:
    """Runs the job on a chunk and its keys: on the calling thread, or in a process."""
    run = demand.run
    if not processes:
        return lambda chunk, keys: job(chunk, keys, lambda row: run.check())
    workers = run.closing(Workers(pickled(job), job.reads))

    def sent(chunk: Chunk, keys: np.ndarray | None) -> Done:
        def some(rows: Request) -> Done:  # Only a worker's death raises.
            at = rows.positions
            return workers(chunk.take(at).compact(), None if keys is None else keys[at])

        return tried(some, Request.of(np.arange(chunk.rows)), go_on=job.go_on)

    return sent


def pickled(job: Job) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        advice = "Create that object inside the function, or use threads."
        raise ArgumentError(f"{job.who} cannot be sent to a process: {error}", advice) from None


def for_processes(job: Job) -> list[int]:
    """Raise unless it can be sent. Gives the seeds that the user chose for its generators."""
    pickled(job)
    return chosen_seeds(job.fn)


def workers_key(stage: Stage, demand: Demand, seeds: Sequence[int]) -> np.uint64:
    """For the generators in a stage's worker processes. As on threads, no two stages draw alike."""
    return key_of("workers", demand.run.epoch, demand.branch, *stage.place, *seeds)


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
