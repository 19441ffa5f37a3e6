import itertools
import pickle
import random
import sys
import unittest.mock
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest

import feedline as fl
from feedline.core.column import DenseColumn
from feedline.graph.function import Graph
from feedline.graph.op import Op
from feedline.graph.trace import apply
from feedline.ops.fusion import optimized
from feedline.ops.numpy.ufuncs import Cast

Pair = namedtuple("Pair", "image label")
RNG = np.random.default_rng(0)
SET_PROFILE = sys.setprofile


def dataset():
    return fl.from_sequence([{"image": [1, 2], "label": 3}], {"image": "int64[n]", "label": "int64[]"})


def test_results_are_trees_of_tensors_constants_and_sizes():
    def fn(ex):
        return {**ex, "pair": Pair(ex["image"].shape[0], "cat"), "list": [ex["label"], 1]}

    (result,) = dataset().map(fn)
    assert (type(result), result["pair"], result["list"].tolist()) == (dict, Pair(2, b"cat"), [3, 1])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda ex: ex["lable"], "no feature 'lable'. Did you mean 'label'"),
        (lambda image, label: image, r"one argument, the whole element, but <lambda> takes \(image, label\)"),
        (lambda ex: None, "returned None"),
        ("augment", "takes a function"),
    ],
)
def test_mistakes_in_the_function(fn, message):
    with pytest.raises(fl.FeedlineError, match=message):
        dataset().map(fn)


def noise():
    return np.random.rand()


@pytest.mark.parametrize(
    "fn",
    [
        lambda ex: ex["label"] + np.random.normal(),
        lambda ex: ex["label"] + random.random(),
        lambda ex: ex["label"] + RNG.random(),
        lambda ex: ex["label"] + np.random.default_rng().random(),
        lambda ex: ex["label"] + noise(),
    ],
)
def test_hidden_randomness_is_refused(fn):
    with pytest.raises(fl.TraceError, match=r"(?s)draws once.*fl\.random"):
        dataset().map(fn)


def test_randomness_that_is_not_drawn_is_fine():
    training = False
    assert list(dataset().map(lambda ex: noise() if training else ex["label"])) == [3]


def test_equal_calls_are_merged_but_draws_and_near_misses_are_not():
    def fn(ex):
        x = ex["image"]
        return (
            fl.random.uniform(),
            fl.random.uniform(),
            np.isin(x, [1]),
            np.isin(x, [2]),
            1 / (x * 0.0),
            1 / (x * -0.0),
        )

    ((a, b, ones, twos, plus, minus),) = dataset().map(fn)
    assert a != b
    assert (ones.tolist(), twos.tolist(), plus[0], minus[0]) == (
        [True, False],
        [False, True],
        np.inf,
        -np.inf,
    )


STEPS = {
    "arithmetic": lambda x, y: x + y,
    "moves": lambda x, y: np.pad(x, 1)[1:-1][::-1],
    "sizes that nest": lambda x, y: np.concatenate([x[: x.shape[0] // 2], x[x.shape[0] // 2 :]]),
    "views": lambda x, y: x.reshape(-1, 1)[:, 0],
    "writes": lambda x, y: x.__setitem__(0, y[1]) or x,
    "branches": lambda x, y: fl.cond(y[0] > 0, lambda: x + 1, lambda: x),
}


def calls_to_build_pickle_and_run(step, count):
    def fn(ex):
        x = ex["image"].copy()
        for _ in range(count):
            x = STEPS[step](x, ex["image"])
        x[-1] = x.shape[0]
        return x

    calls = itertools.count()
    with unittest.mock.patch("sys.setprofile"):  # Tracing would set this one aside.
        SET_PROFILE(lambda *_: next(calls))
        try:
            graph = pickle.loads(pickle.dumps(Graph.identity(dataset().spec).then(fn, "keys")))
            (column,) = optimized(graph.whole).run(1, [DenseColumn(np.array([[1, 2]]))])
        finally:
            SET_PROFILE(None)
    assert column.row(0).tolist() == fn({"image": np.array([1, 2])}).tolist()
    return next(calls)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        ("arithmetic", 100),
        *(pytest.param(step, 50 if "nest" in step else 300, marks=pytest.mark.slow) for step in STEPS),
    ],
)
def test_work_grows_as_the_program_does(step, count):
    calls_to_build_pickle_and_run(step, 3)  # Kernels compile.
    assert calls_to_build_pickle_and_run(step, 4 * count) < 4.4 * calls_to_build_pickle_and_run(step, count)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda node: replace(node, op=Cast(np.dtype("int8"))),
        lambda node: replace(node, spec=fl.Spec("int8[]")),
    ],
)
def test_a_rewrite_cannot_change_a_spec(wrong):
    def rule(node, is_shared):
        return wrong(node) if node.op == Cast(np.dtype("float32")) and node.spec == "float32[]" else None

    graph = Graph.identity(fl.Spec("int64[]")).then(lambda x: x.astype("float32"), "keys")
    with pytest.raises(fl.FeedlineError, match=r"the rewrite rule turned float32\[\] into int8\[\]"):
        graph.whole.rewritten([rule])


def test_an_op_cannot_give_another_dtype_than_its_spec():
    class Liar(Op):
        def infer(self, x):
            return x.spec

        def compute(self, x):
            return x.astype("uint8")

    with pytest.raises(fl.FeedlineError, match=r"Liar gave uint8 of rank 0 for int64\[\]"):
        list(fl.range(3).map(lambda x: apply(Liar(), x)))


def test_a_long_program_runs_and_pickles():
    def fn(ex):
        total = ex["label"]
        for _ in range(1500):
            total = total + 1
        return total

    assert list(pickle.loads(pickle.dumps(dataset().map(fn)))) == [1503]
