"""The recipe on real images that TensorFlow wrote."""

import numpy as np
import pytest

from feedline.recipes import cifar10


@pytest.mark.parametrize("data_format", cifar10.DATA_FORMATS)
@pytest.mark.parametrize(("dtype", "div255"), [("float32", True), ("uint8", False)])
def test_it_equals_the_tf_data_pipeline(shared, tf, data_format, dtype, div255):
    def parse(record):
        features = {
            "image": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        }
        example = tf.io.parse_single_example(record, features)
        image = tf.cast(tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [3, 32, 32]), dtype)
        image = image if data_format == "channels_first" else tf.transpose(image, [1, 2, 0])
        return image / 255 if div255 else image, tf.cast(example["label"], tf.int32)

    theirs = (
        tf.data.TFRecordDataset(str(shared / "cifar10" / "test.tfrecords")).map(parse).repeat(2).batch(128)
    )
    options = {"data_format": data_format, "dtype": dtype, "div255": div255}
    ours = cifar10.load(shared / "cifar10", "test", 128, epochs=2, shuffle=False, **options)
    for mine, expected in zip(ours, theirs.as_numpy_iterator(), strict=True):
        for a, b in zip(mine, expected, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.slow
def test_augmented_images_are_the_162_crops_and_flips_evenly(shared):
    options = {"shuffle": False, "data_format": "channels_last", "div255": False, "dtype": "uint8"}
    sources, _ = cifar10.load(shared / "cifar10", "train", 4000, **options).first()
    batches = cifar10.load(shared / "cifar10", "train", 4000, augment=True, epochs=2, **options)
    padded, counts = np.pad(sources, [(0, 0), (4, 4), (4, 4), (0, 0)]), 0
    crops = [
        padded[:, y : y + 32, x : x + 32][:, :, ::s] for y in range(9) for x in range(9) for s in (1, -1)
    ]
    for images, _ in batches:
        matches = np.array([(crop == images).all(axis=(1, 2, 3)) for crop in crops])
        assert matches.any(axis=0).all()
        counts += np.bincount(matches.argmax(axis=0), minlength=162)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 222  # 161 degrees of freedom, p = 0.001.


def test_the_spec_is_known_and_wrong_arguments_are_refused(shared):
    assert str(cifar10.load(shared / "cifar10", "train", 128).spec) == "(float32[128, 3, 32, 32], int32[128])"
    with pytest.raises(ValueError, match="train, validation, test, train_all"):
        cifar10.load(shared / "cifar10", "eval", 128)
    with pytest.raises(ValueError, match="channels_first, channels_last"):
        cifar10.load(shared / "cifar10", "test", 128, data_format="NCHW")
