"""What `from_torch` gives."""

from typing import Any

from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.dataset.stages.torch_loading import Load
from feedline.integrations import accelerate, parcels
from feedline.integrations.callers import caller
from feedline.integrations.cuda import Move
from feedline.integrations.feed import FeedIterator
from feedline.integrations.torch import TorchDataset


class Loader(TorchDataset):
    """The batches of a PyTorch dataset. It has all that `Dataset.to_torch` gives."""

    _is_undivided = False  # The user has said that this rank takes whole batches.

    @staticmethod
    def _converted(element: Any, move: Move) -> Any:
        return parcels.opened(element, move)

    def __init__(self, indices: Dataset, device: Any, batch_size: int, dataset: Any, *how: Any) -> None:
        super().__init__(indices._then(Load(indices.stage, dataset, *how)), device)
        self.dataset, self.batch_size = dataset, batch_size
        self._indices, self._how, self._count = indices, how, len(dataset)

    @public
    def __iter__(self) -> FeedIterator:
        if len(self.dataset) != self._count:
            raise ArgumentError(
                f"the dataset has {len(self.dataset):,} items, but had {self._count:,} for from_torch.",
                "Call fl.from_torch again after a change of length.",
            )
        loop = caller("loops.fit_loop")
        ranks = loop.trainer.world_size if loop else accelerate.processes()
        if ranks > 1 and not (self._indices.stage.distributed or self._is_undivided):
            raise ArgumentError(
                f"{'Lightning' if loop else 'Accelerate'} divides only a DataLoader among its ranks, so each "
                "would get these same batches.",
                "Once the ranks have started: fl.from_torch(..., drop_last=True).distribute()\n"
                "For all of them on this rank: fl.from_torch(...).distribute(0, 1)",
            )
        return super().__iter__()

    @public
    def distribute(
        self, rank: int | None = None, world_size: int | None = None, *, lanes: int | None = None
    ) -> "Loader":
        """This process's items of every batch. It loads no others. See `Dataset.distribute`."""
        if lanes is not None:
            raise ArgumentError("from_torch needs no lanes: a rank loads only its own items as it is.")
        if len(self) * self.batch_size > len(self.dataset):
            if world_size == 1 and not rank:
                (whole := self.to_torch(self._device))._is_undivided = True
                return whole
            raise ArgumentError(
                "cannot distribute: the last batch is short, and would not divide among the ranks.",
                f"Pass drop_last=True, or a batch size that divides {len(self.dataset):,}.",
            )
        return self._of(self._indices.distribute(rank, world_size), self._device)

    @public
    def to_torch(self, device: Any = None) -> "Loader":
        """The same batches, with their tensors on `device`."""
        return self._of(self._indices, device)

    @public
    def with_options(self, *args: Any, **kwargs: Any) -> "Loader":
        """See `Dataset.with_options`. There is a worker for each of the `threads`."""
        return self._of(self._indices.with_options(*args, **kwargs), self._device)

    def _of(self, indices: Dataset, device: Any) -> "Loader":
        loader = Loader(indices, device, self.batch_size, self.dataset, *self._how)
        loader._is_undivided, loader._count = self._is_undivided, self._count
        return self._dataset._placed(loader)
