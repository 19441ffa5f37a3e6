"""Stages that each work alone, put together. Task sizes must never show in what comes out."""

import os

import numpy as np
import pytest

import feedline as fl
from feedline.runtime.pace import Pace


@pytest.fixture(params=[1, 5, 64])
def task_rows(request, monkeypatch):
    monkeypatch.setattr(Pace, "rows_within", lambda self, memory: request.param)


def failing_after(count, first=0):
    def numbers():
        yield from range(first, first + count)
        raise OSError("broken")

    return fl.from_generator(numbers, "int64[]")


def until_error(ds):
    seen = []
    with pytest.raises(fl.DataError) as caught:
        for element in ds:
            seen.append(element)
    return seen, caught.value


def skipping(tmp_path, rows, features):
    return fl.read_tfrecords(fl.write_tfrecords(tmp_path / "data", rows), features, on_error="skip")


def test_a_mix_gives_every_element_before_an_error(task_rows):
    whole = list(fl.mix([fl.range(100), fl.range(200).skip(100)], [9, 1]))
    seen, _ = until_error(fl.mix([fl.range(100), failing_after(1, 100)], [9, 1]))
    assert seen == whole[: whole.index(101)]


def test_a_zip_that_has_ended_meets_no_later_error(task_rows):
    assert list(fl.zip((fl.range(5), failing_after(5)))) == [(n, n) for n in range(5)]


@pytest.mark.parametrize("join", [fl.Dataset.concatenate, lambda a, b: fl.mix([a, b], stop="all")])
@pytest.mark.parametrize("streamed", [False, True])
def test_unlike_sources_join_when_a_leaf_is_unused(task_rows, join, streamed):
    rows = [{"a": n, "b": -n} for n in range(7)]
    first = fl.from_generator(lambda: rows) if streamed else fl.from_sequence(rows)
    second = fl.from_arrays({"a": np.arange(7, 14), "b": np.arange(7)})
    assert sorted(join(first, second).map(lambda ex: ex["a"]).batch(14).first()) == list(range(14))


def test_a_batch_reports_its_earliest_bad_element():
    def refuse(number):
        return lambda x: 1 // int(x != number) * x

    ds = fl.range(8).map_python(refuse(6), "int64[]").map_python(refuse(2), "int64[]").batch(8)
    for threads in (1, 4):
        assert until_error(ds.with_options(threads=threads))[1].record == 2


def test_a_function_that_changes_its_argument_and_fails_harms_no_other_element(task_rows, tmp_path):
    def increment(example):
        example["x"] += 1
        if example["x"][0] == 4:
            raise ValueError("refused")
        return example["x"]

    ds = skipping(tmp_path, [{"x": [n, n]} for n in range(8)], {"x": "int64[2]"})
    assert [x[0] for x in ds.map_python(increment, "int64[2]")] == [1, 2, 3, 5, 6, 7, 8]


def test_a_function_may_fill_one_buffer_again_and_again(task_rows):
    buffer = np.zeros(1, np.int64)

    def fill(x):
        buffer[0] = x
        return {"x": buffer}

    ds = fl.range(6).with_options(threads=1)
    assert [each["x"][0] for each in ds.map_python(fill)] == list(range(6))
    twice = ds.flat_map(lambda x: (fill(2 * x + n) for n in range(2)))
    assert [each["x"][0] for each in twice] == list(range(12))


def test_a_pass_that_happens_to_be_empty_does_not_end_a_repeat():
    rare = fl.range(1).filter(lambda x: fl.random.uniform() < 0.3).prefetch(0)
    assert 15 < len(list(rare.repeat(100))) < 45
    assert len(list(rare.repeat().take(20))) == 20


def test_repeating_nothing_gives_nothing():
    nothing = fl.range(0).repeat()
    never = fl.range(2).shuffle().filter(lambda x: x < 0).repeat()
    for ds in (nothing.skip(1), nothing.shard(2, 0), nothing.skip(1).batch(2), never.prefetch(0)):
        assert list(ds.take(3)) == []


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds.filter(lambda ex: ex["x"][0] > 0.5).take(9),
        lambda ds: ds.flat_map(lambda ex: [ex] * int(ex["x"][0] > 0.5)).batch(2),
        lambda ds: ds.bucket_by_length(lambda ex: (ex["x"][0] * 9).astype("int64"), [4], [2, 2]),
    ],
)
def test_split_refuses_positions_that_follow_from_earlier_draws(then):
    noisy = fl.range(40).map(lambda x: {"x": fl.random.uniform(size=2)})
    with pytest.raises(fl.ShapeError, match="would leak"):
        then(noisy).split(0.5, 0.5)


def test_skipping_moves_no_record_to_another_part(tmp_path):
    rows = [{"n": n, "pair": [0] * (2 if n % 7 else 3)} for n in range(60)]
    first, second = skipping(tmp_path, rows, {"n": "int64[]", "pair": "int64[2]"}).split(0.5, 0.5)
    numbers = [each["n"] for each in first] + [each["n"] for each in second]
    assert sorted(numbers) == [n for n in range(60) if n % 7]
    # A part that does not use the bad feature skips less, and still has only its own records.
    assert {each["n"] for each in first}.isdisjoint(second.map(lambda ex: ex["n"]))


@pytest.mark.parametrize("positions", [range(-2, 3), range(5, 0, -1), [1, 2]])
def test_positions_are_a_rising_range(positions):
    with pytest.raises(fl.ShapeError, match="positions must be"):
        fl.range(9).iterator(positions=positions)


@pytest.mark.slow
def test_dead_workers_leave_no_descriptors(tmp_path):
    ds = skipping(tmp_path, [{"n": n} for n in range(6)], {"n": "int64[]"}).prefetch(0)
    ds = ds.map_python(
        lambda ex: os._exit(1) if ex["n"] in (1, 2) else ex["n"], "int64[]", workers="processes"
    )
    with iter(ds) as elements:
        counts = {int(n): len(os.listdir("/dev/fd")) for n in elements}
    assert list(counts) == [0, 3, 4, 5]
    assert counts[3] <= counts[0]
