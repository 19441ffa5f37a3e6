"""Random chains of stages, held against the model: on any ranks and threads, and resumed anywhere."""

import collections
import itertools
import json
import logging

import pytest

import feedline as fl
from tests.engine import chains, model
from tests.engine.chains import plain

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 300))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    logging.disable(logging.WARNING)
    yield chains.write(tmp_path_factory.mktemp("chains"))
    logging.disable(logging.NOTSET)


def running(ds, rng):
    return rng.choice([ds.prefetch(0), *(ds.with_options(threads=n) for n in (1, 2, 5))])


def steps_of(ranks, count=None):
    """The global batches that the ranks' iterators give."""
    steps = itertools.islice(zip(*ranks, strict=True), count)
    return [[row for batch in step for row in plain(batch)] for step in steps]


def resumed(ds, states, ranks, **lanes):
    for rank in range(ranks):
        own = ds.distribute(rank, ranks, **lanes)
        own.load_state_dict(json.loads(json.dumps(states)))
        yield iter(own)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_ranks_give_the_models_batches_and_resume_anywhere(folder, seed):
    chain = chains.chain(folder, seed)
    rng, (ds, batches_of) = chain.rng, chain.batched()
    expected = batches_of(epoch := rng.randrange(3))
    assert steps_of([running(ds, rng).iterator(epoch)]) == expected, chain.steps
    state, done = ds.iterator(epoch).state_dict(), 0
    for stop in sorted(rng.randint(0, len(expected)) for _ in range(2)):
        ranks = list(resumed(running(ds, rng), state, rng.choice([1, 2, 4, 8])))
        assert steps_of(ranks, stop - done) == expected[done:stop], chain.steps
        state, done = rng.choice(ranks).state_dict(), stop
    assert steps_of(resumed(running(ds, rng), state, rng.choice([1, 2]))) == expected[done:], chain.steps


@pytest.mark.parametrize("seed", [0, 2, *SEEDS[8:80]])
def test_lanes_give_the_same_batches_on_any_ranks_and_resume_anywhere(folder, seed):
    chain = chains.chain(folder, seed)
    chain.ds, rng = chain.ds.repeat(), chain.rng
    chain.ds = rng.choice(
        [chain.ds, chain.ds.shuffle(6), chain.ds.map_python(chains.noisy, chains.SPEC, seed=1)]
    )
    ds, lanes, stop = chain.batched()[0], rng.choice([2, 4, 8]), rng.randrange(40)
    expected = steps_of([running(ds, rng).distribute(0, 1, lanes=lanes)], stop + 12)
    ranks = [iter(running(ds, rng).distribute(rank, 2, lanes=lanes)) for rank in range(2)]
    assert steps_of(ranks, stop) == expected[:stop], chain.steps
    states = [each.state_dict() for each in ranks]
    states = rng.choice([states, states, states[1]])
    later = resumed(running(ds, rng), states, rng.choice([1, lanes]), lanes=lanes)
    assert steps_of(later, 12) == expected[stop:], chain.steps


@pytest.mark.parametrize("seed", SEEDS[:150])
def test_the_lanes_of_a_pass_hold_each_record_once(folder, seed):
    chain = chains.chain(folder, seed)
    if any(step in str(chain.steps) for step in ("draw", "zip", "slice", "rebatch")) and chain.model.randoms:
        return  # Which records these give depends on the draws, and a lane has its own.
    expected = collections.Counter(row["id"] for row in chain.model.rows(model.Pass(0)))
    first_pass = chain.ds.repeat(1).concatenate(chain.ds.map(lambda row: row | {"id": -1}).repeat())
    ds = first_pass.map(lambda row: row["id"]).batch(4 * (expected.total() + 1))
    found = [id for rank in range(4) for id in ds.distribute(rank, 4, lanes=4).first().tolist() if id >= 0]
    assert collections.Counter(found) == expected, chain.steps


def test_the_model_is_not_matched_by_chance(folder):
    """The comparison fails when a seed differs."""
    ds = fl.from_sequence(chains.ROWS, chains.SPEC).shuffle(30, seed=1).padded_batch(210)
    rows = [model.source(chains.ROWS).buffered(30, seed).rows(model.Pass(0)) for seed in (1, 2)]
    assert rows[0] == plain(ds.first()) != rows[1]


@pytest.mark.parametrize("seed", SEEDS[:150])
def test_an_epoch_divides_into_tasks_for_other_processes(folder, seed):
    chain = chains.chain(folder, seed)
    ds = chain.ds.padded_batch(8)
    tasks = ds._tasks(3, 1, keep_batches=seed % 2 == 0)
    found = [[row for batch in task.elements(ds.stage, ds.options) for row in plain(batch)] for task in tasks]
    expected = chain.model.rows(model.Pass(1))
    assert list(itertools.chain(*found)) == expected, chain.steps
    assert len(tasks) == 3 or len(expected) < 24
