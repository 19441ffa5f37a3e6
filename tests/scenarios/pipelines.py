"""A pipeline of each kind, with random augmentation, for the tests of distributing and resuming."""

import numpy as np

import feedline as fl
from feedline.core import tree

RECORDS = 83
FEATURES = {"id": "int64[]", "name": "bytes[]", "tokens": "int64[?]"}


def write(folder):
    records = [{"id": n, "name": b"n%d" % n, "tokens": np.arange(1 + n * 5 % 7) + n} for n in range(RECORDS)]
    fl.write_tfrecords(folder / "plain", records, shards=3)
    fl.write_tfrecords(folder / "gzip", records, shards=3, compression="gzip")
    (damaged,) = fl.write_tfrecords(folder / "damaged", records)
    with open(damaged, "r+b") as file:
        file.seek(file.read().index(b"n40"))
        file.write(b"x")
    return folder


def read(folder, name="plain", **options):
    return fl.read_tfrecords(f"{folder}/{name}*", FEATURES, **options)


def augment(x):
    return x | {"noise": fl.random.uniform(size=2)}


def fixed(x):
    return {"id": x["id"], "name": x["name"], "noise": fl.random.uniform(size=2)}


def batched(ds):
    return ds.map(fixed).batch(8, drop_remainder=True)


def odd(ds):
    return ds.filter(lambda x: x["id"] % 2 == 1)


def draw(x, rng):
    return x | {"id": x["id"] + 1000 * rng.integers(1000)}


def fragile(x):
    return x | {"id": x["id"] + 0 // int(x["id"] % 10)}  # Fails on every tenth.


KINDS = {
    "in order": lambda f: batched(read(f)),
    "shuffle": lambda f: batched(read(f).shuffle()),
    "repeat": lambda f: batched(read(f).shuffle().repeat()).skip(2).take(15),
    "padded remainder": lambda f: read(f).shuffle().map(fixed).batch(8, pad_remainder=True),
    "filter": lambda f: odd(read(f).shuffle()).map(fixed).batch(8, pad_remainder=True),
    "random filter": lambda f: batched(read(f).filter(lambda x: fl.random.bernoulli(0.8))),
    "buffered shuffle": lambda f: batched(read(f).shuffle(16).repeat(2)),
    "mix": lambda f: batched(fl.mix([read(f).shuffle(), read(f).take(20)], [2, 1], stop="all")),
    "mix of streams": lambda f: batched(fl.mix([odd(read(f)), read(f, "gzip").shuffle(8)])),
    "mix of batches": lambda f: fl.mix([batched(read(f).shuffle()), batched(odd(read(f)))]),
    "zip": lambda f: fl.zip((batched(read(f).shuffle()), batched(read(f)))),
    "pack": lambda f: (
        read(f).shuffle().map(lambda x: {"t": x["tokens"]}).pack(8).batch(8, pad_remainder=True)
    ),
    "buckets": lambda f: (
        read(f)
        .shuffle()
        .map(augment)
        .bucket_by_length(lambda x: x["tokens"].shape[0], [4], [16, 8], drop_remainder=True)
    ),
    "padded": lambda f: read(f).shuffle().map(augment).padded_batch(8, lengths_key="n", drop_remainder=True),
    "padded to a shape": lambda f: read(f).map(augment).padded_batch(8, {"tokens": [9]}, drop_remainder=True),
    "ragged": lambda f: read(f).shuffle().map(augment).ragged_batch(8, drop_remainder=True),
    "gzip": lambda f: batched(read(f, "gzip")),
    "gzip, shuffled": lambda f: batched(read(f, "gzip").shuffle()),
    "gzip, buffered": lambda f: batched(read(f, "gzip").shuffle(16)),
    "map_python": lambda f: batched(read(f).shuffle().map_python(draw, FEATURES, seed=1)),
    "flat_map": lambda f: batched(read(f).take(30).flat_map(lambda x: [x] * int(x["id"] % 4), FEATURES)),
    "skip damage": lambda f: batched(read(f, "damaged", on_error="skip").shuffle(16)),
    "skip failures": lambda f: batched(read(f, on_error="skip").map_python(fragile, FEATURES)),
    "across rows": lambda f: batched(read(f).shuffle()).map(lambda b: b | {"id": b["id"] - b["id"].max()}),
    "cache": lambda f: batched(odd(read(f)).cache().shuffle()),
    "generator": lambda f: batched(fl.from_generator(lambda: read(f).iterator(), FEATURES)),
}


def as_lists(batches):
    """Each batch as a list of its leaves' rows, which compare exactly."""
    return [[leaf.tolist() for leaf in tree.leaves(batch)] for batch in batches]


def joined(ranks):
    """The batches that the ranks' slices, as `as_lists` gives them, make up."""
    return [
        [[row for rows in leaf for row in rows] for leaf in zip(*step, strict=True)]
        for step in zip(*ranks, strict=True)
    ]
