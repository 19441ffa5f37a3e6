import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.clicks import BUCKETS, DENSE, SPARSE

FEATURES = {
    "label": tf.io.FixedLenFeature([], tf.int64),
    **dict.fromkeys(DENSE, tf.io.FixedLenFeature([], tf.float32, default_value=0)),
    **dict.fromkeys(SPARSE, tf.io.FixedLenFeature([], tf.string, default_value=b"")),
}


def encode(records):
    batch = tf.io.parse_example(records, FEATURES)
    dense = tf.math.log1p(tf.maximum(tf.stack([batch[key] for key in DENSE], 1), 0))
    sparse = tf.stack([tf.strings.to_hash_bucket_fast(batch[key], BUCKETS) for key in SPARSE], 1)
    return {"dense": dense, "sparse": sparse, "label": batch["label"]}


def pipeline(folder, batch_size=16_384):
    return tfdata.by_batch(folder, lambda ds: ds.map(encode), batch_size)
