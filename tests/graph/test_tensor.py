import copy
import traceback

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, ragged, spec_of


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x if x[0] else -x, r"`if`.*needs the value.*fl\.cond"),
        (lambda x: int(x[0]), r"int\(x\).*needs the value"),
        (lambda x: float(x[0]), r"float\(x\).*astype"),
        (np.asarray, r"np\.asarray\(x\).*fl\.take"),
        (lambda x: np.arange(5)[x], r"fl\.take"),
        (lambda x: np.zeros(x.shape), r"fl\.full"),
        (len, r"x\.shape\[0\]"),
        (lambda x: list(x[0]), "is a scalar"),
        (lambda x: x.argmax(dim=0), r"this call of np\.argmax.*'dim'"),
        (lambda x: x.tolist(), "a loop over x"),
        (lambda x: x[0] in {1, 2}, r"a set or a dict.*np\.isin"),
        (lambda x: {3: 1}.get(x.shape[0], 0), r"a set or a dict.*fl\.take"),
        (lambda x: f"class {x[0]}".encode(), "an f-string gave"),
        (np.real_if_close, r"np\.real_if_close is not traced.*fl\.call.*map_python"),
        (lambda x: np.exp(x, order="F"), r"this call of np\.exp is not traced"),
        (lambda x: np.add(x, 1, out=np.zeros(3)), "cannot be written into an array"),
    ],
)
def test_what_cannot_be_traced_shows_the_way(fn, message):
    with pytest.raises(fl.TraceError, match=f"(?s){message}"):
        spec_of(fn, "int64[n]")


def test_an_error_cites_the_users_line_and_ends_there():
    def fn(x):
        return np.stack([x, x[1:]])

    with pytest.raises(fl.ShapeError, match=r"test_tensor.py:\d+   return np.stack") as caught:
        spec_of(fn, "int64[3]")
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "fn"


def test_in_place_operators_keep_the_dtype():
    def fn(x):
        x = x.copy()
        x *= np.float64(0.1)
        x += 1
        return x

    def halve(x):
        x /= 2
        return x

    assert_like_numpy(fn, "float32[n]", ragged("float32", [2, 3]))
    with pytest.raises(fl.ShapeError, match=r"cannot store float64 in uint8\[2\]"):
        spec_of(halve, "uint8[2]")


def test_python_protocols():
    def fn(x):
        first, second = copy.deepcopy(x)
        return np.int64(0) + round(first), round(second, 1), abs(-x), sum(x), np.iterable(first) * x

    assert_like_numpy(fn, "float64[2]", ragged("float64", [2, 2]))


def test_a_tensor_is_no_use_after_its_trace():
    kept = []
    spec_of(lambda x: kept.append(x) or x, "int64[3]")
    with pytest.raises(fl.TraceError, match="used after its function was traced"):
        kept[0] + 1
