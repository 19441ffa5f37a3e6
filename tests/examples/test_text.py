"""The text examples, against plain NumPy."""

from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer

import feedline as fl
from examples.pipelines import masked_lm, pretraining, translation


def test_masked_lm_masks_its_records_afresh_in_berts_shares(written):
    folder = written(masked_lm, 1000)
    records = fl.read_tfrecords(folder).batch(1000).first()
    masks = []
    for batch in masked_lm.pipeline(folder, 1000).take(2):
        assert {leaf.dtype.name for leaf in batch.values()} == {"int32"}
        chosen = batch["labels"] != masked_lm.IGNORED
        original = np.where(chosen, batch["labels"], batch["input_ids"])
        ours, theirs = np.lexsort(original.T), np.lexsort(records["input_ids"].T)
        for key, expected in records.items():
            np.testing.assert_array_equal((batch | {"input_ids": original})[key][ours], expected[theirs])

        words, shown = original >= masked_lm.FIRST_WORD, batch["input_ids"][chosen]
        assert not chosen[~words].any()
        assert chosen[words].mean() == pytest.approx(0.15, abs=0.005)
        assert (shown == masked_lm.MASK).mean() == pytest.approx(0.8, abs=0.015)
        assert (shown == original[chosen]).mean() == pytest.approx(0.1, abs=0.015)
        masks.append(chosen[ours])
    assert masks[1][masks[0]].mean() == pytest.approx(0.15, abs=0.015)


def test_pretraining_packs_whole_documents_in_the_mix_asked_for(written):
    folder = written(pretraining, 400)
    tokenizer, corpus_of = Tokenizer.from_file(str(folder / "tokenizer.json")), {}
    for name in pretraining.WEIGHTS:
        for record in fl.read_tfrecords(folder / name):
            ids = tokenizer.encode(record["text"].item().decode()).ids
            for start in range(0, len(ids), 2048):
                corpus_of[tuple(ids[start : start + 2048])] = None if start else name

    batch, seen = pretraining.pipeline(folder, 512).first(), Counter()
    for ids, segments, positions in zip(
        batch["ids"], batch["ids_segment_ids"], batch["ids_positions"], strict=True
    ):
        for segment in range(1, segments.max() + 1):
            document = ids[segments == segment].tolist()
            seen[corpus_of[tuple(document)]] += 1
            assert positions[segments == segment].tolist() == list(range(len(document)))
    assert seen["web"] / (seen["web"] + seen["books"]) == pytest.approx(0.7, abs=0.03)
    assert batch["ids"].shape == (512, 2048)
    assert (batch["ids_segment_ids"] == 0).mean() < 0.03


def test_pretraining_resumes_on_two_ranks(written):
    ds = pretraining.pipeline(written(pretraining, 200), 4)
    with ds.iterator(epoch=0) as batches:
        for _ in range(5):
            next(batches)
        state, expected = batches.state_dict(), [next(batches) for _ in range(3)]
    with ds.distribute(0, 2).iterator() as first, ds.distribute(1, 2).iterator() as second:
        first.load_state_dict(state)
        second.load_state_dict(state)
        for whole, a, b in zip(expected, first, second, strict=False):
            np.testing.assert_equal({key: np.concatenate([a[key], b[key]]) for key in a}, whole)


def test_translation_buckets_the_pairs_that_are_short_enough(written):
    folder = written(translation, 2000)
    pairs = {(tuple(pair["inputs"]), tuple(pair["targets"])) for pair in fl.read_tfrecords(folder)}
    short = {pair for pair in pairs if max(map(len, pair)) <= translation.LONGEST}
    assert short < pairs
    seen = set()
    for batch in translation.pipeline(folder).take(60):
        inputs, targets = ([tuple(row[row > 0]) for row in batch[key]] for key in ("inputs", "targets"))
        lengths = np.array([[*map(len, inputs)], [*map(len, targets)]])
        (bucket,) = set(np.digitize(lengths.max(axis=0), translation.BOUNDARIES))
        rows = translation.BATCH_SIZES[bucket]
        assert [batch[key].shape for key in ("inputs", "targets")] == [(rows, n) for n in lengths.max(axis=1)]
        seen.update(zip(inputs, targets, strict=True))
    assert seen == short
