import io
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from examples.cifar10.convert import SPLITS, TRAINING, convert
from tests.integrations import ranks

TUTORIAL = Path(__file__).parents[2] / "examples" / "cifar10"


def write_archive(path, batches):
    with tarfile.open(path, "w:gz") as tar:
        for name, records in batches.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = records.size
            tar.addfile(member, io.BytesIO(records.tobytes()))
    return path


@pytest.fixture
def batches():
    records = np.random.default_rng(0).integers(0, 256, (6, 13, 3073), np.uint8)
    records[:, :, 0] %= 10
    return dict(zip([*TRAINING, "test_batch.bin"], records, strict=True))


@pytest.fixture
def data(tmp_path, batches):
    convert(write_archive(tmp_path / "cifar.tar.gz", batches), tmp_path / "data")
    return tmp_path / "data"


def train(framework, tmp_path, count, *arguments):
    if framework == "jax":
        flags = f"--xla_force_host_platform_device_count={count}"
        return ranks.run(1, TUTORIAL / "train_jax.py", *arguments, XLA_FLAGS=flags)[0]
    rendezvous = (tmp_path / f"rendezvous-{count}").as_uri()
    return ranks.run(count, TUTORIAL / "train_torch.py", *arguments, "--rendezvous", rendezvous)[0]


def test_the_archive_becomes_four_splits(data, batches):
    assert {split: len(fl.read_records(data / f"{split}.tfrecords")) for split in SPLITS} == {
        "train": 52,
        "validation": 13,
        "test": 13,
        "train_all": 65,
    }
    for split, names in SPLITS.items():
        found = [
            bytes([x["label"]]) + x["image"].item() for x in fl.read_tfrecords(data / f"{split}.tfrecords")
        ]
        assert b"".join(found) == b"".join(batches[name].tobytes() for name in names)


def test_wrong_archives_are_refused(tmp_path, batches):
    whole = write_archive(tmp_path / "whole.tar.gz", batches).read_bytes()
    (tmp_path / "cut.tar.gz").write_bytes(whole[:-5000])
    (tmp_path / "flipped.tar.gz").write_bytes(whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:])
    write_archive(tmp_path / "python.tar.gz", {name[:-4]: each for name, each in batches.items()})
    write_archive(tmp_path / "other.tar.gz", batches | {"test_batch.bin": np.zeros(3074, np.uint8)})
    wrong = {
        "cut": "cannot read",
        "flipped": "cannot read",
        "python": "binary version",
        "other": "test_batch.bin",
    }
    for name, message in wrong.items():
        with pytest.raises(SystemExit, match=message):
            convert(tmp_path / f"{name}.tar.gz", tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_it_resumes_on_other_devices_and_evaluates_each_image_once(framework, data, tmp_path):
    arguments = (data, "--epochs", 2, "--batch-size", 8, "--checkpoint", tmp_path / "run")
    assert "epoch 0" not in train(framework, tmp_path, 2, *arguments, "--stop-at", 4)
    printed = train(framework, tmp_path, 1, *arguments)
    assert "resuming at step 4" in printed
    assert re.findall(r"epoch (\d)", printed) == ["0", "1"]
    assert re.findall(r"(\w+) accuracy: \S+ of (\d+)", printed) == [("validation", "13"), ("test", "13")]


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("framework", "count"), [("jax", 4), ("torch", 2)])
def test_it_learns(framework, count, shared, tmp_path):
    printed = train(framework, tmp_path, count, shared / "cifar10")
    print(printed)
    assert float(re.search(r"test accuracy: (\S+)% of 1000 images", printed)[1]) >= 55
    assert printed.count("compiling") == (framework == "jax")
