"""Calling the user's own Python for each element, on a thread or in a worker process."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.elements import OBSERVED, snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError, ShapeError, raised_by
from feedline.core.failures import Failures, attempt, survivors
from feedline.core.functions.generators import Generators, chosen_seeds
from feedline.core.functions.watching import Reads
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.tree import Tree
from feedline.runtime.demand import Demand
from feedline.runtime.failing import tried
from feedline.runtime.handover import hand_over
from feedline.runtime.order import Request
from feedline.runtime.parts import Done
from feedline.runtime.processes import Workers
from feedline.runtime.stage import Stage

DECLARE = (
    f"That spec was taken from the first {OBSERVED} elements. Declare it with spec=, and ? for what varies."
)


def call_user(stage: Any, who: str, call: Callable[[], Any], **where: int) -> Any:
    """`call()`. Whatever it raises becomes a `DataError` that says for which element."""
    try:
        return stage.reads.watch(call)
    except Exception as error:
        raise raised_by(who, error, origin=stage.origin, **where) from error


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
