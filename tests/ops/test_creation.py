import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, spec_of


def test_sizes_are_kept():
    def fn(x):
        return (
            fl.arange(x.shape[0]),
            fl.arange(1, x.shape[0] + 1),
            fl.full((x.shape[0], 2), 0.5),
            np.ones_like(x),
        )

    assert spec_of(fn, "int8[n]") == ("int64[n]", "int64[n]", "float64[n, 2]", "int8[n]")


@pytest.mark.parametrize("step", [1, 3, -2])
def test_traced_ends(step):
    rows = [(np.int32(a), np.int32(b)) for a in (-3, 0, 7) for b in (-4, 0, 8)]
    specs = ("int32[]", "int32[]")
    assert_like_numpy(lambda a, b: fl.arange(a, b, step), specs, rows, lambda a, b: np.arange(a, b, step))


def test_real_values():
    np.testing.assert_array_equal(fl.arange(0, 1, 0.25), np.arange(0, 1, 0.25), strict=True)
    np.testing.assert_array_equal(fl.full(3, 2, "uint8"), np.full(3, 2, "uint8"), strict=True)
    assert mapped(lambda n: fl.full(n, "a"), "int64[]", [2, 0])[0].tolist() == [b"a", b"a"]


@pytest.mark.parametrize("fn", [fl.arange, lambda n: fl.one_hot(0, n), lambda n: np.repeat(n, [n])])
def test_an_absurd_size_names_its_record(fn):
    assert guard_error(fn, "int64[]", [2, 10**15], "beyond the limit").record == 1


def test_bad_arguments():
    assert guard_error(fl.arange, "int64[]", [2, -1], "must be at least 0, not -1").record == 1
    with pytest.raises(fl.ShapeError, match=r"integer scalar \(rank 0\), not float32\[\]"):
        spec_of(fl.arange, "float32[]")
    with pytest.raises(fl.ShapeError, match="step must not be zero"):
        fl.arange(0, 5, 0)
