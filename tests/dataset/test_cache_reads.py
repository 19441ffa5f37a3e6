"""A disk cache notices the files that its functions read, and no others."""

import functools
import glob
import os
import pickle
import posix
import struct
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feedline as fl


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    write("in/value", 1)


def write(path, value):
    Path(path).write_text(str(value))


def read(path="in/value"):
    return int(Path(path).read_text())


def built():
    """How many caches have been filled."""
    return len(glob.glob("cache/*/manifest.json"))


def if_there(_):
    return read("in/new") if os.path.exists("in/new") else 1


def if_it_opens(_):
    try:
        return read("in/new")
    except FileNotFoundError:
        return 1


def on_a_thread(_):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(read).result()


def through_scratch_files(_):
    with tempfile.TemporaryDirectory() as folder, open("log", "a") as log:
        log.write(f"{os.path.getsize('log') if log.tell() > 9 else ''}x")
        write(f"{folder}/copy", read())
        return read(f"{folder}/copy")


class Items:
    def __len__(self):
        return 4

    def __getitem__(self, _):
        return read()


def mapped(fn, **how):
    return lambda: fl.range(4).map_python(fn, **how)


def kept_in_a_dict():
    memo = {}
    return fl.range(4).map_python(lambda _: memo.get(0) or memo.setdefault(0, read()), "int64[]")


def kept_by_functools():
    load = functools.cache(lambda: read())
    load()  # Where nobody watches.
    return fl.range(4).map_python(lambda _: load())


def kept_by_a_library():
    """The digest does not look into a `threading.local`, and the file is read only to find the spec."""
    memo = threading.local()
    return fl.range(4).map_python(lambda _: vars(memo).get(0) or vars(memo).setdefault(0, read())).prefetch(0)


def behind_a_filled_cache(path):
    list(inner := fl.range(4).map_python(lambda _: read(), "int64[]").cache(path))
    return inner.map(lambda x: x + 0)


def called(x):
    return fl.cond(x >= 0, lambda: fl.call(lambda _: read(), x, spec="int64[]"), lambda: x)


PIPELINES = {
    "opened": mapped(lambda _: read()),
    "by NumPy": mapped(lambda _: int(np.loadtxt("in/value"))),
    "absent": mapped(if_it_opens),
    "looked for": mapped(if_there),
    "listed": mapped(lambda _: len(os.listdir("in"))),
    "globbed": mapped(lambda _: len(list(Path("in").glob("*")))),
    "on a thread": mapped(on_a_thread),
    "scratch": mapped(through_scratch_files),
    "traced": lambda: fl.range(4).map(lambda x: 0 * x + read()),
    "fl.call": lambda: fl.range(4).map(called).map(lambda x: x + 0),
    "sequence": lambda: fl.from_sequence(Items()),
    "generator": lambda: fl.from_generator(lambda: (read() for _ in range(4))),
    "flat_map": lambda: fl.range(2).flat_map(lambda _: [read()] * 2),
    "dict": kept_in_a_dict,
    "functools": kept_by_functools,
    "library": kept_by_a_library,
    "memory cache": lambda: behind_a_filled_cache(None),
    "disk cache": lambda: behind_a_filled_cache("inner"),
    "process": mapped(lambda _: int(Path("in/value").read_text()), spec="int64[]", workers="processes"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "process")) for n in PIPELINES]
)
def test_a_change_to_what_a_function_reads_is_seen(name):
    for value in (1, 2):
        for shuffled in (False, True):
            ds = PIPELINES[name]().cache("cache")
            assert list(ds.shuffle() if shuffled else ds) == [value] * 4
            assert built() == value
        write("in/value", 2)
        write("in/new", 2)
    assert os.stat is posix.stat


def test_a_change_to_a_file_that_is_held_open_is_seen():
    for value in (1, 1, 22):
        if value != read():
            write("in/value", value)
        with open("in/value") as file, open("log", "a") as log:

            def fn(_, file=file, log=log):
                print("called", file=log, flush=True)
                return int(os.pread(file.fileno(), 9, 0))

            assert list(fl.range(1).map_python(fn).cache("cache")) == [value]
    assert built() == 2


def from_an_archive(value):
    np.savez("in/table.npz", value=value)
    archive = np.load("in/table.npz")
    return lambda _: archive["value"]


def from_a_global(value):
    globals()["LOOKED_UP"] = value
    return lambda _, name="LOOKED_UP": globals()[name]


def from_the_command_line(value):
    sys.argv = ["train.py", str(value)]
    return lambda _: int(sys.argv[1])


