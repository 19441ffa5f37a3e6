import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.ragged import to_values
from feedline.core.values import to_column
from feedline.ops.numpy.padding import pad_groups
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_modes(mode):
    def fn(x, n):
        return np.pad(x, 1, mode), np.pad(x, (n, 7), mode), np.pad(x, [(2, n), (0, 0)], mode)

    rows = list(zip(ragged("float32", [2, 5, 1], 3), np.array([0, 4, 2]), strict=True))
    assert_like_numpy(fn, ("float32[n, 3]", "int64[]"), rows)
    assert spec_of(lambda x: np.pad(x, (1, 2), mode), "int8[n, 3]") == "int8[n + 3, 6]"


def test_a_fill_for_each_side():
    def fn(x):
        return np.pad(x, (1, 2), constant_values=[(1, 2), (3, x.shape[0])])

    assert_like_numpy(fn, "int16[n, 2]", ragged("int16", [0, 3], 2))


def test_pad_to():
    rows = [np.arange(n) for n in (0, 2, 5)]
    padded = mapped(lambda x: fl.pad_to(x, 3, -1, cut=True), "int64[n]", rows)
    assert np.array(padded).tolist() == [[-1, -1, -1], [0, 1, -1], [0, 1, 2]]
    assert (
        guard_error(lambda x: fl.pad_to(x, 3), "int64[n]", rows, "is 5 long, which is more than 3").record
        == 2
    )
    assert spec_of(lambda x: fl.pad_to(x, (None, 9)), "int64[n, m]") == "int64[n, 9]"
    assert fl.pad_to(strings(b"a"), 2).tolist() == [b"a", b""]
    assert fl.pad_to(strings(b"a"), 2, b"<pad>\0").tolist() == [b"a", b"<pad>\0"]


def test_pad_to_makes_ragged_leaves_dense():
    rows = [fl.Ragged([[1], [2, 3, 4]]), fl.Ragged([[5], [6], [7, 8]])]
    longest, cut = zip(
        *mapped(lambda x: (fl.pad_to(x, 3, 9), fl.pad_to(x, (2, 2), cut=True)), "int64[n, *]", rows),
        strict=True,
    )
    assert [x.tolist() for x in longest] == [[[1, 9, 9], [2, 3, 4], [9, 9, 9]], [[5, 9], [6, 9], [7, 8]]]
    assert [x.tolist() for x in cut] == [[[1, 0], [2, 3]], [[5, 0], [6, 0]]]
    error = guard_error(
        lambda x: fl.pad_to(x, (3, 2)), "int64[n, *]", rows[::-1], "axis 1 to 2: it is 3 long"
    )
    assert error.record == 1


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: fl.pad_to(x, 9, -1), "with -1, which is no uint8"),
        (lambda x: fl.pad_to(x, 9, 0.5), "with 0.5"),
        (lambda x: fl.pad_to(x, 9, np.nan), "with nan"),
        (lambda x: fl.pad_to(x, 9, b""), "with b''"),
        (lambda x: fl.pad_to(x, 3), "is 4 long"),
        (lambda x: fl.pad_to(x, (5, 5)), "2 sizes"),
        (lambda x: fl.pad_to(x, 10**12), "beyond the limit"),
        (lambda x: np.pad(x, -1), "at least 0"),
        (lambda x: np.pad(x, (1, 2, 3)), "cannot spread"),
        (lambda x: np.pad(x, 1, "mirror"), "'mirror' is not supported"),
    ],
)
def test_mistakes_are_found_when_built(fn, message):
    with pytest.raises(fl.FeedlineError, match=message):
        spec_of(fn, "uint8[4]")


@pytest.mark.parametrize("width", [-1, 2**50, 2**63 - 1])
def test_a_wild_width_in_a_record_is_refused(width):
    rows = [(np.arange(3), 1), (np.arange(3), width)]
    assert guard_error(np.pad, ("int64[n]", "int64[]"), rows, "at least 0|beyond the limit").record == 1


def dense(rows, rank, fill, least):
    """Nested lists, padded to their longest on each axis."""

    def sizes(value, depth):
        if depth == rank:
            return np.zeros(0, int)
        inner = np.max([np.zeros(rank - depth - 1, int), *(sizes(each, depth + 1) for each in value)], axis=0)
        return np.array([len(value), *inner], int)

    def write(index, value):
        if len(index) == rank:
            out[index] = value
        for at, each in enumerate(value if len(index) < rank else ()):
            write((*index, at), each)

    out = np.full(np.maximum(sizes(rows, 0), least), fill, object)
    write((), rows)
    return out


@given(st.data(), st.sampled_from(["[]", "[n]", "[n, *]", "[n, *, *]"]), st.booleans())
def test_groups_equal_padding_by_hand(data, shape, text):
    spec, fill = (fl.Spec(f"bytes{shape}"), b"?") if text else (fl.Spec(f"int64{shape}"), -1)
    values = st.binary(max_size=2) if text else st.integers(0, 9)
    for _ in range(spec.rank):
        values = st.lists(values, max_size=3)
    groups = data.draw(st.lists(st.lists(values, min_size=1, max_size=3), min_size=1, max_size=3))
    wanted = [data.draw(st.sampled_from([None, 4])) for _ in range(spec.rank)]
    column = to_column([row for group in groups for row in group], spec)
    result = pad_groups(column, spec, np.array([len(group) for group in groups]), wanted, fill)
    for group, found in zip(
        groups, to_values(result, fl.Spec(spec.dtype, [None] * (spec.rank + 1))), strict=True
    ):
        expected = dense(group, spec.rank + 1, fill, [0, *(size or 0 for size in wanted)])
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
