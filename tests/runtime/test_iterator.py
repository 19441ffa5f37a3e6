"""Threads: the same results on any number, memory that belongs to the caller, and clean endings."""

import gc
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import feedline as fl

IMAGES = np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), np.uint8)


def augment(image):
    image = fl.image.random_flip(fl.image.random_crop(fl.image.crop_or_pad(image, 40, 40), 32, 32))
    return {"image": image.astype("float32") / 255, "noise": fl.random.normal(size=3)}


def ours():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]


@pytest.fixture(autouse=True)
def no_leftovers():
    gc.collect()


@pytest.mark.parametrize(
    "order", [lambda ds: ds.shuffle(), lambda ds: ds.filter(lambda x: fl.random.bernoulli(0.8)).shuffle(64)]
)
def test_results_do_not_depend_on_how_they_are_computed(order):
    ds = order(fl.from_arrays(IMAGES)).repeat(4).map(augment).batch(32)
    expected = list(ds.prefetch(0))
    for choice in ({"threads": 1}, {"threads": 2}, {"threads": 8}, {"optimize": False}, {"memory": 1}):
        np.testing.assert_equal(list(ds.with_options(**choice)), expected)


def test_batches_that_the_caller_keeps_are_never_overwritten():
    kept = []
    for step, batch in enumerate(fl.from_arrays(IMAGES).repeat(60).map(augment).batch(100)):
        if step % 7 == 0:
            kept.append((batch["image"][3:5], batch["image"][3:5].copy()))
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_writing_to_a_batch_changes_nothing_else():
    source, constant = np.arange(12).reshape(4, 3), np.ones(3)
    ds = fl.from_arrays(source).map(lambda x: {"a": x, "b": x, "c": x[::-1], "d": constant}).batch(2)
    expected = list(ds)
    for key in "abcd":
        batches = list(ds)
        assert batches[0][key].flags.c_contiguous
        batches[0][key][...] = -1
        batches[0][key] = expected[0][key]
        np.testing.assert_equal(batches, expected)


def test_read_ahead_is_bounded_by_the_memory_budget():
    made = []

    def megabyte(x):
        made.append(x)
        return np.zeros(1 << 20, np.uint8)

    ds = fl.range(10**6).map_python(megabyte, "uint8[1048576]").prefetch(1000)
    with iter(ds.with_options(threads=4, memory=8 << 20)) as elements:
        for _ in range(50):
            next(elements)
        time.sleep(0.3)
    assert 50 < len(made) <= 50 + 10


