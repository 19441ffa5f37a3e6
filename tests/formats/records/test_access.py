import errno
import gzip
import os
import pickle
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import psutil
import pytest

from feedline.core.errors import ChangedError, DataError, UnavailableError
from feedline.formats.tfrecord.format import open_records
from feedline.formats.tfrecord.records import access, handles, walk
from feedline.storage import indexes, mappings
from tests.formats.records.support import (
    bulk,
    cached,
    contents,
    flipped,
    framed,
    gathered,
    limited,
    payloads,
    python,
    taken,
    write,
)

needs_mappings = pytest.mark.skipif(not mappings.are_supported(), reason="files are not mapped here")


@pytest.fixture(params=["mapped", "copied by the system", "descriptors", "paths"])
def way(request, monkeypatch):
    """Each way to fetch a record, with nothing but the read itself to notice a change."""
    monkeypatch.setattr(access, "_WATCH_SECONDS", np.inf)
    if request.param == "copied by the system":
        monkeypatch.setattr(mappings, "are_guarded", lambda: False)
    if request.param in ("descriptors", "paths"):
        monkeypatch.setattr(mappings, "are_supported", lambda: False)
    if request.param == "paths":
        monkeypatch.setattr(handles, "_limit", lambda kind: 0)


def test_any_numbers_give_their_records_and_places(tmp_path, way):
    parts = [[], payloads(300, (0, 200)), [], [b""], bulk(60, 9000), []]
    places = []
    for number, part in enumerate(parts):
        write(tmp_path / str(number), part, gzip.compress if number == 3 else bytes)
        places += [[number, record, len(framed(part[:record]))] for record in range(len(part))]
    records, files = [record for part in parts for record in part], open_records(tmp_path)
    assert files.counts().tolist() == [len(part) for part in parts]
    for numbers in (np.arange(361), np.random.default_rng(0).integers(0, 361, 2000)[::2], np.arange(0)):
        chunk = files.taker([0])(numbers)
        assert contents(files, chunk) == [records[number] for number in numbers]
        assert chunk.places.table.tolist() == [places[number] for number in numbers]
    for number in (-1, 361):
        with pytest.raises(IndexError):
            taken(files, [number])


def test_an_index_of_more_records_than_one_walk_takes(tmp_path):
    (tmp_path / "a").write_bytes(framed([b"a", b"bc", b""]) * 100_000)
    files = open_records(tmp_path)
    assert files.counts(copy=True).sum() == 300_000
    assert taken(files, [262_143, 262_144, 299_999]) == [b"a", b"bc", b""]


def test_a_damaged_payload_is_placed_and_spares_the_others(tmp_path, way):
    records = payloads(9)
    (tmp_path / "a").write_bytes(flipped(framed(records), 4 * 116 + 50))
    files = open_records(tmp_path)
    with pytest.raises(DataError, match="payload does not match") as caught:
        gathered(files)
    assert (caught.value.record, caught.value.offset) == (4, 464)
    assert taken(files, [5, 3]) == [records[5], records[3]]


@pytest.mark.parametrize("size", [0, 5000, 116 * 500 - 1])
def test_a_file_cut_while_it_is_open(tmp_path, way, size):
    files = open_records(path := write(tmp_path / "a", payloads(500)))
    gathered(files)
    os.truncate(path, size)
    with pytest.raises(DataError, match="replaced or cut") as caught:
        taken(files, [499, 250])
    assert caught.value.record == 499


def test_records_of_the_same_size_written_over_it_with_the_same_time(tmp_path, way):
    files = open_records(path := write(tmp_path / "a", payloads(50)))
    gathered(files)
    stamp = path.stat().st_mtime_ns
    write(path, others := payloads(50, seed=1))
    os.utime(path, ns=(stamp,) * 2)
    with pytest.raises(DataError, match="holds other records"):
        gathered(files)
    assert gathered(path) == others


