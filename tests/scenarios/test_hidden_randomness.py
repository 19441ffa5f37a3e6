"""A draw that tracing would freeze is refused, however the function reaches the generator."""

import contextlib
import functools
import random
import threading

import numpy as np
import pytest

import feedline as fl

TABLE = {"noise": np.random.rand, "helper": lambda: random.random()}
GENERATORS = [np.random.default_rng(0)]
UNIFORM = functools.partial(np.random.uniform, 0, 1)


class Augment:
    def draw(self):
        return np.random.rand()

    @property
    def coin(self):
        return random.random() < 0.5


@contextlib.contextmanager
def another_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.mark.parametrize("beside", [contextlib.nullcontext, another_thread])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x + TABLE["noise"](),
        lambda x: x + TABLE["helper"](),
        lambda x: x + GENERATORS[0].random(),
        lambda x: x + UNIFORM(),
        lambda x: x + Augment().draw(),
        lambda x: Augment().draw(),
        lambda x: -x if Augment().coin else x,
    ],
)
def test_indirect_draws_are_refused(fn, beside):
    with beside(), pytest.raises(fl.TraceError, match=r"fl\.random\.uniform"):
        fl.range(3).map(fn)


def draw_elsewhere():
    thread = threading.Thread(target=Augment().draw)
    thread.start()
    thread.join()


def test_another_threads_draws_are_not_blamed_on_the_function():
    def pure(x):
        draw_elsewhere()
        return fl.arange(x)[1:] * 2 + fl.random.integers(1)

    with another_thread():
        assert fl.range(4).map(pure)[3].tolist() == [2, 4]
