import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl


def sequences(lengths):
    rows = [{"ids": np.arange(1, n + 1) + 1000 * i, "row": i} for i, n in enumerate(lengths)]
    return fl.from_sequence(rows, {"ids": "int64[n]", "row": "int64[]"})


def test_the_batch_dimension_is_a_number_only_when_no_batch_can_be_short():
    ds = fl.range(8).map(lambda x: {"x": x})
    assert isinstance(ds.batch(4).spec["x"].shape[0], fl.Dim)
    for whole in (ds.batch(4, drop_remainder=True), ds.batch(4, pad_remainder=True), ds.repeat().batch(4)):
        assert whole.spec["x"].shape == (4,)
    with pytest.raises(fl.ShapeError, match=r"(?s)drop_remainder.*pad_remainder.*repeat"):
        ds.batch(4).ensure_spec({"x": "int64[4]"})


@pytest.mark.parametrize("n", range(10))
@pytest.mark.parametrize("stream", [False, True])
def test_pad_remainder_marks_the_real_rows(n, stream):
    ds = fl.range(n).map(lambda x: {"x": x, "name": b"a"})
    ds = ds.filter(lambda ex: ex["x"] >= 0) if stream else ds
    batches = list(ds.batch(4, pad_remainder=True, mask_key="real"))
    assert [batch["name"].shape for batch in batches] == [(4,)] * -(-n // 4)
    assert [x for batch in batches for x in batch["x"][batch["real"]]] == list(range(n))


def test_a_map_after_batch_sees_the_batch_short_or_not():
    ds = fl.range(10).batch(4).map(lambda x: x - x.sum() // x.shape[0]).shuffle()
    assert sorted(each.tolist() for each in ds) == [[-1, 0, 1, 2], [-1, 0, 1, 2], [0, 1]]


def test_padded_batch():
    ds = sequences([2, 0, 3, 1])
    first, second = ds.padded_batch(3, fill={"ids": -1}, lengths_key="length")
    assert first["ids"].tolist() == [[1, 2, -1], [-1, -1, -1], [2001, 2002, 2003]]
    assert (first["length"].tolist(), second["ids"].tolist()) == ([2, 0, 3], [[3001]])
    fixed = ds.padded_batch(2, {"ids": [4]}, drop_remainder=True)
    assert str(fixed.spec) == "{'ids': int64[2, 4], 'row': int64[2]}"
    with pytest.raises(fl.DataError) as caught:
        list(ds.padded_batch(2, {"ids": 2}))
    assert (caught.value.record, caught.value.feature) == (2, "ids")


def test_strings_and_nested_rows_are_batched_every_way():
    rows = [{"words": [b"a", b"b\0"], "steps": [[1], [2, 3]]}, {"words": [b""], "steps": [[4, 5, 6]]}]
    ds = fl.from_sequence(rows, {"words": "bytes[?]", "steps": "int64[?, *]"})
    padded, ragged = ds.padded_batch(2).first(), ds.ragged_batch(2).first()
    assert padded["words"].tolist() == [[b"a", b"b\0"], [b"", b""]]
    assert padded["steps"].tolist() == [[[1, 0, 0], [2, 3, 0]], [[4, 5, 6], [0, 0, 0]]]
    assert {key: value.tolist() for key, value in ragged.items()} == {
        k: [r[k] for r in rows] for k in rows[0]
    }
    assert [{k: v.tolist() for k, v in each.items()} for each in ds.ragged_batch(2).unbatch()] == rows
    assert [each.tolist() for each in ds.map(lambda ex: ex["steps"]).unbatch()] == [[1], [2, 3], [4, 5, 6]]


def test_unbatch_names_the_record_whose_leaves_disagree():
    ds = fl.from_arrays({"a": [[1], [2, 3]], "b": [[1], [2, 3, 4]]}).unbatch()
    with pytest.raises(fl.ShapeError, match="has 2 rows, but 'b' has 3") as caught:
        list(ds)
    assert caught.value.record == 1


@given(st.lists(st.integers(0, 12), max_size=80), st.booleans())
@settings(max_examples=30)
def test_buckets_equal_a_plain_loop(lengths, drop):
    sizes, waiting, expected = [4, 3, 2], [[], [], []], []
    for row, length in enumerate(lengths):
        bucket = (length >= 3) + (length >= 8)
        waiting[bucket].append(row)
        if len(waiting[bucket]) == sizes[bucket]:
            expected.append(waiting[bucket])
            waiting[bucket] = []
    expected += [] if drop else [rows for rows in waiting if rows]
    ds = sequences(lengths).bucket_by_length(
        lambda ex: ex["ids"].shape[0], [3, 8], sizes, drop_remainder=drop
    )
    batches = list(ds)
    assert [batch["row"].tolist() for batch in batches] == expected
    assert [batch["ids"].shape[1] for batch in batches] == [
        max(lengths[row] for row in rows) for rows in expected
    ]


def unpacked(rows, key="ids"):
    found = []
    for row in rows:
        segments = row[f"{key}_segment_ids"]
        assert not row[key][segments == 0].any()
        for segment in sorted(set(segments) - {0}):
            assert row[f"{key}_positions"][segments == segment].tolist() == list(
                range(sum(segments == segment))
            )
            found.append(row[key][segments == segment].tolist())
    return sorted(found)


@given(st.lists(st.integers(0, 20), max_size=400), st.sampled_from(["cut", "split"]))
@settings(max_examples=25)
def test_packing_loses_nothing_but_what_it_is_told_to_cut(lengths, overflow):
    ds = sequences(lengths).map(lambda ex: {"ids": ex["ids"]})
    rows = [each["ids"].tolist() for each in ds]
    pieces = [
        row[at : at + 8] for row in rows for at in range(0, len(row), 8) if overflow == "split" or not at
    ]
    assert unpacked(ds.pack(8, overflow=overflow)) == sorted(pieces)


def test_packing_keeps_keys_in_step():
    ds = sequences([3, 1, 2, 4] * 200).map(lambda ex: {"a": ex["ids"], "b": ex["ids"][:2]})
    for row in ds.pack({"a": 8, "b": 4}):
        assert row["a"][row["a_positions"] == 0][:1] == row["b"][:1]
        assert row["a_segment_ids"].max() == row["b_segment_ids"].max()


def test_a_sequence_too_long_to_pack_is_named():
    with pytest.raises(fl.DataError, match="sequence of 9 into a row of 8") as caught:
        list(sequences([3, 9]).map(lambda ex: {"ids": ex["ids"]}).pack(8))
    assert (caught.value.record, caught.value.feature) == (1, "ids")


def test_packing_wastes_under_three_percent():
    lengths = np.random.default_rng(0).integers(16, 513, 10_000)
    ds = fl.from_arrays(lengths).map(lambda n: {"ids": fl.full((n,), 1)}).pack(2048)
    tokens = np.concatenate([batch["ids"] for batch in ds.batch(256)])
    assert tokens.sum() == lengths.sum()
    assert tokens.mean() > 0.99


@pytest.mark.parametrize("stream", [False, True])
def test_a_batch_far_larger_than_the_dataset_costs_only_its_elements(stream):
    ds = fl.mix([fl.range(5).filter(lambda x: x >= 0)]) if stream else fl.range(5)
    assert [batch.tolist() for batch in ds.batch(10**12)] == [[0, 1, 2, 3, 4]]
    with pytest.raises(fl.ArgumentError, match="batch_size must be at most 1,000,000,000,000, not 1,180,"):
        ds.batch(2**70)


def test_unbatching_computes_each_batch_once():
    seen = []

    def note(batch):
        seen.append(int(batch[0]))
        return batch

    ds = fl.range(70_000).batch(7, drop_remainder=True).map_python(note, "int64[7]").unbatch()
    ds = ds.with_options(threads=1)  # Only the latest few are kept, so racing tasks may repeat one.
    assert np.concatenate(list(ds.batch(100))).tolist() == list(range(70_000))
    assert sorted(seen) == list(range(0, 70_000, 7))


def test_packed_rows_come_before_an_error_upstream():
    def rows():
        yield from [{"ids": np.arange(4)}] * 300
        raise OSError("gone")

    given = []
    with pytest.raises(fl.DataError, match="gone"):
        given.extend(fl.from_generator(rows, {"ids": "int64[?]"}).pack(4))
    assert len(given) == 256  # Two whole windows.


def test_a_list_of_numbers_and_text_is_refused():
    with pytest.raises(fl.ArgumentError, match=r"\[1, 'a'\] is not an array"):
        fl.from_arrays([1, "a"])


def test_an_endless_repeat_of_nothing_has_no_first_element():
    with pytest.raises(IndexError, match="no element 0 in a dataset of 0"):
        fl.range(0).repeat()[0]


def test_a_sequence_may_refill_one_buffer():
    class Refilling:
        buffer = np.zeros(2, np.int64)

        def __len__(self):
            return 50

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer

    ds = fl.from_sequence(Refilling()).with_options(threads=1)
    assert ds.batch(50).first()[:, 0].tolist() == list(range(50))


@pytest.mark.parametrize("threads", [1, 4])
def test_a_buffered_shuffle_gives_all_that_was_due_before_an_error(threads):
    def numbers():
        yield from range(5000)
        raise OSError("gone")

    given = []
    with pytest.raises(fl.DataError, match="gone"):
        given.extend(fl.from_generator(numbers, "int64[]").shuffle(100).with_options(threads=threads))
    assert len(set(given)) == len(given) == 4900


def test_skipping_after_unbatch_seeks():
    assert fl.range(64).batch(8, drop_remainder=True).unbatch().repeat().skip(64 * 10**12 + 5).first() == 5
