import operator

import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, ragged, spec_of


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [("[n, 3]", "[3, m]", "[n, m]"), ("[k]", "[k]", "[]"), ("[b, 1, n, k]", "[5, k, 2]", "[b, 5, n, 2]")],
)
def test_sizes_flow_through(a, b, product):
    assert spec_of(operator.matmul, f"float32{a}", f"uint8{b}") == f"float32{product}"


def test_inner_sizes_must_agree():
    with pytest.raises(fl.ShapeError, match=r"cannot multiply the matrices int64\[2, 3\] and int64\[4\]"):
        spec_of(operator.matmul, "int64[2, 3]", "int64[4]")
    assert guard_error(lambda x: x @ [1, 2], "int64[n]", [[1, 2], [1]], "cannot multiply").record == 1


@pytest.mark.parametrize("lengths", [[30] * 4, [30, 7, 0, 30]])
def test_a_product_does_not_depend_on_the_other_rows(lengths):
    weights = ragged("float32", [257], 40)[0]
    assert_like_numpy(lambda x: x @ weights, "float32[n, 257]", ragged("float32", lengths, 257))
