"""Nothing leaks, repeats or is lost: splits, stand-ins, lanes, and going on with another pipeline."""

import collections
import itertools
import json
from pathlib import Path

import fsspec
import numpy as np
import pytest

import feedline as fl
from tests.engine.tables import numbers

ID = {"id": "int64[]"}


def ids(ds, count=None):
    return np.concatenate([np.ravel(row["id"]) for row in itertools.islice(ds, count)] or [[]]).tolist()


def joined(parts):
    return sorted(itertools.chain(*parts))


def written(folder, count=600, **options):
    return list(map(Path, fl.write_tfrecords(folder / "data", [{"id": n} for n in range(count)], **options)))


def flip(path, *offsets):
    data = bytearray(path.read_bytes())
    for offset in offsets:
        data[offset] ^= 1
    path.write_bytes(data)


def in_bucket(paths):
    for path in paths:
        fsspec.filesystem("memory").pipe(f"{path}", path.read_bytes())
    return [f"memory:/{path}" for path in paths]


def rows(count, first=0):
    return fl.from_arrays({"id": first + np.arange(count)})


# Splits.


def test_a_records_part_depends_on_nothing_but_its_number(tmp_path):
    (tmp_path / "gzip").mkdir()
    plain, packed = written(tmp_path, shards=3), written(tmp_path / "gzip", shards=3, compression="gzip")

    def held_out(files, then=lambda ds: ds, **options):
        return set(ids(then(fl.read_tfrecords(files, ID, **options)).split(0.8, 0.2)[1]))

    expected = held_out(plain)
    assert len(expected) == 120
    for files, on_error in itertools.product([plain, packed, in_bucket(plain)], ["skip", "replace"]):
        assert held_out(files, on_error=on_error) == expected
    assert held_out(packed, lambda ds: ds.filter(lambda row: row["id"] % 2 == 0)) == expected - set(
        range(1, 600, 2)
    )
    assert held_out(plain, lambda ds: ds.flat_map(lambda row: [row, row])) == expected
    assert set(ids(numbers(tmp_path / "gzip", 600, 2, 50)[0].split(0.8, 0.2)[1])) == expected
    flip(plain[0], 0, 45)  # The first record's length, and the second's payload.
    assert held_out(plain, on_error="skip") == expected - {0, 1}


def test_a_split_refuses_a_count_that_damage_hides(tmp_path):
    flip((paths := written(tmp_path))[0], 62, 63, 64)
    ds = fl.read_tfrecords(paths, ID, on_error="skip")
    with pytest.raises(fl.DataError, match=r"(?s)damage hides how many.*by="):
        ids(ds.split(0.5, 0.5)[0])
    assert joined(map(ids, ds.split(0.5, 0.5, by=lambda row: row["id"]))) == sorted(ids(ds.shuffle()))


@pytest.mark.parametrize("then", [lambda ds: ds.take(9), lambda ds: ds.cache(), lambda ds: ds.batch(2)])
def test_a_split_refuses_numbers_that_damage_would_move(tmp_path, then):
    with pytest.raises(fl.ArgumentError, match=r"(?s)passes over damaged records.*by="):
        then(fl.read_tfrecords(written(tmp_path), ID, on_error="skip")).split(0.5, 0.5)


@pytest.mark.parametrize("then", [lambda ds: ds.cache(), lambda ds: ds.batch(2)])
def test_a_split_refuses_elements_that_may_be_stand_ins(tmp_path, then):
    with pytest.raises(fl.ArgumentError, match="passes over damaged records"):
        then(fl.read_tfrecords(written(tmp_path), ID, on_error="replace")).split(0.5, 0.5)


