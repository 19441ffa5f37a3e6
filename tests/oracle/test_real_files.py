"""Files from many writers open with no options, and equal TensorFlow's reading."""

import csv

import numpy as np
import pytest

import feedline as fl
from feedline.core import tree


def manifest(shared, *kinds):
    with (shared / "MANIFEST.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["kind"] in kinds]
    assert rows
    return [(shared / row["file"], row["compression"].replace("none", "")) for row in rows]


def payloads(tf, paths, compression=""):
    return list(tf.data.TFRecordDataset(list(map(str, paths)), compression).as_numpy_iterator())


def values(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def flat(value):
    return np.asarray(value).reshape(-1).tolist()


def test_examples_and_sequence_examples(tf, shared):
    for path, compression in manifest(shared, "Example", "SequenceExample"):
        for found, payload in zip(fl.read_tfrecords(path), payloads(tf, [path], compression), strict=True):
            record = tf.train.SequenceExample.FromString(payload)
            features, lists = record.context.feature, record.feature_lists.feature_list
            assert found.keys() >= {*features, *lists}
            for key, value in found.items():
                if key in lists:
                    assert list(map(flat, value)) == list(map(values, lists[key].feature)), (path, key)
                else:
                    assert flat(value) == values(features[key]), (path, key)


def test_other_payloads(tf, shared):
    for path, compression in manifest(shared, "other"):
        wanted = payloads(tf, [path], compression)
        assert [payload.item() for payload in fl.read_records(path)] == wanted
        if wanted:
            with pytest.raises(fl.DataError, match="read_records"):
                fl.read_tfrecords(path)


def decoded(tf, stored, like):
    """What TensorFlow makes of a feature's values, given the array that we made of them."""
    if like.dtype == object or not stored or not isinstance(stored[0], bytes):
        return np.array(stored, like.dtype)
    if tf.io.is_jpeg(stored[0]):
        return np.stack(
            [tf.io.decode_jpeg(each, like.shape[-1], dct_method="INTEGER_ACCURATE") for each in stored]
        )
    if stored[0].startswith(b"\x89PNG"):
        return np.stack([tf.io.decode_png(each, like.shape[-1]) for each in stored])
    return tf.io.decode_raw(stored, like.dtype).numpy()


@pytest.mark.parametrize(
    ("name", "split", "specs"),
    [
        ("mnist", "test", {"image": "uint8[28, 28, 1]", "label": "int64[]"}),
        ("squad", "validation", {"answers/text": "bytes[?]", "id": "bytes[]"}),
        ("cifar_generated", "train", {"image": "uint8[32, 32, 3]", "id": "bytes[]"}),
        ("cifar_generated", "test", {"label": "int64[]"}),
        (
            "nested_generated",
            "train",
            {
                "steps/observation/image": "uint8[steps, 64, 64, 3]",
                "steps/target_pose": "float64[steps, 2]",
                "meta/episode_id": "int32[]",
            },
        ),
    ],
)
def test_tfds_folders(tf, shared, name, split, specs):
    folder = shared / "tfds" / name
    ds = fl.read_tfds(folder, split)
    names = tree.names(ds.spec)
    assert {key: tree.leaves(ds.spec)[names.index(key)] for key in specs} == specs
    for found, payload in zip(ds, payloads(tf, sorted(folder.glob(f"*-{split}.*"))), strict=True):
        features = tf.train.Example.FromString(payload).features.feature
        assert set(names) == set(features)
        for key, value in zip(names, tree.leaves(found), strict=True):
            assert flat(value) == flat(decoded(tf, values(features[key]), value)), key


def test_class_names(shared):
    assert fl.read_tfds(shared / "tfds" / "cifar_generated", "train[:80%]").class_names[:2] == [
        "airplane",
        "automobile",
    ]


def test_a_folder_with_only_metadata(shared):
    ds = fl.read_tfds(shared / "tfds" / "bridge_metadata_only", "train")
    assert ds.spec["steps"]["observation"]["image_0"] == "uint8[steps, 64, 64, 3]"
    with pytest.raises(fl.DataError, match=r"missing: 'bridge_dataset-train\.tfrecord-00000-of-"):
        ds.first()
