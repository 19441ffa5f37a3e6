"""TensorFlow reads what we write, and we read what it writes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import feedline as fl
from feedline.formats.tfrecord import tensor_proto

VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    "float32": st.floats(width=32),
    "bytes": st.binary(max_size=200),
}
LISTS = {"int64": "int64_list", "float32": "float_list", "bytes": "bytes_list"}


@st.composite
def tables(draw):
    """Each feature's kind, and some records. A feature has one length, or any."""
    kinds = draw(
        st.dictionaries(st.text(max_size=20), st.sampled_from(list(VALUES)), min_size=1, max_size=10)
    )
    lists = {}
    for key, kind in kinds.items():
        length = draw(st.sampled_from([None, 0, 1, 1, 9]))
        lists[key] = st.lists(VALUES[kind], min_size=length or 0, max_size=20 if length is None else length)
    return kinds, draw(st.lists(st.fixed_dictionaries(lists), min_size=1, max_size=4))


def array(values, kind):
    return np.array(values, object if kind == "bytes" else kind)


@settings(max_examples=25)
@given(tables())
def test_we_read_what_tensorflow_writes(tf, tmp_path_factory, table):
    (kinds, records), path = table, str(tmp_path_factory.mktemp("tf") / "data")
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            features = {key: {LISTS[kinds[key]]: {"value": values}} for key, values in record.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    for features in (None, {key: f"{kind}[?]" for key, kind in kinds.items()}):
        for found, record in zip(fl.read_tfrecords(path, features), records, strict=True):
            assert found.keys() == record.keys()
            for key, values in record.items():
                np.testing.assert_array_equal(found[key].reshape(-1), array(values, kinds[key]), strict=True)


@settings(max_examples=25)
@given(tables(), st.sampled_from([None, "gzip", "zlib"]))
def test_tensorflow_reads_what_we_write(tf, tmp_path_factory, table, compression):
    (kinds, records), folder = table, tmp_path_factory.mktemp("ours")
    elements = [{key: array(values, kinds[key]) for key, values in record.items()} for record in records]
    fl.write_tfrecords(folder / "data", elements, shards=2, compression=compression)
    payloads = tf.data.TFRecordDataset(
        sorted(tf.io.gfile.glob(f"{folder}/data*")), (compression or "").upper()
    )
    features = {
        key: tf.io.VarLenFeature("string" if kind == "bytes" else kind) for key, kind in kinds.items()
    }
    for payload, element in zip(payloads, elements, strict=True):
        assert tf.train.Example.FromString(payload.numpy()).features.feature.keys() == element.keys()
        for key, found in tf.io.parse_single_example(payload, features).items():
            np.testing.assert_array_equal(found.values.numpy(), element[key], strict=True)


def test_tensorflow_reads_other_dtypes_as_the_nearest_list(tf, tmp_path):
    element = {"image": np.arange(6, dtype="uint8").reshape(2, 3), "ok": True, "x": 0.1, "meta": {"id": "a"}}
    (payload,) = tf.data.TFRecordDataset(fl.write_tfrecords(tmp_path / "data", [element]))
    fixed = tf.io.FixedLenFeature
    features = {
        "image": fixed([2, 3], "int64"),
        "ok": fixed([], "int64"),
        "x": fixed([], "float32"),
        "meta/id": fixed([], "string"),
    }
    found = {
        key: np.asarray(value).tolist()
        for key, value in tf.io.parse_single_example(payload, features).items()
    }
    assert found == {"image": [[0, 1, 2], [3, 4, 5]], "ok": 1, "x": float(np.float32(0.1)), "meta/id": b"a"}


NUMBERS = (
    hnp.boolean_dtypes() | hnp.integer_dtypes(endianness="=") | hnp.unsigned_integer_dtypes(endianness="=")
)
NUMBERS |= hnp.floating_dtypes(endianness="=") | hnp.complex_number_dtypes(endianness="=")
SHAPES = hnp.array_shapes(min_dims=0, min_side=0, max_side=4)


@given(hnp.arrays(NUMBERS, SHAPES) | hnp.arrays(object, SHAPES, elements=st.binary(max_size=5)))
def test_serialized_tensors(tf, value):
    spec = fl.Spec(value.dtype, value.shape)
    for payload in (tf.io.serialize_tensor(value).numpy(), tf.make_tensor_proto(value).SerializeToString()):
        assert tensor_proto.describe(payload) == spec
        found = fl.parse_tensor(payload, fl.Spec(value.dtype, [None] * value.ndim))
        np.testing.assert_array_equal(found, value, strict=True)


def test_tensors_that_repeat_a_value_and_bfloat16(tf):
    repeated = tf.make_tensor_proto([1, 2], "int16", shape=[2, 2]).SerializeToString()
    assert (
        fl.parse_tensor(repeated, "int16").tolist() == tf.io.parse_tensor(repeated, "int16").numpy().tolist()
    )
    half = tf.io.serialize_tensor(tf.constant([1.5, -3], "bfloat16")).numpy()
    assert fl.parse_tensor(half, "float32[2]").tolist() == [1.5, -3]


def test_tensors_inside_a_pipeline(tf):
    values = [np.ones((n, 2), "float32") * n for n in range(4)]
    payloads = fl.from_arrays(np.array([tf.io.serialize_tensor(value).numpy() for value in values], object))
    ds = payloads.map(lambda payload: fl.parse_tensor(payload, "float32[n, 2]"))
    assert (ds.spec, [each.tolist() for each in ds]) == (
        "float32[n, 2]",
        [value.tolist() for value in values],
    )
    with pytest.raises(fl.ShapeError, match="needs a spec"):
        payloads.map(lambda payload: fl.parse_tensor(payload, "float32"))
