"""Weights against values: a mismatch gives both ranks and both shapes, as early as it can be known."""

import numpy as np
import pytest

import feedline as fl


def weighted(example):
    fl.assert_broadcastable(example["weights"], example["losses"])
    return example["losses"]


def dataset(weights, losses, rows=()):
    rows = [{"weights": np.ones(a, "float32"), "losses": np.ones(b, "float32")} for a, b in rows]
    return fl.from_sequence(rows, {"weights": weights, "losses": losses})


@pytest.mark.parametrize("weights", ["[]", "[1, 1]", "[n, 1]", "[n, 3]", "[?, ?]", "[5, 3]"])
def test_specs_that_can_fit(weights):
    assert fl.assert_broadcastable(f"float32{weights}", "float32[n, 3]") is None


@pytest.mark.parametrize(
    ("weights", "shown"),
    [
        ("[3]", r"1 and shape \[3\]"),
        ("[n, 2]", r"2 and shape \[n, 2\]"),
        ("[n + 2, 3]", r"2 and shape \[n \+ 2, 3\]"),
    ],
)
def test_a_provable_mismatch_fails_when_built(weights, shown):
    message = rf"weights of rank {shown} cannot be broadcast to values of rank 2 and shape \[n, 3\]"
    with pytest.raises(fl.ShapeError, match=message):
        fl.assert_broadcastable(f"float32{weights}", "float32[n, 3]")
    with pytest.raises(fl.ShapeError, match=message):
        dataset(f"float32{weights}", "float32[n, 3]").map(weighted)


def test_arrays_are_checked_at_once():
    fl.assert_broadcastable(2.0, np.ones((2, 3)))
    fl.assert_broadcastable(np.ones((2, 1)), fl.Spec("float32[?, 3]"))
    with pytest.raises(fl.ShapeError, match=r"rank 2 and shape \[2, 3\] .* rank 2 and shape \[2, 1\]"):
        fl.assert_broadcastable(np.ones((2, 3)), np.ones((2, 1)))


def test_what_only_the_data_can_tell_is_a_guard():
    ds = dataset("float32[?]", "float32[?]", [(4, 4), (1, 5), (2, 3)]).map(weighted)
    assert [len(losses) for losses in ds.take(2)] == [4, 5]
    with pytest.raises(fl.ShapeError, match=r"rank 1 and shape \[2\] .* rank 1 and shape \[3\]") as caught:
        list(ds)
    assert caught.value.record == 2
    assert "fl.assert_broadcastable(example" in str(caught.value)
