import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.video import CLASSES, FRAMES, WIDTHS

CONTEXT = {"labels": tf.io.VarLenFeature(tf.int64)}
LISTS = dict.fromkeys(WIDTHS, tf.io.FixedLenSequenceFeature([], tf.string))


@tfdata.compiled
def dequantise(quantised, frames):
    values = tf.cast(quantised, tf.float32) * (4 / 255) + (4 / 512 - 2)
    return tf.where(tf.sequence_mask(frames, FRAMES)[..., None], values, 0)


def prepare(records):
    context, lists, lengths = tf.io.parse_sequence_example(records, CONTEXT, LISTS)
    frames, labels = tf.minimum(lengths["rgb"], FRAMES), context["labels"]
    ones = tf.stack([labels.indices[:, 0], labels.values], axis=1)
    batch = {"frames": frames, "labels": tf.scatter_nd(ones, tf.ones([len(ones)]), [len(records), CLASSES])}
    for key, width in WIDTHS.items():
        strings = lists[key][:, :FRAMES]
        strings = tf.pad(strings, [[0, 0], [0, FRAMES - tf.shape(strings)[1]]], constant_values=b"")
        batch[key] = dequantise(tf.io.decode_raw(strings, tf.uint8, fixed_length=width), frames)
    return batch


def pipeline(folder, batch_size=32):
    return tfdata.by_record(folder, lambda ds: ds.batch(batch_size, drop_remainder=True).map(prepare))
