"""Centring and standardising images, against TensorFlow."""

import itertools

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, mapped

RNG = np.random.default_rng(0)
IMAGES = [RNG.integers(0, 256, (*size, 3), np.uint8) for size in itertools.product([1, 4, 7, 8], [3, 6, 41])]


@pytest.mark.parametrize("size", [(5, 6), (6, 5), (7, 40)])
def test_crop_or_pad(tf, size):
    def theirs(image):
        return tf.image.resize_with_crop_or_pad(image, *size).numpy()

    assert_like_numpy(lambda image: fl.image.crop_or_pad(image, *size), "uint8[h, w, 3]", IMAGES, theirs)
    for image in IMAGES:
        np.testing.assert_array_equal(fl.image.crop_or_pad(image, *size), theirs(image))


def test_standardize(tf):
    images = [*IMAGES, np.full((4, 4, 3), 9, np.uint8)]
    for ours, image in zip(mapped(fl.image.standardize, "uint8[h, w, 3]", images), images, strict=True):
        np.testing.assert_allclose(ours, tf.image.per_image_standardization(image), atol=1e-5, strict=True)
    frames = RNG.normal(5, 2, (3, 9, 9, 1)).astype("float32")
    np.testing.assert_allclose(
        fl.image.standardize(frames), tf.image.per_image_standardization(frames), atol=1e-5
    )
