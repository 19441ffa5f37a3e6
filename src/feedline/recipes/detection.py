"""Object detection, from COCO's JSON and a folder of images."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline.arguments import flag, integer

GREY = 114


def load(
    annotations: str | os.PathLike[str],
    images: str | os.PathLike[str],
    batch_size: int,
    *,
    train: bool,
    size: int = 640,
    epochs: int | None = 1,
    channels_first: bool = True,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of a float32 `image` from 0 to 1, its `boxes` as `xyxy` in pixels, and their int64 `labels`.

    A label is an index into `categories(annotations)`. Every image has room for the most boxes that any can
    have, and the rest have the label -1. Crowds are left out. Images are turned as their EXIF says, and must
    then have the size that the JSON gives.

    Training makes a mosaic of four images, warps, flips and jitters it, and drops a short last batch.
    Evaluation keeps the order, letterboxes, and adds each image's `id`, its `size` before that, and `valid`,
    which is false in the rows that fill the last batch.

    Args:
        annotations: The JSON file. Element `n` is the `n`th of its images.
        images: The folder that its file names are relative to.
        batch_size: Images in each batch.
        train: Whether it is for training or for evaluation.
        size: The images' height and width.
        epochs: Passes in one iteration, or None for no end. Each iteration shuffles anew.
        channels_first: `[3, size, size]` as PyTorch likes it, or else `[size, size, 3]`.
        seed: Of the shuffles and the augmentation.
    """
    train, channels_first = flag("train", train), flag("channels_first", channels_first)
    size, seed = integer("size", size, 1), integer("seed", seed)
    epochs = None if epochs is None else integer("epochs", epochs)
    table = _table(Path(annotations).expanduser(), Path(images).expanduser().absolute())
    room = max(map(len, table["labels"])) * (4 if train else 1)

    def finish(scene: Any) -> dict[str, Any]:
        image = scene.image.astype("float32") / 255
        return {
            "image": image.transpose(2, 0, 1) if channels_first else image,
            "boxes": fl.pad_to(scene.boxes, (room, 4)),
            "labels": fl.pad_to(scene.labels, (room,), fill=-1),
        }

    def evaluate(row: dict[str, Any]) -> dict[str, Any]:
        return finish(fl.image.letterbox(_scene(row), size, fill=GREY)) | {
            "id": row["id"],
            "size": row["size"],
        }

    rows = fl.from_arrays(table)
    if not train:
        return (
            rows.map_python(_read, rows.spec)
            .repeat(epochs)
            .map(evaluate)
            .batch(batch_size, pad_remainder=True)
        )
    four = fl.zip(tuple(rows.shuffle(seed=4 * seed + at).map_python(_read, rows.spec) for at in range(4)))
    ds = four.repeat(epochs).map(lambda each: finish(augment(list(map(_scene, each)), size)), seed=seed)
    return ds.batch(batch_size, drop_remainder=True)


def categories(annotations: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The category that each label stands for, with its `id` and `name`."""
    return _categories(json.loads(Path(annotations).expanduser().read_bytes()))


def augment(scenes: list[Any], size: int) -> Any:
    """Four scenes as one of `size`: a mosaic, scaled, shifted, flipped and recoloured at random."""
    scene = fl.image.mosaic([_fitted(each, size) for each in scenes], 2 * size, fill=GREY)
    scene = fl.image.random_affine(scene, size, scale=(0.5, 1.5), translate=0.1, fill=GREY, min_visible=0.1)
    scene = fl.image.random_brightness(fl.image.random_flip(scene), 0.2)
    return fl.image.random_hue(fl.image.random_saturation(scene, 0.3, 1.7), 0.015)


def _fitted(scene: Any, size: int) -> Any:
    """With its longer side at `size`."""
    sides = scene.image.shape[:2]
    height, width = (np.ceil(side * size / np.maximum(*sides)).astype("int64") for side in sides)
    return fl.image.resize(scene, height, width)


def _scene(row: dict[str, Any]) -> Any:
    image = fl.ensure_shape(fl.image.decode(row["image"], orient=True), (*row["size"], 3))
    return fl.image.Scene(image, boxes=row["boxes"], labels=row["labels"])


def _read(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"image": Path(os.fsdecode(bytes(row["image"]))).read_bytes()}


def _categories(coco: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(coco["categories"], key=lambda category: category["id"])


def _table(annotations: Path, folder: Path) -> dict[str, Any]:
    """A row for each image, with its path in the place of its bytes."""
    try:
        coco = json.loads(annotations.read_bytes())
        labels = {category["id"]: label for label, category in enumerate(_categories(coco))}
        found: dict[Any, list[Any]] = {image["id"]: [] for image in coco["images"]}
        for each in coco.get("annotations", []):
            if not each.get("iscrowd"):
                x, y, width, height = each["bbox"]
                found[each["image_id"]].append((x, y, x + width, y + height, labels[each["category_id"]]))
        if len(found) < len(coco["images"]) or not found:
            raise ValueError("it needs images, each with an id of its own")
        marks = [np.array(each, np.float64).reshape(-1, 5) for each in found.values()]
        paths = [folder / image["file_name"] for image in coco["images"]]
        sizes = np.array([(image["height"], image["width"]) for image in coco["images"]], np.int64)
    except (OSError, ValueError, TypeError, LookupError) as error:
        why = f"it lacks the key or id {error}" if isinstance(error, KeyError) else str(error)
        raise fl.DataError(f"cannot read COCO annotations: {why}.", path=str(annotations)) from None
    for path in paths:
        if not path.is_file():
            raise fl.DataError(f"{annotations.name} names this image, which is missing.", path=str(path))
    return {
        "image": list(map(bytes, paths)),
        "id": list(found),
        "size": sizes,
        "boxes": fl.Ragged([each[:, :4].astype(np.float32) for each in marks]),
        "labels": fl.Ragged([each[:, 4].astype(np.int64) for each in marks]),
    }
