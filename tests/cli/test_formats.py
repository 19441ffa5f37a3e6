"""The four commands that take FILES, on every format, local and remote."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.core import tree
from tests.cli.support import pasted
from tests.formats.case import cases
from tests.formats.conftest import cache, web  # noqa: F401
from tests.formats.remote.conftest import _only_loopback, hub  # noqa: F401

OPTIONS = {
    "Binary": ["--format", "binary", "--with", "spec=int32[64]", "--header", 3],
    "TokenWindows": ["--with", "dtype=uint16", "--with", "length=129", "--with", "stride=128"],
}
CASES = [
    pytest.param(case, id=type(case).__name__, marks=[pytest.mark.slow] * case.is_slow)
    for case in cases()
    if case.suffix != ".readings"  # A user's own format has no call to name.
]


def plain(ds):
    return [
        dict(zip(tree.names(row), (each.tolist() for each in tree.leaves(row)), strict=True)) for row in ds
    ]


def written(case, count):
    Path("data").mkdir()
    case.write(path := Path("data", f"a{case.suffix}").absolute(), range(count))
    return path, path.parent if case.suffix == ".mds" else path, OPTIONS.get(type(case).__name__, [])


@pytest.mark.parametrize("case", CASES)
def test_each_command_on_each_format(cli, case):
    _, files, options = written(case, 60)
    expected = plain(case.read(files))
    out = cli("inspect", files, *options).out
    assert out.startswith("60 records in 1 file") and plain(pasted(out)) == expected
    assert cli("head", files, "-n", 2, *options).out.count(f"of data/a{case.suffix}\n") == 2
    assert cli("verify", files, *options).out.startswith("OK: 60 records")
    assert cli("convert", files, "out", "--shards", 2, *options).status == 0
    assert plain(fl.read_tfrecords("out@2")) == expected


@pytest.mark.parametrize("case", [each for each in CASES if each.values[0].damage])
def test_damage_in_each_format(cli, case):
    path, files, options = written(case, 150)
    case.damage(path, 70)
    whole = plain(case.read(files, on_error="skip"))
    verified, inspected = cli("verify", files, *options), cli("inspect", files, *options)
    assert verified.status == inspected.status == cli("convert", files, "out", *options).status == 1
    assert f"data/a{case.suffix}, record " in verified.out and f"records: {len(whole)}." in verified.out
    assert plain(pasted(inspected.out)) == whole and not Path("out").exists()


@pytest.mark.parametrize("name", ["a.parquet", "a.tfrecord", "a.csv"])
def test_a_signed_url_is_read_and_never_shown(cli, web, cache, monkeypatch, name):  # noqa: F811
    pq.write_table(pa.table({"x": [1, 2]}), "a.parquet")
    fl.write_tfrecords("a.tfrecord", fl.from_arrays({"x": np.array([1, 2])}))
    Path("a.csv").write_text("x\n1\n2\n")
    url = web.put(name, Path(name).read_bytes()).replace("//", "//me:hunter2@") + "?X-Amz-Signature=hunter2"
    results = [cli(command, url) for command in ("inspect", "head", "verify")]
    results += [cli("convert", url, "out"), cli("inspect", url, url, "--json")]
    assert [each.status for each in results] == [0] * 5
    monkeypatch.setenv("DATA_URL", url)
    assert list(pasted(results[0].out)) == list(fl.read_tfrecords("out")) == [{"x": 1}, {"x": 2}]
    web.put(name, b"\xff" * 40)
    failures = [cli(command, url) for command in ("inspect", "head", "verify")]
    failures += [cli("head", url.replace("/a.", "/absent.")), cli("convert", name, url)]
    assert all(each.status for each in failures) and "hunter2" not in repr(results + failures)


def test_the_splits_of_a_hub_dataset(cli, hub, cache, monkeypatch):  # noqa: F811
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        pq.write_table(pa.table({"x": [number]}), "a.parquet")
        hub.put(f"data/{name}.parquet", Path("a.parquet").read_bytes())
    dataset = "hf://datasets/owner/name", "--with", f"storage_options={hub.options}"
    found = json.loads(cli("inspect", *dataset, "--json").out)["splits"]
    assert {each["name"]: each["shards"] for each in found} == {"train": 2, "test": 1}
    out = cli("inspect", *dataset).out
    assert "data/train-*.parquet" in out and hub.url not in out and "/cdn/" not in str(hub.seen)
    monkeypatch.setenv("STORAGE_OPTIONS", json.dumps(hub.options))
    assert list(pasted(out)) == [{"x": 0}, {"x": 1}]
    assert "--with split=NAME" in cli("head", *dataset).err
    assert list(pasted(cli("inspect", *dataset, "--with", "split=test").out)) == [{"x": 2}]


def test_a_tfds_folder_by_url(cli, web, cache):  # noqa: F811
    splits = [{"name": name, "shardLengths": ["1"]} for name in ("train", "test")]
    web.put("d/1.0.0/dataset_info.json", json.dumps({"name": "d", "splits": splits}).encode())
    for number, name in enumerate(("train", "test")):
        fl.write_tfrecords("a", [{"x": number}])
        web.put(f"d/1.0.0/d-{name}.tfrecord-00000-of-00001", Path("a").read_bytes())
    folder = f"{web.url}/d/1.0.0"
    assert list(pasted(cli("inspect", folder).out)) == [{"x": 0}]
    assert cli("verify", folder).out.startswith("OK: 2 records")
    assert cli("convert", folder, "out", "--with", "split=test").status == 0
    assert list(fl.read_tfrecords("out")) == [{"x": 1}]


def shard(path, samples):
    with tarfile.open(path, "w") as tar:
        for key, sample in enumerate(samples):
            for suffix, data in sample.items():
                (member := tarfile.TarInfo(f"{key}.{suffix}")).size = len(data)
                tar.addfile(member, io.BytesIO(data))


def test_an_option_of_tar_is_not_taken_for_ours(cli):
    with tarfile.open("a.tar", "w") as tar:
        for name in ("0.txt", "1.txt", "0.jpg"):
            tar.addfile(tarfile.TarInfo(name))
    said = cli("inspect", "a.tar").err
    assert "tar --sort=name" in said and "--with" not in said


def test_the_printed_call_keeps_samples_with_a_late_suffix(cli):
    shard("a.tar", [{"cls": b"1"}] * 1500 + [{"cls": b"2", "txt": b"late"}])
    found = cli("inspect", "a.tar")
    assert found.status == 0 and "as the first records lack them: 'txt'" in found.out
    assert [row["cls"] for row in pasted(found.out)] == [1] * 1500 + [2]


def test_sounds_are_told_and_decoded(cli):
    soundfile = pytest.importorskip("soundfile")
    for rate, file in (files := {8000: io.BytesIO(), 16_000: io.BytesIO()}).items():
        soundfile.write(file, np.zeros(rate // 10), rate, format="WAV")
    shard("a.tar", [{"wav": file.getvalue(), "bin": b"\xff\xfb\x90\x00"} for file in files.values()])
    out = cli("inspect", "a.tar").out
    assert "sound, 8000-16000 Hz" in out and "binary" in out
    assert pasted(out).spec["wav"].dtype == "float32" and "rate=16000" in out
    assert "<sound, 8,000 Hz, 1 channel, " in cli("head", "a.tar").out
