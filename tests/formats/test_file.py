"""`fl.File`, as a format meets it."""

import bz2
import gzip
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.formats.reading.source import Source
from tests.formats.records.support import flipped

pytestmark = pytest.mark.usefixtures("cache")

DATA = np.random.default_rng(0).integers(0, 16, 300_000, np.uint8).tobytes()
COMPRESS = {
    None: bytes,
    "gzip": lambda data: gzip.compress(data, 1),
    "bzip2": lambda data: bz2.compress(data, 1),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


class Spy(fl.Format):
    compressions, scan = ("gzip", "bzip2", "zstd"), print

    def spec(self, file):
        self.file = file
        return "bytes[]"


def file_at(path):
    return Source(path, Spy()).format.file


@pytest.fixture
def local(tmp_path):
    return lambda data: (tmp_path / "a").write_bytes(data) and file_at(tmp_path / "a")


@pytest.fixture(params=["local", "web", "web of unknown sizes"])
def put(request, local, web):
    web.describes = request.param == "web"
    return local if request.param == "local" else lambda data: file_at(web.put("a", data))


@pytest.mark.parametrize("kind", COMPRESS)
def test_the_content_from_any_offset_and_as_a_local_file(put, kind):
    stored = COMPRESS[kind](DATA[:1000]) + COMPRESS[kind](DATA[1000:])
    for start in (0, 70_001, len(DATA)):
        with (file := put(stored)).stream(start) as stream:
            assert stream.read(100) + stream.read() == DATA[start:] and stream.tell() == len(DATA)
    assert file.compression == kind and Path(file.local()).read_bytes() == DATA
    assert (file.read(5, 10), file.read(len(stored) - 2, 10)) == (stored[5:15], stored[-2:])
    assert file.gather(np.array([9, 2, 5]), 3).values.tobytes() == DATA[9:12] + DATA[2:8]
    with pytest.raises(fl.DataError, match="cut short") as caught:
        file.gather(np.array([0, len(DATA) - 2]), 3)
    assert caught.value.row == 1


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "zstd"])
def test_a_stream_cut_at_any_byte_is_an_error(local, kind):
    small, large = COMPRESS[kind](DATA[:100]), COMPRESS[kind](DATA)
    for cut in [*(small[:size] for size in range(10, len(small))), small + small[:20], large[:-1]]:
        with pytest.raises(fl.DataError, match=f"its {kind} stream stops"), local(cut).stream() as stream:
            stream.read()
    with pytest.raises(fl.DataError, match="cut short"):
        local(large[:-1]).local()


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "zstd"])
def test_a_damaged_stream_says_how_much_is_given_up(put, kind):
    whole = COMPRESS[kind](DATA)
    with put(whole + flipped(whole, 2, 6) + whole).stream() as stream:
        good = stream.read(10 * len(DATA))
        with pytest.raises(fl.DataError, match=r"stream is damaged.*That gives up .*stored bytes"):
            stream.read(1)
    assert DATA.startswith(good) and len(good) > len(DATA) - (64 << 10)


def test_a_seekable_file(put):
    with put(DATA).open([(10, 20), (25, 100), (5000, 10)]) as opened:
        assert opened.seek(-7, 2) == opened.tell() == len(DATA) - 7 and opened.read(99) == DATA[-7:]
        for start, size in [(12, 5), (0, 200), (4990, 15), (120, 6000)]:
            opened.seek(start)
            assert opened.read(size) == DATA[start : start + size]


def test_wanted_ranges_are_fetched_at_once_and_only_once(web):
    opened = file_at(web.put("a", DATA)).open([(5000, 10), (10, 20), (30, 70)])
    while len(web.requests) < 2:  # With no read.
        time.sleep(0.01)
    assert sorted(asked for _, asked in web.requests) == ["bytes=10-99", "bytes=5000-5009"]
    opened.seek(20)
    assert opened.read(50) == DATA[20:70] and len(web.requests) == 2
