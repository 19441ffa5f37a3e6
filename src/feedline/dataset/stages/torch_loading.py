"""The stage that turns batches of indices into a PyTorch dataset's batches, as parcels."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from feedline.core import buffers
from feedline.core.chunk import Chunk
from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.functions.generators import Generators
from feedline.core.functions.watching import Reads
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.spec import as_specs
from feedline.dataset.stages.calling import call_user, pickled
from feedline.dataset.stages.rowwise import RowWise
from feedline.integrations import parcels
from feedline.runtime.demand import Demand
from feedline.runtime.order import Request
from feedline.runtime.pace import Owner
from feedline.runtime.parts import Done, Work
from feedline.runtime.processes import ForkedWorkers, Workers
from feedline.runtime.report import HANDOVER
from feedline.runtime.stage import Stage

_COLLATING = -1  # In place of an item's index.


@dataclass
class Loading:
    """Fetches and collates a batch for each row of a chunk. It travels to worker processes."""

    dataset: Any
    collate: Callable[[list[Any]], Any]
    workers: str | None
    origin: Origin
    reads: Reads
    who = "the dataset"

    def __call__(
        self, chunk: Chunk, key: np.uint64, on_item: Callable[[int], None], alone: bool = False
    ) -> Done:
        made, failed = [], {}
        for row in range(chunk.rows):
            try:
                made.append(self._parcel(chunk.columns[0].row(row), key, on_item))
            except DataError as error:
                failed = dict.fromkeys(range(row, chunk.rows), error)
                break
        if not made:
            return Done.nothing(failed)
        sizes = np.array(list(map(len, made)))
        column = RaggedColumn.of(np.concatenate(made) if made[1:] else made[0], sizes)
        slots = np.arange(len(made))
        return Done.of(Chunk({0: column}, chunk.places.take(slots)), slots if failed else None, failed)

    def _parcel(self, indices: np.ndarray, key: np.uint64, on_item: Callable[[int], None]) -> np.ndarray:
        generators = None if self.workers == "threads" else self._generators  # Threads would share them.

        def called(who: str, call: Callable[[], Any], seed: int, record: int) -> Any:
            if generators:
                call = functools.partial(generators.seeded, seed, call, call)
            return call_user(self, who, call, record=record)

        items, seeds = [], Request.of(indices).keys(key).tolist()
        for index, seed in zip(indices.tolist(), seeds, strict=True):
            on_item(index)
            fetch = functools.partial(self.dataset.__getitem__, index)
            items.append(called(f"dataset[{index}]", fetch, seed, index))
        on_item(_COLLATING)
        first = int(indices[0])
        which = f"the batch that starts with dataset[{first}]"
        batch = called(f"collating {which}", lambda: self.collate(items), seeds[0] ^ 1, first)
        return call_user(self, f"pickling {which}", lambda: parcels.wrapped(batch), record=first)

    @functools.cached_property
    def _generators(self) -> Generators:
        if self.workers is None:  # Those that it holds may be the training loop's too.
            return Generators(None)
        torch.set_num_threads(1)  # The other cores have workers of their own.
        return Generators((self.dataset, self.collate))


class Load(RowWise):
    follows_ranks = varies = True
    in_states = False  # So a state is the same with `distribute` before it as without.

    def __init__(self, source: Stage, dataset: Any, collate: Any, workers: str | None, seed: int) -> None:
        super().__init__("from_torch()", as_specs("uint8[?]"), source)
        self._job, self._seed = Loading(dataset, collate, workers, self.origin, self.reads), seed

    def asks(self, demand: Demand, number: int) -> Demand:
        return demand.but(leaves=self.input.all_leaves)

    def worker(self, demand: Demand) -> Work:
        run, job, key = demand.run, self._job, key_of("from_torch", self._seed, demand.run.epoch)

        def here(chunk: Chunk, request: Request) -> Done:
            with _keeping_generators() if job.workers is None else contextlib.nullcontext():
                return job(chunk, key, lambda index: run.check())

        def sent(chunk: Chunk, request: Request) -> Done:
            try:
                return workers(chunk.compact(), key)
            except DataError as error:
                what = "collating a batch" if error.row == _COLLATING else f"dataset[{error.row}]"
                error.problem = f"in {what}, {error.problem}"
                error.record, error.row = None if error.row == _COLLATING else error.row, None
                return Done.nothing(dict.fromkeys(range(chunk.rows), error))

        run.pace(Owner(HANDOVER)).row_bytes = 1  # Or the other workers would wait for a batch's size.
        if job.workers == "processes":
            workers = run.closing(
                ForkedWorkers(job, run.pool.size) if parcels.FORKS else Workers(pickled(job), self.reads)  # type: ignore[arg-type]
            )
        return self.at_once(demand, self.input.all_leaves, sent if job.workers == "processes" else here)

    def remedy(self) -> str:
        return "Give it more workers with with_options(threads=...), or write it as a traced map."


def collated(items: list[Any]) -> Any:
    """What torch's `default_collate` gives, in recycled memory: fresh pages cost more than filling them."""
    return collate(items, collate_fn_map=default_collate_fn_map | {torch.Tensor: _stacked})


def _stacked(items: list[torch.Tensor], *, collate_fn_map: Any) -> torch.Tensor:
    first = items[0]
    is_alike = all(type(each) is torch.Tensor and each.dtype == first.dtype for each in items)
    if not (is_alike and all(map(parcels.is_plain, items)) and first.numel()):
        return default_collate_fn_map[torch.Tensor](items, collate_fn_map=collate_fn_map)
    memory = torch.from_numpy(buffers.empty(len(items) * first.nbytes, np.uint8))
    return torch.stack(items, out=memory.view(first.dtype).view(len(items), *first.shape))


@contextlib.contextmanager
def _keeping_generators() -> Iterator[None]:
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
