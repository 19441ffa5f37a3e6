"""The sources whose files hold samples."""

import os
from collections.abc import Mapping
from typing import Any

from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.reading import Features, Options, dataset_of, opens
from feedline.formats.samples.mds import format_for
from feedline.formats.samples.mds_index import shards_of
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


@opens(".mds", ".mds.br", ".mds.snappy")
@public
def read_mds(
    folder: str | os.PathLike[str],
    features: Features = None,
    *,
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """The samples of a Mosaic dataset, from the folder that holds its `index.json`.

    Text and image files are `bytes[]`, and so is JSON, unless it is declared or a part such as `"meta/id"` is
    selected. A pickled column is refused if it is used. The other arguments are those of `fl.read`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"folder must be a path or a URL, not a {type(folder).__name__}.")
    options = storage_options if isinstance(storage_options, Mapping) else {}
    shards = shards_of(os.path.expanduser(folder), options)
    format = format_for(shards.values())
    return dataset_of("read_mds", list(shards), format, features, on_error, storage_options)
