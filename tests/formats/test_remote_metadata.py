"""The metadata beside records is found, and checked, behind a URL as it is on disk."""

import uuid

import fsspec
import numpy as np
import pytest

import feedline as fl
from tests.formats.protos import ints
from tests.formats.test_tfds import group, prepared, tensor

ELEMENTS = [{"x": np.full((2, 3), n, "uint8"), "meta": {"score": n / 3}} for n in range(6)]
SPEC = {"x": "uint8[2, 3]", "meta": {"score": "float64[]"}}
MEMORY = fsspec.filesystem("memory")


@pytest.fixture
def upload():
    """Copies a local folder, hidden files too, and gives its URL."""
    url = f"memory://{uuid.uuid4().hex}/toy/1.0.0"

    def copy(folder):
        for path in folder.iterdir():
            MEMORY.pipe(f"{url}/{path.name}", path.read_bytes())
        return url

    yield copy
    MEMORY.rm(url, recursive=True)


@pytest.fixture
def written(tmp_path, upload):
    (folder := tmp_path / "written").mkdir()
    fl.write_tfrecords(folder / "data", ELEMENTS, shards=2)
    return upload(folder)


@pytest.fixture
def tfds(tmp_path, upload):
    (folder := tmp_path / "tfds").mkdir()
    features = group(x=tensor("int32", 2), label={"classLabel": {"numClasses": "2"}})
    records = [{"x": ints(n, -n), "label": ints(n % 2)} for n in range(6)]
    (prepared(folder, features, {"train": [records[:4], records[4:]]}) / "label.labels.txt").write_text(
        "no\nyes\n"
    )
    return upload(folder)


@pytest.mark.parametrize("ending", ["", "/", "/data*", "/data@2"])
def test_dtypes_shapes_and_nesting_come_back(written, ending):
    ds = fl.read_tfrecords(written + ending)
    assert ds.spec == SPEC
    np.testing.assert_equal(list(ds), ELEMENTS)


def test_a_replaced_shard_is_noticed(written, caplog):
    shard = f"{written}/data-00001-of-00002"
    MEMORY.pipe(shard, MEMORY.cat(shard) * 2)
    assert fl.read_tfrecords(written).spec["x"] == "int64[6]"
    assert "is not the file that its metadata describes" in caplog.text


def test_absent_metadata_means_inference_and_damaged_metadata_is_named(written):
    sidecar = f"{written}/.data.feedline.json"
    MEMORY.pipe(sidecar, b"{")
    with pytest.raises(fl.DataError, match="metadata beside these records is damaged") as caught:
        fl.read_tfrecords(f"{written}/data@2")
    assert caught.value.path == sidecar
    MEMORY.rm(sidecar)
    assert fl.read_tfrecords(written).spec["x"] == "int64[6]"


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_tfds_folder(tfds, ending):
    ds = fl.read_tfds(tfds + ending, "train[3:5]")
    assert (ds.spec, ds.class_names) == ({"x": "int32[2]", "label": "int64[]"}, ["no", "yes"])
    assert [each["x"].tolist() for each in ds] == [[3, -3], [4, -4]]
    assert sorted(each["x"][0] for each in fl.read_tfds(tfds + ending, "train").shuffle()) == list(range(6))


def test_a_missing_tfds_shard_is_named(tfds):
    MEMORY.rm(f"{tfds}/toy-train.tfrecord-00001-of-00002")
    assert len(list(fl.read_tfds(tfds, "train[:4]"))) == 4
    with pytest.raises(fl.DataError, match=r"1 of 2 shards is missing: 'toy-train\.tfrecord-00001"):
        fl.read_tfds(tfds, "train").first()


def test_a_wrong_tfds_folder_is_told_from_its_parent(tfds):
    with pytest.raises(fl.DataError, match=r"Pass the folder of one version: 'memory://.*/toy/1\.0\.0'"):
        fl.read_tfds(tfds.removesuffix("/1.0.0"), "train")
    with pytest.raises(fl.DataError, match="no such folder"):
        fl.read_tfds(f"{tfds}/none", "train")
