import errno
import gzip
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.core import tree
from tests.formats.protos import example, floats, protobuf_reads, save

FIXTURES = Path(__file__).parents[1] / "fixtures"
DTYPES = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
NUMBERS = [{"x": number} for number in range(10)]


def assert_same(found, wanted):
    assert len(found) == len(wanted)
    for a, b in zip(found, wanted, strict=True):
        assert tree.names(a) == tree.names(b)
        for x, y in zip(tree.leaves(a), tree.leaves(b), strict=True):
            assert x.dtype == y.dtype
            if isinstance(y, fl.Ragged) or y.dtype == object:
                assert x.tolist() == y.tolist()
            else:
                assert (x.shape, x.tobytes()) == (y.shape, y.tobytes())


def numbers_in(files):
    return [int(element["x"]) for element in fl.read_tfrecords(files)]


def varied_elements():
    """What tests/fixtures/written-v1 holds."""
    return [
        {
            "label": np.uint8(n),
            "exact": np.float64(n) / 3,
            "grid": np.arange(n * (n + 1), dtype="int16").reshape(n, n + 1),
            "nested": {"name": np.array(b"\0" * n, object), "rows": fl.Ragged([[1] * n, [2]])},
        }
        for n in (2, 0, 3)
    ]


@pytest.mark.parametrize("as_dataset", [False, True])
def test_every_dtype_and_shape_comes_back_bit_for_bit(tmp_path, as_dataset):
    rng = np.random.default_rng(0)

    def random(dtype, shape):
        if dtype == "bool":
            return rng.random(shape) < 0.5
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        values = np.frombuffer(rng.bytes(size), dtype).reshape(shape)
        return np.where(np.isnan(values), values.dtype.type(np.inf if dtype[0] in "fc" else 0), values)

    def shapes(n):
        return {
            "scalar": (),
            "fixed": (2, 3),
            "list": (n,),
            "boxes": (n, 4),
            "late": (2, n),
            "any": (n, 3 - n),
            "none": (0, 2),
        }

    elements = [
        {d: {key: np.asarray(random(d, s)) for key, s in shapes(n).items()} for d in DTYPES}
        for n in (2, 0, 3, 1)
    ]
    texts = {
        "scalar": "",
        "fixed": "2, 3",
        "list": "?",
        "boxes": "?, 4",
        "late": "2, ?",
        "any": "?, ?",
        "none": "0, 2",
    }
    spec = {dtype: {key: f"{dtype}[{text}]" for key, text in texts.items()} for dtype in DTYPES}
    source = fl.from_sequence(elements, spec) if as_dataset else elements
    ds = fl.read_tfrecords(fl.write_tfrecords(tmp_path / "data", source))
    assert ds.spec == spec
    assert_same(list(ds), elements)


def test_strings_nesting_and_ragged_leaves_come_back(tmp_path):
    deep = fl.Ragged([fl.Ragged([[b"a"], [b"b", b""]]), fl.Ragged([[b"c\0"]])])
    elements = [(each, deep) for each in varied_elements()]
    path = fl.write_tfrecords(tmp_path / "first", elements)
    assert_same(list(fl.read_tfrecords(path)), elements)
    assert_same(
        list(fl.read_tfrecords(fl.write_tfrecords(tmp_path / "copy", fl.read_tfrecords(path)))), elements
    )


def test_a_file_of_the_first_version_still_opens():
    assert_same(list(fl.read_tfrecords(FIXTURES / "written-v1")), varied_elements())


def test_python_values_take_numpys_dtypes(tmp_path):
    elements = [
        {"n": 1, "x": 1, "text": "é", "ids": [], "flag": True, "big": 2**63, "words": ["a"], "never": []},
        {"n": -2, "x": 0.1, "text": b"\0", "ids": [4, 5], "flag": False, "big": 1, "words": [], "never": []},
    ]
    ds = fl.read_tfrecords(fl.write_tfrecords(tmp_path / "data", elements))
    assert ds.spec == {
        "n": "int64[]", "x": "float64[]", "text": "bytes[]", "ids": "int64[?]", "flag": "bool[]",
        "big": "uint64[]", "words": "bytes[?]", "never": "bytes[?]",
    }  # fmt: skip
    assert [(e["x"], e["text"].item(), e["ids"].tolist(), e["big"]) for e in ds] == [
        (1, "é".encode(), [], 2**63),
        (0.1, b"\0", [4, 5], 1),
    ]


def test_later_batches_may_widen_the_spec(tmp_path):
    def element(late):
        return {"ids": [7] * late, "grid": np.ones((2, 2 + late), "uint8"), "maybe": None if late else 1.5}

    ds = fl.read_tfrecords(fl.write_tfrecords(tmp_path / "data", (element(n == 5000) for n in range(5002))))
    assert ds.spec == {"ids": "int64[?]", "grid": "uint8[2, ?]", "maybe": "float64[?]"}
    found = [(e["ids"].tolist(), e["grid"].shape, e["maybe"].tolist()) for e in (ds[0], ds[5000], ds[5001])]
    assert found == [([], (2, 2), [1.5]), ([7], (2, 3), []), ([], (2, 2), [1.5])]


