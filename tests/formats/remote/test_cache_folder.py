"""The cache folder: its limit, its command, and file systems whose locks fail."""

import errno
import fcntl
import gc
import gzip
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from tests.formats.records.support import cached, framed, payloads, python, write


def records(number):
    return payloads(100, 1000, seed=number)  # About 100 kB.


@pytest.fixture
def shard(tmp_path):
    """Makes a file that needs a copy."""
    return lambda number: write(tmp_path / f"{number}.gz", records(number), gzip.compress)


def use(path):
    assert fl.read_records(path)[0]
    gc.collect()


def copied():
    found = {path.read_bytes() for path in cached("copy")}
    return [number for number in range(6) if framed(records(number)) in found]


def test_the_least_recently_used_go_first(shard, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "350kB")
    paths = [shard(number) for number in range(4)]
    for number in (0, 1, 2, 0, 3):
        use(paths[number])
    assert copied() == [0, 2, 3]


def test_a_file_in_use_stays_even_over_the_limit(shard, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "50kB")
    ds = fl.read_records([shard(0), shard(1)])
    assert sorted(ds.shuffle()) == sorted(records(0) + records(1))
    use(shard(2))
    use(shard(3))
    assert copied() == [0, 1, 3] and ds[150] == records(1)[50]


def test_a_limit_that_is_no_size(shard, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "plenty")
    with pytest.raises(fl.ArgumentError, match="must be a size, such as 200GB, not 'plenty'"):
        use(shard(0))


def test_the_command_clears_only_what_is_ours_and_unused(shard, cache):
    (cache / "kernels").unlink()
    old, foreign = cache / "index" / f"{'0' * 32}.index", cache / "index" / "notes.txt"
    old.parent.mkdir()
    old.write_bytes(bytes(5000))
    foreign.write_text("mine")
    use(shard(0))
    ds = fl.read_records(shard(1))
    assert ds[0] == records(1)[0]
    shown = " ".join(CliRunner().invoke(app, ["cache"]).output.split())
    assert "local copies 203.2 kB 2 files 1 in use" in shown and "other releases 5.0 kB" in shown
    assert "Freed" in CliRunner().invoke(app, ["cache", "--clear"]).output
    assert copied() == [1] and not old.exists() and foreign.exists() and ds[99] == records(1)[99]


@pytest.mark.parametrize("failure", [None, errno.ENOSYS, errno.ENOLCK])
def test_ranks_share_a_folder_whose_locks_do_not_exclude_or_are_missing(web, monkeypatch, failure):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=failure and OSError(failure, "no locks")))
    url, together = web.put("a", framed(records(0))), threading.Barrier(4)
    sets = [fl.read_records(url) for _ in range(4)]
    web.intercept = lambda _: together.wait(30) < 0  # All four are writing their copies by then.
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(lambda ds: sorted(ds.shuffle()), sets)) == [sorted(records(0))] * 4
    assert copied() == [0]


@pytest.mark.slow
def test_a_killed_process_holds_nothing_up(shard, cache):
    code = """
        import feedline as fl
        from feedline.storage import copies
        copies.crc32 = lambda *_: os.kill(os.getpid(), 9)
        fl.read_records(sys.argv[1])[0]
    """
    path = shard(0)
    assert python(code, path).returncode == -9 and list(cache.rglob("*.tmp"))
    use(path)
    assert copied() == [0] and not list(cache.rglob("*.tmp"))
    CliRunner().invoke(app, ["cache", "--clear"])
    assert not os.listdir(cache / "copies-v2")
