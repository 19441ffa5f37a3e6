import gzip
import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.core.errors import DataError
from feedline.formats.tfrecord.format import open_records
from feedline.formats.tfrecord.records import scan
from tests.formats.records.support import (
    bulk,
    cached,
    each_streamed,
    flipped,
    framed,
    gathered,
    header,
    payloads,
    streamed,
    write,
)


def in_parts(compress):
    return lambda data: b"".join(compress(data[at : at + 70_001]) for at in range(0, len(data), 70_001))


def named_gzip(data):
    with gzip.GzipFile("records", "wb", 1, out := io.BytesIO()) as file:
        file.write(data)
    return out.getvalue()


STORAGE = {
    "plain": bytes,
    "gzip": named_gzip,
    "zlib": zlib.compress,
    "small zlib window": lambda data: zlib.compress(data, 1, 9),
    "gzip members": in_parts(gzip.compress),
    "zlib streams": in_parts(zlib.compress),
    "padded gzip": lambda data: gzip.compress(data, 0) + bytes(999),
}


def salvaged(path):
    damage = []
    return streamed(path, on_damage=damage.append), damage


def before_the_error(records):
    good = []
    with pytest.raises(DataError) as caught:
        good.extend(records)
    return good, caught.value


@pytest.mark.parametrize("storage", STORAGE)
def test_every_storage_gives_the_same_records(tmp_path, storage):
    records = [b"", *bulk(900, 3000), b"", *payloads(50, (0, 30))]
    write(tmp_path / "a", records, STORAGE[storage])
    write(tmp_path / "empty", [], STORAGE[storage])
    assert streamed(tmp_path) == records
    assert not cached("index") + cached("copy")
    assert open_records(tmp_path).is_cheap == (storage == "plain")
    assert gathered(tmp_path) == records


@pytest.mark.parametrize("length", [559903, 40056, 0x0178])
def test_a_length_that_spells_a_magic_number_is_plain(tmp_path, length):
    records = [bytes(length), b"next"]
    assert streamed(write(tmp_path / "a", records)) == records


@pytest.mark.parametrize("storage", ["plain", "gzip"])
def test_records_longer_than_a_window(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(scan, "WINDOW", 64)
    records = payloads(40, (0, 3000))
    assert streamed(write(tmp_path / "a", records, STORAGE[storage])) == records


def test_a_flip_of_any_bit_loses_just_its_record(tmp_path):
    # The middle payload holds records of its own, which a search for the next header must not yield.
    records = [b"first", framed([b"inner"]), b"last"]
    data, starts = framed(records), [0, 21, 58]
    for byte in range(len(data)):
        (tmp_path / "a").write_bytes(flipped(data, byte, byte * 3 % 8))
        hit = np.searchsorted(starts, byte, "right") - 1
        good, (error,) = salvaged(tmp_path / "a")
        assert good == records[:hit] + records[hit + 1 :]
        for found in (error, before_the_error(each_streamed(tmp_path / "a"))[1]):
            assert (found.path, found.record, found.offset) == (str(tmp_path / "a"), hit, starts[hit])


@pytest.mark.parametrize("storage", ["plain", "gzip", "zlib"])
def test_a_cut_at_any_byte_is_noticed(tmp_path, storage):
    records = payloads(3, 20)
    data = STORAGE[storage](framed(records))
    for size in range(1, len(data)):
        (tmp_path / "a").write_bytes(data[:size])
        if storage != "plain" or size % 36:  # A plain file cut between records is a shorter file.
            whole = size if storage == "plain" else len(zlib.decompressobj(47).decompress(data[:size]))
            good, error = before_the_error(each_streamed(tmp_path / "a"))
            assert good == records[: whole // 36]
            assert "cut short" in str(error), size
            assert (error.record, error.offset) == (len(good), 36 * len(good))


@pytest.mark.parametrize("tail", [lambda data: flipped(data, len(data) - 6), lambda data: data + b"junk"])
def test_every_record_comes_before_a_bad_gzip_trailer(tmp_path, tail):
    records = bulk(500, 3000)
    (tmp_path / "a").write_bytes(tail(gzip.compress(framed(records), 1)))
    good, error = before_the_error(each_streamed(tmp_path / "a"))
    assert good == records
    assert "gzip stream is damaged" in str(error)


@given(st.integers(0, 2300), st.integers(0, 300), st.binary(max_size=300), st.sampled_from([64, 1 << 20]))
def test_any_splice_loses_only_the_records_that_it_touches(tmp_path, monkeypatch, start, size, junk, window):
    monkeypatch.setattr(scan, "WINDOW", window)
    records = payloads(20)
    data = framed(records)
    data = data[:start] + junk + data[start + size :]
    (tmp_path / "a").write_bytes(data)
    good, damage = salvaged(tmp_path / "a")
    assert good == [record for record in records if framed([record]) in data]
    assert bool(damage) == (framed(good) != data)


def test_headers_that_all_lie_are_not_each_searched(tmp_path):
    (tmp_path / "a").write_bytes(header(100_001) * 100_000 + bytes(100_020) + framed([b"last"]))
    good, damage = salvaged(tmp_path / "a")
    assert good == [b"last"]
    assert len(damage) < 50  # Each costs a checksum of its claimed length.
