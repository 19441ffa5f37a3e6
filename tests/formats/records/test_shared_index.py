"""Each file is scanned once, whichever sets it is in, and however many ranks start together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedline as fl
from feedline.formats.reading import index
from feedline.formats.tfrecord.records import walk
from tests.formats.records.support import cached


@pytest.fixture
def files(tmp_path):
    return fl.write_tfrecords(tmp_path / "data", [{"id": n} for n in range(60)], shards=12)


@pytest.fixture
def scanned(monkeypatch):
    paths, table_of = [], walk.table_of
    monkeypatch.setattr(
        walk, "table_of", lambda file, *args: paths.append(file.path) or table_of(file, *args)
    )
    return paths


@pytest.mark.parametrize("worth_sharing", [0, 1 << 20])
def test_ranks_scan_each_file_once(files, scanned, monkeypatch, worth_sharing):
    monkeypatch.setattr(index, "_WORTH_SHARING", worth_sharing)
    together = threading.Barrier(4)

    def rank(_):
        together.wait()
        return len(fl.read_records(files))

    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(rank, range(4))) == [60] * 4
    assert sorted(scanned) == files and len(cached("index")) == 1 + 12 * (not worth_sharing)


@pytest.mark.parametrize("worth_sharing", [0, 1 << 20])
def test_one_new_or_changed_shard_costs_one_scan(files, scanned, monkeypatch, worth_sharing):
    monkeypatch.setattr(index, "_WORTH_SHARING", worth_sharing)
    assert len(fl.read_records(files[:11])) == 55
    scanned.clear()
    assert len(fl.read_tfrecords(files)) == 60 and scanned == files[11:]
    with open(files[3], "wb"):
        pass
    assert len(fl.read_records(files)) == 55 and scanned == [files[11], files[3]]


def test_a_joined_index_is_all_that_start_up_reads(files, scanned, monkeypatch):
    monkeypatch.setattr(index, "_WORTH_SHARING", 0)
    len(fl.read_records(files))
    for path in sorted(cached("index"), key=lambda path: path.stat().st_size)[:-1]:
        path.unlink()
    scanned.clear()
    assert [int(each["id"]) for each in fl.read_tfrecords(files).shuffle().take(60)] != list(range(60))
    assert not scanned
