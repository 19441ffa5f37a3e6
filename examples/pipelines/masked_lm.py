"""A masked language model: BERT's pretraining records, masked afresh on every epoch."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

LENGTH, VOCABULARY = 128, 30_522
CLS, SEP, MASK, FIRST_WORD = 101, 102, 103, 999
IGNORED = -100  # The label of a position that has no loss.


def mask(example):
    example = {key: value.astype("int32") for key, value in example.items()}
    ids = example["input_ids"]
    # 15% of the words are predicted. Of those, 80% are masked, 10% replaced and 10% left as they are.
    draw = np.where(ids >= FIRST_WORD, fl.random.uniform(size=LENGTH, dtype="float32"), 1)
    other = fl.random.integers(FIRST_WORD, VOCABULARY, LENGTH, "int32")
    masked = np.where(draw < 0.12, MASK, np.where(draw < 0.135, other, ids))
    return example | {"input_ids": masked, "labels": np.where(draw < 0.15, ids, IGNORED)}


def pipeline(folder, batch_size=256):
    return fl.read_tfrecords(folder).shuffle().repeat().map(mask).batch(batch_size)


def write_records(folder, count=50_000):
    rng = np.random.default_rng(0)
    position, end = np.arange(LENGTH), rng.integers(LENGTH // 2, LENGTH + 1, (count, 1))
    ids = rng.integers(FIRST_WORD, VOCABULARY, (count, LENGTH))
    ids = np.select([position == 0, (position == end // 2) | (position == end - 1)], [CLS, SEP], ids)
    columns = {
        "input_ids": ids * (position < end),
        "input_mask": (position < end).astype("int64"),
        "segment_ids": ((position > end // 2) & (position < end)).astype("int64"),
        "next_sentence_labels": rng.integers(0, 2, count),
    }
    fl.write_tfrecords(folder / "train.tfrecord", fl.from_arrays(columns), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 1000)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
