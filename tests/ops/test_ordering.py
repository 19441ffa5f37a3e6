import numpy as np
import pytest

from tests.ops.mapping import assert_like_numpy, ragged

ODD = [np.float32(row) for row in ([2, np.nan, 1, 2, np.nan], [-np.inf], [np.inf, np.inf], [3, -np.inf, 0])]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "bool"])
@pytest.mark.parametrize("lengths", [[5, 0, 40, 33], [1] * 9 + [500]])
def test_ragged_vectors(dtype, lengths):
    def fn(x):
        return np.sort(x), np.argsort(x, stable=True), x.cumsum(), np.diff(x), np.unique(x, True, True, True)

    assert_like_numpy(fn, f"{dtype}[n]", ragged(dtype, lengths))


def test_nan_and_infinity_keep_their_places():
    def fn(x):
        searched = [np.searchsorted(np.sort(x), x, side) for side in ("left", "right")]
        return np.sort(x), np.argsort(x, stable=True), x.argmax(), x.argmin(), np.unique(x), *searched

    assert_like_numpy(fn, "float32[n]", ODD)


def test_argsort_is_stable_without_being_asked():
    rows = [np.round(row / 9) for row in ragged("float32", [500] * 3)]
    assert_like_numpy(np.argsort, "float32[500]", rows, plain=lambda x: np.argsort(x, stable=True))
