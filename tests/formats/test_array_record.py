"""What is ArrayRecord's own. The rest is in the conformance suite."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.formats import protos
from tests.formats.cases.array_record import examples, library, write_array_record
from tests.formats.records.support import cached
from tests.formats.test_conformance import plain, stored

pytestmark = pytest.mark.usefixtures("cache")


@pytest.mark.parametrize("store", ["local", "remote"])
def test_real_files(shared, store):
    c4, digits = (shared / "formats" / "array_record" / name for name in ("c4", "digits"))
    expected = [each for path in sorted(c4.glob("*-of-*")) for each in examples(path)]
    assert list(map(plain, fl.read(stored(c4, store)))) == expected and len(expected) == 200
    readers = [library().ArrayRecordReader(str(path)) for path in sorted(digits.iterdir())]
    assert list(fl.read_records(stored(digits, store))) == [each for r in readers for each in r.read_all()]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "group_size:1,snappy",
        "group_size:7,brotli",
        "group_size:1,pad_to_block_boundary:true",
        "group_size:3,transpose",
    ],
)
def test_each_way_of_writing(options, tmp_path):
    rng = np.random.default_rng(0)
    payloads = [rng.bytes(size) for size in [0, 70_000, *rng.integers(20_000, size=40)]]
    write_array_record(tmp_path / "a.array_record", payloads, options)
    write_array_record(tmp_path / "empty.array_record", [], options)
    for store in ("local", "remote"):
        ds = fl.read_records(stored(tmp_path, store))
        assert list(ds) == payloads and not cached("copy")
        assert list(ds.shuffle(seed=1)) == [payloads[n] for n in fl.range(42).shuffle(seed=1)]


def test_a_footer_that_spans_pages(tmp_path):
    payloads = [b"%d" % n for n in range(12_000)]
    write_array_record(tmp_path / "a.array_record", payloads, "group_size:1,uncompressed")
    assert list(fl.read_records(stored(tmp_path, "remote"))) == payloads and not cached("copy")


@pytest.mark.parametrize("kind", ["array_record", "parquet"])
def test_tfds_folders(kind, tmp_path):
    splits = [{"name": "train", "shardLengths": ["5", "5"]}]
    (tmp_path / "dataset_info.json").write_text(
        json.dumps({"name": "toy", "fileFormat": kind, "splits": splits})
    )
    for shard in range(2):
        path = tmp_path / f"toy-train.{kind}-0000{shard}-of-00002"
        payloads = [protos.example(x=protos.ints(5 * shard + n)) for n in range(5)]
        pq.write_table(pa.table({"data": payloads}), path) if kind == "parquet" else write_array_record(
            path, payloads
        )
    assert [each["x"] for each in fl.read_tfds(tmp_path, "train[3:7]+train[:1]")] == [3, 4, 5, 6, 0]
    features = {"featuresDict": {"features": {"x": {"tensor": {"dtype": "int32", "shape": {}}}}}}
    (tmp_path / "features.json").write_text(json.dumps(features))
    ds = fl.read_tfds(tmp_path, "train")
    assert ds.spec == {"x": "int32[]"} and sorted(each["x"] for each in ds.shuffle()) == list(range(10))


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    path = write_array_record(tmp_path / "a.array_record", [b"a"], "uncompressed")
    with pytest.raises(fl.DataError, match=r"fl\.read_array_record"):
        fl.read_tfrecords(path)
    whole = path.read_bytes()
    footer = whole.replace(b"group_size", b"GROUP_size")
    for data, message in [
        (whole[: 1 << 16], "was not closed"),
        (b"text", "not an ArrayRecord"),
        (footer, "footer is damaged"),
    ]:
        path.write_bytes(data)
        with pytest.raises(fl.DataError, match=message):
            list(fl.read_records(path))
    monkeypatch.setitem(sys.modules, "array_record.python", None)
    with pytest.raises(fl.FeedlineError, match=r"feedline\[array-record\]"):
        fl.read_array_record(path)
