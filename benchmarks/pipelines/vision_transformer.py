import math

import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.vision_transformer import CLASSES, SIZE

LEVEL = 9 / 30
FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
}


@tfdata.compiled
def warp(image, a=1.0, b=0.0, c=0.0, d=0.0, e=1.0, f=0.0):
    """A gather, which under XLA beats `ImageProjectiveTransformV3` several times over."""
    x, y = tf.range(float(SIZE))[None], tf.range(float(SIZE))[:, None]
    column, row = (tf.cast(tf.floor(at + 0.5), tf.int32) for at in (a * x + b * y + c, d * x + e * y + f))
    inside = (tf.minimum(row, column) >= 0) & (tf.maximum(row, column) < SIZE)
    pixels = tf.gather(tf.reshape(image, [-1, 3]), tf.where(inside, row * SIZE + column, 0))
    return tf.where(inside[..., None], pixels, tf.zeros([], tf.uint8))


def rotate(image, angle):
    cos, sin, mid = tf.cos(angle), tf.sin(angle), (SIZE - 1) / 2
    return warp(image, cos, -sin, mid * (1 - cos + sin), sin, cos, mid * (1 - sin - cos))


def enhancer(plain):
    """A blend of an image with `plain(image)`, as in Pillow's ImageEnhance."""

    @tfdata.compiled
    def enhance(image, factor):
        image = tf.cast(image, tf.float32)
        return tf.saturate_cast(plain(image) * (1 - factor) + image * factor, tf.uint8)

    return enhance


def grey(image):
    return 0.299 * image[..., :1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:]


def smooth(image):
    box = sum(image[y : y + SIZE - 2, x : x + SIZE - 2] for y in range(3) for x in range(3))
    inner = image[1:-1, 1:-1]
    return image + tf.pad((box + 4 * inner) / 13 - inner, [[1, 1], [1, 1], [0, 0]])


@tfdata.compiled
def autocontrast(image):
    image = tf.cast(image, tf.float32)
    low, high = tf.reduce_min(tf.reduce_min(image, 0), 0), tf.reduce_max(tf.reduce_max(image, 0), 0)
    return tf.saturate_cast(tf.where(high > low, (image - low) * (255 / (high - low)), image), tf.uint8)


@tfdata.compiled
def solarize(image):
    return tf.where(image < math.ceil(255 * (1 - LEVEL)), image, ~image)


def equalize(image):
    index = tf.reshape(tf.cast(image, tf.int32), [SIZE, -1]) + tf.tile([0, 256, 512], [SIZE])
    counts = tf.reshape(tf.raw_ops.Bincount(arr=index, size=768, weights=tf.zeros([0], tf.int32)), [3, 256])
    below = tf.cumsum(counts, axis=1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), axis=1, keepdims=True) // 255
    table = tf.where(step > 0, (below + step // 2) // tf.maximum(step, 1), tf.range(256))
    return tf.reshape(tf.gather(tf.reshape(tf.saturate_cast(table, tf.uint8), [-1]), index), image.shape)


def random_transform(image):
    signed = tf.where(tf.random.uniform([]) < 0.5, LEVEL, -LEVEL)
    shift, factor = signed * 150 / 331 * SIZE, 1 + 0.9 * signed
    plains = [tf.zeros_like, grey, lambda x: tf.reduce_mean(grey(x)), smooth]
    transforms = [
        lambda: warp(image, b=0.3 * signed),
        lambda: warp(image, d=0.3 * signed),
        lambda: warp(image, c=shift),
        lambda: warp(image, f=shift),
        lambda: rotate(image, math.radians(30) * signed),
        *(lambda plain=plain: enhancer(plain)(image, factor) for plain in plains),
        lambda: image & (256 - 2 ** round(4 * LEVEL)),
        lambda: solarize(image),
        lambda: autocontrast(image),
        lambda: equalize(image),
        lambda: image,
    ]
    return tf.ensure_shape(tf.switch_case(tf.random.uniform([], 0, 14, tf.int32), transforms), image.shape)


def augment(record):
    example = tf.io.parse_single_example(record, FEATURES)
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(example["image/encoded"]), tf.zeros([1, 0, 4]), min_object_covered=0,
        area_range=(0.08, 1), max_attempts=10, use_image_if_no_bounding_boxes=True,
    )  # fmt: skip
    image = tf.io.decode_and_crop_jpeg(example["image/encoded"], tf.concat([corner[:2], size[:2]], 0), 3)
    image = tf.image.random_flip_left_right(tf.cast(tf.image.resize(image, [SIZE, SIZE]), tf.uint8))
    return random_transform(random_transform(image)), example["image/class/label"]


@tfdata.compiled
def blend(values, share):
    values = tf.cast(values, tf.float32)
    return share * values + (1 - share) * tf.concat([values[-1:], values[:-1]], 0)


def mixup(images, labels):
    own, other = tf.unstack(tf.random.gamma([2], 0.2))
    share = own / (own + other)
    images = tfdata.compiled(lambda x, share: blend(x, share) / 127.5 - 1)(images, share)
    return {"image": images, "label": blend(tf.one_hot(labels, CLASSES), share)}


def pipeline(folder, batch_size=64):
    return tfdata.by_record(
        folder, lambda ds: ds.map(augment).batch(batch_size, drop_remainder=True).map(mixup)
    )
