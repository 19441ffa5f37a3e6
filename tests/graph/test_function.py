import pickle
import random
from collections import namedtuple

import numpy as np
import pytest

import feedline as fl

Pair = namedtuple("Pair", "image label")
RNG = np.random.default_rng(0)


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


def test_a_long_program_runs_and_pickles():
    def fn(ex):
        total = ex["label"]
        for _ in range(1500):
            total = total + 1
        return total

    assert list(pickle.loads(pickle.dumps(dataset().map(fn)))) == [1503]
