import collections

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import guard_error, spec_of

stats = pytest.importorskip("scipy.stats")


def drawn(fn, count=20_000):
    """One result for each of many elements."""
    return fl.range(count).map(fn).batch(count).first()


def assert_shares(values, shares):
    counts = collections.Counter(values)
    assert counts.keys() == shares.keys()
    assert (
        stats.chisquare([counts[key] for key in shares], [p * len(values) for p in shares.values()]).pvalue
        > 1e-3
    )


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (-2, 3), stats.uniform(-2, 5)),
        ("normal", (1, 3), stats.norm(1, 3)),
        ("beta", (0.2, 0.2), stats.beta(0.2, 0.2)),
        ("beta", (1, 4.5), stats.beta(1, 4.5)),
    ],
)
def test_floats_follow_their_law_across_elements_and_within_one(name, parameters, law):
    draw = getattr(fl.random, name)
    assert stats.kstest(drawn(lambda _: draw(*parameters)), law.cdf).pvalue > 1e-3
    assert stats.kstest(draw(*parameters, 20_000, seed=0), law.cdf).pvalue > 1e-3


def test_discrete_laws():
    assert_shares(drawn(lambda _: fl.random.integers(-1, 2)).tolist(), dict.fromkeys([-1, 0, 1], 1 / 3))
    assert_shares(drawn(lambda _: fl.random.integers(1, endpoint=True)).tolist(), {0: 0.5, 1: 0.5})
    assert_shares(drawn(lambda _: fl.random.bernoulli(0.1)).tolist(), {True: 0.1, False: 0.9})
    assert_shares(
        drawn(lambda _: fl.random.choice([5, 6, 7, 8], p=[0.2, 0, 0.8, 0])).tolist(), {5: 0.2, 7: 0.8}
    )
    orders = drawn(lambda _: fl.random.permutation(3)) @ [100, 10, 1]
    assert_shares(orders.tolist(), dict.fromkeys([12, 21, 102, 120, 201, 210], 1 / 6))
    pairs = drawn(lambda _: fl.random.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25])) @ [10, 1]
    assert_shares(pairs.tolist(), {1: 1 / 4, 2: 1 / 4, 10: 1 / 6, 12: 1 / 12, 20: 1 / 6, 21: 1 / 12})


def test_a_huge_range_is_unbiased():
    values = fl.random.integers(-(2**63), 2**62, 9_000, seed=0)
    assert_shares((values >> 62).tolist(), dict.fromkeys([-2, -1, 0], 1 / 3))


def test_two_draws_are_independent():
    pairs = drawn(lambda _: 3 * fl.random.integers(3) + fl.random.integers(3))
    assert_shares(pairs.tolist(), dict.fromkeys(range(9), 1 / 9))


def test_rounding_never_reaches_the_high_end():
    assert fl.random.uniform(1, 1 + 2**-22, 1000, dtype="float32", seed=0).max() < 1 + 2**-22


def test_traced_parameters_and_sizes_do_not_depend_on_chunks():
    def fn(n):
        noise = fl.random.normal(100 * fl.arange(n), 0.1)
        return (
            noise,
            fl.random.integers(n, n + 2, (n, 2)),
            fl.random.permutation(n),
            fl.random.choice(n + 3, n, False),
        )

    ds = fl.range(40).map(fn)
    for n, (noise, numbers, order, sample) in enumerate(ds):
        assert (noise / 100).round().tolist() == sorted(order.tolist()) == list(range(n))
        assert numbers.shape == (n, 2) and set(numbers.ravel()) <= {n, n + 1}
        assert len(set(sample)) == n
        assert [x.tolist() for x in ds[n]] == [x.tolist() for x in (noise, numbers, order, sample)]


def test_dtypes():
    assert spec_of(lambda x: x * fl.random.uniform(), "float32[3]") == "float32[3]"
    assert spec_of(lambda x: fl.random.normal(size=x.shape), "float32[n]") == "float64[n]"
    assert spec_of(lambda x: fl.random.normal(x, dtype="float32"), "int8[n, 2]") == "float32[n, 2]"
    assert fl.random.integers(256, size=2, dtype="uint8").dtype == np.uint8


