"""Which elements come, and when: checked against plain lists, by position and as a stream."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl


def values(ds):
    return [each.tolist() for each in ds]


def streamed(n):
    return fl.from_generator(lambda: range(n), "int64[]")


def in_batches(items, size):
    return [items[at : at + size] for at in range(0, len(items), size)]


STEPS = {
    "take": (lambda ds, k: ds.take(k * 3), lambda xs, k: xs[: k * 3]),
    "skip": (lambda ds, k: ds.skip(k), lambda xs, k: xs[k:]),
    "shard": (lambda ds, k: ds.shard(k + 1, k // 2), lambda xs, k: xs[k // 2 :: k + 1]),
    "repeat": (lambda ds, k: ds.repeat(k % 3), lambda xs, k: xs * (k % 3)),
    "map": (lambda ds, k: ds.map(lambda x: x + k), lambda xs, k: [x + k for x in xs]),
    "python": (lambda ds, k: ds.map_python(lambda x: x * 2, "int64[]"), lambda xs, k: [x * 2 for x in xs]),
    "filter": (lambda ds, k: ds.filter(lambda x: x % 3 != k), lambda xs, k: [x for x in xs if x % 3 != k]),
    "flat_map": (
        lambda ds, k: ds.flat_map(lambda x: [x] * (x % 3), "int64[]"),
        lambda xs, k: [x for x in xs for _ in range(x % 3)],
    ),
    "rebatch": (lambda ds, k: ds.batch(k + 1).unbatch(), lambda xs, k: xs),
    "whole batches": (
        lambda ds, k: ds.batch(k + 1, drop_remainder=True).unbatch(),
        lambda xs, k: xs[: len(xs) // (k + 1) * (k + 1)],
    ),
    "concatenate": (lambda ds, k: ds.concatenate(fl.range(k)), lambda xs, k: [*xs, *range(k)]),
    "zip": (
        lambda ds, k: fl.zip((ds, fl.range(k * 9))).map(lambda pair: pair[0] + pair[1]),
        lambda xs, k: [x + i for x, i in zip(xs, range(k * 9), strict=False)],
    ),
    "cache": (lambda ds, k: ds.cache(), lambda xs, k: xs),
}


@settings(max_examples=80)
@given(
    st.sampled_from([fl.range, streamed]),
    st.integers(0, 60),
    st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 5)), max_size=5),
    st.integers(1, 7),
)
def test_any_chain_of_stages_equals_the_same_steps_on_a_list(source, n, steps, size):
    ds, expected = source(n), list(range(n))
    for name, k in steps:
        ds, expected = STEPS[name][0](ds, k), STEPS[name][1](expected, k)
    assert values(ds.batch(size).with_options(threads=3)) == in_batches(expected, size)
    assert values(ds.prefetch(0)) == expected
    assert values(ds.iterator(positions=range(2, 40, 3))) == expected[2:40:3]
    if ds.stage.is_counted:
        assert [ds[i] for i in range(-len(ds), 0)] == expected


@pytest.mark.parametrize("n", [1, 2, 17, 256, 257, 10_007])
def test_each_epoch_is_a_permutation(n):
    ds = fl.range(n).shuffle().batch(1000)
    first, second = np.concatenate(list(ds)), np.concatenate(list(ds))
    assert np.array_equal(np.sort(first), np.arange(n))
    assert np.array_equal(np.sort(second), np.arange(n))
    assert n < 17 or (first != second).any()


def test_all_orders_of_a_small_dataset_are_equally_likely():
    orders = fl.range(4).shuffle().repeat(24_000).batch(4)
    counts = np.array(list(collections.Counter(tuple(each) for each in orders).values()))
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # Chi-squared, 23 degrees of freedom, p = 0.001.


def test_neighbours_in_a_shuffle_are_unrelated():
    order = fl.range(100_000).shuffle().batch(100_000).first()
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.015
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.015
    assert len(np.unique(np.diff(order) % len(order))) > 0.62 * len(order)  # 1 - 1/e if they are random.


@pytest.mark.parametrize("buffer", [None, 30])
def test_seeds_epochs_and_passes_each_give_a_new_order(buffer):
    def order(seed=0, epoch=0, **options):
        return in_batches(
            values(fl.range(99).shuffle(buffer, seed=seed, **options).repeat(2).iterator(epoch)), 99
        )

    orders = [*order(), *order(seed=1), *order(epoch=1)]
    assert len({tuple(each) for each in orders}) == 6
    assert all(sorted(each) == list(range(99)) for each in orders)
    assert order() == orders[:2]
    assert len({tuple(each) for epoch in (0, 1) for each in order(epoch=epoch, reshuffle=False)}) == 1


def test_a_small_buffer_still_mixes_sorted_records(tmp_path):
    path = fl.write_tfrecords(tmp_path / "sorted", fl.range(10_000).map(lambda x: {"label": x // 1000}))
    batch = fl.read_tfrecords(path).filter(lambda ex: ex["label"] >= 0).shuffle(200).batch(100).first()
    assert len(set(batch["label"])) >= 9


def test_a_buffered_shuffle_of_a_stream_stays_within_its_window():
    order = np.array(values(streamed(5000).shuffle(50)))
    assert sorted(order) == list(range(5000))
    assert (order - np.arange(5000)).max() < 50
    assert np.abs(order - np.arange(5000)).mean() > 25


def test_the_epoch_counter_belongs_to_the_dataset():
    ds = fl.range(50).shuffle()
    epochs = [values(ds.iterator(epoch)) for epoch in range(3)]
    assert (ds.first(), ds[1]) == (epochs[0][0], epochs[0][1])
    assert [values(ds), values(ds)] == epochs[:2]
    assert values(ds.prefetch(1)) == epochs[0]
    ds.set_epoch(1)
    assert [values(ds), values(ds)] == epochs[1:]


@pytest.mark.parametrize("source", [fl.range, streamed])
def test_split_gives_disjoint_parts_that_never_change(source):
    parts = source(1000).split(0.7, 0.2, 0.1, seed=3)
    first = [values(part) for part in parts]
    assert sorted(itertools.chain(*first)) == list(range(1000))
    assert [values(part) for part in parts] == first
    assert [len(part) for part in first] == pytest.approx(
        [700, 200, 100], abs=0 if source is fl.range else 45
    )
    assert max(first[0]) > 900


@given(
    st.lists(st.tuples(st.integers(0, 150), st.sampled_from([0, 0.1, 1, 3])), min_size=1, max_size=4),
    st.sampled_from(["first", "all"]),
)
@settings(max_examples=20)
def test_mix_is_the_same_by_position_and_as_a_stream(inputs, stop):
    weights = [weight for _, weight in inputs[:-1]] + [1]

    def mixed(source):
        tagged = [source(n).map(lambda x, i=i: x + 1000 * i) for i, (n, _) in enumerate(inputs)]
        return fl.mix(tagged, weights, stop=stop)

    result = values(mixed(fl.range))
    assert result == values(mixed(streamed))
    assert len(result) == len(mixed(fl.range))
    given_by = [[x % 1000 for x in result if x // 1000 == i] for i in range(len(inputs))]
    assert all(each == list(range(len(each))) for each in given_by)
    ended = [len(each) == n for each, (n, _), weight in zip(given_by, inputs, weights, strict=True) if weight]
    assert all(ended) if stop == "all" else any(ended)


@pytest.mark.parametrize("weights", [(0.7, 0.3), (0.999, 0.001), (1, 5)])
def test_mix_keeps_its_proportions_and_each_source_its_order(weights):
    a, b = fl.range(500).shuffle().repeat(), fl.range(500).shuffle(seed=1).repeat().map(lambda x: -1 - x)
    batch = fl.mix([a, b], weights).batch(64_000).first()
    assert (batch >= 0).mean() == pytest.approx(weights[0] / sum(weights), abs=1e-4)
    assert batch[batch >= 0][:600].tolist() == values(a.take(600))
    assert batch[batch < 0][:60].tolist() == values(b.take(60))


def test_len_of_a_stream_is_a_type_error_that_names_the_stage():
    ds = fl.range(10).filter(lambda x: x > 6).map(lambda x: x + 1)
    for use in (len, lambda ds: ds[0], lambda ds: ds.batch(2).shuffle()):
        with pytest.raises(TypeError, match=r"(?s)lost at filter\(\).*test_order.py"):
            use(ds)
    assert list(ds) == [8, 9, 10]
    with pytest.raises(IndexError):
        fl.range(3)[3]
    assert fl.range(3).repeat()[10**12] == 1


@pytest.mark.parametrize("buffer", [1, 7, 100, 900, 5000])
def test_a_buffered_shuffle_orders_large_rows_as_it_does_small_ones(buffer):
    def wide(x):
        return {"dense": fl.full(1000, x), "ragged": fl.full(x % 5, x), "text": fl.take([b"a", b"bb"], x % 2)}

    order = values(streamed(3000).shuffle(buffer))
    for x, element in zip(order, streamed(3000).map(wide).shuffle(buffer), strict=True):
        assert element["dense"][[0, -1]].tolist() == [x, x]
        assert (element["ragged"].tolist(), bytes(element["text"])) == ([x] * (x % 5), [b"a", b"bb"][x % 2])


@pytest.mark.parametrize("source", [fl.range, streamed])
def test_unbatch_computes_a_batch_once_however_small_the_tasks(source):
    calls = []

    def counted(batch):
        calls.append(batch[0])
        return batch

    ds = source(200).batch(100, drop_remainder=True).map_python(counted, "int64[100]").unbatch()
    assert values(ds) == list(range(200))
    assert sorted(calls) == [0, 100]
