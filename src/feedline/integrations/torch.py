"""A dataset as a PyTorch `IterableDataset`."""

import functools
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from feedline.core import arguments, tree
from feedline.core.errors import ArgumentError, StateError, public
from feedline.core.ragged import Ragged
from feedline.core.spec import BYTES
from feedline.core.tree import Tree
from feedline.integrations import accelerate, cuda
from feedline.integrations.feed import NOBODY, Feed, FeedIterator, Holder
from feedline.integrations.gathering import Gathering
from feedline.integrations.lightning import Fit, count_epoch
from feedline.integrations.passes import Passes, Share, after
from feedline.integrations.pipeline import Pipeline, State, has_length

_NO_WORKERS = "Iterate over ds.to_torch() itself, which has its own threads, or use num_workers=0."


class TorchDataset(Feed, IterableDataset):
    """What `Dataset.to_torch` gives. Iterate over it directly, or in a `DataLoader` with `batch_size=None`.

    Arrays become tensors, byte strings `bytes` (in lists, if there are several), and an `fl.Ragged` a list
    of its rows.
    """

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`.

    def __init__(self, dataset: Pipeline, device: Any) -> None:
        Feed.__init__(self, dataset)
        self._device = _as_device(device)
        ranks = dataset.stage.distributed
        self._gathering = Gathering(dataset) if ranks and ranks.lanes else None
        self._fit, self._passes = Fit(), Passes()
        self._named_epoch: int | None = None  # Through `sampler`.
        self._holder = NOBODY  # For the next `iter`.
        self._latest: weakref.ref[FeedIterator] | None = None
        # In a worker: its passes so far, the latest, and whether `iter` has yet to give that one.
        self._passes_here, self._is_waiting = 0, False
        self._share: Share | None = None

    @public
    def __len__(self) -> int:
        self._fit.look(self, has_length(self._dataset.stage))
        return super().__len__()

    @public
    def __iter__(self) -> FeedIterator:
        if get_worker_info():
            share = self._share if self._is_waiting and self._share else self._join()
            self._is_waiting = False
            return share
        holder, self._holder = self._fit.begin(self) or self._move_on(), NOBODY
        if self._device.type == "cuda":
            iterator = self._begin(cuda.Uploader(self._device, self._converted).send, cuda.AHEAD, holder)
        else:
            iterator = self._begin(self._send, 0, holder)
        self._latest = None if self._dataset.stage.live else weakref.ref(iterator)
        return iterator

    @public
    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the one that the next pass starts, here or in a `DataLoader`'s workers."""
        # It names its own count, which no checkpoint restores.
        if (loader := accelerate.prepared_loader()) is not None:
            is_under_way = self._is_loaded and self._passes.next_epoch() is None and self._place()[1] > 0
            self._holder = accelerate.holder_of(loader, self._dataset, is_under_way)
        else:
            self._set_epoch(arguments.integer("epoch", epoch))

    @public
    def state_dict(self) -> State:
        """How far the latest `iter` has come. What was read ahead of the training step does not count.

        With lanes, the first rank's holds those of all ranks that are asked at the same step.
        """
        if get_worker_info():
            return (self._share or self._join()).state_dict()
        if self._passes.next_epoch() is not None:
            raise StateError(
                "a DataLoader's workers ran this epoch, and they cannot tell how much of it you have taken.",
                f"{_NO_WORKERS}\nOr save the state of torchdata's StatefulDataLoader.\n"
                "Between epochs, say which one is next before saving: set_epoch(n)",
            )
        return super().state_dict()

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Have the next pass go on from `state`, here or in a `DataLoader`'s workers."""
        if get_worker_info():
            self._wait_with(self._own_state()).load_state_dict(state, strict=strict)
            return
        super().load_state_dict(state, strict=strict)
        self._announce()

    @public
    def distribute(
        self, rank: int | None = None, world_size: int | None = None, *, lanes: int | None = None
    ) -> "TorchDataset":
        """This process's rows of every batch, as `Dataset.distribute` gives them."""
        feed = self._dataset.distribute(rank, world_size, lanes=lanes).to_torch(self._device)
        return feed if lanes else self._dataset._placed(feed)  # Lanes make other batches.

    @public
    def to_torch(self, device: Any = None) -> "TorchDataset":
        """The same batches on `device`."""
        return self._dataset.to_torch(device)

    @property
    def sampler(self) -> "_Sampler":
        """Training loops name the epoch through `loader.sampler.set_epoch`."""
        return _Sampler(self)

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent plain pickles, which cannot hold a lambda.
        kept = cloudpickle.dumps((self._dataset, self._lead.settled()))
        return vars(self) | {"_dataset": kept, "_lead": None, "_latest": None, "_holder": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _holder=NOBODY)
        self._dataset, self._lead = pickle.loads(state["_dataset"])

    @staticmethod
    def _converted(element: Tree, move: cuda.Move) -> Tree:
        def convert(leaf: Any) -> Any:
            if leaf.dtype == BYTES:
                return leaf.tolist()
            if isinstance(leaf, Ragged):
                return [convert(row) for row in leaf]
            if leaf.dtype.name == "bfloat16":  # It is not one of NumPy's own, so torch takes only its bits.
                return move(torch.from_numpy(np.asarray(leaf).view(np.int16)).view(torch.bfloat16))
            return move(torch.from_numpy(np.asarray(leaf)))

        return tree.map_leaves(convert, element)

    @property
    def _send(self) -> Callable[[Tree], Callable[[], Tree]]:
        return functools.partial(_sent, self._converted, self._device)

    def _completed(self, state: State) -> State:
        return self._gathering.completed(state) if self._gathering else state

    def _set_epoch(self, epoch: int) -> None:
        if self._passes.next_epoch() is not None:  # Workers have used up any state that was loaded.
            super().set_epoch(epoch + 1)
        super().set_epoch(epoch)
        self._announce()

    def _move_on(self) -> Holder:
        """Settle which epoch an `iter` starts."""
        epoch = self._passes.next_epoch() if self._named_epoch is None else self._named_epoch
        latest = self._latest and self._latest()
        if epoch is not None:
            self._set_epoch(epoch)
        elif self._latest and not self._lead.has_begun:
            if not latest:  # Trainers try `iter` on a loader and drop the result.
                self._rewind()
            elif self._lead.was_loaded:  # `StatefulDataLoader` loads an epoch that had ended, and leaves it.
                self._set_epoch(latest.epoch + 1)
        return self._holder

    def _follow(self, iterator: FeedIterator) -> None:
        super()._follow(iterator)
        self._passes.announce(after(iterator.epoch))

    def _announce(self) -> None:
        self._named_epoch = self._latest = None
        if not self._dataset.stage.live:
            self._passes.announce(self._own_state())

    def _join(self) -> Share:
        """In a worker: begin the next pass."""
        worker = self._worker()
        self._passes_here += 1
        name = f"{worker.seed - worker.id} {worker.num_workers} {self._passes_here}"
        return self._wait_with(self._passes.join(name, worker.id, self._own_state()))

    def _wait_with(self, start: State) -> Share:
        self._share = Share(self._dataset, self._send, self._worker(), self._passes, start)
        self._is_waiting = True
        return self._share

    def _worker(self) -> Any:
        if self._device.type != "cpu" or self._dataset.stage.live:
            what = "read a Queue" if self._dataset.stage.live else f"place tensors on {self._device}"
            raise ArgumentError(f"a DataLoader's workers cannot {what}.", _NO_WORKERS)
        return get_worker_info()


class _Sampler:
    def __init__(self, owner: TorchDataset) -> None:
        self._owner = owner

    def set_epoch(self, epoch: int) -> None:
        self._owner._named_epoch = arguments.integer("epoch", epoch)
        count_epoch()


def _sent(
    convert: Callable[[Tree, cuda.Move], Tree], device: torch.device, element: Tree
) -> Callable[[], Tree]:
    return lambda: convert(element, lambda tensor: tensor.to(device))


def _as_device(device: Any) -> torch.device:
    try:
        device = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError):
        raise ArgumentError(
            f"{device!r} is not a torch device.", "Write 'cpu', 'cuda' or 'cuda:1'."
        ) from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ArgumentError(
            f"there is no device {device}: torch sees {torch.cuda.device_count()} CUDA devices.",
            "To use one where there is one: ds.to_torch('cuda' if torch.cuda.is_available() else 'cpu')",
        )
    return device
