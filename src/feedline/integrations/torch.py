"""A dataset as a PyTorch `IterableDataset`."""

import functools
import pickle
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
from feedline.integrations.feed import Feed, FeedIterator
from feedline.integrations.passes import Passes
from feedline.integrations.pipeline import END, Pipeline, State

_CUDA_AHEAD = 2  # One element being pinned, and one being copied.


class TorchDataset(Feed, IterableDataset):
    """What `Dataset.to_torch` gives. Iterate over it directly, or in a `DataLoader` with `batch_size=None`.

    Arrays become tensors, byte strings `bytes` (in lists, if there are several), and an `fl.Ragged` a list
    of its rows.
    """

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`.

    def __init__(self, dataset: Pipeline, device: Any) -> None:
        super().__init__(dataset)
        self._device = _as_device(device)
        self._passes = Passes()
        self._passes_here = 0  # In a persistent worker.
        self._trainers_epoch: int | None = None
        self._latest: weakref.ref[FeedIterator] | None = None

    @public
    def __iter__(self) -> FeedIterator:
        if worker := get_worker_info():
            return self._share_of(worker)
        epoch = self._passes.next_epoch() if self._trainers_epoch is None else self._trainers_epoch
        if epoch is not None:
            self.set_epoch(epoch)
        elif self._latest and not self._latest() and not self._lead.has_begun:
            # Lightning tries `iter` on a loader and drops the result, which must not use up an epoch.
            self.load_state_dict(self.state_dict())
        if self._device.type == "cuda":
            iterator = self._begin(_Uploader(self._device).send, _CUDA_AHEAD)
        else:
            iterator = self._begin(functools.partial(_send, self._device), 0)
        self._passes.announce(iterator.epoch + 1)
        self._latest = None if self._dataset.stage.live else weakref.ref(iterator)
        return iterator

    @public
    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the one that the next pass starts, here or in a `DataLoader`'s workers."""
        if self._passes.next_epoch() is not None:  # Workers have used up any state that was loaded.
            super().set_epoch(arguments.integer("epoch", epoch) + 1)
        super().set_epoch(epoch)
        self._announce()

    @public
    def state_dict(self) -> State:
        """How far the latest `iter` has come. Elements placed ahead on a device do not count."""
        if self._passes.next_epoch() is not None:
            raise StateError(
                "a DataLoader's workers ran this epoch, and they cannot tell how much of it you have taken.",
                "Iterate over ds.to_torch() itself, which has its own threads, or use num_workers=0.\n"
                "Between epochs, say which one is next before saving: set_epoch(n)",
            )
        return super().state_dict()

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Have the next pass go on from `state`, here or in a `DataLoader`'s workers."""
        super().load_state_dict(state, strict=strict)
        self._announce()

    @property
    def sampler(self) -> "_TrainersEpoch":
        """Lightning tells a loader the epoch through `loader.sampler.set_epoch`."""
        return _TrainersEpoch(self)

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent plain pickles, which cannot hold a lambda.
        return vars(self) | {"_dataset": cloudpickle.dumps(self._dataset), "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _dataset=pickle.loads(state["_dataset"]))

    def _announce(self) -> None:
        self._trainers_epoch = self._latest = None
        if not self._dataset.stage.live:
            self._passes.announce(*self._place())

    def _place(self) -> list[int]:
        state = super().state_dict()
        return [state["epoch"], state["position"]]

    def _share_of(self, worker: Any) -> FeedIterator:
        """Every n-th element. A `DataLoader` asks its workers in turn, which restores the order."""
        if self._device.type != "cpu" or self._dataset.stage.live:
            what = "read a Queue" if self._dataset.stage.live else f"place tensors on {self._device}"
            raise ArgumentError(
                f"a DataLoader's workers cannot {what}.",
                "Iterate over ds.to_torch() itself, which has its own threads, or use num_workers=0.",
            )
        self._passes_here += 1
        name = f"{worker.seed - worker.id} {worker.num_workers} {self._passes_here}"
        epoch, position = self._passes.join(name, worker.id, self._place)
        threads = self._dataset.iterator().stats().threads
        dataset = self._dataset.with_options(
            threads=max(1, len(range(worker.id, threads, worker.num_workers)))
        )
        positions = range(position + worker.id, END, worker.num_workers)
        return FeedIterator(
            dataset.iterator(epoch, positions=positions), functools.partial(_send, self._device)
        )


class _TrainersEpoch:
    """Lightning names each epoch before its `iter`, except the first, which it names just after."""

    def __init__(self, owner: TorchDataset) -> None:
        self._owner = owner

    def set_epoch(self, epoch: int) -> None:
        self._owner._trainers_epoch = epoch
        latest = self._owner._latest and self._owner._latest()
        # A checkpoint from an epoch's end resumes into what is left of that epoch, which is nothing.
        if latest and not latest.lead.has_begun and latest.epoch != epoch:
            latest.load_state_dict(latest.state_dict() | {"epoch": epoch, "position": 0})


class _Uploader:
    """Pins and copies elements on a thread and a CUDA stream of its own, beside the training step."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._device = self._stream.device  # With its index: the current device differs between threads.
        self._thread = ThreadPoolExecutor(1, "feedline-upload")

    def send(self, element: Tree) -> Callable[[], Tree]:
        upload = self._thread.submit(self._upload, element)
        return lambda: self._collect(*upload.result())

    def _upload(self, element: Tree) -> tuple[Tree, list[torch.Tensor], Any]:
        tensors = []

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            # torch's allocator reuses pinned memory only after the copies that read it have ended.
            tensors.append(tensor.pin_memory().to(self._device, non_blocking=True))
            return tensors[-1]

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return _tensors(element, copy), tensors, self._stream.record_event()

    def _collect(self, element: Tree, tensors: list[torch.Tensor], copied: Any) -> Tree:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in tensors:  # Or their memory could go to the next copy while the step still reads it.
            tensor.record_stream(stream)
        return element


def _send(device: torch.device, element: Tree) -> Callable[[], Tree]:
    return lambda: _tensors(element, lambda tensor: tensor.to(device))


def _tensors(element: Tree, move: Callable[[torch.Tensor], torch.Tensor]) -> Tree:
    def convert(leaf: Any) -> Any:
        if leaf.dtype == BYTES:
            return leaf.tolist()
        if isinstance(leaf, Ragged):
            return [convert(row) for row in leaf]
        return move(torch.from_numpy(np.asarray(leaf)))

    return tree.map_leaves(convert, element)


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
