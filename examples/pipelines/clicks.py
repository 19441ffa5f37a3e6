"""Click prediction, in Criteo's layout: 13 counts and 26 hashed strings, any of which a record may lack."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

DENSE, SPARSE = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
BUCKETS = 1_000_000
FEATURES = {
    "label": "int64[]",
    **dict.fromkeys(DENSE, fl.Feature("float32[]", default=0)),
    **dict.fromkeys(SPARSE, fl.Feature("bytes[]", default=b"")),
}


def encode(example):
    dense, sparse = (np.stack([example[key] for key in keys]) for keys in (DENSE, SPARSE))
    dense = np.log1p(np.maximum(dense, 0))
    return {"dense": dense, "sparse": fl.hash_bucket(sparse, BUCKETS), "label": example["label"]}


def pipeline(folder, batch_size=16_384):
    return fl.read_tfrecords(folder, FEATURES).shuffle().repeat().map(encode).batch(batch_size)


def write_records(folder, count=200_000):
    rng = np.random.default_rng(0)

    def record(_):
        counts, ids = np.float32(rng.geometric(0.02, 13) - 3), rng.integers(0, 2**32, 26)
        values = [*counts, *(f"{each:08x}" for each in ids.tolist())]
        present = zip(DENSE + SPARSE, values, rng.random(39) > 0.15, strict=True)
        return {"label": rng.integers(2)} | {key: value if there else None for key, value, there in present}

    fl.write_tfrecords(folder / "train.tfrecord", map(record, range(count)), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 1000)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