def test_a_split_by_key_keeps_groups_together_whatever_is_added():
    def parts(count):
        return [
            {n // 10 for n in ids(part)}
            for part in rows(count).shuffle().split(0.7, 0.3, by=lambda r: r["id"] // 10)
        ]

    (train, test), (more_train, more_test) = parts(5000), parts(8000)
    assert not train & test and len(train | test) == 500 and 120 < len(test) < 180
    assert train < more_train and test < more_test
    with pytest.raises(fl.ShapeError, match="by must give an integer or a byte string"):
        rows(9).split(1, by=lambda row: row["id"] / 2)


def test_a_split_refuses_entries_and_generators_whose_numbers_would_move():
    def shuffled(context):
        return context.rng.permutation(50)

    pairs = fl.from_arrays(np.arange(50).reshape(25, 2)).filter(lambda pair: pair[0] >= 0)
    for ds in (pairs.unbatch(), fl.from_generator(shuffled)):
        with pytest.raises(fl.ArgumentError, match=r"(?s)would leak.*by="):
            ds.split(0.5, 0.5)
        parts = ds.split(0.5, 0.5, by=lambda n: n)
        assert joined(part.iterator(epoch) for epoch, part in enumerate(parts)) == list(range(50))


def test_the_split_of_a_generator_does_not_depend_on_a_filter():
    source = fl.from_generator(lambda: ({"id": n} for n in range(300)))
    whole, odd = (
        ids(ds.split(0.5, 0.5)[1]) for ds in (source, source.filter(lambda row: row["id"] % 2 == 1))
    )
    assert odd == [n for n in whole if n % 2] and 120 < len(whole) < 180


@pytest.mark.parametrize(
    "shuffled", [lambda ds: ds.shuffle(), lambda ds: ds.shuffle(9).map(lambda n: -n).batch(2)]
)
def test_take_and_skip_of_a_reshuffled_dataset_are_refused_together(shuffled):
    ds = shuffled(source := fl.range(100))
    assert len(list(ds.take(20))) == 20
    with pytest.raises(fl.ArgumentError, match=r"(?s)would leak.*test_guarantees.*split\(0.9, 0.1\)"):
        ds.skip(20)
    rest = shuffled(source).skip(25)  # The other was a mere look.
    with pytest.raises(fl.ArgumentError, match=r"skip\(25\) and take\(10\)"):
        shuffled(source).take(10)
    assert list(rest)
    fixed = source.shuffle(reshuffle=False)
    assert sorted([*fixed.take(20), *fixed.skip(20)]) == list(range(100))


# Joins.


@pytest.mark.parametrize("then", [lambda ds: ds.shuffle(), lambda ds: ds.repeat(2), lambda ds: ds.shuffle(5)])
def test_a_mix_that_would_never_read_most_of_a_source_is_refused(then):
    with pytest.raises(fl.ArgumentError, match="only ever read the start of dataset 0"):
        then(fl.mix([rows(1000), rows(100)]).map(lambda row: row))
    for fine in (fl.mix([rows(1000).shuffle(), rows(100)]), fl.mix([rows(1000), rows(100)], [10, 1])):
        assert ids(then(fine))
    assert len(set(ids(then(fl.mix([rows(1000), rows(100)], stop="all"))))) == 1000


@pytest.mark.parametrize("by", [None, lambda row: row["id"] * 0])
def test_the_same_is_refused_as_soon_as_a_stream_shows_it(by):
    ds = fl.mix([rows(1000).filter(lambda row: row["id"] >= 0), rows(100)], by=by).repeat()
    with pytest.raises(fl.ArgumentError, match="only ever read the start of dataset 0"):
        ids(ds, 500)


@pytest.mark.parametrize("join", [fl.zip, fl.mix, lambda pair: pair[0].concatenate(pair[1])])
def test_branches_that_would_draw_the_same_elements_are_refused(join):
    def noisy(ds, seed=0):
        return ds.map(lambda n: n + fl.random.integers(0, 9), seed=seed)

    for twins in [(fl.range(9).shuffle(), fl.range(9).shuffle()), (noisy(ds := fl.range(9)), noisy(ds))]:
        with pytest.raises(fl.ArgumentError, match=r"(?s)same from their source to their end.*seed=1"):
            join(twins)
    assert list(join((noisy(ds), noisy(ds, 1)))) and list(join((ds, ds)))


def test_splits_that_would_be_paired_wrongly_are_refused(tmp_path):
    table, array = numbers(tmp_path, 40, files=2, rows=5)[0], fl.from_arrays(np.arange(40))
    with pytest.raises(fl.ArgumentError, match="Zip first, and then split"):
        fl.zip((table.split(0.5, 0.5)[0], array.split(0.5, 0.5)[0]))
    assert sum(1 for _ in fl.zip((table, array)).split(0.5, 0.5)[0]) == 20


def test_shuffles_of_different_data_stay_in_step():
    pairs = rows(50).map(lambda row: {"a": row["id"], "b": -row["id"]}).shuffle()
    for a, b in [
        (fl.from_arrays(np.arange(50)).shuffle(), fl.from_arrays(-np.arange(50)).shuffle()),
        (pairs.map(lambda row: row["a"]), pairs.map(lambda row: row["b"])),
    ]:
        assert all(x == -y for x, y in fl.zip((a, b)))


# Stand-ins.


def fragile(row):
    return {"id": row["id"] if row["id"] % 10 != 3 else 1 // 0}


@pytest.mark.parametrize("order", [lambda ds: ds.shuffle(), lambda ds: ds.shuffle(40), lambda ds: ds])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_stand_ins_keep_the_length_the_ranks_and_the_split(tmp_path, order, compression):
    train = fl.read_tfrecords(
        written(tmp_path, shards=2, compression=compression), ID, on_error="replace"
    ).split(0.5, 0.5)[0]
    members, ds = set(ids(train)), order(train).map_python(fragile, ID).batch(16, pad_remainder=True)
    with ds.iterator() as batches:
        whole, stats = list(batches), batches.stats()
    found, valid = (np.concatenate([batch[key] for batch in whole]) for key in ("id", "valid"))
    assert len(whole) == 19 and set(found) == {n for n in members if n % 10 != 3}
    assert sorted(found[valid]) == sorted(set(found))
    assert stats.replaced == stats.skipped == 300 - valid.sum()
    ranks = [ds.distribute(rank, 2).with_options(threads=rank + 1) for rank in range(2)]
    state = (first := iter(ranks[0])) and list(itertools.islice(first, 17)) and first.state_dict()
    for rank in ranks:
        rank.load_state_dict(state)
    assert [n for step in zip(*ranks, strict=True) for n in ids(step)] == found[17 * 16 :].tolist()


def test_stand_ins_keep_random_access_and_a_ranks_share(tmp_path):
    flip((paths := written(tmp_path))[0], 14)
    calls = []
    ds = fl.read_tfrecords(paths, ID, on_error="replace").map_python(
        lambda row: calls.append(0) or fragile(row), ID
    )
    assert len(ds) == 600 and [ds[n]["id"] for n in (0, 3, 4)] == [ids(ds, 5)[n] for n in (0, 3, 4)]
    calls.clear()
    assert len(ids(ds.shuffle().batch(40, drop_remainder=True).distribute(0, 8))) == 75
    assert len(calls) < 0.16 * 600


@pytest.mark.parametrize("method", ["fit", "concatenate"])
def test_stand_ins_are_packed(tmp_path, method):
    ds = fl.read_tfrecords(written(tmp_path, 60, compression="gzip"), ID, on_error="replace")
    found = ids(
        ds.map_python(fragile, ID).map(lambda row: {"id": fl.full(2, row["id"])}).pack(4, method=method)
    )
    assert len(found) == 120 and set(found) == {n for n in range(60) if n % 10 != 3}


def test_a_long_run_of_failures_is_replaced_from_afar_or_named(tmp_path):
    def late(row):
        return {"id": row["id"] if row["id"] >= 300 else 1 // 0}

    ds = fl.read_tfrecords(written(tmp_path), ID, on_error="replace").map_python(late, ID)
    assert min(found := ids(ds.take(600).batch(50))) >= 300 and len(found) == 600
    with pytest.raises(fl.DataError, match=r'(?s)record 0.*in its place fail too.*on_error="skip"'):
        ids(ds.take(20))


def test_a_source_that_raises_is_not_skipped_for_one_that_it_is_mixed_with(tmp_path):
    skipping = fl.read_tfrecords(written(tmp_path), ID, on_error="skip")
    with pytest.raises(fl.DataError, match="ZeroDivisionError"):
        ids(fl.mix([skipping, rows(50).map_python(fragile, ID)]).map(lambda row: row))


# Stores.


@pytest.mark.parametrize("lanes", [None, 2])
@pytest.mark.parametrize("there_first", [False, True])
def test_a_state_follows_its_files_to_another_store(tmp_path, there_first, lanes):
    def pipeline(files):
        ds = fl.read_tfrecords(files, ID).shuffle(100)
        return ds.repeat().batch(50).take(14).distribute(0, 1, lanes=lanes) if lanes else ds.batch(50)

    paths = written(tmp_path, shards=12)
    before, after = map(pipeline, [paths, in_bucket(paths)][:: -1 if there_first else 1])
    ids(batches := iter(before), 5)
    after.load_state_dict(json.loads(json.dumps(batches.state_dict())))
    assert [ids(after), ids(after)] == [ids(batches), ids(before)]


@pytest.mark.parametrize("files", [1, 40, 200])
def test_a_buffer_reads_each_block_once_and_mixes_sorted_data(tmp_path, files):
    ds, reads = numbers(tmp_path, 20_000, files, rows=50)
    found = ids(ds.shuffle(100).batch(500))
    assert sorted(found) == list(range(20_000)) and set(reads.values()) == {1}
    assert len({n // 2000 for n in found[:200]}) == 10


def test_far_positions_are_reached_through_the_table(tmp_path):
    ds, reads = numbers(tmp_path, 50_000, files=40, rows=250)
    assert ids(ds.skip(49_990)) == list(range(49_990, 50_000)) and len(reads) == 1
    assert ids(ds.skip(60_000)) == []


# Lanes.


def first_pass(ds, lanes, most):
    """What each lane gives of the first pass over `ds`."""
    then = ds.repeat(1).concatenate(rows(1, first=-1).repeat()).batch(lanes * most)
    return [[n for n in ids(then.distribute(lane, lanes, lanes=lanes), 1) if n >= 0] for lane in range(lanes)]


@pytest.mark.parametrize(
    ("files", "block"),
    [(3, 20), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(1, 1000), (35, 7)])],
)
@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.take(450).split(0.5, 0.5)[1].shuffle(20)])
def test_lanes_share_no_record_and_leave_none_out(tmp_path, files, block, then):
    ds = then(numbers(tmp_path, 500, files, block)[0])
    batch = ds.repeat().batch(8).distribute(0, 1, lanes=8)
    assert joined(first_pass(ds, 8, 500)) == sorted(ids(ds))
    assert set(ids(batch, 500)) == set(ids(ds))


@pytest.mark.parametrize(
    "then", [lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.shuffle(30), lambda ds: ds.cache()]
)
def test_lanes_of_rows_differ_by_one_record_and_are_dealt_anew(then):
    batch = ids(then(rows(103)).repeat().batch(4 * 103).distribute(0, 1, lanes=4), 1)
    assert set(collections.Counter(batch).values()) == {4}
    parts = first_pass(then(rows(103)), 4, 30)
    assert sorted(map(len, parts)) == [25, 26, 26, 26] and joined(parts) == list(range(103))
    assert set(batch[:25]) != set(batch[26:51])


def test_zipped_sources_stay_in_step_in_lanes(tmp_path):
    ds = (
        fl.zip((numbers(tmp_path, 500, 3, 20)[0].repeat(), rows(500).repeat()))
        .batch(16)
        .distribute(1, 2, lanes=4)
    )
    assert all((a["id"] == b["id"]).all() for a, b in itertools.islice(ds, 200))


def test_a_zipped_generator_stays_in_step_too():
    generated = fl.from_generator(lambda: ({"id": n} for n in range(50)))
    ds = fl.zip((rows(50).repeat(), generated.repeat())).batch(8).distribute(0, 1, lanes=4)
    steps = list(itertools.islice(ds, 20))
    assert all((a["id"] == b["id"]).all() for a, b in steps) and len(set(ids(a for a, _ in steps))) == 50


def test_batches_by_size_keep_their_multiple_in_lanes():
    ds = fl.range(999).shuffle().repeat().map(lambda n: fl.full(1 + n % 23, n))
    ds = ds.batch_by_size(lambda ids: ids.shape[0], 800, multiple=4).distribute(0, 1, lanes=4)
    assert {len(batch) % 4 for batch in itertools.islice(ds, 48)} == {0}


@pytest.mark.parametrize(
    ("build", "lanes", "said"),
    [
        (lambda files, generated: generated, None, "Every rank repeats: from_generator"),
        (lambda files, generated: files, 2, "No rank repeats"),
        (lambda files, generated: files, 4, "files that it shares with other lanes"),
        (lambda files, generated: fl.zip((files, rows(9))), 2, "files that it shares with other lanes"),
        (lambda files, generated: files.concatenate(generated), 2, "Every lane repeats: from_generator"),
        (lambda files, generated: files.cache(), 2, "Every lane repeats: cache"),
    ],
)
def test_explain_tells_what_is_not_divided(tmp_path, build, lanes, said):
    files = fl.read_tfrecords(written(tmp_path, 9, shards=2, compression="gzip"), ID)
    ds = build(files, fl.from_generator(lambda: [{"id": 0}])).repeat().batch(4)
    assert said in ds.distribute(0, 2, lanes=lanes).explain()


def in_lanes(fn):
    return fl.range(9).repeat().batch(4).map(fn).distribute(0, 1, lanes=2)


def test_a_map_of_batches_runs_once_for_each_lane():
    ds = fl.range(999).shuffle().repeat().batch(24).map(lambda b: b - b.max() + fl.random.integers(0, 1) * b)
    ds = ds.map_python(lambda b: b + 1, "int64[24]").take(3)
    whole = list(ds.distribute(0, 1, lanes=4))
    assert len(whole) == 3 and (whole[0].reshape(4, 6).max(axis=1) == 1).all()
    assert np.array_equal(np.hstack([list(ds.distribute(rank, 2, lanes=4)) for rank in range(2)]), whole)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: fl.range(9).batch(4, drop_remainder=True).distribute(0, 1, lanes=2),
            "need an endless pipeline",
        ),
        (lambda: fl.range(9).batch(4).repeat().distribute(0, 1, lanes=2), "made after that"),
        (lambda: fl.range(9).repeat().batch(4).take(3).repeat().distribute(0, 1, lanes=2), "made after that"),
        (lambda: in_lanes(lambda b: {"x": b, "sum": b.sum()}), r"'sum': the first axis of int64\[\] is not"),
        (lambda: in_lanes(lambda b: np.stack([b, b])), r"first axis of int64\[2, 4\] is not the batch"),
        (lambda: in_lanes(lambda b: b.reshape(4, 1)), "(?s)sees one lane's part.*to after distribute"),
        (lambda: fl.range(9).repeat().batch(6).distribute(0, 1, lanes=4), "equally from each of 4 lanes"),
        (lambda: fl.range(9).repeat().batch(4).distribute(0, 3, lanes=4), "3 ranks cannot share 4 lanes"),
        (lambda: fl.range(9).repeat().batch(4).distribute(0, 2).take(1), "take cannot follow distribute"),
    ],
)
def test_what_lanes_and_ranks_refuse(build, message):
    with pytest.raises(fl.ShapeError, match=message):
        build()


