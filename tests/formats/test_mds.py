"""What is the Mosaic format's own. The rest is in the conformance suite."""

import pickle
import struct

import numpy as np
import pyarrow
import pytest

import feedline as fl
from tests.formats.case import replace_in
from tests.formats.cases.mds import texts_and_numbers, write_shard
from tests.formats.test_conformance import plain, stored

pytestmark = pytest.mark.usefixtures("cache")

TEXT = {"text": ("str", None)}


def texts(ds):
    return [sample["text"] for sample in ds]


def test_a_real_dataset(shared):
    folder = shared / "formats" / "mds" / "mosaic_mix"
    shards = [pyarrow.input_stream(path, "zstd").read() for path in sorted(folder.glob("*.zstd"))]
    expected = [{"dummy_text": text, "id": n} for shard in shards for text, n in texts_and_numbers(shard)]
    ds = fl.read(folder)
    assert list(map(plain, ds)) == expected and [plain(ds[n]) for n in (3, 999)] == [
        expected[3],
        expected[999],
    ]


def test_each_encoding(tmp_path):
    grid = np.arange(6, dtype="int16").reshape(2, 3)
    image = struct.pack("<3I", 2, 1, 3) + b"RGB" + bytes(range(6))
    columns = {
        "float16": (np.float16(1.5).tobytes(), 1.5),
        "ndarray:int16:2,3": (grid.tobytes(), grid.tolist()),
        "ndarray:int16": (bytes([2 << 2, 2, 3]) + grid.tobytes(), grid.tolist()),
        "ndarray": (bytes([17, 1 << 2 | 1, 6, 0]) + grid.tobytes(), list(range(6))),
        "str_int": (b"-12", -12),
        "str_float": (b"0.25", 0.25),
        "png": (b"file", b"file"),
        "pil": (image, [[[0, 1, 2], [3, 4, 5]]]),
        "list[pil]": (struct.pack("<3I", 0, 1, len(image)) + image, [[[[0, 1, 2], [3, 4, 5]]]]),
        "list[jpeg]": (struct.pack("<4I", 0, 2, 1, 2) + b"abc", [b"a", b"bc"]),
        "jpeg_array": (struct.pack("<2I", 1, 2) + b"ab", [b"ab"]),
        "json": (b'{"ids": [1, 2]}', b'{"ids": [1, 2]}'),
    }
    sizes = {"float16": 2, "ndarray:int16:2,3": 12}
    sample = [data for data, _ in columns.values()]
    write_shard(tmp_path / "a.mds", {kind: (kind, sizes.get(kind)) for kind in columns}, [sample] * 2)
    assert list(map(plain, fl.read_mds(tmp_path))) == [{kind: pair[1] for kind, pair in columns.items()}] * 2
    assert plain(fl.read_mds(tmp_path / "index.json", ["json/ids"])[1]) == {"json/ids": [1, 2]}


def test_a_column_that_is_pickled_or_differs_is_refused_by_name_if_it_is_used(tmp_path):
    for name, kind in [("a", "str"), ("b", "bytes")]:
        encodings = TEXT | {"object": ("pkl", None), "odd": (kind, None)}
        write_shard(tmp_path / f"{name}.mds", encodings, [(b"x", pickle.dumps({}), b"")])
    assert (
        texts(fl.read_mds(tmp_path, ["text"]))
        == list(fl.read_mds(tmp_path).map(lambda x: x["text"]))
        == [b"x"] * 2
    )
    with pytest.raises(fl.DataError, match=r"is pickled(?s:.*)'object'"):
        list(fl.read_mds(tmp_path))
    with pytest.raises(fl.DataError, match=r"'bytes' in this shard, but 'str'(?s:.*)b\.mds, feature 'odd'"):
        fl.read_mds(tmp_path, ["odd"])


@pytest.mark.parametrize("compression", ["zstd", "gz", "br", "snappy"])
@pytest.mark.parametrize("hashes", [[], ["sha1"]])
def test_compressed_shards(compression, hashes, tmp_path):
    expected = [b"%d" % n for n in range(50)]
    path = write_shard(tmp_path / "a.mds", TEXT, list(zip(expected)), compression, hashes)
    ds = fl.read(stored(tmp_path, "remote"))
    assert texts(ds) == expected and sorted(texts(ds.shuffle())) == sorted(expected)
    path.write_bytes(path.read_bytes()[:-3])
    for order in (lambda ds: ds, lambda ds: ds.shuffle()):
        with pytest.raises(fl.DataError, match=r"cut short|damaged"):
            list(order(fl.read_mds(tmp_path)))


@pytest.mark.parametrize("name", ["sha256", "xxh64"])
def test_hashes_are_verified_before_a_sample_is_given(name, tmp_path):
    paths = [write_shard(tmp_path / f"{n}.mds", TEXT, [(b"row %d" % n,)], hashes=[name]) for n in range(2)]
    replace_in(paths[0], b"row", b"ROW")
    for store in ("local", "remote"):
        with pytest.raises(fl.DataError, match=r"its hash is not(?s:.*)0\.mds"):
            next(iter(fl.read_mds(stored(tmp_path, store))))
        assert texts(fl.read_mds(stored(tmp_path, store), on_error="skip")) == [b"row 1"]


def test_an_index_that_cannot_be_used(tmp_path):
    with pytest.raises(fl.DataError, match="a Mosaic dataset has one"):
        fl.read_mds(tmp_path)
    write_shard(tmp_path / "a.mds", TEXT, [(b"x",)])
    whole = (index := tmp_path / "index.json").read_text()
    for old, new, message in [
        ('"mds"', '"csv"', "the format 'csv'"),
        ('"a.mds"', '"../a.mds"', "outside its folder"),
        ('"a.mds"', '"b.mds"', "does not exist"),
        ('"samples": 1', '"samples": 1000', "cannot take"),
        ('"samples": 1', '"samples": 1e999', "not the index"),
        ("[null]", f"[{2**63}]", "cannot take"),
    ]:
        index.write_text(whole.replace(old, new))
        with pytest.raises(fl.DataError, match=message):
            fl.read_mds(tmp_path)


def test_an_index_that_counts_too_few_samples_is_not_a_short_epoch(tmp_path):
    write_shard(tmp_path / "a.mds", TEXT, [(b"x",)] * 3)
    replace_in(tmp_path / "index.json", b'"samples": 3', b'"samples": 2')
    for order in (lambda ds: ds, lambda ds: ds.shuffle()):
        with pytest.raises(fl.DataError, match="does not fit the index"):
            list(order(fl.read_mds(tmp_path)))
