"""How much is computed: on a resume, on one rank of many, and when rows fail. Nothing is timed."""

import io
import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.ops.image.decoding import Decode
from tests.engine.tables import numbers

TEXT = {"ids": "int64[?]"}


class Counted:
    def __init__(self, fn=lambda x: x):
        self.fn, self.calls = fn, []

    def __call__(self, x):
        self.calls.append(None)
        return self.fn(x)

    def during(self, action):
        self.calls.clear()
        action()
        return len(self.calls)


def tokens(ds):
    return ds.map(lambda n: {"ids": fl.full(1 + n % 5, n)})


def length(row):
    return row["ids"].shape[0]


def take(ds, count):
    return list(itertools.islice(ds, count))


def lists(batches):
    return [fl.core.tree.map_leaves(lambda leaf: leaf.tolist(), batch) for batch in batches]


STAGES = {
    "filter": (lambda ds: ds.filter(lambda n: n % 3 > 0).map(lambda n: n + fl.random.uniform()), 50),
    "flat_map": (lambda ds: ds.flat_map(lambda n: [n] * (n % 3), "int64[]"), 50),
    "unbatch": (lambda ds: tokens(ds).unbatch(), 50),
    "pack": (lambda ds: tokens(ds).pack(8), 800),
    "concatenate": (lambda ds: tokens(ds).pack(8, method="concatenate"), 100),
    "buckets": (lambda ds: tokens(ds).bucket_by_length(length, [3], [4, 8]).unbatch(), 100),
    "batch_by_size": (lambda ds: tokens(ds).batch_by_size(length, 20).unbatch(), 900),
    "buffer": (lambda ds: ds.shuffle(100), 200),
    "filter, buffer": (lambda ds: ds.filter(lambda n: n % 3 > 0).shuffle(100), 2000),
    "mix": (lambda ds: fl.mix([ds.filter(lambda n: n % 2 > 0), ds.filter(lambda n: n % 7 > 0)]), 80),
    "mix by": (lambda ds: fl.mix([ds.filter(lambda n: n % 2 > 0), ds], by=lambda n: n % 4), 80),
    "zip": (lambda ds: fl.zip((ds.filter(lambda n: n % 2 > 0), ds)), 80),
    "all": (lambda ds: tokens(ds.filter(lambda n: n % 3 > 0).shuffle(20)).pack(8).shuffle(4), 2500),
}


@pytest.mark.parametrize("name", STAGES)
def test_a_resume_redoes_as_little_late_as_early(name):
    (build, most), count = STAGES[name], Counted()
    ds = build(fl.range(3000).shuffle().map_python(count, "int64[]").repeat()).ragged_batch(8)
    batches = iter(ds)
    for steps in (60, 900):
        take(batches, steps)
        state, resumed = json.loads(json.dumps(batches.state_dict())), ds.prefetch(0)
        expected = lists(take(batches, 2))
        batches.close()
        resumed.load_state_dict(state)
        found = []
        assert count.during(lambda: found.extend(take(resumed, 2))) <= most  # noqa: B023
        assert lists(found) == expected
        batches.load_state_dict(state)


def test_a_row_that_has_waited_long_in_its_bucket_is_reached_without_those_since():
    count = Counted(lambda n: {"ids": [n] * (9 if n in (5, 30_000) else 1)})
    ds = fl.range(31_000).map_python(count, TEXT).bucket_by_length(length, [5], [500, 2], drop_remainder=True)
    with iter(ds) as batches:
        take(batches, 59)
        (resumed := ds.prefetch(0)).load_state_dict(batches.state_dict())
    found = []
    assert count.during(lambda: found.extend(resumed)) < 1600
    assert [batch["ids"][:, 0].tolist() for batch in found if len(batch["ids"]) == 2] == [[5, 30_000]]


@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.shuffle(50)], ids=["in order", "shuffled"])
def test_a_resume_reads_only_the_open_blocks_again(tmp_path, then):
    ds, reads = numbers(tmp_path, 40_000, files=4, rows=100)
    ds = then(ds.filter(lambda row: row["id"] % 2 == 0)).batch(100)
    with iter(ds) as batches:
        take(batches, 185)
        ds.load_state_dict(batches.state_dict())
        expected = lists(batches)
    reads.clear()
    assert lists(ds) == expected
    assert len(reads) <= 30 + 2 * 16


