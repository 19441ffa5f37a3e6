"""102,400 sequences of 16 to 512 ids below 50,000. Batches of 256, padded to the longest."""

import numpy as np

from benchmarks.workload import Data, Workload, shards

BATCH = 256


def write(folder):
    from benchmarks.peers import tfdata

    rng = np.random.default_rng(0)
    tfdata.write_shards(folder, lambda _: {"ids": rng.integers(0, 50_000, rng.integers(16, 513))}, 102_400)


def feedline(folder):
    import feedline as fl

    return fl.read_tfrecords(shards(folder)).shuffle().repeat().padded_batch(BATCH)


def tf_features():
    import tensorflow as tf

    # On a batch this pads as it parses, which beats `RaggedFeature` and `VarLenFeature`.
    return {"ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}


def tf_tutorial(folder):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    ds = tfdata.tutorial(folder, lambda record: tf.io.parse_single_example(record, tf_features()))
    return ds.padded_batch(BATCH).prefetch(tf.data.AUTOTUNE)


def tf_tuned(folder):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    return tfdata.by_batch(folder, lambda ds: ds.map(lambda x: tf.io.parse_example(x, tf_features())), BATCH)


def dali(folder):
    from nvidia.dali import fn, tfrecord

    from benchmarks.peers import dali

    features = {"ids": tfrecord.VarLenFeature(tfrecord.int64, 0)}
    return dali.batches(folder, features, lambda example: {"ids": fn.pad(example["ids"])}, BATCH)


def dataloader(folder):
    import torch

    from benchmarks.peers import dataloader

    def collate(examples):
        ids = np.zeros((len(examples), max(len(example["ids"]) for example in examples)), np.int64)
        for row, example in zip(ids, examples, strict=True):
            row[: len(example["ids"])] = example["ids"]
        return {"ids": torch.from_numpy(ids)}

    return dataloader.batches(folder, {"ids": "int"}, collate, BATCH)


SYSTEMS = {
    "feedline": feedline,
    "tf.data tutorial": tf_tutorial,
    "tf.data tuned": tf_tuned,
    "DALI": dali,
    "tfrecord DataLoader": dataloader,
}
WORKLOADS = {"tokens": Workload(Data("tokens", write), SYSTEMS, varying_axes=(1,))}
