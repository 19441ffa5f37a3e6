"""Ranks share out each batch, and together see what one process would."""

import re

import numpy as np
import pytest

import feedline as fl
from tests.scenarios import pipelines
from tests.scenarios.pipelines import KINDS, as_lists, joined


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return pipelines.write(tmp_path_factory.mktemp("records"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_slices_make_up_the_batch(folder, kind):
    ds = KINDS[kind](folder)
    whole = as_lists(ds.iterator(1))
    assert len(whole) > 3
    for ranks in (1, 8):
        assert joined(as_lists(ds.distribute(rank, ranks).iterator(1)) for rank in range(ranks)) == whole


@pytest.mark.parametrize("kind", ["shuffle", "filter", "buffered shuffle", "gzip", "mix"])
@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_a_rank_decodes_only_its_own_rows(folder, kind, ranks):
    ds = pipelines.read(folder, "gzip" if kind == "gzip" else "plain")
    orders = {"shuffle": ds.shuffle(), "filter": pipelines.odd(ds), "buffered shuffle": ds.shuffle(16)}
    ds = (orders | {"gzip": ds, "mix": fl.mix([ds, ds.shuffle()])})[kind]
    decoded = []
    ds = ds.map_python(lambda x: decoded.append(x["id"]) or x["id"], "int64[]").batch(8, drop_remainder=True)
    given = np.concatenate(list(ds.distribute(ranks - 1, ranks)))
    assert sorted(decoded) == sorted(given)


@pytest.mark.parametrize("count", [0, 1, 3, 7, 8, 9, 15, 17])
@pytest.mark.parametrize("streamed", [False, True])
def test_evaluation_counts_each_record_once(count, streamed):
    ds = fl.range(count).filter(lambda x: x >= 0) if streamed else fl.range(count)
    ds = ds.map(lambda x: {"id": x}).batch(8, pad_remainder=True)
    for ranks in (1, 2, 4, 8):
        slices = [list(ds.distribute(rank, ranks)) for rank in range(ranks)]
        assert {len(each) for each in slices} == {-(-count // 8)}
        counted = [n for each in slices for batch in each for n in batch["id"][batch["valid"]]]
        assert sorted(counted) == list(range(count))


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("shuffle", "No rank repeats another's work"),
        ("filter", r"Every rank repeats: filter \(.*\), the verdicts. To divide"),
        ("padded", r"Every rank repeats: padded_batch \(.*\), the sizes"),
        ("across rows", r"Every rank repeats: map \(.*\), everything up to here"),
        ("skip failures", r"map_python \(.*\), all its work, to see what fails"),
        ("gzip", r"Every rank repeats: read_tfrecords \(.*\), the reading"),
    ],
)
def test_explain_says_what_runs_on_every_rank(folder, kind, note):
    assert re.search(note, KINDS[kind](folder).distribute(0, 2).explain().splitlines()[-1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ds: ds.distribute(0, 2), "not batched"),
        (lambda ds: ds.batch(8).distribute(0, 2), "last batch could be short"),
        (lambda ds: ds.repeat().batch(6).distribute(0, 4), "does not divide among 4 ranks"),
        (lambda ds: ds.repeat().batch(4).map(np.sum).distribute(0, 2), "batch as its first axis"),
        (lambda ds: ds.repeat().batch(4).distribute(2, 2), "rank must be below world_size"),
        (lambda ds: ds.repeat().batch(4).distribute(0, 2).take(1), "take cannot follow distribute"),
    ],
)
def test_mistakes_are_errors_when_built(build, message):
    with pytest.raises(fl.ShapeError, match=message):
        build(fl.range(16))


def test_the_rank_comes_from_the_environment(monkeypatch):
    ds = fl.range(8).batch(4, drop_remainder=True)
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(fl.FeedlineError, match="cannot tell this process's rank"):
        ds.distribute()
    monkeypatch.setenv("RANK", "1")
    assert ds.distribute().spec == "int64[2]"
    assert ds.distribute().first().tolist() == [2, 3]


@pytest.mark.parametrize("kind", ["shuffle", "gzip, shuffled"])
def test_ranks_cannot_drift_apart_in_epoch(folder, kind):
    ds = KINDS[kind](folder).distribute(0, 2)
    next(iter(ds))
    with pytest.raises(fl.StateError, match=r"(?s)epoch 0 .* left unfinished.*set_epoch"):
        iter(ds)
    ds.set_epoch(1)
    batches = iter(ds)
    for _ in range(len(ds)):  # All of it, without seeing the end.
        next(batches)
    assert iter(ds).epoch == 2
