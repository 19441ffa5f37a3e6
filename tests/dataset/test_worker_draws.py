"""In worker processes, every generator is seeded by the element."""

import random
from random import random as imported

import numpy as np
import pytest

import feedline as fl

COUNT = 60
AT_THE_TOP = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def importable(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)


class Drawing:
    """One draw from each kind of generator."""

    shared = random.Random(0)

    def __init__(self, seed=None):
        self.held = {"new": [np.random.default_rng(seed), np.random.default_rng(seed)]}
        self.others = random.Random(), np.random.RandomState(), np.random.RandomState(np.random.PCG64())
        self.late = None

    def __getstate__(self):
        return vars(self) | {"late": None}

    def __len__(self):
        return COUNT

    def __call__(self, *_):
        self.late = self.late or np.random.default_rng(1)
        sources = [*self.held["new"], *self.others, self.late, self.shared, AT_THE_TOP, random, np.random]
        sources += self.held["new"][0].spawn(1)
        return np.array([imported(), *(each.random() for each in sources)])

    __getitem__ = __call__


def mapped(drawing):
    return fl.range(COUNT).map_python(drawing, workers="processes")


def fetched(drawing):
    return fl.from_sequence(drawing, workers="processes")


@pytest.mark.parametrize("build", [mapped, pytest.param(fetched, marks=pytest.mark.slow)])
def test_no_draw_repeats_and_none_depends_on_the_workers(build):
    ds = build(Drawing()).repeat(2).with_options(threads=2)
    first, elements = list(ds), iter(ds)
    head = [next(elements) for _ in range(37)]
    state, tail = elements.state_dict(), list(elements)
    draws = np.array([*first, *head, *tail])
    assert len(np.unique(draws)) == draws.size == 4 * COUNT * 12

    resumed = build(Drawing()).repeat(2).with_options(threads=1)
    resumed.load_state_dict(state)
    np.testing.assert_array_equal(list(resumed), tail)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [random.Random, np.random.RandomState])
def test_the_seed_of_an_older_kind_of_generator_counts(kind):
    def draws(rng):
        return list(fl.range(1).map_python(lambda _: rng.random(), workers="processes"))

    one = kind(1)
    assert draws(one) == draws(one) != draws(kind(2**32 - 1))


@pytest.mark.slow
def test_two_views_and_two_seeds_differ():
    view = mapped(Drawing(1))
    draws = np.array([*zip(*fl.zip((view, view)), strict=True), list(view), list(mapped(Drawing(2)))])
    assert len(np.unique(draws)) == draws.size


@pytest.mark.slow
def test_a_call_that_is_made_again_gets_its_element_as_it_was():
    def add_one(values, made=[]):  # noqa: B006
        made += [] if made else [random.Random()]
        values += 1
        return values

    ds = fl.from_arrays(np.zeros((3, 2))).map_python(add_one, "float64[2]", workers="processes")
    assert np.array(list(ds)).tolist() == [[1, 1]] * 3


@pytest.mark.slow
def test_albumentations_and_torch(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations, torch = pytest.importorskip("albumentations"), pytest.importorskip("torch")
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)

    def build(threads):
        steps = [albumentations.RandomCrop(16, 16), albumentations.GaussNoise(p=1)]
        transform, own = albumentations.Compose(steps), torch.Generator()

        def augment(_):
            return transform(image=image)["image"], torch.rand(4), torch.rand(4, generator=own)

        return fl.range(COUNT).map_python(augment, workers="processes").with_options(threads=threads)

    ds = build(2)
    draws = [leaf.tobytes() for _ in range(2) for element in ds for leaf in element]
    assert len(set(draws)) == 6 * COUNT
    assert [leaf.tobytes() for element in build(1) for leaf in element] == draws[: 3 * COUNT]
