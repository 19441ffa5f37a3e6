import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.masked_lm import FIRST_WORD, IGNORED, LENGTH, MASK, VOCABULARY

FEATURES = dict.fromkeys(
    ["input_ids", "input_mask", "segment_ids"], tf.io.FixedLenFeature([LENGTH], tf.int64)
)
FEATURES["next_sentence_labels"] = tf.io.FixedLenFeature([], tf.int64)


@tfdata.compiled
def mask(batch):
    batch = {key: tf.cast(value, tf.int32) for key, value in batch.items()}
    ids = batch["input_ids"]
    draw = tf.where(ids >= FIRST_WORD, tf.random.uniform(ids.shape), 1.0)
    other = tf.random.uniform(ids.shape, FIRST_WORD, VOCABULARY, tf.int32)
    masked = tf.where(draw < 0.12, MASK, tf.where(draw < 0.135, other, ids))
    return batch | {"input_ids": masked, "labels": tf.where(draw < 0.15, ids, IGNORED)}


def pipeline(folder, batch_size=256):
    return tfdata.by_batch(
        folder, lambda ds: ds.map(lambda x: mask(tf.io.parse_example(x, FEATURES))), batch_size
    )
