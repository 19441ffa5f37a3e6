"""The kernels' cache, compiling ahead, and saying what is waited for."""

import errno
import fcntl
import pty
import subprocess
import sys

import numpy as np
import pytest

from feedline.core import kernel as kernels
from feedline.core.compiling import cache, catalog, cpus
from feedline.core.progress import waiting


def double(x):
    return 2 * x


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Calls a kernel as a new process would, and says whether it came from the cache."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))

    def run(value=3):
        kernel = kernels.kernel(double)
        assert kernel(value) == 2 * value
        return bool(kernel.compiled.stats.cache_hits)

    return run


def test_each_signature_is_compiled_once(start):
    assert [start(), start(1.5), start(), start(1.5)] == [False, False, True, True]


def test_a_damaged_entry_is_compiled_again(start, tmp_path):
    start()
    (path,) = tmp_path.rglob("*.code")
    whole = path.read_bytes()
    for damaged in (whole[:-1], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        path.write_bytes(damaged)
        assert [start(), start()] == [False, True]


@pytest.mark.parametrize("part", ["_reduce", "_rebuild"])
def test_kernels_run_uncached_where_numba_has_changed(start, monkeypatch, part):
    from numba.core.compiler import CompileResult

    monkeypatch.delattr(CompileResult, part)
    assert [start(), start()] == [False, False]


def test_a_file_system_without_locks_is_not_waited_for(start, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert [start(), start()] == [False, True]


def test_a_holder_that_never_ends_is_not_waited_for_for_ever(start, monkeypatch, tmp_path):
    start()
    next(tmp_path.rglob("*.code")).unlink()
    monkeypatch.setattr(cache, "_PATIENCE", 0.05)
    with cache.locked(next(tmp_path.rglob("*.lock")), 0) as held:
        assert held and [start(), start()] == [False, True]


def test_a_signatures_text_gives_back_its_types():
    import numba
    from numba.core.sigutils import normalize_signature

    records = np.zeros((2, 2), [("key", "int64"), ("flag", "bool")])
    values = 1, True, np.uint64(1), (1, 2.0), records.T, np.frombuffer(b"", "float32")
    types = (*map(numba.typeof, values), numba.types.CPointer(numba.int64))
    assert normalize_signature(cache.signature_text(types))[0] == types


def test_a_cpu_belongs_to_the_richest_family_that_it_can_run(monkeypatch):
    for family in cpus.FAMILIES.values():
        monkeypatch.setattr(
            cpus, "own", lambda family=family: cpus.Cpu("new", f"{family.features},+sha,-xop")
        )
        assert cpus.family.__wrapped__() == family
    monkeypatch.setattr(cpus, "own", lambda: cpus.Cpu("neoverse-v1", "+crc,+neon"))
    assert cpus.family.__wrapped__().name == "neoverse-v1"


def test_guesses_follow_the_pipelines_that_began_alike(monkeypatch):
    entries = {
        "read": {"photos": 0, "clicks": 0},
        "shuffle": {"photos": 1, "clicks": 1},
        "decode": {"photos": 2},
        "parse": {"photos": 3, "clicks": 2},
        "rare": {},
    }
    monkeypatch.setattr(catalog, "entries", lambda: entries)
    assert catalog.likely_after("read", {"read"}) == ["shuffle", "parse", "decode"]
    assert catalog.likely_after("shuffle", {"shuffle"}) == catalog.likely_after("rare", {"rare"}) == []


def test_a_wait_is_shown_on_a_terminal_and_erased(monkeypatch, capfd):
    with waiting("nobody sees this"):
        pass
    assert capfd.readouterr() == ("", "")
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w") as stderr, open(screen, "rb", 0) as screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with waiting("copying") as say:
            say("copying \x1b[2J")
            with waiting("x" * 200):
                pass
        stderr.write(".")
        stderr.flush()
        shown = b""
        while not shown.endswith(b"."):
            shown += screen.read(1000)
    escaped = "feedline: copying \\x1b[2J\r"
    expected = ["", "feedline: copying\r", escaped, f"feedline: {'x' * 69}\r", escaped, "\r."]
    assert shown.decode().split("\r\x1b[K") == expected


RACING = """
import fcntl, sys
fcntl.flock = lambda *args: None
from feedline.core.kernel import kernel
from tests.core.test_kernels import double
for value in [1, 1.5, 1j, True][:: int(sys.argv[1])]:
    result = kernel(double)(value)
    assert (result, type(result)) == (2 * value, type(2 * value))
"""


@pytest.mark.slow
def test_locks_that_do_not_exclude_corrupt_nothing(start, tmp_path):
    ranks = [subprocess.Popen([sys.executable, "-c", RACING, step]) for step in ("1", "-1") * 2]
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert all(map(start, [1, 1.5, 1j, True])) and not list(tmp_path.rglob("*.tmp"))


AHEAD = """
import os, sys, time, psutil, feedline as fl
from feedline.core import host
from feedline.core.compiling import catalog, workers
host.cores = lambda: 2
fl.read_tfrecords(sys.argv[1], {"x": "int64[]"}).shuffle()[0]
assert not psutil.Process().children()
likely = catalog.likely_after(workers.used[0], set(workers.used))
while sys.argv[2] == "stay" and any(map(workers._is_missing, likely)):
    time.sleep(0.1)
print(len(likely))
"""


@pytest.mark.slow
@pytest.mark.parametrize("then", ["stay", "leave"])
def test_other_processes_compile_ahead_and_end_with_the_program(tmp_path, monkeypatch, then):
    import feedline as fl

    fl.write_tfrecords(tmp_path / "data" / "x", ({"x": x} for x in range(10)))
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    assert int(subprocess.check_output([sys.executable, "-c", AHEAD, tmp_path / "data", then], timeout=280))
    with cache.locked(cache.folder() / "workers.lock", 1) as held:
        assert held
