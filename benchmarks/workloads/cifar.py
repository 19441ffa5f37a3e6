"""50,000 images of 3,072 bytes: pad to 40, crop to 32, flip, to float32. Batches of 128, 1 and 8."""

from functools import partial

import numpy as np

from benchmarks.workload import Data, Workload, shards


def write(folder):
    from benchmarks.peers import tfdata

    rng = np.random.default_rng(0)
    tfdata.write_shards(folder, lambda number: {"image": rng.bytes(3072), "label": number % 10}, 50_000)


def feedline(folder, batch_size):
    import feedline as fl

    def augment(example):
        image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
        image = fl.image.random_crop(fl.image.crop_or_pad(image, 40, 40), 32, 32)
        return {"image": fl.image.random_flip(image).astype("float32") / 255, "label": example["label"]}

    return fl.read_tfrecords(shards(folder)).shuffle().repeat().map(augment).batch(batch_size)


def tf_features():
    import tensorflow as tf

    return {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}


def tf_tutorial(folder, batch_size):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    def augment(record):
        example = tf.io.parse_single_example(record, tf_features())
        image = tf.transpose(tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [3, 32, 32]), [1, 2, 0])
        image = tf.image.random_crop(tf.image.resize_with_crop_or_pad(image, 40, 40), [32, 32, 3])
        return example | {"image": tf.cast(tf.image.random_flip_left_right(image), tf.float32) / 255}

    return tfdata.tutorial(folder, augment).batch(batch_size).prefetch(tf.data.AUTOTUNE)


def tf_tuned(folder, batch_size):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    # Two gathers under XLA beat the same without it, one flat gather, slices and `crop_and_resize`.
    @tfdata.compiled
    def crop_and_flip(images):
        top, left = tf.unstack(tf.random.uniform([2, 128, 1], 0, 9, tf.int32))
        columns = left + tf.where(tf.random.uniform([128, 1]) < 0.5, tf.range(32), 31 - tf.range(32))
        images = tf.pad(tf.reshape(images, [128, 3, 32, 32]), [[0, 0], [0, 0], [4, 4], [4, 4]])
        images = tf.gather(images, top + tf.range(32), axis=2, batch_dims=1)
        images = tf.gather(tf.transpose(images, [0, 3, 2, 1]), columns, axis=1, batch_dims=1)
        return tf.cast(tf.transpose(images, [0, 2, 1, 3]), tf.float32) / 255

    def augment(records):
        batch = tf.io.parse_example(records, tf_features())
        return batch | {"image": crop_and_flip(tf.io.decode_raw(batch["image"], tf.uint8))}

    ds = tfdata.by_batch(folder, lambda ds: ds.map(augment), 128)
    return ds if batch_size == 128 else ds.rebatch(batch_size, drop_remainder=True)


def dali(folder, batch_size):
    from nvidia.dali import fn, tfrecord, types

    from benchmarks.peers import dali

    def augment(example):
        image = fn.reshape(example["image"], shape=[3, 32, 32], layout="CHW")
        corner = fn.random.uniform(values=list(range(-4, 5)), shape=[2], dtype=types.INT32)
        image = fn.slice(image, start=corner, shape=[32, 32], axis_names="HW", out_of_bounds_policy="pad")
        image = fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), std=255, output_layout="HWC")
        return {"image": image, "label": example["label"]}

    features = {
        "image": tfrecord.FixedLenFeature([], tfrecord.string, ""),
        "label": tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }
    return dali.batches(folder, features, augment, batch_size)


def dataloader(folder, batch_size):
    import torch

    from benchmarks.peers import dataloader

    def augment(examples):
        count = len(examples)
        padded = np.zeros((count, 3, 40, 40), np.uint8)
        pixels = np.frombuffer(b"".join(example["image"] for example in examples), np.uint8)
        padded[..., 4:36, 4:36] = pixels.reshape(count, 3, 32, 32)
        images = np.empty((count, 32, 32, 3), np.uint8)
        for row, (top, left, flip) in enumerate(np.random.randint(0, (9, 9, 2), (count, 3)).tolist()):
            crop = padded[row, :, top : top + 32, left : left + 32]
            images[row] = (crop[..., ::-1] if flip else crop).transpose(1, 2, 0)
        labels = np.concatenate([example["label"] for example in examples])
        return {"image": torch.from_numpy(images), "label": labels}

    # Workers send uint8, which is a quarter of the bytes.
    for batch in dataloader.batches(folder, {"image": "byte", "label": "int"}, augment, batch_size):
        yield batch | {"image": batch["image"].numpy() / np.float32(255)}


def workload(batch_size, systems):
    systems = {name: partial(system, batch_size=batch_size) for name, system in systems.items()}
    return Workload(Data("cifar", write), systems)


WITH_TF = {"feedline": feedline, "tf.data tutorial": tf_tutorial, "tf.data tuned": tf_tuned}
WORKLOADS = {
    "cifar": workload(128, WITH_TF | {"DALI": dali, "tfrecord DataLoader": dataloader}),
    "cifar-batch-1": workload(1, WITH_TF),
    "cifar-batch-8": workload(8, WITH_TF),
}
