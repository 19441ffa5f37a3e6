"""Translation: long pairs are dropped, and the rest batched by length, so that little is padding."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

LONGEST = 96
BOUNDARIES, BATCH_SIZES = [17, 25, 33, 49, 65], [256, 170, 128, 85, 64, 42]  # Up to 4,096 tokens a side.


def length(pair):
    return np.maximum(pair["inputs"].shape[0], pair["targets"].shape[0])


def pipeline(folder):
    pairs = fl.read_tfrecords(folder).shuffle().repeat().filter(lambda pair: length(pair) <= LONGEST)
    return pairs.bucket_by_length(length, BOUNDARIES, BATCH_SIZES)


def write_records(folder, count=200_000):
    rng = np.random.default_rng(0)
    lengths = (rng.lognormal(3.2, 0.6, (count, 1)) * rng.uniform(0.8, 1.2, (count, 2))).astype(int) + 1
    pairs = (
        {"inputs": rng.integers(2, 32_000, a), "targets": rng.integers(2, 32_000, b)} for a, b in lengths
    )
    fl.write_tfrecords(folder / "train.tfrecord", pairs, shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 2000)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
