import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings


def test_sizes_add_up():
    assert spec_of(lambda a, b: np.concatenate([a, b]), "int32[n]", "int64[m]") == "int64[n + m]"
    assert spec_of(lambda a, b: np.hstack([a, b, a]), "int32[n, k]", "int32[5, 1]") == "int32[5, 2*k + 1]"
    assert spec_of(lambda x: np.split(x, 2)[0], "int32[2*n]") == "int32[n]"


@pytest.mark.parametrize(
    ("join", "specs", "message"),
    [
        (
            np.concatenate,
            ("int64[n, 3]", "int64[m, 4]"),
            r"int64\[n, 3\] and int64\[m, 4\]: the sizes 3 and 4",
        ),
        (np.stack, ("int64[3]", "int64[4]"), "the sizes 3 and 4 meet on axis 0"),
        (np.concatenate, ("int64[3]", "int64[]"), "ranks differ"),
        (np.concatenate, ("int64[]", "int64[]"), "np.stack"),
        (np.stack, ("int64[]", "bytes[]"), "cannot mix byte strings and numbers"),
    ],
)
def test_what_cannot_be_joined_fails_when_built(join, specs, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(lambda *parts: join(parts), *specs)


def test_undecided_sizes_are_guards():
    rows = [([1], [2]), ([1, 2], [3])]
    assert guard_error(lambda *xs: np.stack(xs), ("int64[n]", "int64[m]"), rows, "cannot join").record == 1
    assert guard_error(lambda x: np.split(x, 2)[0], "int64[n]", [[1, 2], [1]], "2 equal parts").record == 1


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
def test_stacking_many_scalars(dtype):
    rows = [tuple(row) for row in ragged(dtype, [13] * 150)]
    assert_like_numpy(lambda *xs: np.stack([*xs, np.ones((), dtype)]), (f"{dtype}[]",) * 13, rows)


def test_ragged_rows():
    def fn(x):
        return (
            np.concatenate([[101], x, [102]]),
            np.stack([x, x + 1], -1),
            np.stack([x, -x]),
            np.unstack(x[None]),
        )

    assert_like_numpy(fn, "int32[n]", ragged("int32", [3, 0, 8, 1]))


def test_byte_strings():
    rows = [(strings(b"a", b"b"), b"x"), (strings(), b"y")]
    results = mapped(
        lambda words, end: np.concatenate([["<s>"], words, [end]]), ("bytes[n]", "bytes[]"), rows
    )
    assert [row.tolist() for row in results] == [[b"<s>", b"a", b"b", b"x"], [b"<s>", b"y"]]