def test_none_leaves_the_key_out(tmp_path):
    pytest.importorskip("google.protobuf")
    path = fl.write_tfrecords(tmp_path / "data", [{"a": 1, "b": None}, {"a": None, "b": b"x"}])
    records = [protobuf_reads(payload.item())[0] for payload in fl.read_records(path)]
    assert records == [{"a": ("int64", [1])}, {"b": ("bytes", [b"x"])}]


def test_feature_lists(tmp_path):
    pytest.importorskip("google.protobuf")
    elements = [
        {"id": np.int64(n), "rows": fl.Ragged([[1, 2], [3] * n]), "pose": np.ones((n, 2), "float32")}
        for n in (1, 0)
    ]
    path = fl.write_tfrecords(tmp_path / "data", elements, feature_lists=["rows", "pose"])
    assert protobuf_reads(fl.read_records(path).first().item()) == (
        {"id": ("int64", [1])},
        {"rows": [("int64", [1, 2]), ("int64", [3])], "pose": [("float32", [1, 1])]},
    )
    assert_same(list(fl.read_tfrecords(path)), elements)
    with pytest.raises(fl.ShapeError, match="cannot write 'x' as a feature list: one cannot hold float64"):
        fl.write_tfrecords(tmp_path / "data", [{"x": [0.5]}], feature_lists=["x"])


def test_a_generator_may_reuse_its_arrays(tmp_path):
    def elements():
        element = {"x": np.zeros((), int), "ids": [0]}
        for number in range(5):
            element["x"][...] = element["ids"][0] = number
            yield element

    path = fl.write_tfrecords(tmp_path / "data", elements())
    assert [(e["x"], e["ids"][0]) for e in fl.read_tfrecords(path)] == [(n, n) for n in range(5)]


@pytest.mark.parametrize(("compression", "inflate"), [("gzip", gzip.decompress), ("zlib", zlib.decompress)])
def test_compressed_shards_are_the_plain_ones_deflated(tmp_path, compression, inflate):
    elements = [{"x": number} for number in range(9000)]
    plain = fl.write_tfrecords(tmp_path / "plain", elements, shards=2)
    packed = fl.write_tfrecords(tmp_path / "packed", elements, shards=2, compression=compression)
    assert [inflate(Path(path).read_bytes()) for path in packed] == [
        Path(path).read_bytes() for path in plain
    ]
    assert numbers_in(packed) == list(range(9000))
    assert (
        inflate(Path(*fl.write_tfrecords(tmp_path / "empty", [], compression=compression)).read_bytes())
        == b""
    )


@pytest.mark.parametrize("shards", [3, 12])
def test_shards_are_even_and_in_order_when_the_length_is_known(tmp_path, shards):
    for source in (NUMBERS, fl.from_arrays({"x": np.arange(10)}), iter(NUMBERS)):
        paths = fl.write_tfrecords(tmp_path / "new folder" / "é", source, shards=shards)
        assert paths == [f"{tmp_path}/new folder/é-{n:05}-of-{shards:05}" for n in range(shards)]
        lengths = [len(fl.read_records(path)) for path in paths]
        assert max(lengths) - min(lengths) == 1
        in_turn = [n for shard in range(shards) for n in range(shard, 10, shards)]
        assert numbers_in(tmp_path / "new folder") == (
            list(range(10)) if hasattr(source, "__len__") else in_turn
        )


def test_a_new_write_replaces_all_the_old_shards(tmp_path):
    for shards in (3, 1, 2):
        paths = fl.write_tfrecords(tmp_path / "data", NUMBERS[:shards], shards=shards)
        assert sorted(map(str, tmp_path.iterdir())) == [f"{tmp_path}/.data.feedline.json", *paths]


