"""The stage that reads a folder of image files."""

from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column, DenseColumn, nest
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.dataset.stages.sources import Load, Source
from feedline.formats.images.folder import ImageFolder
from feedline.runtime.demand import Demand
from feedline.runtime.order import Request

_IMAGE, _LABEL = range(2)


class Images(Source):
    differs = "other images (their names, classes or sizes differ)"

    def __init__(self, folder: ImageFolder, on_error: str) -> None:
        spec = {"image": Spec("bytes[]"), "label": Spec("int64[]")}
        super().__init__("read_image_folder", counted(len(folder.paths), "image"), spec, on_error)
        self.folder, self.class_names = folder, folder.class_names

    def slots(self, *counts: int) -> int:
        return len(self.folder.paths)

    def loader(self, demand: Demand) -> Load:
        def load(request: Request, leaves: frozenset[int]) -> Chunk:
            columns: dict[int, Column] = {_LABEL: DenseColumn(self.folder.labels[request.positions])}
            if _IMAGE in leaves:
                columns[_IMAGE] = nest(self.folder.read(request.positions))
            places = np.full((request.rows, 3), (0, 0, -1), np.int64)
            places[:, 0] = request.positions
            return Chunk(columns, Places(self.folder.paths, places))

        return load

    def detail(self) -> Any:
        names = [path.removeprefix(self.folder.root) for path in self.folder.paths]
        return [self.class_names, names, self.folder.sizes.tolist()]

    def content(self) -> Any:
        return self.folder.root, self.folder.stamps()

    def remedy(self) -> str:
        return (
            "Opening many small files limits it: use cache(), or write them as records with write_tfrecords."
        )
