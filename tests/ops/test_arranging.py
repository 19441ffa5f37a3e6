"""Reshapes, and ops on whole axes."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, ragged, spec_of, strings

CALLS = [
    (lambda x: x.reshape(-1), "[6*n]"),
    (lambda x: x.reshape(-1, 2), "[3*n, 2]"),
    (lambda x: x.reshape(3, x.shape[0] * 2), "[3, 2*n]"),
    (lambda x: np.reshape(x, (3, -1), order="F"), "[3, 2*n]"),
    (lambda x: x[x.shape[0] - 1 :, 0, :1].reshape(()), "[]"),
    (lambda x: x.T.ravel(), "[6*n]"),
    (lambda x: np.swapaxes(x, 0, -1), "[3, 2, n]"),
    (lambda x: np.moveaxis(x, (0, 1), (-1, 0)), "[2, 3, n]"),
    (lambda x: np.expand_dims(x, (0, -1)), "[1, n, 2, 3, 1]"),
    (lambda x: np.squeeze(x[:, :1], 1), "[n, 3]"),
    (lambda x: np.atleast_3d(x[:, 0, 0]), "[1, n, 1]"),
    (lambda x: np.broadcast_to(x[:, :1], (2, x.shape[0], 4, 3)), "[2, n, 4, 3]"),
    (lambda x: np.flip(x), "[n, 2, 3]"),
    (lambda x: np.fliplr(np.flipud(x)), "[n, 2, 3]"),
    (lambda x: np.rot90(x), "[2, n, 3]"),
    (lambda x: np.rot90(x, 2, (2, 0)), "[n, 2, 3]"),
    (lambda x: np.rot90(x, -1), "[2, n, 3]"),
    (lambda x: sliding_window_view(x, 2, axis=0), "[n - 1, 2, 3, 2]"),
    (lambda x: sliding_window_view(x, (2, 1, 2)), "[n - 1, 2, 2, 2, 1, 2]"),
    (lambda x: sliding_window_view(x, (2, 2), (2, 2)), "[n, 2, 1, 2, 2]"),
]


@pytest.mark.parametrize(("fn", "shape"), CALLS)
def test_calls_equal_numpy(fn, shape):
    assert spec_of(fn, "int32[n, 2, 3]") == f"int32{shape}"
    assert_like_numpy(fn, "int32[n, 2, 3]", ragged("int32", [4, 2, 5], 2, 3))
    assert_like_numpy(fn, "complex128[4, 2, 3]", ragged("complex128", [4, 4], 2, 3))


def test_byte_strings_move_too():
    rows = [strings(b"a", b"bb", b"", b"c"), strings(b"d", b"e")]
    assert_like_numpy(lambda x: x.reshape(2, -1).T[::-1], "bytes[?]", rows)


def test_sizes_from_the_record_print_by_name_and_are_guarded():
    def image(row):
        return fl.decode_raw(row["image"], "uint8").reshape(row["height"], row["width"], 3)

    specs = {"image": "bytes[]", "height": "int64[]", "width": "int64[]"}
    rows = [{"image": bytes(18), "height": 2, "width": 3}, {"image": bytes(17), "height": 2, "width": 3}]
    assert fl.from_sequence(rows, specs).map(image).spec == "uint8[height, width, 3]"
    error = guard_error(
        image, specs, rows, r"17 values to \[height, width, 3\] = \[2, 3, 3\], which takes 18"
    )
    assert (error.record, error.feature) == (1, "image")
    wrapping = [{"image": b"", "height": 2**32, "width": 2**32}]
    guard_error(image, specs, wrapping, "cannot reshape 0 values")


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.reshape(7), "6.n values are not 7"),
        (lambda x: x[0].reshape(-1, 4), "4 does not divide 6 values"),
        (lambda x: x.reshape(-1, -1), "only one size"),
        (lambda x: x.reshape(2.0, -1), "must be an integer"),
        (lambda x: x.transpose(0, 1), "needs all 3 axes"),
        (lambda x: x.transpose(0, 1, 1), "repeated"),
        (lambda x: np.flip(x, 3), "axis 3 is out of range"),
        (lambda x: np.squeeze(x), "Name the axis"),
        (lambda x: np.squeeze(x, 1), "is 2, not 1"),
        (lambda x: np.broadcast_to(x[0], (2, 4)), "is 3, not 4"),
        (lambda x: sliding_window_view(x, 4, 2), "a window of 4 does not fit in axis 2, of length 3"),
        (lambda x: fl.ensure_shape(x, (None, 3, 3)), r"expects \[\?, 3, 3\]"),
        (lambda x: fl.ensure_shape(x, (2, 3)), "has rank 3"),
    ],
)
def test_mistakes_are_found_when_built(fn, message):
    with pytest.raises(fl.FeedlineError, match=message):
        spec_of(fn, "int32[n, 2, 3]")


def test_ensure_shape_guards_even_if_unused():
    def fn(x):
        fl.ensure_shape(x, (2, None))
        return 1

    assert spec_of(lambda x: fl.ensure_shape(x, (2, None)), "int32[n, m]") == "int32[2, m]"
    assert guard_error(fn, "int32[n, 3]", ragged("int32", [2, 4], 3), r"\[4, 3\] is 4, not 2").record == 1