@pytest.mark.parametrize("lanes", [None, 2])
def test_a_map_after_distribute_sees_the_ranks_rows_and_draws_its_own(lanes):
    def rank(number, ranks=2):
        ds = fl.range(8).repeat().batch(4).distribute(number, ranks, lanes=lanes)
        return ds.map(lambda b: (b.sum(), b.shape[0], fl.random.uniform())).map_python(lambda x: x)

    (_, size, a), (_, _, b) = rank(0).first(), rank(1).first()
    assert size == 2 and a != b
    next(batches := iter(rank(0)))
    (alone := rank(0, 1)).load_state_dict(batches.state_dict())
    assert next(iter(alone))[0] == sum(list(itertools.islice(rank(n), 2))[1][0] for n in range(2))


# Another pipeline.


def changed(before, after, steps, more):
    """The ids that `before` gives in some steps, and those that `after` then does, with a resume halfway."""
    head = ids(batches := iter(before), steps)
    after.load_state_dict(json.loads(json.dumps(batches.state_dict())), strict=False)
    tail = ids(batches := iter(after), more // 2)
    after.load_state_dict(json.loads(json.dumps(batches.state_dict())))
    return head, tail + ids(after, more - more // 2)


def test_other_weights_sources_stages_and_batch_size_keep_each_sources_place(tmp_path):
    a, b, c = rows(300).shuffle().repeat(), numbers(tmp_path, 70, 2, 10)[0], rows(5, 2000).repeat()
    b = b.map(lambda row: {"id": row["id"] + 1000}).repeat()
    before = fl.mix([a, b], [1, 1]).batch(10)
    noisy = drawing(rows(300)).shuffle().repeat()
    head, tail = changed(
        before, fl.mix([c, b, noisy], [1, 2, 5]).filter(lambda r: r["id"] >= 0).batch(7), 20, 100
    )
    found = np.array(head + tail)
    assert found[found < 1000][:300].tolist() == ids(a, 300) and len(set(found[found < 1000][300:400])) == 100
    assert (own := found[found // 1000 == 1].tolist()) == ids(b, len(own))
    assert found[found >= 2000][:5].tolist() == ids(c, 5)


def test_equal_sources_match_in_order():
    def mixed(weights):
        return fl.mix(
            [rows(500), rows(500).map(lambda row: {"id": row["id"] + 500})], weights, stop="all"
        ).batch(8)

    head, tail = changed(mixed([3, 1]), mixed([1, 3]), 30, 999)
    assert sorted(head + tail) == list(range(1000))


@pytest.mark.parametrize("then", [lambda ds: ds.shuffle(41), lambda ds: ds, lambda ds: ds.shuffle(seed=3)])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_rows_that_were_in_a_buffer_may_repeat_and_are_never_lost(tmp_path, compression, then):
    source = fl.read_tfrecords(written(tmp_path, 2000, shards=20, compression=compression), ID)
    head, tail = changed(source.shuffle(40).batch(10), then(source).batch(8), 150, 999)
    assert set(head + tail) == set(range(2000))
    assert len(tail) < 900 or then(source).stage.label == "shuffle(seed=3)"  # That one starts its pass anew.


def test_a_part_of_the_data_stays_that_part():
    head, tail = changed(rows(100).take(60).batch(10), rows(100).take(60).map(lambda r: r).batch(4), 3, 99)
    assert head + tail == list(range(60))
    assert changed(rows(100).batch(10), rows(100).take(60).batch(4), 3, 99)[1] == list(range(60))


def test_lanes_go_on_under_another_batch_size_given_every_ranks_state():
    def ranks(size):
        return [rows(400).shuffle().repeat().batch(size).distribute(rank, 2, lanes=4) for rank in range(2)]

    before, after = list(map(iter, ranks(8))), ranks(20)
    found = [n for each in before for n in ids(each, 20)]
    with pytest.raises(fl.StateError, match=r"(?s)lacks lane 2.*every rank's"):
        after[0].load_state_dict(before[0].state_dict(), strict=False)
    for each in after:
        each.load_state_dict([rank.state_dict() for rank in before], strict=False)
        found += ids(each, 5)
    later = ranks(20)
    for each in later:  # One rank's state is enough again.
        each.load_state_dict(after[0].state_dict())
        found += ids(each, 7)
    assert sorted(found) == list(range(400))


def drawing(ds):
    return ds.map(lambda row: {"id": row["id"] + fl.random.integers(0, 1)})


def everything(ds):
    return ds.filter(lambda row: row["id"] >= 0)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda ds: ds.split(0.9, 0.1)[0], lambda ds: everything(ds).split(0.9, 0.1)[0]),
        (lambda ds: ds.filter(lambda row: row["id"] % 2 == 0).cache(), lambda ds: everything(ds).cache()),
        (lambda ds: ds.shuffle(20), lambda ds: ds.shuffle(200)),
        (lambda ds: ds.shuffle().take(300), lambda ds: drawing(ds).shuffle().take(300)),
    ],
    ids=["split", "cache", "buffer", "draws"],
)
@pytest.mark.parametrize("steps", [1, 9])
def test_a_position_is_not_taken_over_into_another_order(before, after, steps):
    head, tail = changed(before(rows(300)).batch(10), after(rows(300)).batch(4), steps, 100)
    even = {n for n in ids(after(rows(300))) if n % 2 == 0}
    assert set(head + tail) >= even and len(set(tail)) == len(tail)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.shuffle(9)])
