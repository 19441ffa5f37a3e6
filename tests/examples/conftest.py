import importlib

import pytest


@pytest.fixture
def written(tmp_path):
    """`written(example, count)` gives a folder of that many of the example's records."""

    def write(example, count):
        example.write_records(tmp_path, count)
        return tmp_path

    return write


@pytest.fixture
def tf_version(tf):
    """The module that does an example's work in tf.data."""
    return lambda example: importlib.import_module(example.__name__.replace("examples", "benchmarks", 1))


@pytest.fixture
def tf_records(tf):
    """A folder's serialized records, read by TensorFlow in order."""
    return lambda folder: tf.stack(
        list(tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord-*")))))
    )
