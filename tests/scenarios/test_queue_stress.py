"""A queue under many threads: nothing is lost or doubled, and nothing hangs when one fails or leaves."""

import contextlib
import gc
import itertools
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.timeout(60)


def numbers(start, count):
    return fl.range(count).map(lambda x: x + start)


def failing(after):
    def generate():
        yield from range(after)
        raise OSError("the camera is gone")

    return fl.from_generator(generate, "int64[]")


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def wait_until(condition):
    while not condition():
        time.sleep(0.005)


def in_batches(q, size):
    found = []
    with contextlib.suppress(fl.QueueClosed):
        while True:
            found.extend(q.get_many(size))
    return found


def impatiently(q):
    found = []
    with contextlib.suppress(fl.QueueClosed):
        while True:
            with contextlib.suppress(fl.QueueTimeout):
                found.extend(q.get_many(3, timeout=0.0005))
    return found


def readers(q):
    """Each way to read: some to the end, and some that leave early."""
    return [
        lambda: list(q),
        lambda: list(q.dataset()),
        lambda: list(q.dataset().map(lambda x: x * 1).batch(7).unbatch().prefetch(8)),
        lambda: in_batches(q, 20),
        lambda: impatiently(q),
        lambda: list(q.dataset().take(5)),
        lambda: list(itertools.islice(q.dataset().filter(lambda x: x >= 0), 5)),
        lambda: [x for batch in itertools.islice(q.dataset().batch(3).prefetch(4), 2) for x in batch],
    ]


@pytest.mark.parametrize(
    "options", [{"capacity": 1}, {"capacity": 16}, {"capacity": 16, "shuffle": True, "min_after_dequeue": 8}]
)
def test_nothing_is_lost_or_doubled(options):
    q = fl.Queue(**options)
    together(*(lambda start=start: q.feed(numbers(start, 150)) for start in range(0, 1200, 150)))
    assert sorted(itertools.chain(*together(*readers(q)))) == list(range(1200))


def test_threads_that_put_by_hand():
    def put_all():
        together(
            *(lambda start=start: [q.put(start + n) for n in range(100)] for start in range(0, 600, 100))
        )
        q.close()
        return []

    q = fl.Queue(3, "int64[]")
    assert sorted(itertools.chain(*together(put_all, *readers(q)))) == list(range(600))


def test_each_producer_keeps_its_order_and_the_capacity_holds():
    q = fl.Queue(4).feed(numbers(0, 50)).feed(numbers(100, 50))
    wait_until(lambda: len(q) == 4)
    found = [x for x in q if len(q) <= 4]
    assert [x for x in found if x < 100] == list(range(50))
    assert [x for x in found if x >= 100] == list(range(100, 150))


def test_shuffling_keeps_some_back_until_the_end():
    q = fl.Queue(100, shuffle=True, min_after_dequeue=40)
    for number in range(50):
        q.put(number)
    found = [q.get(timeout=0) for _ in range(10)]
    with pytest.raises(fl.QueueTimeout, match="holds 40, and keeps 40 back"):
        q.get(timeout=0.01)
    q.close()
    found += q
    assert found != sorted(found) == list(range(50))


def test_a_timeout_takes_and_adds_nothing():
    q = fl.Queue(2)
    q.put(1)
    with pytest.raises(TimeoutError):
        q.get_many(2, timeout=0.01)
    q.put(2)
    with pytest.raises(TimeoutError):
        q.put(3, timeout=0.01)
    assert q.get_many(2, timeout=0).tolist() == [1, 2]


def test_a_failure_reaches_every_reader_and_stops_the_other_producers():
    def fails(read):
        with pytest.raises(fl.DataError, match=r"(?s)the camera is gone.*q\.feed\(failing") as caught:
            read()
        assert isinstance(caught.value.__cause__, OSError)
        assert caught.traceback[-1].path.name == "test_queue_stress.py"

    before = set(threading.enumerate())
    q = fl.Queue(4).feed(fl.range(10).repeat())
    q.feed(failing(after=40))
    together(*(lambda read=read: fails(read) for read in readers(q)[:5]))
    wait_until(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(fl.QueueClosed, match="a producer failed"):
        q.put(1)


def test_what_came_before_a_failure_is_still_given():
    q = fl.Queue(10).feed(failing(after=3))
    assert [q.get() for _ in range(3)] == [0, 1, 2]
    for _ in range(2):
        with pytest.raises(fl.DataError):
            q.get()


def test_closing_wakes_waiting_readers_and_writers():
    def refused():
        with pytest.raises(fl.QueueClosed):
            full.put(2)

    def close():
        time.sleep(0.05)
        empty.close()
        full.close()

    empty, full = fl.Queue(1, "int64[]"), fl.Queue(1)
    full.put(1)
    assert not any(together(*readers(empty), refused, close))
    assert list(full) == [1]
    with pytest.raises(fl.QueueClosed):
        full.feed(fl.range(3))


def test_closing_a_reader_frees_the_thread_that_waits_in_it():
    q = fl.Queue(1, "int64[]")
    reader = iter(q.dataset())
    assert together(lambda: list(reader), lambda: time.sleep(0.05) or reader.close()) == [[], None]
    q.put(7)
    assert q.get() == 7


def test_closing_does_not_wait_for_a_stuck_producer():
    release = threading.Event()
    q = fl.Queue(1).feed(fl.from_generator(lambda: iter(release.wait, True), "bool[]"))
    q.close()
    assert list(q) == []
    release.set()


def test_queues_chain_and_a_drained_one_does_not_repeat():
    first = fl.Queue(2).feed(fl.range(50))
    second = fl.Queue(2).feed(first.dataset().batch(5, drop_remainder=True))
    assert second.spec == "int64[5]"
    assert np.concatenate(list(second.dataset().repeat(2))).tolist() == list(range(50))


@pytest.mark.parametrize("source", [fl.range(10).repeat(), failing(after=1)])
def test_a_dropped_queue_is_collected_and_its_threads_end(source):
    before = set(threading.enumerate())
    q = fl.Queue(2).feed(source)
    with contextlib.suppress(fl.DataError):
        q.get_many(2)
    alive = weakref.ref(q)
    del q
    gc.collect()
    assert alive() is None
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_it_is_not_sent_to_another_process():
    with pytest.raises(fl.FeedlineError, match="joins threads"):
        pickle.dumps(fl.Queue(1, "int64[]").dataset())


ENDINGS = """
import os, signal, threading, warnings
import feedline as fl

warnings.simplefilter("ignore", DeprecationWarning)  # About forking beside threads.
q = fl.Queue(2).feed(fl.range(10).repeat().batch(4))
q.get()
if not os.fork():
    try:
        q.get()
    except fl.StateError:
        print("refused", flush=True)
    os._exit(0)
os.wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
try:
    fl.Queue(1).get()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_fork_ctrl_c_and_exit_with_producers_running():
    done = subprocess.run([sys.executable, "-c", ENDINGS], capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr, done.returncode) == (["refused", "interrupted"], "", 0)
