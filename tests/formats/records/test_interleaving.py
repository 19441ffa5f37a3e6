"""Several files at once, as a buffered shuffle reads them."""

import gzip
import itertools
import threading
import time

import psutil
import pytest

from feedline.core.errors import DataError
from feedline.formats.stream import stream
from feedline.formats.tfrecord.format import open_records
from feedline.formats.tfrecord.records import scan
from tests.formats.records.support import contents, framed, payloads, streamed, write

STORAGE = {"plain": bytes, "gzip": gzip.compress}


def chunks(files, order, interleave):
    return stream(lambda number, cancel: files.pieces(number, [0], cancel=cancel), order, interleave, print)


def interleaved(folder, order, interleave):
    files = open_records(folder)
    for chunk in chunks(files, order, interleave):
        yield from contents(files, chunk)


def taking_turns(files, count):
    waiting = map(iter, files)
    slots = [itertools.chain.from_iterable(waiting) for _ in range(count)]
    return [record for turn in itertools.zip_longest(*slots) for record in turn if record is not None]


@pytest.mark.parametrize("interleave", [1, 2, 3, 50])
@pytest.mark.parametrize(("storage", "window"), [("plain", 1 << 20), ("plain", 200), ("gzip", 999)])
def test_interleaving_depends_on_the_records_alone(tmp_path, monkeypatch, interleave, storage, window):
    monkeypatch.setattr(scan, "WINDOW", window)
    files = [payloads(count, (1, 90), seed) for seed, count in enumerate([40, 0, 7, 7, 1, 0, 90, 13])]
    for number, records in enumerate(files):
        write(tmp_path / str(number), records, STORAGE[storage])
    order = [6, 1, 2, 3, 0, 5, 7, 4]
    expected = taking_turns([files[number] for number in order], interleave)
    assert list(interleaved(tmp_path, order, interleave)) == expected
    assert list(interleaved(tmp_path, [], interleave)) == []


def test_interleaved_records_come_up_to_the_damage(tmp_path):
    a, b = payloads(9), payloads(9, seed=1)
    write(tmp_path / "a", a)
    (tmp_path / "b").write_bytes(framed(b)[: 2 * 116 + 50])
    good = []
    with pytest.raises(DataError) as caught:
        good.extend(interleaved(tmp_path, [0, 1], 2))
    assert (good, caught.value.record) == ([a[0], b[0], a[1], b[1], a[2]], 2)


def test_reading_ahead_is_bounded_and_stops_when_closed(tmp_path):
    member = gzip.compress(framed([bytes(1000)] * 4000))
    (tmp_path / "a").write_bytes(member * 200)
    process, files = psutil.Process(), open_records([tmp_path / "a"] * 20)
    streamed(write(tmp_path / "warm", [b""], gzip.compress))
    descriptors, memory = process.num_fds(), process.memory_info().rss
    blocks = chunks(files, range(20), 2)
    next(blocks)
    time.sleep(0.3)
    readers = [thread for thread in threading.enumerate() if thread.name == "feedline-reader"]
    assert 2 <= len(readers) <= 5
    assert process.memory_info().rss - memory < 100 << 20
    blocks.close()
    for reader in readers:
        reader.join(30)
    assert not any(reader.is_alive() for reader in readers)
    assert process.num_fds() <= descriptors
