"""Video features, in the YouTube-8M layout: `SequenceExample`s with quantised bytes for each frame."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

FRAMES, CLASSES = 300, 3862
WIDTHS = {"rgb": 1024, "audio": 128}


def prepare(video):
    def frames(key):
        quantised = fl.decode_raw(video[key], "uint8").reshape(-1, WIDTHS[key])
        return fl.pad_to(quantised.astype("float32") * (4 / 255) + (4 / 512 - 2), FRAMES, cut=True)

    return {key: frames(key) for key in WIDTHS} | {
        "frames": np.minimum(video["rgb"].shape[0], FRAMES),
        "labels": fl.one_hot(video["labels"], CLASSES).max(axis=0, initial=0),
    }


def pipeline(folder, batch_size=32):
    return fl.read_tfrecords(folder).shuffle().repeat().map(prepare).batch(batch_size)


def write_records(folder, count=1024):
    rng = np.random.default_rng(0)

    def record(number):
        frames, labels = rng.integers((120, 1), (361, 7))
        context = {"id": f"{number:04x}", "labels": rng.choice(CLASSES, labels, replace=False)}
        return context | {key: [rng.bytes(width) for _ in range(frames)] for key, width in WIDTHS.items()}

    fl.write_tfrecords(folder / "train.tfrecord", map(record, range(count)), shards=8, feature_lists=WIDTHS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 32)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
