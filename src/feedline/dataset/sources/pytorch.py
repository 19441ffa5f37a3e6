"""Existing PyTorch datasets as a source."""

from collections.abc import Callable
from typing import Any

from feedline.core import arguments
from feedline.core.errors import ArgumentError, public
from feedline.dataset.sources import basic


@public
def from_torch(
    dataset: Any,
    batch_size: int,
    *,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    shuffle: bool = False,
    drop_last: bool = False,
    workers: str | None = "processes",
    seed: int = 0,
) -> Any:
    """The batches of a map-style PyTorch dataset, whatever its items are, in place of a `DataLoader`.

    The result has `len`, `set_epoch`, `state_dict`, `load_state_dict`, `distribute`, `with_options` and
    `to_torch(device)`.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        batch_size: That of all ranks together.
        collate_fn: Makes a batch of a list of items. By default, torch's `default_collate`.
        shuffle: Whether each epoch has an order of its own.
        drop_last: Whether to drop a short last batch.
        workers: With `"processes"`, `random`, `np.random`, torch and the dataset's own generators are seeded
            for each item. None loads on the caller's thread, as for a debugger, and seeds the first three.
            `"threads"` seeds nothing, so it suits a dataset that draws nothing.
        seed: Seeds the order and the draws.
    """
    from torch.utils.data import IterableDataset

    from feedline.dataset.sources.torch_loader import Loader
    from feedline.dataset.stages.torch_loading import collated

    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_indexed:
        raise ArgumentError(
            f"from_torch needs a dataset with __len__ and __getitem__, not a {type(dataset).__name__}.",
            "For one that can only be iterated: fl.from_generator(lambda: dataset)",
        )
    if not (collate_fn is None or callable(collate_fn)):
        raise ArgumentError(f"collate_fn must be a function, not {collate_fn!r}.")
    size, seed = arguments.integer("batch_size", batch_size, 1), arguments.integer("seed", seed)
    indices = basic.range(len(dataset))
    if arguments.flag("shuffle", shuffle):
        indices = indices.shuffle(seed=seed)
    is_whole = arguments.flag("drop_last", drop_last) or len(dataset) % size == 0
    indices = indices.batch(size, drop_remainder=is_whole)
    if workers is None:
        indices = indices.prefetch(0)
    else:
        arguments.choice("workers", workers, ("threads", "processes"))
    return Loader(indices, None, size, dataset, collate_fn or collated, workers, seed)
