"""Random chains of stages, each built twice: as a dataset, and in the model."""

import random
from dataclasses import replace

import numpy as np

import feedline as fl
from tests.engine import model

SPEC = {"id": "int64[]", "noise": "int64[]", "tokens": "int64[?]"}
ROWS = [{"id": n, "noise": 0, "tokens": [n + 1] * (1 + n * 5 % 7)} for n in range(210)]
SHARDS = model.batches(ROWS, 21)
DAMAGED = 40


def write(folder):
    fl.write_tfrecords(folder / "plain", ROWS, shards=len(SHARDS))
    fl.write_tfrecords(folder / "gzip", ROWS, shards=len(SHARDS), compression="gzip")
    with open(fl.write_tfrecords(folder / "damaged", ROWS, shards=len(SHARDS))[DAMAGED // 21], "r+b") as file:
        file.seek(file.read().index(bytes([DAMAGED + 1] * len(ROWS[DAMAGED]["tokens"]))))
        file.write(b"\0")
    return folder


def noisy(row, rng):
    return row | {"noise": row["noise"] + int(rng.integers(1000))}


def shifted(row):
    return row | {"id": row["id"] + 1000}


def copies(row):
    return [row | {"id": row["id"] + 10_000 * n} for n in range(int(row["id"]) % 3)]


class Chain:
    """A dataset `ds` and its `model`. `steps` says how they were made."""

    def __init__(self, folder, rng, length):
        self.folder, self.rng, self.steps, self.may_split = folder, rng, [], True
        kind = rng.choice(["memory", "plain", "gzip", "damaged", "generator"])
        if kind == "memory":
            self.ds, self.model = fl.from_sequence(ROWS, SPEC), model.source(ROWS)
        elif kind == "generator":
            self.ds, self.model = fl.from_generator(lambda: ROWS, SPEC), model.source(ROWS, blocked=True)
        else:
            self.ds = fl.read_tfrecords(
                f"{folder}/{kind}*", SPEC, on_error="skip" if kind == "damaged" else "raise"
            )
            self.model = model.files(
                SHARDS, cheap=kind != "gzip", damaged=DAMAGED if kind == "damaged" else None
            )
        self.steps.append(kind)
        while len(self.steps) <= length:
            name = rng.choice(STEPS)
            if made := getattr(self, name)():
                self.ds, self.model = made
                self.steps.append(name)

    def map(self):
        return self.ds.map(shifted), self.model.map(shifted)

    def draw(self):
        seed = self.rng.randrange(1000)
        return self.ds.map_python(noisy, SPEC, seed=seed), self.model.draw(noisy, seed)

    def filter(self):
        step = self.rng.choice([2, 3, 7])
        keeps = lambda row: (row["id"] + row["noise"]) % step != 1  # noqa: E731
        return self.ds.filter(keeps), self.model.flat_map(lambda row: [row] * keeps(row))

    def flat_map(self):
        return self.ds.flat_map(copies, SPEC), self.model.flat_map(copies)

    def slice(self):
        number = self.rng.randrange(1, 150)
        ds, part = self.rng.choice([
            (lambda: self.ds.take(number + 150), slice(number + 150)),
            (lambda: self.ds.skip(number // 3), slice(number // 3, None)),
            (lambda: self.ds.shard(2, number % 2), slice(number % 2, None, 2)),
        ])  # fmt: skip
        return ds(), self.model.counting(lambda rows: rows[part])

    def shuffle(self):
        seed = self.rng.randrange(1000)
        self.may_split &= self.model.blocked
        return not self.model.blocked and (self.ds.shuffle(seed=seed), self.model.shuffle(seed))

    def buffer(self):
        size, seed = self.rng.choice([1, 5, 30, 140, 1000]), self.rng.randrange(1000)
        return self.ds.shuffle(size, seed=seed), self.model.buffered(size, seed)

    def repeat(self):
        self.may_split = False
        return self.ds.repeat(2), self.model.repeat(2)

    def split(self):
        if not self.may_split or self.model.blocked or "gzip" in self.steps:
            return None
        return self.ds.split(0.2, 0.8)[1], self.model.split(0.2, 1, in_order=self.model.sparse)

    def rebatch(self):
        ds = self.ds.ragged_batch(4, drop_remainder=True).unbatch().ensure_spec(SPEC)
        made = self.model.counting(lambda rows: model.batches(rows, 4, drop=True))
        return ds, replace(
            made, body=lambda at: [[row] for (rows,) in made.slots(at) for row in rows], scrambles=True
        )

    def join(self):
        other = Chain(self.folder, self.rng, self.rng.randrange(3))
        ds, theirs = (
            other.ds.map(lambda row: row | {"noise": row["noise"] - 1}),
            other.model.map(lambda row: row | {"noise": row["noise"] - 1}),
        )
        self.may_split = False
        self.steps.append(kind := self.rng.choice(["concatenate", "zip", "mix"]))
        self.steps.append(other.steps)
        if kind == "concatenate":
            return self.ds.concatenate(ds), model.concatenate(self.model, theirs)
        if kind == "mix":
            return fl.mix([self.ds, ds], [3, 1], stop="all"), model.mix(self.model, theirs, [3, 1], True)
        merged = lambda pair: pair[0] | {"noise": pair[0]["noise"] + pair[1]["id"]}  # noqa: E731
        return fl.zip((self.ds, ds)).map(merged), model.zip_(self.model, theirs).map(merged)

    def batched(self):
        """Ends the chain with batches of 8 or 16.

        Gives the dataset, and a function from an epoch to their rows.
        """
        kind = self.rng.choice(["padded", "buckets", "pack", "concatenate"])
        self.steps.append(kind)

        def rows(epoch):
            return self.model.rows(model.Pass(epoch))

        if kind == "padded":
            return self.ds.padded_batch(8, drop_remainder=True), lambda n: model.batches(
                rows(n), 8, drop=True
            )
        if kind == "buckets":
            ds = self.ds.bucket_by_length(
                lambda row: row["tokens"].shape[0], [7], [16, 8], drop_remainder=True
            )
            return ds, lambda n: model.buckets(rows(n), 7, [16, 8])

        def packed(epoch):
            sequences = [row["tokens"] for row in rows(epoch)]
            made = model.packed(sequences, 7) if kind == "pack" else model.batches(sum(sequences, []), 7)  # noqa: RUF017
            return model.batches([{"tokens": tokens} for tokens in made], 8, drop=True)

        ds = self.ds.map(lambda row: {"tokens": row["tokens"]}).pack(
            7, method="fit" if kind == "pack" else kind
        )
        return ds.batch(8, drop_remainder=True), packed


STEPS = [
    "map",
    "draw",
    "filter",
    "flat_map",
    "slice",
    "shuffle",
    "buffer",
    "repeat",
    "split",
    "rebatch",
    "join",
]


def chain(folder, seed):
    rng = random.Random(seed)
    return Chain(folder, rng, rng.randrange(1, 7))


def plain(batch):
    """A batch's rows, as the model has them."""
    columns = {key: batch[key].tolist() for key in SPEC if key in batch}
    columns["tokens"] = [np.trim_zeros(tokens) for tokens in columns["tokens"]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