def test_a_generator_resumes_through_its_own_state():
    class Counting:
        made = 0

        def __init__(self):
            self.next = 0

        def __iter__(self):
            while self.next < 5000:
                self.next, Counting.made = self.next + 1, Counting.made + 1
                yield self.next - 1

        def state_dict(self):
            return {"next": self.next}

        def load_state_dict(self, state):
            self.next = state["next"]

    def pipeline():
        return fl.from_generator(Counting()).filter(lambda n: n % 2 == 0).batch(10)

    with iter(pipeline()) as batches:
        assert take(batches, 200)[0].tolist() == list(range(0, 20, 2))
        (resumed := pipeline().prefetch(0)).load_state_dict(json.loads(json.dumps(batches.state_dict())))
    Counting.made = 0
    assert next(iter(resumed)).tolist() == list(range(4000, 4020, 2))
    assert Counting.made < 100
    with iter(ds := pipeline()) as batches:  # The object has moved on by the time that this state is loaded.
        state = take(batches, 1) and batches.state_dict()
        take(batches, 50)
    ds.load_state_dict(state)
    assert next(iter(ds)).tolist() == list(range(20, 40, 2))


def test_a_hugging_face_stream_starts_only_one_pass_from_a_state():
    stream = pytest.importorskip("datasets").Dataset.from_dict({"n": range(100)}).to_iterable_dataset()
    ds = fl.from_generator(stream, {"n": "int64[]"}).repeat(2).map(lambda row: row["n"]).batch(10)
    with iter(ds) as batches:
        state = take(batches, 7) and batches.state_dict()
    ds.load_state_dict(json.loads(json.dumps(state)))
    assert np.concatenate(list(ds)).tolist() == [*range(70, 100), *range(100)]


def test_a_state_dict_that_needs_arguments_is_left_alone():
    class Streaming(list):
        state_dict = load_state_dict = lambda self, samples: 1 // 0

    assert list(fl.from_generator(Streaming(range(100)))) == list(range(100))


def test_a_generator_is_told_its_context():
    def draws(context):
        lane = context.lane
        return ((context.epoch, lane, context.lanes, context.rng.integers(1 << 60)) for _ in range(2))

    ds = fl.from_generator(draws)
    assert [each[:3] for each in ds.iterator(3)] == [(3, 0, 1)] * 2
    assert list(ds.iterator(3)) == list(ds.iterator(3))
    _, lanes, counts, drawn = ds.repeat().batch(16).distribute(0, 1, lanes=4).first()
    assert (lanes.tolist(), set(counts), len(set(drawn))) == (np.arange(4).repeat(4).tolist(), {4}, 16)


def share_of(count, ds, ranks=8, **lanes):
    """The calls of one rank, over those of a single process, for the same steps."""
    calls = [
        count.during(lambda n=n: take(ds.prefetch(0).distribute(n - 1, n, **lanes), 12)) for n in (ranks, 1)
    ]
    return calls[0] / calls[1]


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds.shuffle(50).batch(32),
        lambda ds: ds.repeat().shuffle(50).ragged_batch(32).skip(1),
        lambda ds: ds.bucket_by_length(lambda row: row[0] % 7, [3], [16, 32]),
        lambda ds: ds.batch_by_size(lambda row: 1 + row[0] % 7, 200, multiple=8),
        lambda ds: ds.filter(lambda row: row[0] % 3 > 0).batch(32),
    ],
)
def test_what_the_plan_does_not_need_runs_only_for_a_ranks_own_rows(then):
    count, source = Counted(), fl.range(5000).repeat()
    assert share_of(count, then(fl.zip((source, source.map_python(count, "int64[]"))))) <= 1 / 8


@pytest.fixture
def decoded(monkeypatch):
    count, run = Counted(), Decode.run

    def counting(self, files, *others):
        count.calls += [None] * files.rows
        return run(self, files, *others)

    monkeypatch.setattr(Decode, "run", counting)
    return count


