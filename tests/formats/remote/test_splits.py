import glob
import os

import pytest

import feedline as fl
from feedline.storage.splits import Split, splits
from tests.formats.records.support import framed

ROOT = "hf://datasets/owner/name"
CARD = """\ufeff---\r
configs:\r
- config_name: no
  data_files:
  - split: train
    path: no/train-*
  - split: extra
    path: [no/b.tfrecord, ./no/a.tfrecord]
- config_name: en
  data_dir: en
- config_name: all
  data_files: "**/*1.tfrecord"
---
# Title
"""


def test_the_splits_that_a_card_declares(hub):
    for name in ("no/train-00", "no/train-01", "no/a", "no/b", "en/dev1"):
        hub.put(f"{name}.tfrecord", framed([name.encode()]))
    hub.put("README.md", CARD.encode())
    found = splits(ROOT, hub.options)
    assert found == [
        Split("no", "train", f"{ROOT}/no/train-*.tfrecord", 2, 54),
        Split("no", "extra", [f"{ROOT}/no/b.tfrecord", f"{ROOT}/no/a.tfrecord"], 2, 40),
        Split("en", "validation", f"{ROOT}/en/dev1.tfrecord", 1, 23),
        Split("all", "train", [f"{ROOT}/en/dev1.tfrecord", f"{ROOT}/no/train-01.tfrecord"], 2, 50),
    ]
    assert list(fl.read_records(found[0].files, storage_options=hub.options)) == [
        b"no/train-00",
        b"no/train-01",
    ]


@pytest.mark.parametrize(
    "names",
    [
        "data/train-00000-of-00002.csv data/train-00001-of-00002.csv data/hard-00000-of-00001.csv test.csv",
        "train/a.csv train/test.csv my_dev/b.csv latest/c.csv",
        "training_1.csv x/eval.csv contest.csv val2.csv",
        "a.csv b/c.csv .hidden/d.csv README.md dataset_info.json",
    ],
)
def test_without_a_card_they_are_those_of_hugging_faces_library(tmp_path, names):
    oracle = pytest.importorskip("datasets.data_files")
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    expected = oracle.DataFilesDict.from_patterns(oracle.get_data_patterns(str(tmp_path)), str(tmp_path))
    found = {
        each.name: glob.glob(each.files) if isinstance(each.files, str) else each.files
        for each in splits(os.fspath(tmp_path))
    }
    assert {name: set(own) for name, own in found.items()} == {n: set(own) for n, own in expected.items()}


def test_a_missing_dataset_and_a_malformed_card(hub):
    with pytest.raises(fl.DataError, match="Check its name"):
        splits("hf://datasets/owner/other", hub.options)
    hub.put("a.csv", b"x")
    hub.put("README.md", b"---\nconfigs:\n- data_files:\n  - path: a.csv\n---\n")
    with pytest.raises(fl.DataError, match=r"(?s)configs are malformed: 'split'.*README\.md"):
        splits(ROOT, hub.options)
