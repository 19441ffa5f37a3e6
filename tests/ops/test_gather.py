import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings

MASK = np.array([[True, False, True, True]] * 3)


@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, [2, -3]],
        np.s_[:, [[0], [2]], [1, 3]],
        np.s_[:, 1, ..., [0, 0]],
        np.s_[::-1, [0, 1], None, [3, 2]],
        np.s_[:, MASK],
        np.s_[..., MASK[0]],
        np.s_[:, [0, 1, 2], MASK[0]],
        np.s_[None, :, True, 1:],
        np.s_[:, []],
    ],
    ids=str,
)
def test_array_indices(index):
    assert_like_numpy(lambda x: x[index], "int16[n, 3, 4]", ragged("int16", [2, 0, 5], 3, 4))


def test_one_mask_gives_one_length():
    def fn(boxes, labels, crowd):
        return boxes[~crowd], labels[~crowd], labels[labels > 0], labels[labels > 1]

    boxes, labels, other, another = spec_of(fn, "float32[n, 4]", "int64[m]", "bool[k]")
    assert boxes.shape == (labels.shape[0], 4)
    assert len({labels.shape, other.shape, another.shape}) == 3


def test_a_mask_must_fit():
    with pytest.raises(fl.ShapeError, match=r"the mask bool\[4\] does not fit int64\[3\]"):
        spec_of(lambda x, mask: x[mask], "int64[3]", "bool[4]")
    rows = [([1], [True]), ([1, 2], [True])]
    assert guard_error(lambda x, mask: x[mask], ("int64[n]", "bool[m]"), rows, "does not fit").record == 1


@pytest.mark.parametrize("bad", [3, -4, 2**62])
def test_an_index_out_of_range_names_its_record(bad):
    rows, message = [[0, -3], [], [1, bad]], f"index {bad} is out of range for an axis of size 3"
    assert guard_error(lambda i: fl.take([7, 8, 9], i), "int64[n]", rows, message).record == 2
    assert guard_error(lambda i: fl.full((3, 3), i.sum())[0, i], "int64[n]", rows, message).record == 2


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 3], r"index 3 is out of range for axis 0 of int64\[3, 2\]"),
        (([0, 1], [0, 2]), "index 2 is out of range"),
        ([0.5], "must be integers"),
        (([0], [0], [0]), "indexed on 3 axes"),
        (([0, 1], [0, 1, 0]), "cannot broadcast"),
    ],
)
def test_bad_indices_fail_when_built(index, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(lambda x: x[index], "int64[3, 2]")


def test_take_on_tables_and_real_arrays():
    table = np.arange(12.0).reshape(4, 3)
    assert spec_of(lambda i: fl.take(table, i, axis=1), "uint8[n, 2]") == "float64[4, n, 2]"
    assert_like_numpy(lambda i: fl.take(table, i % 4), "uint8[n]", ragged("uint8", [2, 0, 5]))
    np.testing.assert_array_equal(fl.take(table, [[3], [0]]), table[[[3], [0]]], strict=True)


def test_byte_strings_are_picked():
    def fn(words):
        return words[words != b""], np.repeat(words, 2)[:3], fl.take(["no", "yes"], (words == b"a") * 1)

    results = mapped(fn, "bytes[n]", [strings(b"a", b""), strings(b"b")])
    assert [[leaf.tolist() for leaf in row] for row in results] == [
        [[b"a"], [b"a", b"a", b""], [b"yes", b"no"]],
        [[b"b"], [b"b", b"b"], [b"no"]],
    ]


def test_rows_of_a_ragged_leaf_are_picked():
    rows = [fl.Ragged([[1], [2, 3]]), fl.Ragged([[4, 5], [], [6]])]
    results = mapped(lambda x: (x[[-1, 0]], fl.take(x, 1)), "int64[steps, *]", rows)
    assert [[leaf.tolist() for leaf in row] for row in results] == [
        [[[2, 3], [1]], [2, 3]],
        [[[6], [4, 5]], []],
    ]


def test_repeating_keeps_sizes():
    assert spec_of(lambda x: np.tile(x, (2, 3)), "int8[n]") == "int8[2, 3*n]"
    assert spec_of(lambda x: np.roll(np.repeat(x, 2, 0), 1, 0), "int8[n, 4]") == "int8[2*n, 4]"
    assert guard_error(lambda x: np.repeat(x, x), "int64[n]", [[1], [], [-1]], "at least 0").record == 2
