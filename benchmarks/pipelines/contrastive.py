import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.contrastive import SIZE


def sometimes(p, change, image):
    return tf.cond(tf.random.uniform([]) < p, lambda: change(image), lambda: image)


@tfdata.compiled
def jitter(image):
    image = tf.image.random_contrast(tf.image.random_brightness(image, 0.4), 0.6, 1.4)
    image = tf.image.random_saturation(tf.clip_by_value(image, 0, 1), 0.6, 1.4)
    return tf.image.random_hue(image, 0.1)


@tfdata.compiled
def grey(image):
    return tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(image))


def blur(image):  # XLA makes this one slower.
    weights = tf.nn.softmax(-0.5 * (tf.range(-6.0, 7.0) / tf.random.uniform([], 0.1, 2)) ** 2)
    weights = tf.tile(weights[:, None], [1, 3])
    images = tf.pad(image, [[6, 6], [6, 6], [0, 0]], "REFLECT")[None]
    for shape in ([13, 1, 3, 1], [1, 13, 3, 1]):
        images = tf.nn.depthwise_conv2d(images, tf.reshape(weights, shape), [1] * 4, "VALID")
    return images[0]


def view(image):
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.shape(image), tf.zeros([1, 0, 4]), min_object_covered=0, area_range=(0.08, 1),
        max_attempts=10, use_image_if_no_bounding_boxes=True,
    )  # fmt: skip
    image = tf.ensure_shape(tf.slice(image, corner, size), [None, None, 3])
    image = tf.image.resize(tf.image.random_flip_left_right(image), [SIZE, SIZE]) / 255
    return sometimes(0.5, blur, sometimes(0.2, grey, sometimes(0.8, jitter, image)))


def two_views(record):
    example = tf.io.parse_single_example(record, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})
    image = tf.io.decode_jpeg(example["image/encoded"], 3)
    return {"first": view(image), "second": view(image)}


def pipeline(folder, batch_size=32):
    return tfdata.by_record(folder, lambda ds: ds.map(two_views).batch(batch_size, drop_remainder=True))
