import os

import pytest

from feedline.core.errors import ArgumentError, DataError
from feedline.formats.tfrecord.format import open_records
from tests.formats.records.support import gathered, payloads, streamed, write

COMPANIONS = [
    *["_SUCCESS", ".DS_Store", ".a.tfrecord.crc", "a.tfrecord.idx", "a.index", "a.feedline.json"],
    *["dataset_info.json", "label.labels.txt", "README", "metadata.pb", "SHA256SUMS", "a_$folder$"],
]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(files):
    return [os.path.basename(path) for path in open_records(files).paths]


def shards(count, form="train-{}"):
    return [form.format(f"{number:05}-of-{count:05}") for number in range(count)]


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_folders_and_globs_are_sorted_and_leave_companions_out(tmp_path, pattern):
    touch(tmp_path, "b", "index.tfrecord", "a.tfrecord", "_c.tfrecords.gz", "sub/notes.md", *COMPANIONS)
    assert names(tmp_path / pattern) == ["_c.tfrecords.gz", "a.tfrecord", "b", "index.tfrecord"]


def test_a_glob_that_spells_a_suffix_gets_those_files(tmp_path):
    touch(tmp_path, "a.db", "a.feedline.json")
    assert names(tmp_path / "*.db") == ["a.db"]
    with pytest.raises(DataError, match=r"no data files are here, only 'a\.feedline\.json'"):
        names(tmp_path / "*.json")


def test_a_list_keeps_its_order_but_not_the_metadata(tmp_path):
    touch(tmp_path, "a", "b", "c1", "c2", "a.feedline.json")
    given = [tmp_path / "b", bytes(tmp_path / "a"), f"file://{tmp_path}/c*", tmp_path / "a.feedline.json"]
    assert names(given) == names(iter(given)) == ["b", "a", "c1", "c2"]
    assert names({tmp_path / "b", tmp_path / "a"}) == ["a", "b"]


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("train-{}", "train@3"),
        ("train-{}.tfrecords", "train@3"),
        ("train-{}.tfrecords", "train@3.tfrecords"),
        ("train-{}.tfrecords.gz", "train.tfrecords.gz@3"),
        ("train.tfrecord-{}", "train.tfrecord@3"),
    ],
)
def test_shard_sets(tmp_path, form, name):
    touch(tmp_path, *shards(3, form), *shards(2, form), *shards(3, form + ".idx"))
    assert names(tmp_path / name) == shards(3, form)


def test_ranges_in_braces(tmp_path):
    touch(tmp_path, *(f"{folder}/a-{n:03}.tar" for folder in (9, 10) for n in range(98, 102)), "b{1..2}")
    assert names(tmp_path / "9/a-{099..101}.tar") == ["a-099.tar", "a-100.tar", "a-101.tar"]
    assert open_records(tmp_path / "{10..9}/*-{098..099}.tar").paths == tuple(
        str(tmp_path / f"{folder}/a-{n:03}.tar") for folder in (10, 9) for n in (98, 99)
    )
    assert names(tmp_path / "b{1..2}") == ["b{1..2}"]
    with pytest.raises(DataError, match=r"(?s)does not exist.*a-102\.tar"):
        names(tmp_path / "9/a-{099..200}.tar")
    with pytest.raises(ArgumentError, match="more than 1,000,000"):
        names(tmp_path / "{0..99999999999}")


@pytest.mark.parametrize("name", ["train@4", "", "train-*", "*-of-00004", "train-0000[12]-*"])
def test_a_missing_shard_is_named(tmp_path, name):
    touch(tmp_path, *shards(4))
    (tmp_path / shards(4)[2]).unlink()
    with pytest.raises(DataError, match="1 of 4 shards is missing: 'train-00002-of-00004'"):
        names(tmp_path / name)


def test_shards_that_were_picked_or_count_from_one_are_complete(tmp_path):
    touch(tmp_path, *shards(4)[:2], "b-00001-of-00002", "b-00002-of-00002")
    assert (
        names(tmp_path / "train-0000[01]-*") == names([tmp_path / n for n in shards(4)[:2]]) == shards(4)[:2]
    )
    assert len(names(tmp_path / "b-*")) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("*.tfrecord", r"(?s)no files match.*holds 'empty' and 'train.tfrecords'"),
        ("trian.tfrecords", r"(?s)does not exist.*Did you mean 'train.tfrecords'"),
        ("absent/*", "The folder .*absent' does not exist"),
        ("empty", "no files are in this folder"),
        ("train@999999999999", "at least 100 of 999,999,999,999 shards are missing"),
        ("train@0", "at least one"),
    ],
)
def test_nothing_found_says_so(tmp_path, name, message):
    touch(tmp_path, "train.tfrecords")
    (tmp_path / "empty").mkdir()
    with pytest.raises(DataError, match=message):
        names(tmp_path / name)


def test_broken_links_and_pipes_are_not_passed_over(tmp_path):
    touch(tmp_path, "a")
    (tmp_path / "b").symlink_to("gone")
    with pytest.raises(DataError, match="link to one that does not exist"):
        names(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="a pipe or a device"):
        names(tmp_path / "pipe")


@pytest.mark.parametrize("name", ["a b", "[ab]", "données ☃", "a*", "a@2", "a\nb", os.fsdecode(b"\xff")])
def test_odd_names_of_files_and_folders(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    records = payloads(3)
    write(tmp_path / "a", [b"what a pattern would match"])
    path = write(folder / name, records)
    assert streamed(path) == gathered(path) == streamed(folder) == streamed(f"{folder}/*") == records


def test_relative_paths_outlive_a_change_of_folder(tmp_path, monkeypatch):
    write(tmp_path / "a", [b"x"])
    monkeypatch.chdir(tmp_path)
    files = open_records("a")
    monkeypatch.chdir("/")
    assert streamed(files) == [b"x"]


@pytest.mark.parametrize(
    "arguments",
    [{"files": 3}, {"files": [None]}, {"files": ""}, {"compression": "zstd"}, {"max_record_bytes": 1e9}],
)
def test_bad_arguments_are_named(tmp_path, arguments):
    with pytest.raises(ArgumentError, match=next(iter(arguments))):
        open_records(**{"files": tmp_path, **arguments})
