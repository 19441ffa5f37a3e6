import gzip
import os
import pickle
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from feedline.core.errors import DataError
from feedline.formats.tfrecord.records import RecordFiles, access, handles, index
from feedline.storage import mappings
from feedline.storage.stores import File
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
    records, files = [record for part in parts for record in part], RecordFiles(tmp_path)
    assert files.counts().tolist() == [len(part) for part in parts]
    for numbers in (np.arange(361), np.random.default_rng(0).integers(0, 361, 2000)[::2], np.arange(0)):
        chunk = files.read(numbers)
        assert contents(chunk) == [records[number] for number in numbers]
        assert chunk.places.table.tolist() == [places[number] for number in numbers]
    for number in (-1, 361):
        with pytest.raises(IndexError):
            files.read(np.array([number]))


def test_an_index_of_more_records_than_one_walk_takes(tmp_path):
    (tmp_path / "a").write_bytes(framed([b"a", b"bc", b""]) * 100_000)
    files = RecordFiles(tmp_path)
    assert files.count() == 300_000
    assert contents(files.read(np.array([262_143, 262_144, 299_999]))) == [b"a", b"bc", b""]


def test_a_damaged_payload_is_placed_and_spares_the_others(tmp_path, way):
    records = payloads(9)
    (tmp_path / "a").write_bytes(flipped(framed(records), 4 * 116 + 50))
    files = RecordFiles(tmp_path)
    with pytest.raises(DataError, match="payload does not match") as caught:
        gathered(files)
    assert (caught.value.record, caught.value.offset) == (4, 464)
    assert contents(files.read(np.array([5, 3]))) == [records[5], records[3]]


@pytest.mark.parametrize("size", [0, 5000, 116 * 500 - 1])
def test_a_file_cut_while_it_is_open(tmp_path, way, size):
    files = RecordFiles(path := write(tmp_path / "a", payloads(500)))
    gathered(files)
    os.truncate(path, size)
    with pytest.raises(DataError, match="replaced or cut") as caught:
        files.read(np.array([499, 250]))
    assert caught.value.record == 499


def test_records_of_the_same_size_written_over_it_with_the_same_time(tmp_path, way):
    files = RecordFiles(path := write(tmp_path / "a", payloads(50)))
    gathered(files)
    write(path, others := payloads(50, seed=1))
    os.utime(path, ns=(files.stamps[0],) * 2)
    with pytest.raises(DataError, match="holds other records"):
        gathered(files)
    assert gathered(path) == others


def test_a_file_replaced_by_a_rename_is_noticed(tmp_path, monkeypatch):
    files = RecordFiles(path := write(tmp_path / "a", payloads(5)))
    gathered(files)
    write(tmp_path / "b", payloads(6)).replace(path)
    monkeypatch.setattr(access, "_WATCH_SECONDS", -1)
    for use in (RecordFiles.check_unchanged, gathered):
        with pytest.raises(DataError, match="has changed"):
            use(files)


@needs_mappings
def test_other_bus_errors_reach_the_earlier_handler_and_later_handlers_are_respected(tmp_path):
    code = """
        import faulthandler, mmap, signal
        from feedline.core.errors import DataError
        from feedline.storage import mappings
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        files = RecordFiles(path := write(Path(sys.argv[1]), payloads(500)))
        gathered(files)
        assert mappings.are_guarded()
        if not os.fork():
            signal.signal(signal.SIGBUS, signal.SIG_DFL)
            assert len(gathered(files)) == 500 and not mappings.are_guarded()
            os.truncate(path, 5000)
            with contextlib.suppress(DataError):
                files.read(np.array([499]))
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
    files = RecordFiles(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(gathered, [files] * 8)) == [records] * 8
    assert len(pickle.dumps(files)) < 2000
    assert gathered(pickle.loads(pickle.dumps(files))) == records
    code = """
        import threading
        files = RecordFiles(sys.argv[1])
        expected = streamed(files)
        holder = threading.Thread(target=files._lock().acquire)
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
    files = RecordFiles(tmp_path)
    assert files.is_plain_local and files.count() == 3
    assert contents(files.read(np.array([1]))) == [b"b"]
    assert [path for path in opened if path in files.paths] == [str(tmp_path / "b")]


def test_readers_that_start_together_index_and_copy_once(tmp_path, monkeypatch):
    path, walked, walk = write(tmp_path / "a", bulk(300, 3000), gzip.compress), [], index.walk
    monkeypatch.setattr(index, "walk", lambda *args: walked.append(args) or walk(*args))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: RecordFiles(path).count(), range(6))) == [300] * 6
    assert len(walked) == len(cached("index")) == len(cached("copy")) == 1


@pytest.mark.parametrize("mapped", [False, True])
def test_damage_anywhere_in_the_index_is_mended(tmp_path, monkeypatch, mapped):
    if mapped:  # As a large one is, whose entries are not verified until one proves wrong.
        monkeypatch.setattr(index, "_LOADED", 0)
    gathered(path := write(tmp_path / "a", records := payloads(3)))
    (stored,) = cached("index")
    whole = stored.read_bytes()
    for damaged in [b"", whole[:-8], whole[:70], *(flipped(whole, byte) for byte in range(len(whole)))]:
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
    assert len(cached("index")) == len(cached("copy")) == 1


def test_a_copy_that_rots_in_use_is_made_again(tmp_path, way):
    files = RecordFiles(write(tmp_path / "a", records := payloads(9), gzip.compress))
    gathered(files)
    cached("copy")[0].write_bytes(flipped(framed(records), 500))
    assert gathered(files) == records


def test_an_index_of_version_1_is_read(tmp_path, monkeypatch):
    """The fixture indexes these two files, under the digest of the names, sizes and stamps below."""
    parts = [[b"one", b"", b"three"], [b"four"]]
    files = RecordFiles([write(tmp_path / name, part) for name, part in zip("ab", parts, strict=True)])
    key = index._key([File("a", 56, 1), File("b", 20, 2)], files._settings)
    monkeypatch.setattr(index, "_key", lambda *args: key)
    shutil.copy(Path(__file__).parents[2] / "fixtures" / "index-v1.index", index._path(files._files))
    monkeypatch.delattr(index, "walk")
    assert gathered(files) == parts[0] + parts[1]
