"""Packing, batching and mixing sequences by their lengths."""

import itertools

import numpy as np
import pytest

import feedline as fl


def documents(lengths, first=1):
    return fl.from_arrays({"ids": fl.Ragged([np.full(n, first + i) for i, n in enumerate(lengths)])})


def length(row):
    return row["ids"].shape[0]


LENGTHS = np.random.default_rng(0).lognormal(3, 1, 6000).astype(int).clip(0, 500)


def test_concatenating_loses_no_token_and_pads_only_the_last_row():
    (rows,) = documents([3, 0, 9, 1]).pack(4, method="concatenate", fill=-1).batch(9)
    assert rows["ids"].tolist() == [[1, 1, 1, 3], [3, 3, 3, 3], [3, 3, 3, 3], [4, -1, -1, -1]]
    assert rows["ids_segment_ids"].tolist() == [[1, 1, 1, 2], [1] * 4, [1] * 4, [1, 0, 0, 0]]
    assert rows["ids_positions"].tolist() == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 2, 3], [0] * 4]
    found = np.concatenate(
        [b["ids"].ravel() for b in documents(LENGTHS).pack(64, method="concatenate").batch(50)]
    )
    assert (
        np.array_equal(np.trim_zeros(found), np.arange(1, 6001).repeat(LENGTHS))
        and len(found) < LENGTHS.sum() + 64
    )


def test_after_a_buffer_one_long_document_does_not_fill_a_batch():
    ds = documents([400] + [8] * 2000).pack(8, method="concatenate").shuffle(500).batch(16)
    assert max((batch["ids"][:, 0] == 1).sum() for batch in ds) <= 6


@pytest.mark.parametrize("method", ["fit", "concatenate"])
def test_fill_and_max_segments(method):
    ds = documents([1] * 700).map(lambda row: row | {"labels": row["ids"]})
    (rows,) = ds.pack(8, method=method, fill={"labels": -100}, max_segments=3).batch(999)
    assert rows["ids"].shape == (234, 8) and rows["ids_segment_ids"].max() == 3
    assert np.array_equal(rows["labels"], np.where(rows["ids"] == 0, -100, rows["ids"]))
    assert sorted(rows["ids"][rows["ids"] > 0]) == list(range(1, 701))


def test_concatenating_refuses_keys_that_are_out_of_step():
    ds = documents([3, 2]).map(lambda row: row | {"labels": row["ids"][:2]})
    with pytest.raises(fl.GuardError, match=r"(?s)\{'ids': 3, 'labels': 2\}.*element 0"):
        list(ds.pack(4, method="concatenate"))


def test_a_copy_that_pads_a_batch_has_no_real_segment():
    (batch,) = documents([4, 4, 3]).pack(4).shuffle(2).batch(5, pad_remainder=True)
    assert (batch["ids_segment_ids"] > 0).sum() == 11
    rows = documents([4, 4, 3]).map(lambda row: {"input_ids": row["ids"]}).pack(4).map(fl.text.causal_lm)
    assert (rows.batch(5, pad_remainder=True).first()["labels"][3:] == -100).all()


@pytest.mark.parametrize("multiple", [1, 4])
def test_batches_by_size_hold_each_element_once_with_little_padding(multiple):
    batches = [b["ids"] for b in documents(LENGTHS + 1).batch_by_size(length, 2048, multiple=multiple)]
    assert all(batch.size <= 2048 and len(batch) % multiple == 0 for batch in batches)
    assert sorted(np.concatenate([batch[:, 0] for batch in batches])) == list(range(1, 6001))
    assert sum((batch == 0).sum() for batch in batches) < 0.1 * sum(batch.size for batch in batches)
    widths = [batch.shape[1] for batch in batches[:48]]
    assert abs(np.corrcoef(widths, range(48))[0, 1]) < 0.5


def test_an_element_too_long_for_any_batch_is_named():
    with pytest.raises(fl.GuardError, match=r"(?s)length 9 does not fit in a batch of 2 rows.*element 1"):
        list(documents([1, 9]).batch_by_size(length, 16, multiple=2))


