"""Audio, in NSynth's layout: a random second of each four-second note, as a log-magnitude spectrogram."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl

SAMPLES, CLIP, FRAME, HOP = 64_000, 16_000, 512, 128
HANN = np.hanning(FRAME + 1)[:-1].astype("float32")


def spectrogram(note):
    start = fl.random.integers(SAMPLES - CLIP + 1)
    frames = sliding_window_view(note["audio"][start : start + CLIP], FRAME)[::HOP]
    return {"spectrogram": np.log(np.abs(np.fft.rfft(frames * HANN)) + 1e-6), "pitch": note["pitch"]}


def pipeline(folder, batch_size=64):
    return fl.read_tfrecords(folder).shuffle().repeat().map(spectrogram).batch(batch_size)


def write_records(folder, count=1024):
    rng, seconds = np.random.default_rng(0), np.arange(SAMPLES) / 16_000

    def record(pitch):
        tone = np.sin(2 * np.pi * 440 * 2 ** ((pitch - 69) / 12) * seconds) * np.exp(-seconds)
        audio = (tone + rng.normal(0, 0.01, SAMPLES)).astype("float32")
        return {"audio": audio, "pitch": pitch, "velocity": 100, "sample_rate": 16_000}

    fl.write_tfrecords(folder / "train.tfrecord", map(record, rng.integers(21, 109, count)), shards=8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 64)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
