import pickle

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings


def test_branches_take_operands_and_outer_tensors_and_give_trees():
    def fn(x):
        total = x.sum()
        return fl.cond(
            total > 60, lambda v: {"a": v * 2, "b": (total,)}, lambda v: {"a": v[1:], "b": (-total,)}, x
        )

    assert_like_numpy(fn, "float32[n]", ragged("float32", [1, 9, 0, 7, 2]))


def test_large_rows():
    def fn(x):
        return fl.switch((x[0, 0] % 3).astype("int64"), [lambda: x, lambda: x * x, lambda: x.T])

    assert_like_numpy(fn, "float32[40, 40]", ragged("float32", [40] * 12, 40))


def test_python_numbers_stay_weak():
    assert spec_of(lambda x: x * fl.cond(x.any(), lambda: 0.5, lambda: 2), "float32[3]") == "float32[3]"


def test_specs_keep_what_all_branches_know():
    def fn(x, flag):
        return fl.cond(flag, lambda: (x, np.append(x, 0), x[0]), lambda: (-x, x.ravel(), 0))

    same, either, weak = spec_of(fn, "float64[n]", "bool[]")
    assert (same, weak) == ("float64[n]", "float64[]")
    assert either.shape[0] not in (same.shape[0], same.shape[0] + 1)


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (lambda x: x / 2, "dtypes differ"),
        (lambda x: x[:2], "3 is not 2"),
        (lambda x: x[0], "ranks differ"),
        (lambda x: (x, x), "structures differ"),
    ],
)
def test_branches_must_agree(other, why):
    with pytest.raises(
        fl.ShapeError, match=rf"(?s)branches of cond do not agree.*{why}.*if_true gives int64\[3\]"
    ):
        spec_of(lambda x: fl.cond(x.any(), lambda x: x, other, x), "int64[3]")


@pytest.mark.parametrize(
    "risky",
    [
        lambda x: x[2],
        lambda x: fl.take([1, 2], 5),
        lambda x: fl.one_hot(7, 3, "int64")[0],
        lambda x: [fl.ensure_shape(x, [3]), 0][1],
    ],
)
def test_guards_fire_only_in_the_branch_taken(risky):
    def fn(x):
        return fl.cond(x[0] > 0, risky, lambda x: x[0], x)

    assert mapped(fn, "int64[n]", [[0], [-1, 5]]) == [0, -1]
    assert guard_error(fn, "int64[n]", [[0], [-1, 5], [1], [0]], "out of range|ensure_shape").record == 2


def test_a_kept_guard_fires_though_the_result_is_unused():
    def fn(x):
        fl.cond(x[0] > 0, lambda: fl.ensure_shape(x, [2]), lambda: x)
        return x

    assert guard_error(fn, "int64[n]", [[0], [1, 2], [1]], "ensure_shape").record == 2


def test_switch():
    def fn(index, words):
        return fl.switch(index, [lambda: words, lambda: words[::-1], lambda: np.append(words, "!")])

    rows = [(index, strings(b"a", b"b")) for index in (2, 0, 1, 3)]
    results = mapped(fn, ("int64[]", "bytes[n]"), rows[:3])
    assert [b"".join(row) for row in results] == [b"ab!", b"ab", b"ba"]
    assert guard_error(fn, ("int64[]", "bytes[n]"), rows, "branches count from 0 to 2").record == 3


def test_draws_in_a_branch_belong_to_their_element():
    def draws(limit):
        ds = fl.range(20).map(lambda i: fl.cond(i < limit, fl.random.uniform, lambda: -1.0))
        return np.array(list(ds))

    assert (draws(7)[:7] == draws(20)[:7]).all() and (draws(7)[7:] == -1).all()
    assert len(set(draws(20))) == 20


def test_branches_are_optimized_and_pickle():
    def fn(x):
        return fl.cond(x.size > 1, lambda: fl.one_hot(x, 3).sum(0), lambda: np.ones(3, "float32"))

    ds = pickle.loads(pickle.dumps(fl.from_sequence([[0, 0], [1]], "int64[n]").map(fn)))
    assert "in branches: one_hot" in ds.explain()
    assert [row.tolist() for row in ds] == [[2, 0, 0], [1, 1, 1]]


def test_a_real_predicate_calls_one_branch():
    assert fl.cond(np.True_, lambda x: x + 1, pytest.fail, 1) == 2
    assert fl.switch(np.array(1), [pytest.fail, lambda: "second"]) == "second"
    assert spec_of(lambda x: fl.cond(x.shape[0] == 3, lambda: x, pytest.fail), "int8[3]") == "int8[3]"


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: fl.cond(x > 0, lambda: x, lambda: x), r"pred must be a scalar \(rank 0\), not bool\[3\]"),
        (lambda x: fl.cond(x.any(), x, -x), "takes functions, but if_true is"),
        (lambda x: fl.switch(x.mean(), [lambda: x]), "index must be an integer scalar"),
        (lambda x: fl.switch(-1, [lambda: x]), "the index -1"),
        (lambda x: fl.cond(x.any(), lambda: x, lambda: None), "given to cond returned None"),
    ],
)
def test_bad_arguments(fn, message):
    with pytest.raises(fl.FeedlineError, match=message):
        spec_of(fn, "int64[3]")


def test_a_branch_that_wants_operands_says_how_to_give_them():
    with pytest.raises(
        fl.ArgumentError, match=r"(?s)cond has 0 operands, but if_true takes \(v\).*lambda: x"
    ):
        spec_of(lambda x: fl.cond(x > 0, lambda v: v, lambda v: -v), "int64[]")
