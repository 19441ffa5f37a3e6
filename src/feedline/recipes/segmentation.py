"""Semantic segmentation, from a folder of images and a folder of their masks."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline.arguments import flag, integer
from feedline.recipes.imagenet import MEAN, STD

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
SCALE = (0.5, 2.0)  # Of the shorter side, as a multiple of the crop's size.


def load(
    images: str | os.PathLike[str],
    masks: str | os.PathLike[str],
    batch_size: int,
    *,
    train: bool,
    size: int = 512,
    ignore: int = 255,
    epochs: int | None = 1,
    channels_first: bool = True,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of a normalised float32 `image`, and an int64 `mask` of `[size, size]`.

    Training shuffles, scales, crops, flips and jitters the colours, and drops a short last batch. Evaluation
    keeps the order, letterboxes, and fills the last batch: `valid` is false in the rows that were added.

    Args:
        images: A folder of image files, at any depth.
        masks: A folder with the same names, whatever their suffixes. Its files hold class numbers, as
            `fl.image.decode_mask` reads them. Element `n` is the `n`th of them by name.
        batch_size: Images in each batch.
        train: Whether it is for training or for evaluation.
        size: The images' height and width.
        ignore: The class that padding gets.
        epochs: Passes in one iteration, or None for no end. Each iteration shuffles anew.
        channels_first: `[3, size, size]` as PyTorch likes it, or else `[size, size, 3]`.
        seed: Of the shuffle and the augmentation.
    """
    train, channels_first = flag("train", train), flag("channels_first", channels_first)
    size, ignore = integer("size", size, 1), integer("ignore", ignore, None)
    epochs = None if epochs is None else integer("epochs", epochs)

    def prepare(files: dict[str, Any]) -> dict[str, Any]:
        scene = fl.image.Scene(fl.image.decode(files["image"]), masks=fl.image.decode_mask(files["mask"]))
        scene = augment(scene, size, ignore) if train else fl.image.letterbox(scene, size, mask_fill=ignore)
        image = fl.image.normalize(scene.image, MEAN, STD)
        return {
            "image": image.transpose(2, 0, 1) if channels_first else image,
            "mask": scene.masks.astype("int64"),
        }

    ds = fl.from_arrays(_pairs(images, masks))
    ds = (ds.shuffle(seed=seed) if train else ds).repeat(epochs)
    ds = ds.map_python(_read, {"image": "bytes[]", "mask": "bytes[]"}).map(prepare, seed=seed)
    return ds.batch(batch_size, drop_remainder=train, pad_remainder=not train)


def augment(scene: Any, size: int, ignore: int) -> Any:
    """A scene, scaled, cropped to `size`, flipped and recoloured at random."""
    scene = fl.image.resize_shorter(scene, np.ceil(size * fl.random.uniform(*SCALE)).astype("int64"))
    height, width = (np.maximum(side, size) for side in scene.image.shape[:2])
    scene = fl.image.random_crop(fl.image.crop_or_pad(scene, height, width, mask_fill=ignore), size, size)
    scene = fl.image.random_contrast(fl.image.random_brightness(fl.image.random_flip(scene), 0.125), 0.5, 1.5)
    return fl.image.random_hue(fl.image.random_saturation(scene, 0.5, 1.5), 0.05)


def _pairs(images: str | os.PathLike[str], masks: str | os.PathLike[str]) -> dict[str, list[bytes]]:
    pictures, labels = _by_name(images), _by_name(masks)
    for name in sorted(labels.keys() - pictures.keys())[:1]:
        raise fl.DataError(
            f"this mask has no image called {name!r} in {str(images)!r}.", path=str(labels[name])
        )
    if unused := len(pictures) - len(labels):
        logging.getLogger("feedline").warning("%r: left out %d images that have no mask", str(images), unused)
    return {"image": [bytes(pictures[name]) for name in labels], "mask": list(map(bytes, labels.values()))}


def _by_name(folder: str | os.PathLike[str]) -> dict[str, Path]:
    root, files = Path(folder).expanduser().absolute(), {}  # type: ignore[var-annotated]
    for path in sorted(root.rglob("[!.]*")):
        name = str(path.relative_to(root).with_suffix(""))
        if path.suffix.lower() in SUFFIXES and files.setdefault(name, path) != path:
            raise fl.DataError(
                f"both this file and {files[name].name!r} are {name!r}.", "Keep one.", path=str(path)
            )
    if not files:
        raise fl.DataError(
            f"there is no folder here with files that end in {', '.join(SUFFIXES)}.", path=str(root)
        )
    return files


def _read(paths: dict[str, Any]) -> dict[str, bytes]:
    return {key: Path(os.fsdecode(bytes(path))).read_bytes() for key, path in paths.items()}
