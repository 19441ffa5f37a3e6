"""Object detection, in the TensorFlow Object Detection layout: boxes follow a flip and scale jitter."""

import tempfile
from pathlib import Path

import numpy as np
import simplejpeg

import feedline as fl

SIZE, MAX_BOXES = 512, 100
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CORNERS = [f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")]


def augment(example):
    image = fl.image.decode(example["image/encoded"])
    boxes = np.stack([example[corner] for corner in CORNERS], axis=-1)

    # Scale the longer side to between half and twice the output, then crop or pad to the output.
    scale = fl.random.uniform(0.5, 2) * SIZE / np.maximum(*image.shape[:2])
    height, width = ((scale * side).astype("int64") for side in image.shape[:2])
    top, left = (fl.random.integers(np.maximum(side - SIZE, 0) + 1) for side in (height, width))
    image = fl.image.resize(image, height, width, antialias=False)
    boxes, visible = fl.image.crop_boxes(boxes, image, top, left, SIZE, SIZE)
    image = fl.pad_to(image[top:, left:], (SIZE, SIZE, 3), cut=True)

    flipped, keep = fl.random.bernoulli(), visible & (example["image/object/is_crowd"] == 0)
    return {
        "image": fl.image.normalize(fl.image.flip(image, where=flipped), MEAN, STD),
        "boxes": fl.pad_to(fl.image.flip_boxes(boxes, where=flipped)[keep], MAX_BOXES, cut=True),
        "classes": fl.pad_to(example["image/object/class/label"][keep], MAX_BOXES, -1, cut=True),
    }


def pipeline(folder, batch_size=16):
    return fl.read_tfrecords(folder).shuffle().repeat().map(augment).batch(batch_size)


def write_records(folder, count=512):
    rng = np.random.default_rng(0)

    def record(number):
        height, width, objects = rng.integers((360, 480, 0), (481, 641, 16))
        image = fl.image.resize(rng.integers(0, 256, (height // 4, width // 4, 3), "uint8"), height, width)
        corners = np.sort(rng.random((2, 2, objects), "float32"), axis=0).reshape(4, objects)
        return dict(zip(CORNERS, corners, strict=True)) | {
            "image/encoded": simplejpeg.encode_jpeg(image, 90, colorsubsampling="420"),
            "image/format": "jpeg",
            "image/height": height,
            "image/width": width,
            "image/source_id": str(number),
            "image/object/class/label": rng.integers(1, 91, objects),
            "image/object/is_crowd": rng.binomial(1, 0.1, objects),
        }

    fl.write_tfrecords(folder / "train.tfrecord", map(record, range(count)), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 32)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
