"""A draw that tracing would freeze is refused, however the function reaches the generator."""

import contextlib
import cProfile
import functools
import random
import sys
import tempfile
import threading
import uuid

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


class Private:
    """Its generators are reached by calls alone."""

    __slots__ = ("_rngs",)

    def __init__(self):
        self._rngs = {"of": {"numpy": np.random.default_rng(0), "python": random.Random(0)}}

    def get(self, kind):
        return self._rngs["of"][kind]

    def rarely(self):
        return self._rngs["of"]["numpy"].random() < 1e-9


PRIVATE = Private()


@functools.cache
def cached():
    return np.random.RandomState(0)


cached()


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
        lambda x: x + PRIVATE.get("numpy").random(),
        lambda x: x + PRIVATE.get("python").gauss(),
        lambda x: -x if PRIVATE.rarely() else x,
        lambda x: x + cached().rand(),
        lambda x: -x if np.random.default_rng().random() < 1e-9 else x,
        lambda x: x + random.SystemRandom().random(),
        lambda x: x + uuid.uuid4().int % 9,
        lambda x: fl.cond(x > 0, lambda: x + GENERATORS[0].integers(9), lambda: x),
    ],
)
def test_indirect_draws_are_refused(fn, beside):
    with beside(), pytest.raises(fl.TraceError, match=r"fl\.random\.uniform"):
        fl.range(3).map(fn)


def test_torchs_draws_are_refused():
    torch = pytest.importorskip("torch")
    own = torch.Generator()
    for fn in (lambda x: x + torch.rand(1).item(), lambda x: x + torch.rand(1, generator=own).item()):
        with pytest.raises(fl.TraceError, match="draws once"):
            fl.range(3).map(fn)


def test_a_draw_that_changes_nothing_is_allowed():
    def fn(x):
        with tempfile.TemporaryDirectory():  # Its name is drawn.
            return x + np.random.default_rng(0).integers(100)  # The same for each call, too.

    assert list(fl.range(2).map(fn)) == [fn(0), fn(1)]


def test_a_profiler_goes_on_after_tracing():
    with cProfile.Profile():
        before = sys.getprofile()
        fl.range(2).map(lambda x: x + 1)
        assert sys.getprofile() is before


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
