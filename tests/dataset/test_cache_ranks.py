"""Filling a disk cache in pieces: with other ranks, and after one has died."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import feedline as fl
from feedline.storage import claims


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log").touch()


def logged(n):
    with open("log", "a") as file:
        file.write(f"{n}\n")
    time.sleep(0.001)
    return n


def computed():
    return sorted(map(int, Path("log").read_text().split()))


def records(count=60, shards=1, compression=None, **how):
    rows = ({"n": n} for n in range(count))
    path = fl.write_tfrecords("data", rows, shards=shards, compression=compression)
    return fl.read_tfrecords(path, **how).map(lambda x: x["n"])


SOURCES = {
    "filter": lambda: records().filter(lambda n: n % 9 < 2),
    "flat_map": lambda: fl.range(30).flat_map(lambda n: [n] * (n % 4), "int64[]"),
    "a compressed file": lambda: records(compression="gzip").filter(lambda n: n % 3 > 0),
    "many compressed files": lambda: records(shards=20, compression="gzip", on_error="skip"),
    "batches of those": lambda: records(shards=20, compression="gzip").batch(7).map(lambda x: x.sum()),
    "concatenated": lambda: (ds := records(shards=2, compression="gzip")).concatenate(
        ds.filter(lambda n: n > 9)
    ),
    "repeated": lambda: records(9, compression="gzip").flat_map(lambda n: [n] * 3, "int64[]").repeat(2),
    "split": lambda: records(compression="gzip").split(0.7, 0.3)[0],
    "shuffled": lambda: fl.range(50).shuffle(reshuffle=False).skip(3),
    "zipped": lambda: fl.zip((records(), fl.range(50))).map(lambda pair: pair[0] * pair[1]),
    "generator": lambda: fl.from_generator(lambda: range(40)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_pieces_are_the_pipelines_rows_in_order_and_resume(name):
    ds = SOURCES[name]()
    expected = list(ds)
    first = iter(ds.cache("passed").prefetch(0))
    head = [next(first) for _ in range(len(expected) // 2)]
    state = json.loads(json.dumps(first.state_dict()))
    first.close()
    for folder in ("passed", "passed", "new"):  # Partly filled, perhaps whole, and empty.
        (resumed := iter(ds.cache(folder))).load_state_dict(state)
        assert head + list(resumed) == expected
    assert len(ds.cache("filled").shuffle()) == len(expected) == len(list(ds.cache("filled").shuffle()))
    assert list(ds.cache("filled")) == list(ds.cache("passed")) == expected
    assert not list(Path().glob("*/*/*.claim"))


def test_a_pass_that_was_left_keeps_its_finished_pieces():
    ds = fl.range(100).map_python(logged, "int64[]")
    assert list(ds.cache("cache").prefetch(0).take(55)) == list(range(55))
    Path("log").write_text("")
    assert list(ds.cache("cache")) == list(range(100))
    assert computed() == list(range(50, 100))


@pytest.mark.parametrize("how", ["shuffled", "in order", "distributed", "lanes"])
def test_ranks_compute_each_element_once_between_them(how):
    def rank(number):
        ds = fl.range(240).map_python(logged, "int64[]").cache("cache").with_options(threads=1)
        if how in ("shuffled", "in order"):
            return list(ds.shuffle() if how == "shuffled" else ds)[number::3]
        steps = ds.repeat().batch(6).take(40).distribute(number, 3, lanes=3 if how == "lanes" else None)
        return [n for batch in steps for n in batch]

    with ThreadPoolExecutor(3) as pool:
        assert sorted(n for found in pool.map(rank, range(3)) for n in found) == list(range(240))
    # Nobody waits for one who reads in order, and may pause: what that one has begun is done twice.
    assert 240 <= len(computed()) <= (240 + 4 * 15 if how == "in order" else 240)


def test_ranks_that_take_each_other_for_dead_do_no_harm(monkeypatch):
    monkeypatch.setattr(claims, "_PATIENCE", -1)

    def rank(_):
        return sorted(fl.range(100).map_python(logged, "int64[]").cache("cache").shuffle())

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(rank, range(3))) == [list(range(100))] * 3
    assert len(computed()) > 100
    Path("log").write_text("")
    assert (rank(0), computed()) == (list(range(100)), [])
    assert not list(Path().glob("*/*/*.claim"))


@pytest.mark.parametrize("holder", [None, "0123456789ab-1-01234567.fill"])
def test_a_silent_holder_is_not_waited_for_for_ever(monkeypatch, holder):
    monkeypatch.setattr(claims, "_PATIENCE", 0.2)
    list(fl.range(9).cache("cache"))
    (piece := next(Path().glob("cache/*/*.values"))).unlink()
    piece.with_name("manifest.json").unlink()
    (claim := Path(f"{piece}.0.claim")).mkdir()
    if holder:
        (claim / holder).touch()
    assert sorted(fl.range(9).cache("cache").shuffle()) == list(range(9))
    assert not claim.exists()


def test_a_holder_that_is_slow_is_waited_for(monkeypatch):
    monkeypatch.setattr(claims, "_PATIENCE", 0.4)
    monkeypatch.setattr(claims, "_BEAT", 0.02)
    ds = fl.range(1).map_python(lambda n: time.sleep(0.9) or logged(n), "int64[]")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: list(ds.cache("cache").shuffle()), range(2))) == [[0], [0]]
    assert computed() == [0]


RANK = """
    import os, sys, time, pathlib
    import feedline as fl

    def slow(n):
        with open("log", "a") as file:
            file.write(f"{os.getpid()}\\n")
        time.sleep(0.01)
        return n * int(pathlib.Path("scale").read_text())

    list(fl.range(9).cache("warm").shuffle())
    ds = fl.range(900).map_python(slow, "int64[]").cache(sys.argv[1]).shuffle().with_options(threads=1)
    print(flush=True)
    input()
    assert sorted(ds) == [n * int(pathlib.Path("scale").read_text()) for n in range(900)]
