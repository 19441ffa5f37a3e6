"""The table in faults.md, row by row, through the public API."""

import bz2
import contextlib
import gzip
import itertools
import lzma
import os
import re
import resource
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.formats.records.support import (
    bulk,
    cached,
    flipped,
    framed,
    header,
    limited,
    payloads,
    python,
    write,
)

PAGE = Path(__file__).with_name("faults.md").read_text()
RESULTS = {test: result for result, test in re.findall(r"^\|.*\|(.*)\| `(\w+)` \|$", PAGE, re.MULTILINE)}
RECORDS = payloads(20)
DATA = framed(RECORDS)
SIZE = 116  # Of each record, with its frame.


def read(files, **options):
    return [np.asarray(record, object).item() for record in fl.read_records(files, **options)]


def shuffled(files, **options):
    return sorted(np.asarray(record, object).item() for record in fl.read_records(files, **options).shuffle())


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.tfrecord", RECORDS)


@pytest.fixture
def quoted(request):
    """The words that this test's row quotes."""
    return re.search(r'"(.*)"', RESULTS[request.node.originalname.removeprefix("test_")])[1]


@pytest.fixture
def refused(quoted):
    return lambda: pytest.raises(fl.DataError, match=re.escape(quoted))


@pytest.fixture
def check(path, refused):
    """With these bytes, both ways of reading stop at `record`, and skipping gives `survivors`."""

    def run(data, record, survivors, **options):
        path.write_bytes(data)
        for way in (read, shuffled):
            with refused() as caught:
                way(path, **options)
            error = caught.value
            assert (error.path, error.record, error.offset) == (str(path), record, record * SIZE)
        assert read(path, on_error="skip", **options) == survivors

    return run


def test_the_table_lists_just_these_tests():
    tests = {name.removeprefix("test_") for name in globals() if name.startswith("test_")}
    assert tests - {"the_table_lists_just_these_tests"} == set(RESULTS)


def test_cut_header(check):
    check(DATA[: 7 * SIZE + 5], 7, RECORDS[:7])


@pytest.mark.parametrize("left", [12, 60, SIZE - 1])
def test_cut_payload(check, left):
    check(DATA[: 7 * SIZE + left], 7, RECORDS[:7])


@pytest.mark.parametrize("byte", [12, SIZE - 1])
def test_flipped_payload(check, byte):
    check(flipped(DATA, 7 * SIZE + byte), 7, RECORDS[:7] + RECORDS[8:])


@pytest.mark.parametrize(("record", "byte"), [(0, 0), (7, 6), (19, 11)])
def test_flipped_length(check, record, byte):
    check(flipped(DATA, record * SIZE + byte), record, RECORDS[:record] + RECORDS[record + 1 :])


def test_zeroed_stretch(check):
    check(DATA[: 3 * SIZE] + bytes(400) + DATA[3 * SIZE + 400 :], 3, RECORDS[:3] + RECORDS[7:])


def test_appended_after_cut(path, refused):
    path.write_bytes(DATA[: 3 * SIZE + 40] + DATA)
    for way in (read, shuffled):
        with refused() as caught:
            way(path)
        assert (caught.value.record, caught.value.offset) == (3, 3 * SIZE)
    assert read(path, on_error="skip") == RECORDS[:3] + RECORDS


@pytest.mark.parametrize("length", [1 << 31, 1 << 62, (1 << 64) - 1])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_absurd_length(check, length, compress):
    check(compress(DATA + header(length) + DATA), 20, RECORDS * 2)


def test_record_limit(check, path, refused):
    check(DATA + framed([bytes(101)]) + DATA, 20, RECORDS * 2, max_record_bytes=100)
    assert len(shuffled(path, max_record_bytes=101)) == 41
    with refused():  # Now from a cached index.
        shuffled(path, max_record_bytes=100)


def test_decompression_limit(check, path):
    check(gzip.compress(DATA), 19, RECORDS[:19], max_decompressed_bytes=len(DATA) - 1)
    assert read(path, max_decompressed_bytes=len(DATA)) == RECORDS


