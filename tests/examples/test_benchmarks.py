"""The benchmark's sums and checks, and that the peers do the work that they are said to."""

import numpy as np
import pytest

import feedline as fl
from benchmarks import harness, report
from benchmarks.workloads import cifar


def test_the_ratio_is_to_the_fastest_peer_round_by_round():
    rates = {"feedline": [40, 90, 30], "slow": [1, 1, 50], "fast": [10, 30, 5]}
    systems = {name: {"rates": each, "peak_memory": 5e6} for name, each in rates.items()}
    result = report.summarise(systems | {"absent": {"error": "not installed"}})
    assert (result["fastest_peer"], result["ratio"]) == ("fast", 4)
    assert "NO RESULT: not installed" in report.table("cifar", result)
    assert "4.00x  fast  (no result: absent)" in report.ratios({"cifar": result})


def test_a_missing_peer_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(harness, "DALI_PYTHON", tmp_path / "python")
    with pytest.raises(harness.Failed, match="not installed"):
        harness.Contender("cifar", "DALI")


@pytest.mark.parametrize(
    "other",
    [{"ids": ["int32", 8, 5]}, {"ids": ["int64", 4, 5]}, {"ids": ["int64", 8]}, {"id": ["int64", 8, 5]}],
)
def test_other_work_is_refused(other):
    expected = {"ids": ["int64", 8, 5]}
    harness.check_same_work({"ids": ["int64", 8, 7]}, expected, varying_axes=(1,))
    with pytest.raises(harness.Failed, match="does other work"):
        harness.check_same_work(other, expected, varying_axes=(1,))


@pytest.mark.slow
@pytest.mark.parametrize("system", [cifar.feedline, cifar.tf_tutorial, cifar.tf_tuned])
def test_cifar_systems_give_all_the_legal_crops_and_no_other(system, tmp_path, tf):
    image = np.random.default_rng(0).integers(1, 256, (3, 32, 32), "uint8")
    fl.write_tfrecords(tmp_path / "a.tfrecord", [{"image": image.tobytes(), "label": 3}] * 800, shards=8)
    padded = np.pad(image.transpose(1, 2, 0), [(4, 4), (4, 4), (0, 0)])
    crops = [padded[top : top + 32, left : left + 32] for top in range(9) for left in range(9)]
    legal = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    batches = iter(system(tmp_path, 128))
    images = np.concatenate([next(batches)["image"] for _ in range(32)])
    assert {each.tobytes() for each in np.rint(images * 255).astype("uint8")} == legal
