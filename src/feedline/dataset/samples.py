"""The sources whose files hold samples."""

from typing import Any

from feedline.core.errors import public
from feedline.dataset.dataset import Dataset
from feedline.dataset.reading import Features, Options, dataset_of, opens
from feedline.formats.samples.webdataset import WebDataset


@opens(*WebDataset.suffixes)
@public
def read_webdataset(
    files: Any, features: Features = None, *, on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """The samples of tar archives, plain or compressed: `__key__`, and a leaf for each suffix.

    `cls` is `int64[]`, `npy` is an array, and the others are `bytes[]`. The feature `"json/width"` selects
    from a JSON member. The arguments are those of `fl.read`.
    """
    return dataset_of("read_webdataset", files, WebDataset(), features, on_error, storage_options)