def test_memory_cap(tmp_path, quoted):
    zeros = gzip.compress(bytes(8 << 20))
    (tmp_path / "1 over").write_bytes(gzip.compress(header(4 << 30)) + zeros * 512)
    (tmp_path / "2 zeros").write_bytes(zeros * 512)
    (tmp_path / "3 lying").write_bytes(gzip.compress(header(1 << 30)) + zeros)
    (tmp_path / "4 lying").write_bytes(header(1 << 30) + bytes(99))
    (tmp_path / "5 huge").write_bytes(gzip.compress(header(3 << 30)) + zeros * 512)
    code = """
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        import feedline as fl
        for path in sorted(Path(sys.argv[1]).iterdir()):
            options = {"max_record_bytes": 3 << 30} if "huge" in path.name else {}
            try:
                list(fl.read_records(path, **options).with_options(threads=2))
            except fl.DataError as error:
                print(error.problem)
    """
    result = python(code, tmp_path, OPENBLAS_NUM_THREADS="1", MALLOC_ARENA_MAX="4")
    expected = ["over the limit", "looks like zeros", "cut short", "cut short", quoted]
    assert re.fullmatch("".join(f".*{words}.*\n" for words in expected), result.stdout), result.stderr


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_cut_stream(check, compress):
    check(compress(DATA, 0)[: 7 * SIZE + 60], 7, RECORDS[:7])


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_bad_stream(path, refused, compress):
    first, rest = compress(DATA[: 7 * SIZE]), compress(DATA[7 * SIZE :], 0)
    header_size = 10 if compress is gzip.compress else 2
    path.write_bytes(first + flipped(rest, header_size + 4))  # The check of a stored block's length.
    with refused() as caught:
        read(path)
    assert caught.value.record == 7
    assert (
        f"{len(rest) - header_size - 4:,} of its {len(first + rest):,} stored bytes" in caught.value.problem
    )
    assert read(path, on_error="skip") == RECORDS[:7]


def test_lost_trailer(check):
    check(gzip.compress(DATA)[:-8], 20, RECORDS)


def test_bad_trailer(check):
    check(flipped(data := gzip.compress(DATA), len(data) - 7), 20, RECORDS)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_concatenated_streams(path, compress):
    path.write_bytes(compress(DATA[:1000]) + compress(b"") + compress(DATA[1000:]))
    assert read(path) == RECORDS and shuffled(path) == sorted(RECORDS)


@pytest.mark.parametrize(
    ("compress", "declared"), [(bytes, "GZIP"), (gzip.compress, None), (zlib.compress, "gzip")]
)
def test_wrong_compression(path, refused, compress, declared):
    write(path, RECORDS, compress)
    for way in (read, shuffled):
        with refused():
            way(path, compression=declared)


FOREIGN = {
    "text": b"x,y\n1,2\n",
    "JSON": b'{"label": 1, "text": "a"}\n',
    "JPEG": b"\xff\xd8\xff\xe0\0\x10JFIF" + bytes(99),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "web page": b"<!DOCTYPE html><title>404</title>",
    "bzip2": bz2.compress(DATA),
    "xz": lzma.compress(DATA),
    "compressed twice": gzip.compress(gzip.compress(DATA)),
    "tar archive": gzip.compress(b"a".ljust(257, b"\0") + b"ustar".ljust(255, b"\0") + DATA),
    "does not start with a record": RECORDS[0],
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file(path, refused, kind):
    path.write_bytes(FOREIGN[kind])
    for way in (read, shuffled, fl.read_tfrecords):
        with refused() as caught:
            way(path)
        assert kind in caught.value.problem and caught.value.path == str(path)


def test_foreign_payloads(path, refused):
    with refused():
        list(fl.read_tfrecords(path))


def test_empty_file(path):
    (empty := path.with_name("empty")).touch()
    assert read(empty) == shuffled(empty) == []
    assert read(path.parent) == RECORDS


def test_empty_glob(tmp_path, refused):
    with refused():
        fl.read_records(tmp_path / "*.tfrecord")


@pytest.mark.parametrize("name", ["a.tfrecords@3", "", "a*"])
def test_missing_shard(tmp_path, refused, name):
    paths = fl.write_tfrecords(tmp_path / "a.tfrecords", [{"n": n} for n in range(9)], shards=3)
    assert len(read(tmp_path / name)) == 9
    os.remove(paths[1])
    with refused() as caught:
        fl.read_tfrecords(tmp_path / name, on_error="skip")
    assert caught.value.path == str(paths[1])


def test_replaced_file(path, refused):
    datasets = [
        fl.read_records(path),
        fl.read_records(path).shuffle(),
        fl.read_records(path, on_error="skip"),
    ]
    assert [len(list(ds)) for ds in datasets] == [20] * 3
    os.utime(other := write(path.with_name("b"), others := payloads(20, seed=1)), (1, 1))
    other.replace(path)
    for ds in datasets:
        with refused():
            list(ds)
    assert shuffled(path) == sorted(others)


@pytest.mark.parametrize("arrange", [lambda ds: ds, lambda ds: ds.shuffle()])
def test_cut_while_read(path, refused, arrange):
    write(path, bulk(3000, 1000))
    batches = iter(arrange(fl.read_records(path)).repeat().batch(100))
    next(batches)
    os.truncate(path, 10_000)
    with refused():
        for _ in itertools.islice(batches, 100_000):
            pass


def test_deleted_file(path, refused):
    ds = fl.read_records(path)
    path.unlink()
    for each in (ds, ds.shuffle(5)):
        with refused():
            list(each)
    with refused():
        len(ds)


def test_vanished_target(path, refused):
    (link := path.with_name("link")).symlink_to(path)
    ds = fl.read_records(link, on_error="skip")
    path.unlink()
    with refused() as caught:
        list(ds)
    assert isinstance(caught.value, fl.ChangedError)


BAD_DISK = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int fd, void *to, size_t size, off_t at) {
    return at == 5 * 100016 && size >= 100016 ? (errno = EIO, -1) : syscall(SYS_pread64, fd, to, size, at);
}
ssize_t pread64(int fd, void *to, size_t size, off_t at) { return pread(fd, to, size, at); }
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it needs LD_PRELOAD and cc")
def test_failing_disk(path, quoted):
    write(path, [bytes(100_000)] * 10)
    library = path.with_name("disk.so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=BAD_DISK, text=True, check=True
    )
    result = python("import feedline as fl; fl.read_records(sys.argv[1])[5]", path, LD_PRELOAD=str(library))
    assert re.search(f"UnavailableError: .*{quoted}.*\n.*record 5", result.stderr), result.stderr


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: flipped(data, 99)])
def test_damaged_index(path, damage):
    shuffled(path)
    wholes = {index: index.read_bytes() for index in cached("index")}
    for index, whole in wholes.items():
        index.write_bytes(damage(whole))
    assert shuffled(path) == sorted(RECORDS)
    assert {index: index.read_bytes() for index in cached("index")} == wholes


