import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of

LENGTHS = [1, 9, 300, 2, 17, 130]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("trailing", [(), (1,), (4,), (40,)])
@pytest.mark.parametrize("lengths", [LENGTHS, [3, 1, 9, 2, 4, 1, 9, 8, 7, 5]])
def test_a_ragged_axis_is_reduced_to_numpys_bits(dtype, trailing, lengths):
    def fn(x):
        return x.sum(0), x.mean(0), x.std(), x.max(0, keepdims=True), (x > 9).all(0), x.sum(-1), x.argmin(0)

    assert_like_numpy(fn, fl.Spec(dtype, ("n", *trailing)), ragged(dtype, lengths, *trailing))


def test_a_sum_does_not_depend_on_the_layout():
    def plain(x):
        return x.T.copy().sum(), x.T.copy().sum(1)

    assert_like_numpy(
        lambda x: (x.T.sum(), x.T.sum(1)), "float32[200, 70]", ragged("f4", [200] * 3, 70), plain
    )


def test_empty_rows_reduce_to_the_identity():
    def fn(x):
        return x.sum(), x.prod(), x.any(), x.all(), x.max(initial=7), np.count_nonzero(x, axis=0)

    assert_like_numpy(fn, "int32[n]", ragged("int32", [2, 0, 3, 0]))


@pytest.mark.parametrize("fn", [np.max, np.min, np.argmax])
def test_an_empty_row_has_no_extreme(fn):
    assert guard_error(fn, "int32[n]", ragged("int32", [2, 3, 0, 1]), "an empty array has no").record == 2
    with pytest.raises(fl.ShapeError, match=r"int32\[0\] is empty"):
        spec_of(fn, "int32[0]")


def test_sizes_flow_through():
    assert spec_of(lambda x: x.sum(1), "uint8[n, m, 3]") == "uint64[n, 3]"
    assert spec_of(lambda x: x.mean((0, -1), keepdims=True), "uint8[n, m, 3]") == "float64[1, m, 1]"


@pytest.mark.parametrize(("axis", "message"), [(2, "axis 2 is out of range"), ((0, -2), "twice")])
def test_a_bad_axis_fails_when_built(axis, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(lambda x: x.sum(axis), "int64[n, 3]")


def test_an_initial_value_must_fit_the_dtype():
    with pytest.raises(fl.ShapeError, match="-1 is out of range for uint8"):
        spec_of(lambda x: x.max(initial=-1), "uint8[n]")


@pytest.mark.parametrize(("order", "axis"), [(None, None), (2, 1), (1, 0), (np.inf, -1), ("fro", None)])
def test_norms(order, axis):
    rows = ragged("float32", LENGTHS, 3)
    for ours, x in zip(
        mapped(lambda x: np.linalg.norm(x, order, axis), "float32[n, 3]", rows), rows, strict=True
    ):
        np.testing.assert_allclose(ours, np.linalg.norm(x, order, axis), 1e-5, strict=True)