def test_real_calls_draw_afresh_unless_seeded():
    assert fl.random.uniform() != fl.random.uniform()
    assert fl.random.uniform(seed=1) == fl.random.uniform(seed=1) != fl.random.uniform(seed=2)
    assert sorted(fl.random.permutation(np.arange(6).reshape(2, 3), axis=1)[1]) == [3, 4, 5]


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda: fl.random.uniform(2, 1), "low <= high"),
        (lambda: fl.random.uniform(dtype="int32"), "float32 or float64"),
        (lambda: fl.random.normal(0, -1), "at least 0"),
        (lambda: fl.random.beta(0, 1), "above 0"),
        (lambda: fl.random.bernoulli(1.5), "from 0 to 1"),
        (lambda: fl.random.integers(0), "low < high"),
        (lambda: fl.random.integers(257, dtype="uint8"), "within uint8"),
        (lambda: fl.random.integers(0.5), "whole numbers"),
        (lambda: fl.random.choice(2, 3, replace=False), "3 of 2"),
        (lambda: fl.random.choice(2, p=[0.5, 0.6]), "sum to 1"),
        (lambda: fl.random.choice(3, p=[0.5, 0.5]), "for each entry"),
    ],
)
def test_mistakes_are_found_when_built(fn, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(lambda _: fn(), "int64[]")


def test_a_bad_traced_parameter_names_its_record():
    assert guard_error(lambda n: fl.random.integers(n, size=3), "int64[]", [4, 2, 0], "high=0").record == 2


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(("gamma", pair) for pair in [(0.05, 1), (2, 3), (400, 0.5)]),
        *(("poisson", (lam,)) for lam in (0.1, 9.9, 10, 47.5, 1e9)),
        ("exponential", (2.5,)),
        ("lognormal", (1, 0.5)),
        ("dirichlet", ([0.3, 1, 6],)),
    ],
)
def test_the_skewed_distributions_are_numpys(name, parameters):
    ds = fl.range(400).map(lambda _: getattr(fl.random, name)(*parameters, size=250), seed=0)
    ours, theirs = ds.batch(400).first(), getattr(np.random.default_rng(0), name)(*parameters, (400, 250))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    for a, b in zip(*(np.sort(x.reshape(100_000, -1).T) for x in (ours, theirs)), strict=True):
        gaps = a.searchsorted(b, "right") - b.searchsorted(b, "right")
        assert abs(gaps).max() < 900  # Kolmogorov and Smirnov's bound, at a chance of 0.001.


def test_the_skewed_distributions_take_traced_and_extreme_parameters():
    def fn(x):
        return (
            fl.random.poisson(x),
            fl.random.gamma(x),
            fl.random.dirichlet(x * 1e-12),
            x * fl.random.exponential(),
        )

    ds = fl.from_sequence([np.float32([0, 1e4]), np.float32([0, 1e6, 1e2])]).map(fn)
    for (counts, waits, shares, scaled), means in zip(ds, ([0, 1e4], [0, 1e6, 1e2]), strict=True):
        np.testing.assert_allclose([counts, waits], [means] * 2, rtol=0.5)
        assert shares[0] == 0 and shares.sum() == 1 and scaled.dtype == np.float32


@pytest.mark.parametrize("name", ["gamma", "poisson", "exponential", "dirichlet"])
def test_a_negative_parameter_is_refused(name):
    with pytest.raises(fl.ArgumentError, match=f"{name} needs .*-1"):
        getattr(fl.random, name)([-1, 2])
    with pytest.raises(fl.GuardError, match=f"{name} needs .*nan") as caught:
        list(fl.from_arrays([[1, 2], [1, np.nan]]).map(getattr(fl.random, name)))
    assert caught.value.record == 1
