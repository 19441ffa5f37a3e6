"""A run that stops goes on exactly where it was, on any number of ranks, or is told why it cannot."""

import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.integrations import ranks
from tests.scenarios import pipelines
from tests.scenarios.pipelines import KINDS, as_lists, batched, joined, read

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return pipelines.write(tmp_path_factory.mktemp("records"))


def state_after(ds, steps):
    with iter(ds) as batches:
        assert len(list(itertools.islice(batches, steps))) == steps
        return json.loads(json.dumps(batches.state_dict()))


def resumed(ds, state, epochs):
    ds.load_state_dict(state)
    return [batch for _ in range(epochs) for batch in as_lists(ds)]


@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_resume_on_four(folder, kind):
    ds = KINDS[kind](folder)
    first, second = as_lists(ds), as_lists(ds)
    for steps in (3, len(first)):
        states = [state_after(ds.distribute(rank, 2), steps) for rank in range(2)]
        assert len(json.dumps(states[0])) < 1000
        rebuilt = KINDS[kind](folder)
        assert (
            joined(resumed(rebuilt.distribute(rank, 4), states[rank % 2], 2) for rank in range(4))
            == first[steps:] + second
        )


@pytest.mark.parametrize("kind", KINDS)
def test_other_files_are_refused_and_a_moved_folder_is_not(folder, tmp_path, kind):
    state, moved = state_after(KINDS[kind](folder), 2), shutil.copytree(folder, tmp_path / "moved")
    assert resumed(KINDS[kind](moved), state, 1) == as_lists(KINDS[kind](folder))[2:]
    if kind != "generator":  # Which hides what it reads.
        for path in moved.glob("[!.]*"):
            path.rename(f"{path}.renamed")
        with pytest.raises(fl.StateError, match="other files"):
            KINDS[kind](moved).load_state_dict(state)


@pytest.mark.slow
def test_a_killed_run_resumes_on_more_ranks(folder, tmp_path):
    checkpoint = tmp_path / "state.json"
    with ranks.started(2, __file__, folder, checkpoint, PYTHONPATH=str(ROOT)) as processes:
        before = [json.loads(process.communicate()[0]) for process in processes]
        assert [process.returncode for process in processes] == [-signal.SIGKILL] * 2
    after = map(json.loads, ranks.run(4, __file__, folder, checkpoint, PYTHONPATH=str(ROOT)))
    ds = KINDS["shuffle"](folder)
    assert len(before[0]) == 14
    assert joined(before) + joined(after) == [as_text(batch) for _ in range(3) for batch in as_lists(ds)]


def test_resuming_at_step_one_million_computes_no_earlier_step():
    computed = []
    ds = fl.range(1000).shuffle().repeat().map_python(lambda x: computed.append(x) or x, "int64[]")
    ds = ds.batch(8).prefetch(0)
    ds.load_state_dict(ds.state_dict() | {"position": 1_000_000})
    batch = next(iter(ds))
    assert computed == batch.tolist() == ds[1_000_000].tolist()


def test_a_long_pipelines_state_stays_small():
    ds = fl.range(10**12)
    for seed in range(40):
        ds = fl.mix([ds.shuffle(seed=2**60 + seed, reshuffle=False)], [0.123456], seed=2**60)
    assert len(json.dumps(ds.state_dict() | {"position": 2**61, "epoch": 10**6})) < 1000


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda f: batched(read(f).shuffle(seed=1)), r"shuffle\(seed=0\), where .* shuffle\(seed=1\)"),
        (lambda f: batched(read(f).shuffle(16)), r"where this pipeline has shuffle\(16"),
        (lambda f: batched(read(f, "gzip").shuffle()), "other files"),
        (lambda f: batched(read(f, "plain-00000").shuffle()), r"3 files.*1 file"),
        (lambda f: batched(read(f).shuffle()).take(3), "it has 4 stages, and this pipeline has 5"),
        (lambda f: read(f).shuffle().map(pipelines.fixed, seed=3), r"map\(seed=0\), where .* map\(seed=3\)"),
        (lambda f: read(f).shuffle().map(pipelines.fixed).batch(4), r"batch\(8.*batch\(4\)"),
        (lambda f: read(f).shuffle().map(lambda x: fl.random.normal()), "another function"),
        (lambda f: fl.read_tfrecords(f / "plain*", ["id"]), "another spec"),
    ],
)
def test_the_difference_is_named(folder, other, message):
    with pytest.raises(fl.StateError, match=message):
        other(folder).load_state_dict(KINDS["shuffle"](folder).state_dict())