def test_a_source_keeps_its_place_when_damage_is_to_be_passed_over(tmp_path, on_error, then):
    paths = written(tmp_path, shards=3, compression="gzip")
    before, after = (then(fl.read_tfrecords(paths, ID, on_error=each)) for each in ("raise", on_error))
    head, tail = changed(before.batch(10), after.batch(10), 40, 30)
    assert set(head + tail) == set(range(600)) and len(tail) < 300


def test_a_pass_that_is_now_dealt_by_blocks_starts_anew(tmp_path, caplog):
    paths = written(tmp_path, shards=3)
    before, after = (fl.read_tfrecords(paths, ID, on_error=e).shuffle(9).batch(10) for e in ("raise", "skip"))
    assert sorted(changed(before, after, 40, 70)[1]) == list(range(600))
    assert "starts its pass anew" in caplog.text


def test_arrays_of_one_length_are_told_apart():
    a, b = rows(200), rows(200, 1000)
    head, tail = changed(fl.mix([a, b], [3, 1]).batch(8), b.batch(8), 16, 99)
    assert [n for n in head + tail if n >= 1000] == ids(b)


def test_parts_of_one_source_keep_their_own_passes():
    small, large = (part.shuffle().repeat() for part in rows(200).split(0.1, 0.9))
    head, tail = changed(fl.mix([small, large]).batch(10), fl.mix([large, small]).batch(10), 10, 20)
    own = [n for n in head + tail if n not in ids(small, 20)]
    assert own == ids(large, len(own))


def test_a_source_keeps_its_place_while_its_weight_is_zero():
    a, b = rows(30).shuffle().repeat(), rows(40, 1000).repeat()
    found, state = [], None
    for weights in ([1, 1], [0, 1], [2, 1]):
        ds = fl.mix([a, b], weights).batch(10)
        ds.load_state_dict(state or ds.state_dict(), strict=False)
        found += [n for n in ids(ds, 9) if n < 1000]
        state = json.loads(json.dumps(ds.state_dict()))
    assert found == ids(a, len(found))


def test_joined_sources_keep_their_place_in_lanes():
    ds = rows(60).concatenate(rows(40, 60)).repeat()
    head, tail = changed(*(ds.batch(size).distribute(0, 1, lanes=2) for size in (10, 4)), 6, 10)
    assert sorted(head + tail) == list(range(100))


def test_the_state_of_a_mix_of_many_stays_small():
    def mixed(weights):
        return fl.mix([rows(50, 100 * n).shuffle().repeat() for n in range(16)], weights).batch(64)

    head, tail = changed(before := mixed([1] * 16), mixed([2] * 16), 4, 8)
    assert len(set(head + tail)) == 12 * 64 and len(json.dumps(before.state_dict())) < 1024
