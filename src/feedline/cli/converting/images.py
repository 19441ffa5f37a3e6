"""A folder of images, with one subfolder for each class."""

import feedline as fl
from feedline.cli.converting import Reading, Source
from feedline.formats.tfrecord.layout import Layout

_SHOWN = 10


def read(paths: list[str], reading: Reading) -> Source:
    [folder] = paths
    ds = fl.read_image_folder(folder)
    layouts = [Layout.of(name, spec) for name, spec in sorted(ds.spec.items())]
    classes = ", ".join(f"{label} is {name!r}" for label, name in enumerate(ds.class_names[:_SHOWN]))
    return Source(
        len(ds),
        (
            (chunk.rows, [(each, chunk.columns[leaf]) for leaf, each in enumerate(layouts)])
            for chunk in ds.chunks()
        ),
        {
            "image": "each file's bytes",
            "label": classes + ", and so on by sorted name" * (len(ds.class_names) > _SHOWN),
        },
    )