@pytest.mark.parametrize("damaged", [DATA[:SIZE], flipped(DATA, 500)], ids=["cut", "flipped"])
def test_damaged_copy(path, damaged):
    shuffled(write(path, RECORDS, gzip.compress))
    cached("copy")[0].write_bytes(damaged)
    assert shuffled(path) == sorted(RECORDS)
    assert [copy.read_bytes() for copy in cached("copy")] == [DATA]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_unwritable_cache(path, monkeypatch, compress):
    monkeypatch.setenv("FEEDLINE_CACHE", str(path / "under a file"))
    assert shuffled(write(path, RECORDS, compress)) == sorted(RECORDS)


@contextlib.contextmanager
def full_disk(*folders):
    """No file can grow past 1 MB, and none that tried is left behind."""
    with limited(resource.RLIMIT_FSIZE, 1 << 20):
        yield
    left = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert [file for file in left if file.suffix != ".lock"] == []


def test_full_disk_index(path, cache):
    path.write_bytes(framed([b"x"]) * 200_000)
    with full_disk(cache / "index-v2"):
        ds = fl.read_records(path)
        assert len(ds) == 200_000 and ds[199_999] == b"x"


def test_full_disk_copy(path, cache, refused):
    write(path, bulk(700, 3000), lambda data: gzip.compress(data, 1))
    with full_disk(cache / "copies-v2"):
        with refused():
            shuffled(path)
        assert len(list(fl.read_records(path).shuffle(100))) == 700


def test_full_disk_write(tmp_path):
    with full_disk(tmp_path), pytest.raises((fl.DataError, OSError), match="too large"):
        fl.write_tfrecords(tmp_path / "a.tfrecords", [{"data": bytes(10_000)}] * 500, shards=2)


@pytest.mark.slow
def test_many_shards(tmp_path):
    for number in range(5000):
        write(tmp_path / f"a-{number:05}-of-05000", [b"%d" % number, b"-%d" % number])
    code = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import feedline as fl
        ds = fl.read_records(sys.argv[1])
        for each in (ds.shuffle(), ds.shuffle(1000)):
            print(len({record for batch in each.batch(500) for record in batch}))
    """
    result = python(code, tmp_path / "a@5000")
    assert result.stdout.split() == ["10000", "10000"], result.stderr


def test_broken_connection(web):
    ds = fl.read_records(web.put("a", DATA))
    web.breaks = iter([500, 0, 700])
    assert list(iter(ds)) == RECORDS
    assert [asked for _, asked in web.requests] == [f"bytes={at}-2319" for at in (0, 500, 500, 1200)]


def test_dead_server(web, refused):
    ds = fl.read_records(web.put("a", DATA), on_error="skip")
    web.status = 503
    with refused():
        list(ds)


def test_replaced_remote(web, refused):
    ds = fl.read_records(url := web.put("a", DATA))
    web.breaks = iter([5 * SIZE])
    web.after_request = lambda: web.put("a", framed(payloads(20, seed=1)))
    with refused() as caught:
        list(iter(ds))
    assert (caught.value.path, caught.value.record) == (url, 5)
