"""`make soak`: memory, threads and descriptors stay flat over a long run and many abandoned iterators."""

import argparse
import itertools
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

import feedline as fl

SAMPLES = 20
MEMORY_DRIFT = 64 << 20  # Buffers are recycled in blocks of up to this size.


def pipelines(folder):
    rng = np.random.default_rng(0)
    rows = [
        {"image": rng.bytes(3072), "ids": rng.integers(1, 9999, rng.integers(8, 99))} for _ in range(4000)
    ]
    plain = fl.read_tfrecords(fl.write_tfrecords(folder / "plain", rows, shards=4))
    zipped = fl.read_tfrecords(fl.write_tfrecords(folder / "zipped", rows, shards=4, compression="gzip"))

    def augment(example):
        image = fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32).transpose(1, 2, 0)
        return fl.image.random_flip(fl.image.random_crop(image, 28, 28)).astype("float32") / 255

    def ids(example):
        return {"ids": example["ids"]}

    return [
        plain.shuffle().repeat().map(augment).batch(128),
        plain.repeat().map(ids).map_python(lambda example: example, {"ids": "int64[?]"}).padded_batch(16),
        zipped.repeat().filter(lambda ex: ex["ids"][0] % 4 > 0).map(ids).shuffle(200).pack(256).batch(4),
    ]


def sample():
    process = psutil.Process()
    return process.memory_full_info().uss, threading.active_count(), process.num_fds()


def is_flat(name, samples):
    """The last quarter's lows against the second quarter's: a leak lifts the floor, and noise does not."""
    quarters = np.array_split(np.array(samples), 4)
    before, after = quarters[1].min(axis=0), quarters[3].min(axis=0)
    flat = (after - before <= (MEMORY_DRIFT, 2, 2)).all()
    print(
        f"{name}: memory {before[0] >> 20} -> {after[0] >> 20} MB, threads {before[1]} -> {after[1]}, "
        f"descriptors {before[2]} -> {after[2]}: {'flat' if flat else 'GROWING'}"
    )
    return flat


def abandon(datasets, count):
    for number, ds in enumerate(itertools.islice(itertools.cycle(datasets), count), 1):
        next(iter(ds))
        if number % (count // SAMPLES) == 0:
            yield sample()


def iterate(datasets, seconds, pause):
    iterators = [iter(ds) for ds in datasets]
    for _, elements in itertools.product(range(SAMPLES), iterators):
        end = time.monotonic() + seconds / SAMPLES / len(iterators)
        while time.monotonic() < end:
            next(elements)
            time.sleep(pause)
        yield sample()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--iterators", type=int, default=10_000)
    parser.add_argument("--pause", type=float, default=0.005, help="seconds that a training step takes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        datasets = pipelines(Path(folder))
        flat = [
            is_flat(f"{args.iterators:,} iterators", list(abandon(datasets, args.iterators))),
            is_flat(f"{args.minutes:g} minutes", list(iterate(datasets, args.minutes * 60, args.pause))),
        ]
    sys.exit(not all(flat))


if __name__ == "__main__":
    main()
