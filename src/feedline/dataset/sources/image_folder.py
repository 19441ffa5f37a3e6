"""The source that reads a folder of image files."""

import os
from collections.abc import Sequence

from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.dataset.stages.images import Images
from feedline.formats.images.folder import ImageFolder


@public
def read_image_folder(
    folder: str | os.PathLike[str], *, classes: Sequence[str] | None = None, on_error: str = "raise"
) -> Dataset:
    """`{"image": bytes[], "label": int64[]}` for each image file under one subfolder per class.

    Classes and files are sorted by name, and `ds.class_names` lists the classes. Hidden files are ignored,
    and a warning counts the others that are left out.

    Args:
        folder: A local folder, which is listed at once.
        classes: The classes, in the order of their labels: all the subfolders, and any that it lacks.
            It is needed where a split beside it, such as `train` beside `val`, has further classes.
        on_error: `"skip"` drops the images that fail in a later `map`, and `"replace"` has others stand in
            for them. Each is logged and counted.
    """
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"read_image_folder takes the path of one folder, not {folder!r}.")
    return Dataset(Images(ImageFolder(folder, classes), on_error))
