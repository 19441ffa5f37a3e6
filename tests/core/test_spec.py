import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core import dim


@pytest.mark.parametrize(
    "text",
    [
        "int64[]",
        "bytes[]",
        "float32[128, 32, 32, 3]",
        "uint8[height, width, 3]",
        "int64[?]",
        "int64[2*n + 1]",
        "int64[steps, *]",
        "bool[n // 2, min(n, 3)]",
    ],
)
def test_text_form_round_trips(text):
    spec = fl.Spec(text)
    assert str(spec) == repr(spec) == str(pickle.loads(pickle.dumps(spec))) == text


def test_parts_of_a_spec():
    spec = fl.Spec("uint8[n, n, 3]")
    assert (spec.dtype, spec.shape[2], spec.is_static) == (np.uint8, 3, False)
    assert fl.Spec("float32[2, 3]").is_static
    assert isinstance(spec.shape[0], fl.Dim)


def test_dims_are_equal_by_identity_and_names_count_within_one_declaration():
    first, second = fl.Spec("int64[n, n, ?, ?]"), fl.Spec("int64[n]")
    assert first.shape[0] == first.shape[1] != second.shape[0]
    assert first.shape[2] != first.shape[3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int64", "not a spec"),
        ("flaot32[3]", "Did you mean 'float32'"),
        ("string[]", "stored as 'bytes'"),
        ("int64[-1]", r"Write \?"),
        ("int64[1.5]", "not a dimension"),
        ("int64[__import__('os')]", "not a dimension"),
        ("int64[*]", "first axis"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(fl.ShapeError, match=message):
        fl.Spec(text)


def test_merge_keeps_all_that_either_side_knows():
    assert str(fl.merge_specs("int64[?, 3]", "int64[5, ?]")) == "int64[5, 3]"
    assert str(fl.merge_specs("int64[?, ?]", "int64[?, ?]")) == "int64[?, ?]"
    merged = fl.merge_specs({"a": "int64[n]", "b": "int64[n]"}, {"a": "int64[?]", "b": "int64[4]"})
    assert str(merged) == "{'a': int64[4], 'b': int64[4]}"


@pytest.mark.parametrize("other", ["int64[4]", "int64[3, 1]", "float32[3]", "int64[2*n]", "int64[n + 4]"])
def test_a_conflict_shows_both_sides(other):
    with pytest.raises(fl.ShapeError) as caught:
        fl.merge_specs("int64[3]", other)
    assert "int64[3]" in str(caught.value)
    assert other in str(caught.value)
    assert caught.traceback[-1].name == "test_a_conflict_shows_both_sides"


STEPS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": dim.minimum,
    "max": dim.maximum,
}
EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(sorted(STEPS)), inner, inner),
    max_leaves=6,
)


def value_of(expression, names):
    if isinstance(expression, tuple):
        op, left, right = expression
        return STEPS[op](value_of(left, names), value_of(right, names))
    return names.get(expression, expression)


@given(EXPRESSIONS, EXPRESSIONS, st.integers(0, 9), st.integers(0, 9))
def test_what_is_proved_about_dims_holds_for_numbers(left, right, n, m):
    names = {"n": fl.Dim("n"), "m": fl.Dim("m")}
    try:
        a, b = (value_of(each, {"n": n, "m": m}) for each in (left, right))
    except ZeroDivisionError:
        return
    size, other = value_of(left, names), value_of(right, names)
    assert dim.evaluate(size, {names["n"].symbol: n, names["m"].symbol: m}) == a
    assert dim.bounds(size)[0] <= a <= dim.bounds(size)[1]
    assert dim.equal(size, other) in (None, a == b)


def test_ragged_indexes_like_a_list_of_arrays():
    ragged = fl.Ragged([[1, 2, 3], [4], []])
    assert (len(ragged), str(ragged.spec), ragged.lengths.tolist()) == (3, "int64[3, *]", [3, 1, 0])
    assert ragged[-2].tolist() == [4]
    assert ragged[::-1].tolist() == [[], [4], [1, 2, 3]]
    assert ragged.to_padded(-1).tolist() == [[1, 2, 3], [4, -1, -1], [-1, -1, -1]]
    nested = [[[b"a"], [b"c", b"d\0"]], [[b"x"]]]
    assert fl.Ragged(nested).tolist() == nested
