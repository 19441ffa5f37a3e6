import json
import os
import pickle
import resource
import textwrap
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

ROWS = [
    {"n": i, "image": np.full((i % 3, 2), i, np.uint8), "words": [b"w" * i] * (i % 2), "steps": [[i], []]}
    for i in range(40)
]
SPEC = {"n": "int64[]", "image": "uint8[?, 2]", "words": "bytes[?]", "steps": "int64[2, *]"}


def plain(elements):
    return [
        {
            key: np.array(v).tolist() if key == "image" else getattr(v, "tolist", lambda v=v: v)()
            for key, v in each.items()
        }
        for each in elements
    ]


@pytest.fixture(params=["memory", "disk"])
def where(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else None


@pytest.fixture
def logged(tmp_path):
    """A dataset, and how many of its elements have been computed. The count is in a file, not a closure."""
    log = str(tmp_path / "log")
    Path(log).touch()

    def fn(element):
        with open(log, "a") as file:
            file.write("x")
        return element

    return fl.from_sequence(ROWS, SPEC).map_python(fn, SPEC), lambda: os.path.getsize(log)


@pytest.mark.parametrize("shuffled", [False, True])
def test_elements_are_computed_once(logged, where, shuffled):
    ds, computed = logged
    ds = ds.cache(where).shuffle() if shuffled else ds.cache(where)
    for _ in range(3):
        elements = list(ds)
        assert plain(sorted(elements, key=lambda each: each["n"])) == plain(ROWS)
        for each in elements:
            each["image"][...] = 0
    assert computed() == 40


def test_looking_does_not_fill_it_and_half_a_pass_is_not_kept(logged, where):
    ds, computed = logged
    ds = ds.cache(where)
    assert (ds.first()["n"], ds[5]["n"], len(ds), computed()) == (0, 5, 40, 2)
    assert len(list(ds.take(3))) == 3
    assert plain(ds) == plain(ROWS)


def test_a_paused_pass_does_not_block_a_shuffle(logged, where):
    ds = logged[0].cache(where)
    paused = iter(ds.prefetch(0))
    next(paused)
    assert len(list(ds.shuffle())) == 40
    assert plain(paused) == plain(ROWS[1:])


def test_it_restores_random_access(where):
    ds = fl.range(100).filter(lambda x: x % 2 == 0).cache(where)
    assert sorted(ds.shuffle()) == list(range(0, 100, 2))
    assert len(pickle.dumps(ds)) < 10_000
    assert list(fl.range(0).cache(where)) == []


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("harm", ["flip", "flip the index", "cut", "remove"])
def test_a_damaged_piece_is_rebuilt_alone(logged, tmp_path, caplog, harm, shuffled):
    ds, computed = logged
    list(ds.cache(tmp_path / "cache"))
    values = max((tmp_path / "cache").glob("*/*.values"), key=os.path.getsize)
    data = bytearray(values.read_bytes())
    data[{"flip": 30, "flip the index": -40}.get(harm, 0)] ^= 1
    values.unlink() if harm == "remove" else values.write_bytes(data[: 50 if harm == "cut" else None])
    for _ in range(2):
        cached = ds.cache(tmp_path / "cache")
        found = sorted(cached.shuffle() if shuffled else cached, key=lambda each: each["n"])
        assert plain(found) == plain(ROWS)
    assert 40 < computed() <= 46
    assert caplog.text.count("is damaged, and is rebuilt") == 1


@pytest.mark.parametrize("damage", [{"cut": "other"}, {"pieces": 1}, {"pieces": 10**12}, {"pieces": "7"}])
def test_a_damaged_manifest_is_written_again(logged, tmp_path, damage):
    ds, _ = logged
    list(ds.cache(tmp_path / "cache"))
    manifest = next((tmp_path / "cache").glob("*/manifest.json"))
    whole = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(whole | damage))
    assert plain(list(ds.cache(tmp_path / "cache"))) == plain(ROWS)
    assert json.loads(manifest.read_text()) == whole


@pytest.mark.parametrize("prefetch", [0, 1])
def test_files_that_are_cut_while_open_are_made_again(tmp_path, prefetch):
    data = np.random.default_rng(0).random((400, 1000))
    ds = (
        fl.from_arrays((np.arange(400), data))
        .cache(tmp_path)
        .shuffle()
        .repeat(3)
        .with_options(memory=1 << 16)
    )
    rows = iter(ds.prefetch(prefetch))
    next(rows)
    for path in sorted(tmp_path.glob("*/*.values"))[:3]:
        os.truncate(path, 0)
    assert [(row == data[n]).all() for n, row in rows] == [True] * 1199
    assert all(path.stat().st_size for path in tmp_path.glob("*/*.values"))


