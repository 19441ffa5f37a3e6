"""Several files at once, as a buffered shuffle reads them."""

import gzip
import itertools
import threading
import time

import psutil
import pytest

import feedline as fl
from feedline.core.errors import DataError
from feedline.formats.tfrecord.records import scan
from tests.engine import model
from tests.formats.records.support import framed, payloads, streamed, write

STORAGE = {"plain": bytes, "gzip": gzip.compress}


def interleaved(files):
    """A buffer of one keeps the order in which the records arrive."""
    return (bytes(record) for record in fl.read_records(files).shuffle(1))


def order_of(count):
    key = model.key_of(model.key_of(model.key_of(0, 0, 0), 0))
    return [model.permuted(number, count, key) for number in range(count)]


def taking_turns(files, count):
    waiting = map(iter, files)
    slots = [itertools.chain.from_iterable(waiting) for _ in range(count)]
    return [record for turn in itertools.zip_longest(*slots) for record in turn if record is not None]


@pytest.mark.parametrize(("storage", "window"), [("plain", 1 << 20), ("plain", 200), ("gzip", 999)])
def test_interleaving_depends_on_the_records_alone(tmp_path, monkeypatch, storage, window):
    monkeypatch.setattr(scan, "WINDOW", window)
    files = [
        payloads(count, (1, 90), seed) for seed, count in enumerate([40, 0, 7, 7, 1, 0, 90, 13, 2, 30, 0, 5])
    ]
    for number, records in enumerate(files):
        write(tmp_path / f"{number:02}", records, STORAGE[storage])
    write(tmp_path / "01", [], gzip.compress)  # With one compressed file, all are streamed.
    expected = taking_turns([files[number] for number in order_of(len(files))], 8)
    assert list(interleaved(tmp_path)) == expected


def test_interleaved_records_come_up_to_the_damage(tmp_path):
    a, b = payloads(9), payloads(9, seed=1)
    write(tmp_path / "a", a, gzip.compress)
    (tmp_path / "b").write_bytes(framed(b)[: 2 * 116 + 50])
    good = []
    with pytest.raises(DataError) as caught:
        good.extend(interleaved([tmp_path / "ab"[number] for number in order_of(2)]))
    assert (good, caught.value.record) == ([a[0], b[0], a[1], b[1]], 2)


def test_reading_ahead_is_bounded_and_stops_when_closed(tmp_path):
    member = gzip.compress(framed([bytes(1000)] * 4000))
    (tmp_path / "a").write_bytes(member * 200)
    process, files = psutil.Process(), fl.read_records([tmp_path / "a"] * 20).shuffle(1).prefetch(0)
    streamed(write(tmp_path / "warm", [b""], gzip.compress))
    descriptors, memory = process.num_fds(), process.memory_info().rss
    blocks = iter(files)
    next(blocks)
    time.sleep(0.3)
    readers = [thread for thread in threading.enumerate() if thread.name == "feedline-reader"]
    assert 8 <= len(readers) <= 12
    assert process.memory_info().rss - memory < 100 << 20
    blocks.close()
    for reader in readers:
        reader.join(30)
    assert not any(reader.is_alive() for reader in readers)
    assert process.num_fds() <= descriptors
