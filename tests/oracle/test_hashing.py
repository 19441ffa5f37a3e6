import numpy as np
import pytest

import feedline as fl


@pytest.mark.parametrize("buckets", [1, 1000, 2**63 - 1])
def test_strings_of_every_length_hash_as_in_tensorflow(tf, buckets):
    rng = np.random.default_rng(0)
    strings = [rng.bytes(length) for length in [*range(300), 1024, 1025, 5000] for _ in range(3)]
    expected = tf.strings.to_hash_bucket_fast(strings, buckets)
    np.testing.assert_array_equal(fl.hash_bucket(strings, buckets), expected)


def test_integers_hash_as_in_keras(tf):
    numbers = np.array([0, 7, -7, 10, 123456789, 2**63 - 1, -(2**63)])
    expected = tf.keras.layers.Hashing(100_003)(numbers)
    np.testing.assert_array_equal(fl.hash_bucket(numbers, 100_003), expected)
