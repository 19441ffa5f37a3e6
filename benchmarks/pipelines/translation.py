import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.translation import BATCH_SIZES, BOUNDARIES, LONGEST

PADDED = dict.fromkeys(["inputs", "targets"], tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))
RAGGED = dict.fromkeys(PADDED, tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64))


# Grouping the serialized records and parsing twice beats `filter` and `bucket_by_sequence_length`.
def with_buckets(records):
    pairs = tf.io.parse_example(records, RAGGED)
    length = tf.maximum(pairs["inputs"].row_lengths(), pairs["targets"].row_lengths())
    bucket = tf.searchsorted(tf.constant(BOUNDARIES, tf.int64), length, "right", tf.int64)
    return bucket[length <= LONGEST], records[length <= LONGEST]


def stages(ds):
    sizes = tf.constant(BATCH_SIZES, tf.int64)
    ds = ds.map(with_buckets).unbatch()
    ds = ds.group_by_window(
        lambda bucket, _: bucket, lambda bucket, group: group.batch(sizes[bucket]), None, lambda b: sizes[b]
    )
    return ds.map(lambda _, records: tf.io.parse_example(records, PADDED))


def pipeline(folder):
    return tfdata.tuned(folder, stages, 1024)
