"""`feedline demo`: a pipeline, its plan, its rate, and a mistake caught."""

import inspect
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import feedline as fl
from feedline.cli import terminal
from feedline.cli.terminal import FAINT, GOOD, SPEC, WrongCall, heading, paragraph, say
from feedline.core.text import counted

_IMAGES = 4096
_SECONDS = 1.0


def pipeline(files: Any) -> fl.Dataset:
    def augment(example: dict) -> dict:
        image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
        image = fl.image.crop_or_pad(image, 40, 40)
        image = fl.image.random_crop(image, 32, 32)
        image = fl.image.random_flip(image)
        return {"image": image.astype("float32") / 255, "label": example["label"]}

    ds = fl.read_tfrecords(files, {"image": "bytes[]", "label": "int64[]"})
    return ds.shuffle().repeat().map(augment).batch(128)


def mistake(files: Any) -> fl.Dataset:
    def zoom(example: dict) -> Any:
        image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
        side = fl.random.integers(24, 33)
        return image[:side, :side]

    ds = fl.read_tfrecords(files, {"image": "bytes[]"})
    return ds.map(zoom).batch(128)


def demo(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use CIFAR-10's train.tfrecords from this folder.")
    ] = None,
) -> None:
    """Build a pipeline, time it, and catch a shape mistake."""
    if data and not (data / "train.tfrecords").is_file():
        raise WrongCall(
            f"there is no train.tfrecords in {str(data)!r}.",
            "--data takes a folder of CIFAR-10 records, each an 'image' (3,072 bytes) and a 'label'.\n"
            "Leave it out to run on generated images.",
        )
    with tempfile.TemporaryDirectory(prefix="feedline-demo-") as scratch:
        path = (data or Path(scratch)) / "train.tfrecords"
        say(("1. The data", "bold"))
        if not data:
            fl.write_tfrecords(path, _generated())
        ds = pipeline(path)
        source = f"in {path}" if data else "of generated 32 x 32 images, in a temporary file"
        say(f"  {counted(len(fl.read_records(path)), 'record')} {source}")

        heading("2. The pipeline: NumPy code on one element")
        _show_body(pipeline)

        heading("3. Its plan: every shape is known before a record is read")
        paragraph(ds.explain(), indent=2)

        heading("4. Its rate: fully shuffled, with every checksum verified")
        say("  ", (f"{_rate(ds):,.0f} images a second", GOOD))

        heading("5. A mistake, caught when the pipeline is built")
        _show_body(mistake)
        say()
        try:
            mistake(path)
        except fl.ShapeError as error:
            paragraph(f"ShapeError: {error}", "yellow", indent=2)
    say()
    say(("Next, on your own files:  ", FAINT), "feedline inspect FILES")


def _generated() -> fl.Dataset:
    """Coloured waves, stored as CIFAR-10 is: channel by channel. The label is the wave's direction."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=_IMAGES)
    angles = (np.arange(10) * np.pi / 10)[:, None, None]
    y, x = np.mgrid[:32, :32]
    waves = (1 + np.sin((x * np.cos(angles) + y * np.sin(angles)) / 2)) / 2
    images = (waves[labels, None] * random.uniform(64, 255, (_IMAGES, 3, 1, 1))).astype(np.uint8)
    return fl.from_arrays({"image": [image.tobytes() for image in images], "label": labels})


def _show_body(function: Any) -> None:
    _, *body = inspect.getsource(function).rstrip().split("\n")
    paragraph("\n".join(line[4:] for line in body), SPEC, indent=2)


def _rate(ds: fl.Dataset) -> float:
    with terminal.progress("Running"), ds.iterator() as batches:
        next(batches)  # Start-up is no part of the rate.
        images, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _SECONDS:
            images += len(next(batches)["label"])
    return images / seconds