"""


def ready(*folders, **how):
    """A rank in each folder, which starts to fill when it is told to `go`."""
    Path("rank.py").write_text(textwrap.dedent(RANK))
    command = [sys.executable, os.path.abspath("rank.py"), os.path.abspath("cache")]
    ranks = [
        subprocess.Popen(command, cwd=each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **how)
        for each in folders
    ]
    for rank in ranks:
        rank.stdout.readline()
        rank.stdout.close()
    return ranks


def go(*ranks):
    for rank in ranks:
        rank.stdin.write(b"\n")
        rank.stdin.close()


@pytest.mark.slow
def test_processes_share_the_work_when_one_dies_and_another_comes_late():
    Path("scale").write_text("2")
    doomed, first, second, late = ready(*"....")
    go(doomed, first, second)
    while len(computed()) < 300:
        time.sleep(0.01)
    doomed.send_signal(signal.SIGKILL)
    go(late)
    assert [rank.wait() for rank in (doomed, first, second, late)] == [-signal.SIGKILL, 0, 0, 0]
    shares = [computed().count(rank.pid) for rank in (first, second, late)]
    assert len(computed()) <= 900 + 2 * 30
    assert max(shares) < 400
    assert min(shares) > 120


@pytest.mark.slow
def test_jobs_that_see_other_files_do_not_use_each_others_pieces():
    for scale in "23":
        Path(scale).mkdir()
        Path(scale, "scale").write_text(scale)
    go(*(ranks := ready(*"23")))
    assert [rank.wait() for rank in ranks] == [0, 0]


@pytest.mark.slow
def test_a_terminal_shows_how_far_it_is():
    Path("scale").write_text("2")
    ours, theirs = os.openpty()
    go(*(ranks := ready(".", stderr=theirs, env=os.environ | {"TERM": "xterm"})))
    assert ranks[0].wait() == 0
    assert b" of 30 pieces" in os.read(ours, 1 << 16)
    for descriptor in (ours, theirs):
        os.close(descriptor)