def test_a_file_replaced_by_a_rename_is_noticed(tmp_path, monkeypatch):
    files = open_records(path := write(tmp_path / "a", payloads(5)))
    gathered(files)
    write(tmp_path / "b", payloads(6)).replace(path)
    monkeypatch.setattr(access, "_WATCH_SECONDS", -1)
    for use in (type(files).check_unchanged, gathered):
        with pytest.raises(DataError, match="has changed"):
            use(files)


@needs_mappings
def test_other_bus_errors_reach_the_earlier_handler_and_later_handlers_are_respected(tmp_path):
    code = """
        import faulthandler, mmap, signal
        from feedline.core.errors import DataError
        from feedline.storage import indexes, mappings
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        files = open_records(path := write(Path(sys.argv[1]), payloads(500)))
        gathered(files)
        assert mappings.are_guarded()
        if not os.fork():
            signal.signal(signal.SIGBUS, signal.SIG_DFL)
            assert len(gathered(files)) == 500 and not mappings.are_guarded()
            os.truncate(path, 5000)
            with contextlib.suppress(DataError):
                taken(files, [499])
            os._exit(7)
        assert os.wait()[1] == 7 << 8
        with path.open("r+b") as file:
            theirs = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        theirs[0]
    """
    result = python(code, tmp_path / "a")
    assert result.returncode == -signal.SIGBUS, result.stderr
    assert "Fatal Python error: Bus error" in result.stderr


def test_threads_pickles_and_forks_read_alike(tmp_path):
    records = payloads(400)
    for number in range(8):
        write(tmp_path / str(number), records[50 * number :][:50], gzip.compress if number % 2 else bytes)
    files = open_records(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(gathered, [files] * 8)) == [records] * 8
    assert len(pickle.dumps(files)) < len(pickle.dumps(open_records(tmp_path))) + 1000  # No index goes along.
    assert gathered(pickle.loads(pickle.dumps(files))) == records
    code = """
        import threading
        files = open_records(sys.argv[1])
        expected = streamed(files)
        holder = threading.Thread(target=files._index._lock().acquire)
        holder.start(), holder.join()
        if not os.fork():
            os._exit(gathered(files) != expected)
        sys.exit(os.wait()[1] != 0)
    """
    assert python(code, tmp_path).returncode == 0


def test_nothing_stays_open(tmp_path, way):
    gathered(path := write(tmp_path / "a", payloads(5)))
    before = psutil.Process().num_fds(), len(mappings._slots)
    for _ in range(20):
        gathered(path)
    assert psutil.Process().num_fds() <= before[0] and len(mappings._slots) <= before[1]


def test_more_shards_than_descriptors(tmp_path, way):
    records = payloads(300, 8)
    for number, record in enumerate(records):
        write(tmp_path / f"{number:03}", [record])
    with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 128):
        assert gathered(tmp_path) == records


def test_a_cached_index_opens_only_the_files_that_are_read(tmp_path, monkeypatch):
    for name in "abc":
        write(tmp_path / name, [name.encode()])
    gathered(tmp_path)
    opened = []
    for target, real in (("builtins.open", open), ("os.open", os.open)):
        monkeypatch.setattr(
            target, lambda path, *a, real=real, **k: opened.append(path) or real(path, *a, **k)
        )
    files = open_records(tmp_path)
    assert files.is_cheap and files.counts(copy=True).sum() == 3
    assert taken(files, [1]) == [b"b"]
    assert [path for path in opened if path in files.paths] == [str(tmp_path / "b")]


def test_readers_that_start_together_index_and_copy_once(tmp_path, monkeypatch):
    path, walked, table_of = write(tmp_path / "a", bulk(300, 3000), gzip.compress), [], walk.table_of
    monkeypatch.setattr(walk, "table_of", lambda *args: walked.append(args) or table_of(*args))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: open_records(path).counts(copy=True).sum(), range(6))) == [300] * 6
    assert len(walked) == len(cached("copy")) == 1