def by_dispatch(value):
    fn = functools.singledispatch(lambda _: 0)
    fn.register(np.integer, lambda _: value)
    return lambda x: fn(x)


HOLDERS = [
    from_an_archive,
    from_a_global,
    from_the_command_line,
    by_dispatch,
    lambda value: lambda x, ufunc=np.frompyfunc(lambda _: value, 1, 1): ufunc(x),  # noqa: B008
    lambda value: lambda _, form=struct.Struct(f"{value}b"): form.size,  # noqa: B008
    lambda value: lambda _, view={0: value}.values(): sum(view),  # noqa: B008
]


@pytest.mark.parametrize("holding", HOLDERS)
def test_a_change_to_what_a_function_holds_is_seen(holding, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    for value in (1, 2):
        assert list(fl.range(1).map_python(holding(value)).cache("cache")) == [value]


@pytest.mark.parametrize("memoised", [functools.cache, None])
def test_two_caches_that_share_a_memo_both_depend_on_its_file(memoised):
    for value in (1, 2):
        write("in/value", value)
        memo = {}
        load = (
            memoised(lambda: read())
            if memoised
            else lambda memo=memo: memo.get(0) or memo.setdefault(0, read())
        )
        both = (fl.range(n).map_python(lambda _, load=load: load(), "int64[]").cache("cache") for n in (3, 4))
        first, second = both
        assert list(first.concatenate(second)) == [value] * 7


def test_what_other_threads_and_pipelines_read_does_not_count():
    other, stop = fl.range(3).map_python(lambda _: read("other"), "int64[]").repeat, threading.Event()

    def noise():
        for _ in other():
            if read("other") and stop.is_set():
                return

    for value in (1, 2):
        write("other", value)
        stop.clear()
        (thread := threading.Thread(target=noise)).start()
        try:
            assert list(fl.range(200).map_python(lambda _: read()).cache("cache")) == [1] * 200
        finally:
            stop.set()
            thread.join()
    assert built() == 1


def test_a_file_that_is_written_anew_as_it_was_does_not_count(caplog):
    for value in (1, 1, 2, 1):
        write("in/value", value)
        assert list(PIPELINES["opened"]().cache("cache")) == [value] * 4
    assert built() == 2
    assert caplog.text.count("is filled anew, as 'in/value' has changed") == 1


@pytest.mark.parametrize("source", ["sequence", "generator"])
def test_every_one_of_many_files_counts_and_is_noted_about_once(source):
    paths = [f"in/{n}" for n in range(1500)]
    for path in paths:
        write(path, 1)
    for last in (1, 1, 20):
        if last > 1:
            write(paths[-1], last)
        items = fl.from_sequence(paths).map_python(lambda path: read(path.decode()))
        ds = items if source == "sequence" else fl.from_generator(lambda: map(read, paths))
        assert sum(ds.cache("cache")) == 1499 + last
    assert built() == 2
    assert sum(map(os.path.getsize, glob.glob("cache/*/*.reads"))) < 2 * 1500 * 30


def test_the_pieces_of_a_pass_that_was_left_go_stale_too():
    assert list(fl.range(100).map_python(lambda _: read()).cache("cache").prefetch(0).take(50)) == [1] * 50
    assert glob.glob("cache/*/*.values")
    write("in/value", 2)
    assert list(fl.range(100).map_python(lambda _: read()).cache("cache")) == [2] * 100


def test_the_functions_of_os_pass_for_themselves_while_it_fills():
    def fn(_):
        return os.stat in os.supports_dir_fd and pickle.loads(pickle.dumps(os.stat))("in/value").st_size == 1

    assert list(fl.range(1).map_python(fn, "bool[]").cache("cache")) == [True]


@pytest.mark.parametrize("declared", ["in/deep/value", [Path("in")], ("in/*/val*",), "."])
def test_depends_on_covers_what_python_does_not_see(declared):
    import pyarrow

    Path("in/deep").mkdir()
    for value in (1, 20):
        write("in/deep/value", value)
        for _ in range(2):
            ds = fl.range(2).map_python(lambda _: int(pyarrow.OSFile("in/deep/value").read()))
            assert list(ds.cache("cache", depends_on=declared)) == [value] * 2
    assert built() == 2


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("typo", "there is nothing there"),
        ("in/*.typo", "nothing there"),
        (3, "takes local files"),
        ("s3://b/k", "local"),
    ],
)
def test_depends_on_must_name_something(declared, message):
    with pytest.raises(fl.ArgumentError, match=message):
        fl.range(2).cache("cache", depends_on=declared)
