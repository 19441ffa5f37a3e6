"""A vision transformer: RandAugment and mixup for training, and an evaluation that counts each image once."""

import tempfile
from pathlib import Path

import numpy as np
import simplejpeg

import feedline as fl

SIZE, CLASSES = 224, 1000


def augment(example):
    image = fl.image.random_resized_crop(
        fl.image.decode(example["image/encoded"]), SIZE, SIZE, antialias=False
    )
    image = fl.image.rand_augment(fl.image.random_flip(image), num_ops=2, magnitude=9)
    return {"image": fl.image.normalize(image, 127.5, 127.5), "label": example["image/class/label"]}


def mixup(batch):
    images, labels = fl.image.mixup(batch["image"], fl.one_hot(batch["label"], CLASSES), alpha=0.2)
    return {"image": images, "label": labels}


def pipeline(folder, batch_size=64):
    return fl.read_tfrecords(folder).shuffle().repeat().map(augment).batch(batch_size).map(mixup)


def evaluation(folder, batch_size=64):
    """Batches of one shape. `valid` is false for the rows that fill up the last."""

    def prepare(example):
        image = fl.image.resize_shorter(fl.image.decode(example["image/encoded"]), 256)
        image = fl.image.normalize(fl.image.center_crop(image, SIZE, SIZE), 127.5, 127.5)
        return {"image": image, "label": example["image/class/label"]}

    return fl.read_tfrecords(folder).map(prepare).batch(batch_size, pad_remainder=True)


def write_records(folder, count=512):
    rng = np.random.default_rng(0)

    def record(label):
        height, width = rng.integers(330, 501, 2)
        image = fl.image.resize(rng.integers(0, 256, (height // 3, width // 3, 3), "uint8"), height, width)
        return {"image/encoded": simplejpeg.encode_jpeg(image, 90), "image/class/label": label}

    fl.write_tfrecords(folder / "train.tfrecord", map(record, rng.integers(0, 1000, count)), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 100)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
        print("Evaluated:", sum(batch["valid"].sum() for batch in evaluation(Path(folder))), "images")
