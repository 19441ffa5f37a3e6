import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.formats import recording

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


def test_a_damaged_cache_is_rebuilt(logged, tmp_path, caplog):
    ds, computed = logged
    list(ds.cache(tmp_path / "cache"))
    list(ds.cache(tmp_path / "cache"))
    assert computed() == 40
    values = max((tmp_path / "cache").glob("*/*.values"), key=os.path.getsize)
    values.write_bytes(values.read_bytes()[:-1] + b"\xff")
    assert plain(ds.cache(tmp_path / "cache")) == plain(ROWS)
    assert computed() == 80
    assert "damaged" in caplog.text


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


@pytest.mark.slow
def test_ranks_that_share_a_cache_fill_it_once(tmp_path):
    script = """
        import feedline as fl
        def slow(x):
            with open("log", "a") as file:
                file.write("x")
            return x * 2
        ds = fl.range(300).map(lambda x: x + 1).map_python(slow, "int64[]").cache("cache").shuffle()
        assert sorted(ds) == list(range(2, 602, 2))
    """
    (tmp_path / "rank.py").write_text(textwrap.dedent(script))
    ranks = [subprocess.Popen([sys.executable, "rank.py"], cwd=tmp_path) for _ in range(3)]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert (tmp_path / "log").read_text() == "x" * 300


def test_version_1_of_the_format_opens():
    specs = [fl.Spec("int64[?]"), fl.Spec("bytes[]")]
    chunk = recording.load(specs, Path(__file__).parents[1] / "fixtures" / "cache-v1", lambda: None)
    assert [chunk.columns[0].row(row).tolist() for row in range(2)] == [[1, 2], [3]]
    assert chunk.columns[1].items.row(1).tobytes() == b"two"
