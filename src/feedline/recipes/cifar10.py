"""CIFAR-10 from TFRecord files. Copy this file to change it."""

import os
from typing import Any

import feedline as fl
from feedline.arguments import flag, integer

SPLITS = ("train", "validation", "test", "train_all")
DATA_FORMATS = ("channels_first", "channels_last")


def load(
    data_dir: str | os.PathLike[str],
    split: str,
    batch_size: int,
    *,
    augment: bool = False,
    epochs: int | None = None,
    shuffle: bool = True,
    data_format: str = "channels_first",
    div255: bool = True,
    dtype: Any = "float32",
    threads: int | None = None,
    prefetch: int | None = None,
    seed: int = 0,
) -> fl.Dataset:
    """Batches of `(image, label)`, with `int32` labels.

    Args:
        data_dir: Holds `SPLIT.tfrecords`, with the features `image` (3,072 bytes, stored channel by
            channel) and `label`.
        split: `"train"`, `"validation"`, `"test"` or `"train_all"`.
        batch_size: Images in a batch. If `epochs` is given, the last batch can be short.
        augment: Pad to 40, take a random crop of 32, and flip half of the images.
        epochs: Passes over the data. None repeats for ever.
        shuffle: A new permutation of the whole split in each pass.
        data_format: `"channels_first"` gives `[3, 32, 32]` images, and `"channels_last"` `[32, 32, 3]`.
        div255: Scale the pixels to [0, 1]. This needs a float `dtype`.
        dtype: The images' dtype.
        threads: Worker threads. By default, this process's share of the cores.
        prefetch: Batches to keep ready at least.
        seed: Seeds the order and the augmentation.
    """
    augment, shuffle, div255 = flag("augment", augment), flag("shuffle", shuffle), flag("div255", div255)
    epochs = None if epochs is None else integer("epochs", epochs)
    prefetch = None if prefetch is None else integer("prefetch", prefetch)
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    if data_format not in DATA_FORMATS:
        raise ValueError(f"data_format must be one of {', '.join(DATA_FORMATS)}, not {data_format!r}")
    if div255 and fl.Spec(dtype, ()).dtype.kind != "f":
        raise ValueError(f"div255 needs a float dtype, not {dtype!r}: pass div255=False to keep integers")

    def prepare(example: dict[str, Any]) -> tuple[Any, Any]:
        image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
        if augment:
            image = fl.image.crop_or_pad(image, 40, 40)
            image = fl.image.random_crop(image, 32, 32)
            image = fl.image.random_flip(image)
        if data_format == "channels_first":
            image = image.transpose(2, 0, 1)
        image = image.astype(dtype)
        return image / 255 if div255 else image, example["label"].astype("int32")

    ds = fl.read_tfrecords(
        os.path.join(data_dir, f"{split}.tfrecords"), {"image": "bytes[]", "label": "int64[]"}
    )
    if shuffle:
        ds = ds.shuffle(seed=seed)
    ds = ds.repeat(epochs).map(prepare, seed=seed).batch(batch_size).with_options(threads=threads)
    return ds if prefetch is None else ds.prefetch(prefetch)