def test_a_failed_write_leaves_the_old_dataset(tmp_path):
    fl.write_tfrecords(tmp_path / "data", NUMBERS, shards=2)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ZeroDivisionError):
        fl.write_tfrecords(tmp_path / "data", ({"x": 1 // n} for n in range(9000, -1, -1)), shards=2)
    assert sorted(tmp_path.iterdir()) == before
    assert numbers_in(tmp_path) == list(range(10))


def test_a_writer_killed_at_any_step_leaves_the_old_data_or_an_error(tmp_path):
    script = """if True:
        import os, sys, feedline as fl
        for step in range(9):
            path = f"{sys.argv[1]}/{step}/data"
            fl.write_tfrecords(path, [{"x": n} for n in range(10)], shards=3)
            if os.fork():
                os.wait()
                continue
            steps = iter(range(99))
            changes = ("os.rename", "os.remove")
            sys.addaudithook(lambda event, _: event in changes and next(steps) == step and os._exit(9))
            fl.write_tfrecords(path, [{"x": -n} for n in range(10)], shards=3)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=200)
    assert numbers_in(tmp_path / "0") == list(range(10))
    for step in range(1, 9):
        with pytest.raises(fl.DataError, match=r"stopped before it finished|missing|no data files"):
            numbers_in(tmp_path / str(step))


def test_a_full_disk_is_a_clear_error(tmp_path):
    fl.write_tfrecords(tmp_path / "warm", NUMBERS)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(
            fl.FeedlineError, match=r"(?s)cannot write .*data: File too large.*Make room"
        ) as caught:
            fl.write_tfrecords(tmp_path / "full" / "data", [{"x": bytes(1 << 21)}])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.EFBIG
    assert not os.listdir(tmp_path / "full")


def test_stale_metadata_is_noticed(tmp_path, caplog):
    fl.write_tfrecords(tmp_path / "data", [{"x": np.uint8(1)}])
    save(tmp_path / "data", [example(x=floats(0.5))])
    with caplog.at_level(logging.WARNING):
        assert fl.read_tfrecords(tmp_path / "data").spec == {"x": "float32[]"}
    assert "is not the file that its metadata describes" in caplog.text


def test_a_file_cut_between_records_is_noticed(tmp_path, caplog):
    (path,) = fl.write_tfrecords(tmp_path / "data", [{"x": np.uint8(1)}] * 20)
    os.truncate(path, os.path.getsize(path) // 2)
    assert fl.read_tfrecords(path).spec == {"x": "uint8[]"}
    assert "but was written with" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"features": []}, "is damaged"),
        ({"element": {"y": "y"}}, "is damaged"),
    ],
)
def test_metadata_that_cannot_be_used_is_named(tmp_path, change, message):
    fl.write_tfrecords(tmp_path / "data", NUMBERS)
    sidecar = tmp_path / ".data.feedline.json"
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | change))
    with pytest.raises(fl.DataError, match=message) as caught:
        fl.read_tfrecords(tmp_path / "data")
    assert caught.value.path == str(sidecar)


def test_datasets_written_apart_read_as_one(tmp_path):
    for number in (0, 1):  # As a user's own workers would name them.
        fl.write_tfrecords(
            tmp_path / f"data-0000{number}-of-00002", [{"x": np.ones((number + 1, 2), "uint8")}]
        )
    ds = fl.read_tfrecords(tmp_path / "data@2")
    assert ds.spec == {"x": "uint8[?, 2]"}
    assert [element["x"].shape for element in ds] == [(1, 2), (2, 2)]


def test_declared_features_are_exact_too(tmp_path):
    path = fl.write_tfrecords(tmp_path / "data", [{"x": 0.1, "n": np.uint64(2**64 - 1)}])
    assert fl.read_tfrecords(path, {"x": "float64[]", "n": "uint64[]"}).first() == {"x": 0.1, "n": 2**64 - 1}
    assert fl.read_tfrecords(path, {"x": "float32[]"}).first() == {"x": np.float32(0.1)}


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([{"a": 1}, {"b": 1}], r"(?s)has 'b', but the first had 'a'.*element 1"),
        ([{"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 1}], r"(?s)has 'a', 'b' and 'c'.*element 1"),
        ([{"a": 1}, {"a": "one"}], r"(?s)cannot write 'a': expected int64\[\], but got bytes\[\].*element 1"),
        ([{"a": 1}] * 5000 + [{"a": 1.5}], r"(?s)got float64\[\].*element 5000, feature 'a'"),
        ([{"a": -1}, {"a": 2**63}], r"cannot write 'a'"),
        ([{"a": object()}], "is not an array"),
        ([{"a": {"b": 1}, "a/b": 2}], "two features would be stored under the key 'a/b'"),
        ([{1: 2}], "name must be a string, not 1"),
        ({"a": [1, 2]}, "fl.from_arrays"),
        (fl.range(3).repeat(), "never ends"),
    ],
)
def test_bad_elements_are_named(tmp_path, elements, message):
    with pytest.raises(fl.FeedlineError, match=message):
        fl.write_tfrecords(tmp_path / "data", elements)
    assert not os.listdir(tmp_path)


def test_bad_arguments(tmp_path):
    for path, options, message in [
        (tmp_path, {}, "is a folder"),
        ("memory://bucket/data", {}, "cannot write to the URL"),
        (tmp_path / "data", {"shards": 0}, "shards must be at least 1"),
        (tmp_path / "data", {"compression": "gz"}, "compression must be one of"),
        (tmp_path / "data", {"feature_lists": ["xs"]}, "Did you mean 'x'"),
    ]:
        with pytest.raises(fl.ShapeError, match=message):
            fl.write_tfrecords(path, NUMBERS, **options)