def test_a_file_of_another_size_is_refused(tmp_path):
    fl.write_tfrecords(tmp_path / "a", [{"x": 1}] * 3)
    state = fl.read_tfrecords(tmp_path / "a").state_dict()
    fl.write_tfrecords(tmp_path / "a", [{"x": 1}] * 4)
    with pytest.raises(fl.StateError, match="names or sizes differ"):
        fl.read_tfrecords(tmp_path / "a").load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format version 3.*reads up to 2"),
        ({"position": -1}, "damaged"),
        ({"epoch": 0.5}, "damaged"),
        ({"stages": None}, "damaged"),
        ({"position": 6}, "position 6, but an epoch has 5 elements"),
    ],
)
def test_damaged_states(change, message):
    with pytest.raises(fl.StateError, match=message):
        fl.range(5).load_state_dict(fl.range(5).state_dict() | change)


@pytest.mark.parametrize(("old", "new"), [('"used"', '"usde"'), ('"slot", ', '"slot", 1'), ('"="', "null")])
def test_damaged_cursors(old, new):
    ds = fl.range(50).filter(lambda x: x % 3 > 0).batch(4)
    with pytest.raises(fl.StateError, match="damaged"):
        ds.load_state_dict(json.loads(json.dumps(state_after(ds, 3)).replace(old, new)))


def test_states_in_other_forms():
    state = state_after(fl.range(5), 3)
    as_arrays = state | {"position": np.array(3), "epoch": np.int32(0), "stages": tuple(state["stages"])}
    assert resumed(fl.range(5), as_arrays, 1) == [[3], [4]]
    with pytest.raises(fl.StateError, match="not a feedline state, but a str"):
        fl.range(5).load_state_dict(json.dumps(state))
    with pytest.raises(fl.StateError, match="Queue has no state"):
        fl.Queue(2, "int64[]").dataset().state_dict()


def test_a_state_of_some_positions_is_not_one_of_the_epoch():
    ds = fl.range(9)
    next(part := ds.iterator(positions=range(1, 9, 3)))
    with pytest.raises(fl.StateError, match=r"positions=range\(1, 9, 3\).*a whole epoch"):
        ds.load_state_dict(part.state_dict())
    part.load_state_dict(part.state_dict())
    assert list(part) == [4, 7]


def test_set_epoch_keeps_a_loaded_place_in_that_epoch_only():
    ds = fl.range(9).shuffle()
    state = state_after(ds, 4)
    for epoch, expected in enumerate([list(ds.iterator(0))[4:], list(ds.iterator(1))]):
        ds.load_state_dict(state)
        ds.set_epoch(epoch)
        assert list(ds) == expected
    assert (ds.state_dict()["epoch"], ds.state_dict()["position"]) == (2, 0)


def stored_pipeline():
    return fl.range(20).shuffle(seed=5).map(lambda x: x * 100 + fl.random.integers(0, 100), seed=6).batch(4)


def test_a_state_of_version_1_resumes_into_the_batches_stored_with_it():
    stored = json.loads((ROOT / "tests" / "fixtures" / "state-v1.json").read_text())
    assert resumed(stored_pipeline(), stored["state"], 2) == stored["batches"]


def as_text(batch):
    return [list(map(repr, rows)) for rows in batch]


def train(folder, checkpoint):
    """One rank of a run of three epochs. The first time, it is killed in the second."""
    ds, seen = KINDS["shuffle"](folder).distribute(), []
    if resuming := os.environ["WORLD_SIZE"] == "4":
        ds.load_state_dict(json.loads(checkpoint.read_text()))
    for epoch in range(ds.state_dict()["epoch"], 3):
        ds.set_epoch(epoch)
        for batch in ds:
            seen.append(as_text(*as_lists([batch])))
            if len(seen) == 14 and not resuming:
                if os.environ["RANK"] == "0":
                    checkpoint.write_text(json.dumps(ds.state_dict()))
                print(json.dumps(seen), flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
    print(json.dumps(seen))


if __name__ == "__main__":
    train(*map(Path, sys.argv[1:]))
