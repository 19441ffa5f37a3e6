"""The source that reads a folder of image files."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column, DenseColumn, nest
from feedline.core.errors import ArgumentError, public
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.dataset.dataset import Dataset
from feedline.formats.images.folder import ImageFolder
from feedline.runtime.order import Request
from feedline.runtime.stage import Demand, Read, Stage

_IMAGE, _LABEL = range(2)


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
        on_error: `"skip"` drops the images that fail in a later `map`. Each is logged and counted.
    """
    skip = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"read_image_folder takes the path of one folder, not {folder!r}.")
    return Dataset(Images(ImageFolder(folder, classes), skip))


class Images(Stage):
    scrambles = True
    differs = "other images (their names, classes or sizes differ)"

    def __init__(self, folder: ImageFolder, skip: bool) -> None:
        shown = counted(len(folder.paths), "image") + ', on_error="skip"' * skip
        super().__init__(f"read_image_folder({shown})", {"image": Spec("bytes[]"), "label": Spec("int64[]")})
        self.folder, self.class_names, self.skipping = folder, folder.class_names, skip
        if skip:
            self.lose_random_access()

    def count(self) -> int:
        return len(self.folder.paths)

    def read(self, demand: Demand) -> Read:
        def read_files(request: Request) -> Chunk:
            columns: dict[int, Column] = {_LABEL: DenseColumn(self.folder.labels[request.positions])}
            if _IMAGE in demand.leaves:
                columns[_IMAGE] = nest(self.folder.read(request.positions))
            places = np.full((len(request.positions), 3), (0, 0, -1), np.int64)
            places[:, 0] = request.positions
            return Chunk(columns, Places(self.folder.paths, places))

        return read_files

    def detail(self) -> Any:
        names = [path.removeprefix(self.folder.root) for path in self.folder.paths]
        return [self.class_names, names, self.folder.sizes.tolist()]

    def content(self) -> Any:
        return self.folder.root, self.folder.stamps()

    def remedy(self) -> str:
        return (
            "Opening many small files limits it: use cache(), or write them as records with write_tfrecords."
        )
