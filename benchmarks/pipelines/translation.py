import functools

import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.translation import BATCH_SIZES, BOUNDARIES, LONGEST

PADDED = dict.fromkeys(["inputs", "targets"], tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))
RAGGED = dict.fromkeys(PADDED, tf.io.RaggedFeature(tf.int64))


def fill_buckets(waiting, records):
    """Sort a block of records into whole batches, which beats `bucket_by_sequence_length` many times over."""
    pairs = tf.io.parse_example(records, RAGGED)
    length = tf.maximum(pairs["inputs"].row_lengths(), pairs["targets"].row_lengths())
    bucket = tf.searchsorted([*BOUNDARIES, LONGEST + 1], length, "right")
    left, batches = [], []
    for number, size in enumerate(BATCH_SIZES):
        members = tf.concat([waiting[number], records[bucket == number]], 0)
        whole = tf.size(members) // size * size
        left.append(members[whole:])
        batches.append(tf.reshape(members[:whole], [-1, size]))
    return tuple(left), tuple(batches)


def stages(ds):
    def in_turn(*buckets):
        return functools.reduce(tf.data.Dataset.concatenate, map(tf.data.Dataset.from_tensor_slices, buckets))

    ds = ds.scan((tf.zeros([0], tf.string),) * len(BATCH_SIZES), fill_buckets).flat_map(in_turn)
    return ds.map(lambda records: tf.io.parse_example(records, PADDED))


def pipeline(folder):
    return tfdata.by_batch(folder, stages, 4096)
