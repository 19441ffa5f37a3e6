import numpy as np
import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.detection import CORNERS, MAX_BOXES, MEAN, SIZE, STD

FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    **dict.fromkeys(CORNERS, tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True)),
    "image/object/class/label": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "image/object/is_crowd": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
}


@tfdata.compiled
def finish(image, flipped):
    return (tf.where(flipped, image[:, ::-1], image) - np.float32(MEAN)) / np.float32(STD)


def pad(values, fill):
    values = values[:MAX_BOXES]
    widths = [[0, MAX_BOXES - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    return tf.pad(values, widths, constant_values=fill)


def augment(record):
    example = tf.io.parse_single_example(record, FEATURES)
    image = tf.io.decode_jpeg(example["image/encoded"], 3)
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    sides = tf.floor(sides * tf.random.uniform([], 0.5, 2) * SIZE / tf.reduce_max(sides))
    corner = tf.floor(tf.random.uniform([2]) * (tf.maximum(sides - SIZE, 0) + 1))
    top, left = tf.unstack(tf.cast(corner, tf.int32))
    image = tf.image.resize(image, tf.cast(sides, tf.int32))[top : top + SIZE, left : left + SIZE]
    image = tf.image.pad_to_bounding_box(image, 0, 0, SIZE, SIZE)

    boxes = tf.stack([example[key] for key in CORNERS], axis=-1)
    boxes = tf.clip_by_value((boxes * tf.tile(sides, [2]) - tf.tile(corner, [2])) / SIZE, 0, 1)
    keep = tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1) & (example["image/object/is_crowd"] == 0)
    flipped = tf.random.uniform([]) < 0.5
    boxes = tf.where(flipped, tf.gather(boxes, [0, 3, 2, 1], axis=1) * [1, -1, 1, -1] + [0, 1, 0, 1], boxes)
    return {
        "image": finish(image, flipped),
        "boxes": pad(boxes[keep], 0),
        "classes": pad(example["image/object/class/label"][keep], -1),
    }


def pipeline(folder, batch_size=16):
    return tfdata.by_record(folder, lambda ds: ds.map(augment).batch(batch_size, drop_remainder=True))