def test_a_damaged_piece_is_not_made_again_by_other_code(tmp_path):
    scale = [2]
    ds = fl.range(9).map_python(lambda x: x * scale[0]).cache(tmp_path)
    list(ds)
    os.truncate(next(tmp_path.glob("*/*.values")), 0)
    scale[0] = 3
    with pytest.raises(fl.DataError, match=r"damaged, cut or gone(?s:.*)Run the program again"):
        list(ds)
    scale[0] = 2
    assert list(fl.range(9).map_python(lambda x: x * scale[0]).cache(tmp_path)) == list(range(0, 18, 2))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fl.DataError, match="cannot write the cache"):
        list(fl.range(3).cache(tmp_path / "file" / "cache"))


@pytest.mark.parametrize("verb", ["map", "map_python"])
def test_it_is_never_stale(tmp_path, verb):
    source = """
        TABLE = np.array([{table}])
        class Scale:
            by = {attribute}
            def __call__(self, x):
                return x * self.by
        def helper(x, step={default}):
            return x {operator} step
        def make(offset):
            return lambda ex: Scale()(helper(ex[{key!r}])) + TABLE[0] + offset
        fn = make({closure})
    """
    original = {
        "table": 1,
        "attribute": 2,
        "default": 3,
        "operator": "+",
        "key": "a",
        "closure": 4,
        "data": 5,
    }
    changes = {"table": 9, "attribute": 9, "default": 9, "operator": "-", "key": "b", "closure": 9, "data": 9}
    for change in [{}, *({name: value} for name, value in changes.items())]:
        settings, names = original | change, {"np": np, "__name__": "user"}
        exec(textwrap.dedent(source).format(**settings), names)
        if not change or "data" in change:
            path = fl.write_tfrecords(tmp_path / "data", [{"a": settings["data"], "b": 0}])
        for _ in range(2):
            ds = getattr(fl.read_tfrecords(path), verb)(names["fn"]).cache(tmp_path / "cache")
            assert list(ds) == [names["fn"]({"a": settings["data"], "b": 0})]
    assert len(list((tmp_path / "cache").glob("*/manifest.json"))) == 1 + len(changes)


def test_thousands_of_features_and_many_caches_need_few_descriptors(tmp_path):
    wide = {f"f{n}": np.arange(4) + n for n in range(2000)}
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, limits[1]))
    try:
        rows = list(fl.from_arrays(wide).cache(tmp_path).shuffle())
        caches = [fl.range(n).cache(tmp_path).shuffle() for n in range(900, 904)]
        assert [sorted(each) for each in caches] == [list(range(n)) for n in range(900, 904)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(row["f1999"] - row["f1"] + row["f0"] for row in rows) == [1998, 1999, 2000, 2001]


def test_an_error_after_it_names_the_record_in_the_source(tmp_path, where):
    paths = [
        fl.write_tfrecords(tmp_path / name, [{"n": n + k} for n in range(9)])[0]
        for name, k in (("a", 0), ("b", 9))
    ]
    ds = (
        fl.read_tfrecords(paths).cache(where).shuffle().map_python(lambda x: 1 // int(x["n"] - 13), "int64[]")
    )
    with pytest.raises(fl.DataError) as caught:
        list(ds)
    assert (caught.value.path, caught.value.record) == (str(paths[1]), 4)
    assert caught.value.offset == os.path.getsize(paths[1]) // 9 * 4


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_stand_ins_are_chosen_and_marked_as_with_no_cache(tmp_path, where, filtered, shuffled):
    path = fl.write_tfrecords(tmp_path / "data", [{"n": n} for n in range(30)])
    ds = fl.read_tfrecords(path, on_error="replace")
    ds = ds.filter(lambda x: x["n"] != 3) if filtered else ds
    ds = ds.map_python(lambda x: {"n": x["n"] + 0 // int(x["n"] % 7)}, {"n": "int64[]"})
    cached = ds.cache(where).shuffle() if shuffled else ds.cache(where)
    for _ in range(2):
        batches = iter(cached.batch(32, pad_remainder=True))
        (batch,) = batches
        assert sorted(batch["n"][batch["valid"]]) == [
            n for n in range(30) if n % 7 and (n, filtered) != (3, True)
        ]
        assert batches.stats().replaced == 5
        assert shuffled or (batch["n"] == ds.batch(32, pad_remainder=True).first()["n"]).all()
