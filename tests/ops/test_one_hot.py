import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, spec_of

LABELS = [np.int64(row) for row in ([2, 0, 2], [], [-1], [1])]


def test_one_hot():
    assert spec_of(lambda x: fl.one_hot(x, 3), "uint8[n]") == "float32[n, 3]"
    assert_like_numpy(lambda x: fl.one_hot(x, 3, bool), "int64[n]", LABELS, lambda x: x[:, None] == [0, 1, 2])
    assert fl.one_hot(1, 3).tolist() == [0, 1, 0]


@pytest.mark.parametrize("reduce", [lambda x: x.sum(0), lambda x: x.max(0, initial=0), lambda x: x.any(0)])
def test_multi_hot_is_fused(reduce):
    def fn(x):
        return reduce(fl.one_hot(x, 3))

    assert_like_numpy(fn, "int64[n]", LABELS, lambda x: reduce(np.float32(x[:, None] == [0, 1, 2])))
    assert "multi-hot" in fl.from_sequence(LABELS, "int64[n]").map(fn).explain()


def test_fusing_keeps_the_guard_on_empty_rows():
    assert guard_error(lambda x: fl.one_hot(x, 3).max(0), "int64[n]", LABELS, "no maximum").record == 1


@pytest.mark.parametrize("label", [3, -2])
def test_a_class_out_of_range_names_its_record(label):
    message = f"the class {label} is out of range"
    assert guard_error(lambda x: fl.one_hot(x, 3), "int64[n]", [[0], [], [1, label]], message).record == 2


def test_only_integers_are_classes():
    with pytest.raises(fl.ShapeError, match=r"one_hot takes integers, not float32\[\]"):
        spec_of(lambda x: fl.one_hot(x, 3), "float32[]")
