"""What a `DataLoader` does to a dataset once Accelerate has prepared it."""

import sys
from typing import Any

from feedline.core.errors import StateError
from feedline.integrations.callers import caller
from feedline.integrations.feed import NOBODY, Holder
from feedline.integrations.pipeline import Pipeline, is_sharded

_UNPREPARED = (
    "Leave it out of accelerator.prepare, and iterate over it with no DataLoader:\n"
    "  train = ds.distribute(accelerator.process_index, accelerator.num_processes)\n"
    "  train = train.to_torch(accelerator.device)\n"
    "  accelerator.register_for_checkpointing(train)"
)


def processes() -> int:
    """How many Accelerate has started, if the program uses it."""
    state = sys.modules.get("accelerate.state")
    return state.PartialState().num_processes if state and state.is_initialized() else 1


def prepared_loader() -> Any:
    """The prepared loader that is starting a pass, if one is calling."""
    return caller("accelerate.data_loader", "__iter__")


def holder_of(loader: Any, dataset: Pipeline, is_under_way: bool) -> Holder:
    """How far that loader reads ahead of its step. Raises if it would lose or repeat elements."""
    is_dispatcher = hasattr(loader, "split_batches")
    processes = getattr(loader.state if is_dispatcher else loader.dataset, "num_processes", 1)
    ranks = dataset.stage.distributed
    if is_sharded(dataset.stage, processes) or (processes > 1 and ranks and ranks.ranks > 1):
        problem = (
            "this dataset gives one rank's share, and a loader from accelerator.prepare divides it again."
        )
        raise StateError(problem, _UNPREPARED)
    is_split = is_dispatcher and bool(loader.split_batches or getattr(loader, "submesh_tp", None))
    if loader.use_stateful_dataloader and processes > 1:
        raise StateError(
            "with use_stateful_dataloader, a loader from accelerator.prepare saves a place that is not the "
            "step's, or that of a rank which read nothing.",
            _UNPREPARED,
        )
    if loader.skip_batches and is_under_way:
        raise StateError(
            "skip_first_batches would skip what the loaded state has passed already.",
            "Iterate over the loader that accelerator.prepare gave.",
        )
    if loader.use_stateful_dataloader:  # It takes each state before it reads ahead.
        return NOBODY
    step = (loader.batch_size or 1) * (1 if is_split else processes)
    return Holder(step, lambda taken, _: 0 if loader.end_of_dataloader else (taken - 1) % step + 1)
