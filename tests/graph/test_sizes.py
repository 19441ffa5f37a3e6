import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, ragged, spec_of


def test_sizes_do_arithmetic_as_ints_do():
    def fn(x):
        n = x.shape[0]
        values = 2 * n + 1, (n - 5) // 2, (n - 5) % 3, -n, n / 2, n**2, abs(n - 3), n > 2, n == 4, x.size
        return tuple(np.stack([value]) for value in values)

    assert_like_numpy(fn, "int8[n, 3]", ragged("int8", [4, 0, 9], 3))


def test_shape_rules_follow_the_arithmetic():
    def fn(x):
        return fl.full((2 * x.shape[0] + 1, np.minimum(x.shape[0], 8)), 0)

    assert spec_of(fn, "int8[n]") == "int64[2*n + 1, min(n, 8)]"


def test_what_is_provable_is_a_plain_bool():
    def fn(x, y):
        assert x.shape == y.shape and x.shape[0] != x.shape[0] + 1
        return x

    assert spec_of(fn, "int8[n]", "int8[n]") == "int8[n]"
    with pytest.raises(fl.TraceError, match="needs the value"):
        spec_of(fn, "int8[n]", "int8[m]")


def test_a_size_read_from_a_feature_has_its_name_through_a_cast():
    ds = fl.from_sequence([{"count": 2}], {"count": "int32[]"})
    first, second = ds.map(lambda ex: (fl.full(ex["count"], 0), fl.arange(ex["count"].astype("int64")))).spec
    assert first == second == "int64[count]"


def test_a_negative_size_is_a_guard():
    error = guard_error(
        lambda x: fl.full(x.shape[0] - 2, 0), "int64[n]", [[1, 2], [1]], r"\(n - 2\) must be at least 0"
    )
    assert error.record == 1
