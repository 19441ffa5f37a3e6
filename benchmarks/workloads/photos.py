"""1,024 records of real photographs: a random resized crop to 224, flip, normalise. Batches of 64.

tf.data keeps two defaults that lighten its work: the fast, inexact IDCT, and a sampler of smaller crops.
"""

import io
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workload import ROOT, Data, Workload, shards

PHOTOS = Path(os.environ.get("FEEDLINE_TEST_DATA", ROOT.parent / "shared" / "data")) / "photos"
IMAGE, LABEL = "image/encoded", "image/class/label"
BATCH, WINDOW, SIZE = 64, 256, 224
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def real_photos():
    if not (paths := sorted(PHOTOS.glob("*.JPEG"))):
        raise FileNotFoundError(f"no *.JPEG in {PHOTOS}: set FEEDLINE_TEST_DATA to the folder above photos/")
    return [path.read_bytes() for path in paths]


def write(folder):
    from benchmarks.peers import tfdata

    photos = real_photos()
    tfdata.write_shards(folder, lambda n: {IMAGE: photos[n % len(photos)], LABEL: n % len(photos)}, 1024)


def feedline(folder, antialias, cached=False):
    import feedline as fl

    return augmented(fl.read_tfrecords(shards(folder)), IMAGE, LABEL, antialias, cached)


def augmented(examples, photo, label, antialias, cached=False):
    import feedline as fl

    def decode(example):
        image = fl.image.decode(example[photo])
        return {"image": fl.image.resize_shorter(image, 256) if cached else image, "label": example[label]}

    def augment(example):
        image = fl.image.random_resized_crop(example["image"], SIZE, SIZE, antialias=antialias)
        return example | {"image": fl.image.normalize(fl.image.random_flip(image), MEAN, STD)}

    ds = examples.map(decode)
    return (ds.cache() if cached else ds).shuffle().repeat().map(augment).batch(BATCH)


def tf_features():
    import tensorflow as tf

    return {IMAGE: tf.io.FixedLenFeature([], tf.string), LABEL: tf.io.FixedLenFeature([], tf.int64)}


def tf_crop_box(shape):
    import tensorflow as tf

    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape, tf.zeros([1, 0, 4]), min_object_covered=0, aspect_ratio_range=RATIO, area_range=SCALE,
        max_attempts=10, use_image_if_no_bounding_boxes=True,
    )  # fmt: skip
    return corner, size


def tf_tutorial(folder, antialias):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    def augment(record):
        example = tf.io.parse_single_example(record, tf_features())
        image = tf.io.decode_jpeg(example[IMAGE], 3)
        image = tf.image.resize(
            tf.slice(image, *tf_crop_box(tf.shape(image))), [SIZE, SIZE], antialias=antialias
        )
        return {"image": (tf.image.random_flip_left_right(image) - MEAN) / STD, "label": example[LABEL]}

    return tfdata.tutorial(folder, augment, WINDOW).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def tf_tuned(folder, antialias):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    # Broadcasting over three channels is slow, so these have the image's shape.
    scale, shift = np.tile(1 / STD, (SIZE, SIZE, 1)), np.tile(-MEAN / STD, (SIZE, SIZE, 1))

    def augment(record):
        example = tf.io.parse_single_example(record, tf_features())
        corner, size = tf_crop_box(tf.io.extract_jpeg_shape(example[IMAGE]))
        image = tf.io.decode_and_crop_jpeg(example[IMAGE], tf.concat([corner[:2], size[:2]], 0), 3)
        image = tf.image.resize(tf.image.random_flip_left_right(image), [SIZE, SIZE], antialias=antialias)
        return {"image": image * scale + shift, "label": example[LABEL]}

    return tfdata.by_record(folder, lambda ds: ds.map(augment).batch(BATCH, drop_remainder=True), WINDOW)


def dali_image(photo, antialias):
    from nvidia.dali import fn, types

    image = fn.decoders.image_random_crop(
        photo, output_type=types.RGB, random_area=SCALE, random_aspect_ratio=RATIO
    )
    image = fn.resize(image, size=[SIZE, SIZE], interp_type=types.INTERP_LINEAR, antialias=antialias)
    return fn.crop_mirror_normalize(
        image, mirror=fn.random.coin_flip(), mean=MEAN.tolist(), std=STD.tolist(), output_layout="HWC"
    )


def dali(folder, antialias):
    from nvidia.dali import tfrecord

    from benchmarks.peers import dali

    def augment(example):
        return {"image": dali_image(example[IMAGE], antialias), "label": example[LABEL]}

    features = {
        IMAGE: tfrecord.FixedLenFeature([], tfrecord.string, ""),
        LABEL: tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }
    return dali.batches(folder, features, augment, BATCH, WINDOW)


def crop_box(width, height):
    for _ in range(10):
        area, ratio = width * height * np.random.uniform(*SCALE), np.exp(np.random.uniform(*np.log(RATIO)))
        across, down = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
        if across <= width and down <= height:
            left, top = np.random.randint(width - across + 1), np.random.randint(height - down + 1)
            return left, top, left + across, top + down
    return 0, 0, width, height


def torch_images(photos, antialias):
    """A worker's part. It sends uint8, which is a quarter of the bytes."""
    import torch
    from PIL import Image

    def augment(photo):
        image = Image.open(io.BytesIO(photo))
        pixels = torch.from_numpy(np.array(image.crop(crop_box(*image.size)).convert("RGB")))
        # On uint8 with the channels last, this is the vectorised path that torchvision takes.
        pixels = torch.nn.functional.interpolate(
            pixels[None].permute(0, 3, 1, 2), (SIZE, SIZE), mode="bilinear", antialias=antialias
        )
        return (pixels.flip(3) if np.random.rand() < 0.5 else pixels).permute(0, 2, 3, 1)

    return torch.cat([augment(photo) for photo in photos])


def normalised(batches):
    scale, shift = np.tile(1 / STD, (SIZE, SIZE, 1)), np.tile(-MEAN / STD, (SIZE, SIZE, 1))
    for batch in batches:
        images = batch["image"].numpy() * scale
        yield batch | {"image": np.add(images, shift, out=images)}


def dataloader(folder, antialias):
    from benchmarks.peers import dataloader

    def collate(examples):
        labels = np.concatenate([example[LABEL] for example in examples])
        return {"image": torch_images([example[IMAGE] for example in examples], antialias), "label": labels}

    return normalised(dataloader.batches(folder, {IMAGE: "byte", LABEL: "int"}, collate, BATCH, WINDOW))


DATA = Data("photos", write)
SYSTEMS = {
    "feedline": feedline,
    "tf.data tutorial": tf_tutorial,
    "tf.data tuned": tf_tuned,
    "DALI": dali,
    "tfrecord DataLoader": dataloader,
}
WORKLOADS = {
    name: Workload(
        DATA, {system: partial(batches, antialias=antialias) for system, batches in SYSTEMS.items()}
    )
    for name, antialias in (("photos", False), ("photos-antialias", True))
}
WORKLOADS["photos-cached"] = Workload(
    DATA,
    {
        "feedline": partial(feedline, antialias=True, cached=True),
        "feedline uncached": partial(feedline, antialias=True),
    },
)
