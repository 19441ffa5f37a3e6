"""Contrastive learning, as in SimCLR: each image is decoded once, and augmented twice, independently."""

import tempfile
from pathlib import Path

import numpy as np
import simplejpeg

import feedline as fl

SIZE = 224


def sometimes(p, change, image):
    return fl.cond(fl.random.bernoulli(p), change, lambda image: image, image)


def jitter(image):
    image = fl.image.random_contrast(fl.image.random_brightness(image, 0.4), 0.6, 1.4)
    return fl.image.random_hue(fl.image.random_saturation(image, 0.6, 1.4), 0.1)


def view(image):
    image = fl.image.random_flip(fl.image.random_resized_crop(image, SIZE, SIZE, antialias=False))
    image = sometimes(0.8, jitter, image)
    image = sometimes(0.2, lambda image: fl.image.to_grayscale(image, channels=3), image)
    image = sometimes(0.5, lambda image: fl.image.gaussian_blur(image, fl.random.uniform(0.1, 2), 13), image)
    return image.astype("float32") / 255


def two_views(example):
    image = fl.image.decode(example["image/encoded"])
    return {"first": view(image), "second": view(image)}


def pipeline(folder, batch_size=32):
    return fl.read_tfrecords(folder).shuffle().repeat().map(two_views).batch(batch_size)


def write_records(folder, count=512):
    rng = np.random.default_rng(0)

    def record(label):
        height, width = rng.integers(330, 501, 2)
        image = fl.image.resize(rng.integers(0, 256, (height // 3, width // 3, 3), "uint8"), height, width)
        return {"image/encoded": simplejpeg.encode_jpeg(image, 90), "image/class/label": label}

    fl.write_tfrecords(folder / "train.tfrecord", map(record, rng.integers(0, 1000, count)), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 32)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
