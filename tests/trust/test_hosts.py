"""Hosts as they really are: many ranks starting at once, and nothing writable."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import feedline as fl

SCRIPT = """
import sys, feedline as fl
ds = fl.read_tfrecords(sys.argv[1], {"x": "int64[]"}).shuffle().batch(64, drop_remainder=True)
print(*[x for batch in ds.distribute() for x in batch["x"]])
"""


def start(data, rank, ranks, **options):
    options["env"] = options["env"] | {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
    command = [sys.executable, "-c", options.pop("prelude", "") + SCRIPT, str(data)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def numbers_from(ranks):
    outputs = [rank.communicate()[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks)
    return sorted(map(int, " ".join(outputs).split()))


@pytest.mark.slow
def test_eight_ranks_start_together_on_empty_caches(tmp_path):
    fl.write_tfrecords(tmp_path / "data" / "x", ({"x": x} for x in range(640)), shards=4, compression="gzip")
    env = os.environ | {"FEEDLINE_CACHE": str(tmp_path / "cache")}
    assert numbers_from([start(tmp_path / "data", rank, 8, env=env) for rank in range(8)]) == list(range(640))
    assert len(list((tmp_path / "cache").glob("index-v2/*.index"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it drops root's capabilities as Linux does")
@pytest.mark.slow
def test_a_read_only_home_and_install():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        shutil.copytree(
            Path(fl.__file__).parent, root / "feedline", ignore=shutil.ignore_patterns("__pycache__")
        )
        fl.write_tfrecords(root / "data" / "x", ({"x": x} for x in range(640)))
        before = sorted(root.rglob("*"))
        subprocess.run(["chmod", "-R", "a-w", root], check=True)
        env = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "FEEDLINE_"))}
        env |= {"HOME": name, "PYTHONPATH": name}
        # Permissions do not bind root until it gives up its capabilities.
        prelude = (
            "import ctypes, os\n"
            "ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())\n"
            "assert not os.access('.', os.W_OK, effective_ids=True)\n"
        )
        assert numbers_from([start(root / "data", 0, 1, env=env, cwd=root, prelude=prelude)]) == list(
            range(640)
        )
        assert sorted(root.rglob("*")) == before


FORKING = """
import os, threading, time, feedline as fl
from numba.core.compiler_lock import global_compiler_lock
fl.read_records("data").first()  # The child's kernels will share parts with these.
threading.Thread(target=fl.range(9).shuffle().first).start()
while not str(global_compiler_lock._lock).startswith("<locked"):
    time.sleep(0.001)
if not os.fork():
    print(sum(x["x"] for x in fl.read_tfrecords("data", {"x": "int64[]"}).shuffle()), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_a_child_compiles_though_it_was_forked_while_a_thread_did(tmp_path):
    fl.write_tfrecords(tmp_path / "data" / "x", ({"x": x} for x in range(10)))
    env = os.environ | {"FEEDLINE_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", FORKING]
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=280) == "45\n"


def test_disabling_numba_is_explained():
    command = [sys.executable, "-c", "import feedline as fl; fl.range(9).shuffle().first()"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True)
    assert b"Unset NUMBA_DISABLE_JIT" in result.stderr
