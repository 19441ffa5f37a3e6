"""Ranks that start together share the building of a large index."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedline as fl
from feedline.formats.tfrecord.records import index


@pytest.fixture
def files(tmp_path, monkeypatch):
    paths = fl.write_tfrecords(tmp_path / "data", [{"id": n} for n in range(60)], shards=12)
    assert len(fl.read_records(paths[0])) == 5  # Loads the kernels, from the usual cache.
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "_GROUP_FILES", 2)
    monkeypatch.setattr(index, "_GROUP_BYTES", 1)
    return paths


def stored(tmp_path):
    (path,) = (tmp_path / "cache" / "index").glob("*.index")
    return path


def test_ranks_together_make_the_usual_index_and_leave_nothing_else(files, tmp_path, monkeypatch):
    together = threading.Barrier(4)

    def rank(_):
        together.wait()
        return len(fl.read_records(files))

    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(rank, range(4))) == [60] * 4
    joined = stored(tmp_path).read_bytes()
    stored(tmp_path).unlink()
    monkeypatch.setattr(index, "_GROUP_FILES", 100)
    len(fl.read_records(files))
    assert stored(tmp_path).read_bytes() == joined


def test_a_build_that_was_stopped_keeps_its_finished_groups(files, monkeypatch):
    walked, walk_all = [], index._walk_all

    def walk_four_groups(group, settings):
        walked.append(group)
        if len(walked) == 5:
            raise KeyboardInterrupt
        return walk_all(group, settings)

    monkeypatch.setattr(index, "_walk_all", walk_four_groups)
    with pytest.raises(KeyboardInterrupt):
        len(fl.read_records(files))
    assert len(fl.read_records(files)) == 60
    assert len(walked) == 5 + 2
