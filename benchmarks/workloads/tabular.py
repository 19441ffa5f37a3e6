"""409,600 rows of a label, 13 floats and 26 integers, as 3 features or as 40 scalars. Batches of 4,096."""

from functools import partial

import numpy as np

from benchmarks.workload import Data, Workload, shards

RECORDS, BATCH = 409_600, 4096


def packed(records):
    rng = np.random.default_rng(0)
    return {
        "label": rng.integers(0, 2, records),
        "dense": rng.random((records, 13), np.float32),
        "sparse": rng.integers(0, 10_000_000, (records, 26)),
    }


def scalars(records):
    columns = packed(records)
    return {"label": columns["label"]} | {
        f"{key}_{number}": column
        for key in ("dense", "sparse")
        for number, column in enumerate(columns[key].T)
    }


def row(columns, number):
    return {
        key: column[number] if column.ndim > 1 else column.item(number) for key, column in columns.items()
    }


def write(folder, layout):
    from benchmarks.peers import tfdata

    tfdata.write_shards(folder, partial(row, layout(RECORDS)), RECORDS)


def feedline(folder, layout):
    import feedline as fl

    return fl.read_tfrecords(shards(folder)).shuffle().repeat().batch(BATCH)


def tf_features(layout):
    import tensorflow as tf

    return {
        key: tf.io.FixedLenFeature(like.shape[1:], tf.as_dtype(like.dtype)) for key, like in layout(0).items()
    }


def tf_tutorial(folder, layout):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    ds = tfdata.tutorial(folder, lambda record: tf.io.parse_single_example(record, tf_features(layout)))
    return ds.batch(BATCH).prefetch(tf.data.AUTOTUNE)


def tf_tuned(folder, layout):
    import tensorflow as tf

    from benchmarks.peers import tfdata

    return tfdata.by_batch(
        folder, lambda ds: ds.map(lambda x: tf.io.parse_example(x, tf_features(layout))), BATCH
    )


def dali(folder, layout):
    from nvidia.dali import tfrecord

    from benchmarks.peers import dali

    kinds = {"i": (tfrecord.int64, 0), "f": (tfrecord.float32, 0.0)}
    features = {
        key: tfrecord.FixedLenFeature(list(like.shape[1:]), *kinds[like.dtype.kind])
        for key, like in layout(0).items()
    }
    return dali.batches(folder, features, dict, BATCH)


def dataloader(folder, layout):
    from benchmarks.peers import dataloader

    shapes = {key: (-1, *like.shape[1:]) for key, like in layout(0).items()}

    def collate(examples):
        return {
            key: np.concatenate([e[key] for e in examples]).reshape(shape) for key, shape in shapes.items()
        }

    return dataloader.batches(folder, list(shapes), collate, BATCH)


SYSTEMS = {
    "feedline": feedline,
    "tf.data tutorial": tf_tutorial,
    "tf.data tuned": tf_tuned,
    "DALI": dali,
    "tfrecord DataLoader": dataloader,
}
WORKLOADS = {
    name: Workload(
        Data(name, partial(write, layout=layout)),
        {system: partial(batches, layout=layout) for system, batches in SYSTEMS.items()},
    )
    for name, layout in (("tabular", packed), ("tabular-scalars", scalars))
}