@pytest.mark.parametrize("mapped", [False, True])
def test_damage_anywhere_in_the_index_is_mended(tmp_path, monkeypatch, mapped):
    if mapped:  # As a large one is, whose entries are not verified until one proves wrong.
        monkeypatch.setattr(indexes, "_LOADED", 0)
    gathered(path := write(tmp_path / "a", records := payloads(3)))
    indexes_of_file_and_set = cached("index")
    for stored in indexes_of_file_and_set:
        whole = stored.read_bytes()
        for damaged in [b"", whole[:-8], whole[:70], *(flipped(whole, byte) for byte in range(len(whole)))]:
            for each in indexes_of_file_and_set:
                each.unlink(missing_ok=True)
            stored.write_bytes(damaged)
            assert gathered(path) == records


def test_a_stale_index_and_copy_are_replaced_even_with_the_same_size_and_time(tmp_path):
    path = tmp_path / "a"
    for records in ([b"ab", b"c"], [b"a", b"bc"]):
        before = path.stat().st_ctime_ns if path.exists() else 0
        write(path, records, lambda data: gzip.compress(data, 0))
        os.utime(path, (1, 1))
        while path.stat().st_ctime_ns == before:
            os.utime(path, (1, 1))
        assert gathered(path) == records
    assert (len(cached("index")), len(cached("copy"))) == (1, 1)


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_copy_that_rots_in_use_is_made_again(tmp_path, way, keeps_its_time):
    files = open_records(write(tmp_path / "a", records := payloads(9), gzip.compress))
    gathered(files)
    time = (copy := cached("copy")[0]).stat().st_mtime_ns
    copy.write_bytes(flipped(framed(records), 500))
    os.utime(copy, ns=(time, time + (not keeps_its_time)))
    assert gathered(files) == records


def test_a_damaged_payload_does_not_fetch_its_file_again(web):
    files = open_records(web.put("a", flipped(framed(payloads(9)), 4 * 116 + 50)))
    for _ in range(3):
        with pytest.raises(DataError, match="payload does not match") as caught:
            taken(files, [3, 4])
        assert (caught.value.row, caught.value.record, caught.value.is_damage) == (1, 4, True)
    assert len(web.requests) == 1


@needs_mappings
def test_a_mapped_page_that_was_lost_is_not_called_damage(tmp_path, monkeypatch):
    """A disk that fails under a mapping raises SIGBUS, as a cut file does, and the page becomes zeros."""
    monkeypatch.setattr(access, "_WATCH_SECONDS", np.inf)
    files = open_records(path := write(tmp_path / "a", records := payloads(500)))
    gathered(files)
    stamp = path.stat().st_mtime_ns
    os.truncate(path, 0)
    with pytest.raises(ChangedError):
        gathered(files)
    os.utime(write(path, records), ns=(stamp,) * 2)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", mock.Mock(side_effect=OSError(errno.EIO, "Input/output error")))
        with pytest.raises(UnavailableError, match="Input/output error"):
            gathered(files)
    assert gathered(files) == records  # The disk has recovered.


def test_a_record_that_only_the_kernel_fails_to_read_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "gather", lambda *_: 0)
    with pytest.raises(UnavailableError, match="keeps failing"):
        gathered(write(tmp_path / "a", payloads(3)))


@pytest.mark.parametrize("count", [5, 2047, 2048, 9000])
def test_many_small_records_come_in_the_order_asked_for(tmp_path, way, count):
    records = [b"%d" % number for number in range(count)]
    files = open_records([write(tmp_path / "a", records[:3]), write(tmp_path / "b", records[3:])])
    numbers = np.append(np.random.default_rng(0).integers(0, count, 3000), [count - 1, 0])
    raw = files.taker([0])(numbers)
    assert contents(files, raw) == [records[number] for number in numbers]
    assert raw.places.table[:, :2].tolist() == [[0, n] if n < 3 else [1, n - 3] for n in numbers]


def test_of_many_small_records_the_first_damaged_one_asked_for_is_named(tmp_path, way):
    data = framed([b"%04d" % number for number in range(3000)])
    (tmp_path / "a").write_bytes(flipped(flipped(data, 20 * 10 + 13), 20 * 2900 + 13))
    with pytest.raises(DataError) as caught:
        taken(open_records(tmp_path / "a"), range(2999, -1, -1))
    assert (caught.value.record, caught.value.row) == (2900, 99)