def photos():
    def png(n):
        Image.new("RGB", (8 + n % 5, 8 + n % 3), (n, 0, 0)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    ds = fl.from_arrays({"image": [png(n) for n in range(50)], "label": np.arange(50)}).repeat()
    return ds.map(lambda row: row | {"image": fl.image.decode(row["image"])}).with_options(optimize=False)


def test_decode_then_filter_on_a_label_decodes_an_eighth(decoded):
    ds = photos().map(lambda row: row | {"image": fl.image.resize(row["image"], 4, 4)})
    assert share_of(decoded, ds.filter(lambda row: row["label"] % 3 > 0).batch(16)) == 1 / 8


def test_resize_then_pad_to_the_longest_decodes_an_eighth(decoded):
    ds = photos().map(lambda row: row | {"image": fl.image.resize_shorter(row["image"], 6)})
    ds = ds.filter(lambda row: row["image"].shape[1] < 9).padded_batch(16)
    assert share_of(decoded, ds) == 1 / 8
    assert np.array_equal(ds.distribute(3, 8).first()["image"], ds.first()["image"][6:8])


def test_what_the_plan_computed_is_not_computed_again(decoded):
    ds = photos().filter(lambda row: row["image"].max() % 2 == 0).take(25).padded_batch(5)
    assert decoded.during(lambda: list(iter(ds.prefetch(0)))) <= 55


@pytest.mark.parametrize(
    "before",
    [
        lambda ds: ds,
        lambda ds: ds.shuffle(400),
        lambda ds: ds.skip(100).split(0.9, 0.1)[0].shuffle(400),
        lambda ds: ds.filter(lambda row: row["id"] % 3 > 0).split(0.9, 0.1)[0],
        lambda ds: ds.batch(50).unbatch(),
    ],
)
def test_with_lanes_a_rank_of_8_does_an_eighth_of_everything(tmp_path, before):
    (ds, reads), count = (
        numbers(tmp_path, 16_000, files=2, rows=100),
        Counted(lambda row: {"ids": [row["id"]] * 3}),
    )
    ds = before(ds).repeat().map_python(count, TEXT).pack(6, method="concatenate").batch(800).prefetch(0)
    work = []
    for ranks in (8, 1):
        reads.clear()
        work.append((count.during(lambda n=ranks: take(ds.distribute(0, n, lanes=8), 6)), reads.total()))
    assert max(np.divide(*work)) <= 0.15


def test_with_lanes_all_ranks_states_save_a_replay_that_one_alone_needs():
    count = Counted()
    ds = fl.range(9000).shuffle().repeat().map_python(count, "int64[]").filter(lambda n: n % 2 == 0).batch(80)
    ranks = [iter(ds.distribute(rank, 2, lanes=4)) for rank in range(2)]
    states = [take(each, 40) and each.state_dict() for each in ranks]
    expected = np.concatenate([next(each) for each in ranks])
    calls = []
    for each in ranks:
        each.close()
    for given in (states, states[0]):
        (resumed := ds.prefetch(0).distribute(0, 1, lanes=4)).load_state_dict(given)
        calls.append(count.during(lambda: np.testing.assert_equal(next(iter(resumed)), expected)))
    assert calls[0] < 300 and calls[1] > 3000


@pytest.mark.parametrize("on_error", ["skip", "raise"])
def test_no_function_is_called_again_to_find_what_failed(tmp_path, on_error):
    seen = []

    def fragile(row):
        seen.append(int(row["n"]))
        return {"n": 1 // int(row["n"] % 50 != 49) * row["n"] if row["n"] != 120 else "text"}

    files = fl.write_tfrecords(tmp_path / "a", [{"n": n} for n in range(300)])
    ds = fl.read_tfrecords(files, on_error=on_error).map_python(fragile, {"n": "int64[]"}).batch(16)
    try:
        assert sum(len(batch["n"]) for batch in ds) == 293
    except fl.DataError as error:
        assert (on_error, error.record) == ("raise", 49)
    assert len(seen) == len(set(seen))


def test_long_chains_are_built_run_and_pickled():
    ds = fl.range(1)
    for n in range(300):
        ds = ds.concatenate(fl.range(1)) if n % 2 else fl.range(1).concatenate(ds)
    for _ in range(800):
        ds = ds.map(lambda n: n + 1)
    assert list(pickle.loads(pickle.dumps(ds))) == [800] * 301
    assert ds.explain() and ds.state_dict()
    with pytest.raises(fl.ArgumentError, match="may be 120 stages deep"):
        for _ in range(200):
            ds = ds.filter(lambda n: n > 0)
    assert ds.first() == 800


def test_a_mix_of_many_sources_runs_each_to_its_end():
    sources = [fl.from_arrays(np.arange(n + 1) + 1000 * n) for n in range(200)]
    found = np.concatenate(list(fl.mix(sources, stop="all").batch(4096)))
    assert all((found[found // 1000 == n] % 1000).tolist() == list(range(n + 1)) for n in range(200))


@pytest.mark.slow
def test_a_buffer_after_a_filter_holds_its_own_rows_alone(tmp_path):
    """Each row that is kept was read together with 19 that are not."""
    files = fl.write_tfrecords(tmp_path / "a", ({"blob": bytes(25_000), "n": n} for n in range(1000)))
    script = f"""
import psutil, feedline as fl
def peak(ds):
    private = lambda info: info.rss - info.shared
    return max(private(psutil.Process().memory_info()) for _ in ds.batch(32).with_options(memory=32 << 20))
kept = fl.read_tfrecords({files!r}).repeat(60).filter(lambda row: row["n"] % 20 == 0)
without = peak(kept)
print(peak(kept.shuffle(2000)) - without >> 20)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 150  # It holds 50 MB.
