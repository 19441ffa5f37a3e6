"""ImageNet classification, from the standard `image/encoded` and `image/class/label` records."""

from typing import Any

import feedline as fl
from feedline.arguments import flag, integer

FEATURES = {"image/encoded": "bytes[]", "image/class/label": "int64[]"}
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # Of ImageNet's pixels, from 0 to 255.


def load(
    files: Any,
    batch_size: int,
    *,
    train: bool,
    size: int = 224,
    epochs: int | None = 1,
    channels_first: bool = True,
    antialias: bool = True,
    first_label: int = 1,
    classes: int = 1000,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of a normalised float32 `image`, and an int64 `label` that counts from 0.

    Training shuffles, takes a random resized crop, flips, and drops a short last batch. Evaluation keeps the
    order, takes the central 87.5%, and fills the last batch: `valid` is false in the rows that were added.

    Args:
        files: What `fl.read_tfrecords` takes.
        batch_size: Images in each batch.
        train: Whether it is for training or for evaluation.
        size: The images' height and width.
        epochs: Passes in one iteration, or None for no end. Each iteration shuffles anew.
        channels_first: `[3, size, size]` as PyTorch likes it, or else `[size, size, 3]`.
        antialias: Resize as Pillow does, or else as TensorFlow does by default.
        first_label: The stored label of the first class. The standard records keep 0 for "background" and
            count from 1. A label below it, or beyond `classes`, is a `DataError`.
        classes: How many classes there are.
        seed: Of the shuffle and the augmentation.
    """
    train, channels_first = flag("train", train), flag("channels_first", channels_first)
    size, classes = integer("size", size, 1), integer("classes", classes, 1)
    first_label = integer("first_label", first_label, None)
    epochs = None if epochs is None else integer("epochs", epochs)

    def prepare(example: dict[str, Any]) -> dict[str, Any]:
        image = fl.image.decode(example["image/encoded"])
        if train:
            image = fl.image.random_resized_crop(image, size, size, antialias=antialias)
            image = fl.image.random_flip(image)
        else:
            image = fl.image.resize_shorter(image, round(size / 0.875), antialias=antialias)
            image = fl.image.center_crop(image, size, size)
        image = fl.image.normalize(image, MEAN, STD)
        label = fl.lookup(example["image/class/label"], range(first_label, first_label + classes))
        return {"image": image.transpose(2, 0, 1) if channels_first else image, "label": label}

    ds = fl.read_tfrecords(files, FEATURES)
    ds = (ds.shuffle(seed=seed) if train else ds).repeat(epochs).map(prepare, seed=seed)
    return ds.batch(batch_size, drop_remainder=train, pad_remainder=not train)
