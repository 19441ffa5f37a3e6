"""One prefetch queue for several devices: the batch's shape arrives with no reshape."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline.recipes import cifar10

SPEC = ("float32[128, 32, 32, 3]", "int32[128]")


@pytest.fixture(params=["generated", "real"])
def folder(request, tmp_path):
    if request.param == "real":
        return request.getfixturevalue("shared") / "cifar10"
    rng = np.random.default_rng(0)
    records = ({"image": rng.bytes(3072), "label": number % 10} for number in range(300))
    fl.write_tfrecords(tmp_path / "train.tfrecords", records)
    return tmp_path


def load(folder, **options):
    return cifar10.load(folder, "train", 128, data_format="channels_last", **options)


def test_four_consumers_share_the_batches_and_know_their_shape(folder):
    def device(_):
        batches = q.dataset()
        assert batches.spec == SPEC
        assert batches.map(lambda batch: batch[0].mean(axis=(1, 2))).spec == "float32[128, 3]"
        return list(batches)

    with fl.Queue(4, SPEC) as q, ThreadPoolExecutor(4) as pool:
        q.feed(load(folder).take(12))
        got = [batch for batches in pool.map(device, range(4)) for batch in batches]
    assert {(images.shape, labels.shape) for images, labels in got} == {((128, 32, 32, 3), (128,))}
    assert sorted(images.tobytes() for images, _ in got) == sorted(
        images.tobytes() for images, _ in load(folder).take(12)
    )


@pytest.mark.parametrize(
    "declare",
    [
        lambda ds: fl.Queue(4, SPEC).feed(ds),
        lambda ds: ds.ensure_spec(SPEC),
        lambda ds: fl.merge_specs(SPEC, ds.spec),
        lambda ds: ds.map(lambda batch: fl.ensure_shape(batch[0], (128, 32, 32, 3))),
        lambda ds: ds.map(lambda batch: batch[0].reshape(128, 3072)),
        lambda ds: ds.map(lambda batch: batch[1].repeat(2)).ensure_spec("int32[256]"),
    ],
)
def test_a_batch_that_can_be_short_cannot_be_declared_fixed(folder, declare):
    with pytest.raises(fl.ShapeError, match=r"(?s)fixed at 128.*drop_remainder.*pad_remainder.*repeat"):
        declare(load(folder, epochs=1))


@pytest.mark.parametrize(
    "batched",
    [
        lambda ds: ds.batch(4, drop_remainder=True),
        lambda ds: ds.batch(4, pad_remainder=True).map(lambda batch: {"x": batch["x"]}),
        lambda ds: ds.repeat().batch(4),
    ],
)
def test_each_way_out_that_it_names_works(batched):
    with fl.Queue(2, {"x": "int64[4]"}).feed(batched(fl.from_arrays({"x": np.arange(6)}))) as q:
        assert q.get()["x"].tolist() == [0, 1, 2, 3]