@pytest.mark.parametrize("ending", ["close", "delete", "exhaust", "error"])
def test_threads_end_with_the_iterator(ending):
    interval = sys.getswitchinterval()
    ds = fl.range(5000).filter(lambda x: x >= 0).shuffle(10)
    elements = iter(ds.map_python(lambda x: 1 // int(ending != "error" or x < 2000), "int64[]"))
    assert not ours()
    next(elements)
    assert ours()
    if ending == "close":
        elements.close()
        assert list(elements) == []
    elif ending == "delete":
        del elements
    elif ending == "exhaust":
        assert len(list(elements)) == 4999
    else:
        with pytest.raises(fl.DataError):
            list(elements)
        with pytest.raises(fl.StateError, match="has stopped"):
            next(elements)
    for thread in ours():
        thread.join(10)
    assert not ours()
    assert sys.getswitchinterval() == interval


def test_closing_from_another_thread_ends_a_filter_that_passes_nothing():
    elements = iter(fl.range(10).repeat().filter(lambda x: x < 0))
    threading.Timer(0.3, elements.close).start()
    assert list(elements) == []


def test_ctrl_c_ends_a_run_whose_function_is_stuck():
    script = (
        "import signal, time, feedline as fl\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job starts without it.
        "for _ in fl.range(9).map_python(lambda x: print('go', flush=True) or time.sleep(600), "
        "'int64[]'): pass"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in run.communicate(timeout=60)[1]


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_an_iterator_raises_after_a_fork_and_its_dataset_works():
    ds = fl.range(100).shuffle()
    elements = iter(ds)
    next(elements)
    if (child := os.fork()) == 0:
        try:
            next(elements)
        except fl.StateError:
            os._exit(len(list(ds)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 100


def test_importing_loads_no_framework_and_no_compiler():
    heavy = "{'tensorflow', 'torch', 'jax', 'ray', 'numba', 'PIL', 'fsspec', 'rich', 'typer', 'pyarrow'}"
    script = f"import sys, feedline; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_stats_name_the_slow_stage_and_who_waits():
    elements = iter(fl.range(20).map_python(lambda x: time.sleep(0.02) or x, "int64[]").batch(2))
    list(elements)
    stats = elements.stats()
    assert (stats.elements, stats["bottleneck"]) == (10, "pipeline")
    assert max(stats.stages, key=lambda stage: stage.share).label == "map_python()"
    assert sum(stage.share for stage in stats.stages) == pytest.approx(1)
    assert "map_python() (test_iterator.py" in stats.advice in str(stats)


def test_freed_buffers_go_back_to_the_system_when_the_last_iterator_ends():
    code = """
import numpy as np, psutil, feedline as fl
def used():
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) >> 20
ds = fl.from_arrays(np.zeros((8, 1 << 20), np.uint8)).repeat().map(lambda x: x[::-1]).batch(24)
next(iter(ds))
before, batches = used(), iter(ds)
held = [next(batches) for _ in range(8)]
del held[1:]
during = used()
batches.close()
del held
print(during - before, used() - before)
"""
    during, after = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert during > 150 and after < 20


@pytest.mark.slow
def test_what_pyarrow_freed_goes_back_too(tmp_path):
    code = """
import time, numpy as np, psutil, pyarrow as pa, pyarrow.parquet as pq, feedline as fl
def used():
    time.sleep(0.1)  # A thread leaves its memory behind just after it is joined.
    fl.range(1).first()
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) >> 20
rows = pa.FixedSizeListArray.from_arrays(np.arange(1 << 24), 256)
pq.write_table(pa.table({"x": rows}), "a.parquet", 4096, use_dictionary=False)
ds = fl.read("a.parquet").batch(512)
ds.first()
pa.default_memory_pool().release_unused()
before = used()
sum(1 for _ in ds)
print(used() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) < 30


def test_running_out_of_memory_names_the_option():
    ds = fl.range(4).map(lambda n: fl.full((2**32,), n)).batch(4)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (16 << 30,) * 2)"
    code = f"{limit}\nimport pickle, sys\nlist(pickle.load(sys.stdin.buffer))"
    run = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(ds), capture_output=True)
    assert b"MemoryError" in run.stderr and b"with_options(memory=" in run.stderr


@pytest.mark.parametrize("kept", ["", "1"])
def test_the_process_can_keep_its_switch_interval_and_its_signals(tmp_path, kept):
    (path,) = fl.write_tfrecords(tmp_path / "a", [{"n": n} for n in range(100)])
    code = f"""
import re, signal, sys, feedline as fl
next(batches := iter(fl.read_tfrecords({path!r}).shuffle().repeat().batch(8)))
caught = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
print(sys.getswitchinterval() == 0.005, not caught >> signal.SIGBUS - 1 & 1)
"""
    env = os.environ | {"FEEDLINE_KEEP_SWITCH_INTERVAL": kept, "FEEDLINE_KEEP_SIGBUS": kept}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
        == [str(bool(kept))] * 2
    )


def test_tasks_grow_when_each_has_a_large_cost_of_its_own(tmp_path):
    class Costly(fl.Format):
        suffixes, takes = (".bin",), 0

        def spec(self, file):
            return {"n": "int64[]"}

        def blocks(self, file):
            return [fl.Block(2000, 1)]

        def read(self, file, block, names):
            return {"n": np.arange(2000)}

        def take(self, file, rows, names):
            Costly.takes, start = Costly.takes + 1, time.thread_time()
            while time.thread_time() < start + 0.05:
                pass
            return {"n": rows}

    (tmp_path / "a.bin").write_bytes(b"x")
    ds = fl.read(tmp_path / "a.bin", format=Costly()).shuffle().with_options(threads=1)
    assert len({row["n"] for row in ds.take(200)}) == 200 and Costly.takes < 30


def test_the_cheap_tasks_of_a_stage_do_not_make_its_costly_ones_grow(tmp_path):
    class Slow(fl.Format):
        suffixes, largest = (".bin",), 0

        def spec(self, file):
            return {"ids": "int64[4]"}

        def blocks(self, file):
            return [fl.Block(100_000, 1)]

        def read(self, file, block, names):
            return {"ids": np.ones((100_000, 4), np.int64)}

        def take(self, file, rows, names):
            Slow.largest = max(Slow.largest, len(rows))
            time.sleep(len(rows) / 4000)  # 400 rows fill a task's tenth of a second.
            return {"ids": np.ones((len(rows), 4), np.int64)}

    (tmp_path / "a.bin").write_bytes(b"x")
    ds = fl.read(tmp_path / "a.bin", format=Slow()).shuffle().map(lambda ex: {"ids": ex["ids"].nonzero()[0]})
    with iter(ds.pack(3, overflow="split").batch(1000).with_options(threads=2)) as batches:
        assert len(list(itertools.islice(batches, 30))) == 30
    assert Slow.largest < 700