def test_a_ranks_batch_of_several_lanes_stays_near_its_size():
    ds = (
        documents(np.random.default_rng(1).integers(20, 300, 4000))
        .shuffle()
        .repeat()
        .batch_by_size(length, 8000)
    )
    assert max(batch["ids"].size for batch in itertools.islice(ds.distribute(0, 1, lanes=4), 60)) < 1.5 * 8000


BATCHERS = {
    "padded_batch": lambda ds, **how: ds.padded_batch(4, **how),
    "ragged_batch": lambda ds, **how: ds.ragged_batch(4, **how),
    "buckets": lambda ds, **how: ds.bucket_by_length(length, [5], [4, 2], **how),
    "batch_by_size": lambda ds, **how: ds.batch_by_size(length, 40, multiple=2, **how),
}


@pytest.mark.parametrize("name", BATCHERS)
def test_what_distribute_advises_evaluates_each_sequence_once(name):
    ds = documents(range(1, 12))
    with pytest.raises(fl.ShapeError, match=r"drop_remainder=True.*pad_remainder=True"):
        BATCHERS[name](ds).distribute(0, 2)
    assert list(BATCHERS[name](ds, drop_remainder=True).distribute(0, 2))
    batches = [b for rank in range(2) for b in BATCHERS[name](ds, pad_remainder=True).distribute(rank, 2)]
    found = [
        row[0] for batch in batches for row, valid in zip(batch["ids"], batch["valid"], strict=True) if valid
    ]
    assert sorted(found) == list(range(1, 12))


@pytest.mark.parametrize("name", ["padded_batch", "buckets", "batch_by_size"])
def test_left_padding_mirrors_right_padding_on_any_ranks(name):
    ds = documents(range(1, 13)).map(lambda row: row | {"pairs": np.stack([row["ids"], -row["ids"]], 1)})
    right, left = (BATCHERS[name](ds, side=side, fill=7, pad_remainder=True) for side in ("right", "left"))
    for a, b, *slices in zip(right, left, *(left.distribute(rank, 2) for rank in range(2)), strict=True):
        for key in ("ids", "pairs"):
            assert np.array_equal(a[key][:, ::-1], b[key])
            assert np.array_equal(np.concatenate([each[key] for each in slices]), b[key])


def test_weights_by_size_are_shares_of_the_tokens():
    sources = [
        documents([size, size + 1] * 25, first).repeat() for size, first in [(10, 100), (3, 200), (90, 300)]
    ]
    rows = fl.mix(sources, [0.6, 0.3, 0.1], by=length).pack(100, method="concatenate").batch(300).first()
    assert np.allclose(np.bincount(rows["ids"].ravel() // 100)[1:] / 30_000, [0.6, 0.3, 0.1], atol=0.005)


@pytest.mark.parametrize("stop", ["first", "all"])
def test_a_mix_by_size_keeps_each_sources_order_whatever_the_tasks(stop):
    sources = [
        documents(LENGTHS[:300], 1000).map(lambda r: r | {"n": 0}),
        documents([0] * 90).map(lambda r: r | {"n": 1}),
    ]
    ds = fl.mix(sources, [30, 1], by=lambda row: length(row) / 2, stop=stop).map(
        lambda r: (r["n"], length(r))
    )
    found = list(ds)
    assert found == list(ds.prefetch(0)) == list(ds.with_options(threads=3))
    own = [size for source, size in found if not source]
    assert own == LENGTHS[: len(own)].tolist() and (len(found) == 390) == (stop == "all")
    list(itertools.islice(elements := iter(ds), 100))
    ds.load_state_dict(elements.state_dict())
    assert list(ds) == found[100:]


def test_filter_python_and_enumerate():
    ds = fl.range(20).filter_python(lambda n: int(n) in {2, 3, 5, 7})
    assert list(ds.enumerate()) == [(0, 2), (1, 3), (2, 5), (3, 7)]
    assert sorted(ds.shuffle()) == [2, 3, 5, 7] and len(fl.range(5).enumerate()) == 5
    with pytest.raises(fl.DataError, match=r"(?s)expected bool\[\].*element 0.*True or False"):
        list(fl.range(3).filter_python(lambda n: None))
