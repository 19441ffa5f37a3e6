"""1,024 FLAC files of 10 s of real speech at 16 kHz, to 80 log-mel bins every 10 ms. Batches of 32.

DALI pads each frame of 400 samples to 512, as its experts do: at Whisper's 400 it is far slower.
"""

import io

import numpy as np

from benchmarks.workload import Data, Workload, shards
from benchmarks.workloads.photos import PHOTOS

SPEECH = PHOTOS.parent / "formats" / "audio" / "2412-153948-0001.flac"
BATCH, RATE, SECONDS, WINDOW, HOP, MELS = 32, 16_000, 10, 400, 160, 80


def write(folder):
    import soundfile

    from benchmarks.peers import tfdata

    if not SPEECH.exists():
        raise FileNotFoundError(f"no {SPEECH}: set FEEDLINE_TEST_DATA to the folder above formats/")
    wave, _ = soundfile.read(SPEECH, dtype="int16")

    def record(number):
        file = io.BytesIO()
        soundfile.write(file, np.roll(wave, 157 * number)[: RATE * SECONDS], RATE, format="FLAC")
        return {"flac": file.getvalue()}

    tfdata.write_shards(folder, record, 1024)


def feedline(folder):
    import feedline as fl

    def features(example):
        return {"mels": fl.audio.log_mel(fl.audio.decode(example["flac"]), rate=RATE, mels=MELS)}

    return fl.read_tfrecords(shards(folder)).shuffle().repeat().map(features).padded_batch(BATCH)


def dali(folder):
    from nvidia.dali import fn, tfrecord, types

    from benchmarks.peers import dali

    def features(example):
        wave, _ = fn.decoders.audio(example["flac"], dtype=types.FLOAT, downmix=True)
        power = fn.spectrogram(wave, nfft=512, window_length=WINDOW, window_step=HOP, layout="tf")
        mels = fn.mel_filter_bank(power, sample_rate=RATE, nfilter=MELS)
        return {"mels": fn.to_decibels(mels, cutoff_db=-80)}

    batches = dali.batches(
        folder, {"flac": tfrecord.FixedLenFeature((), tfrecord.string, "")}, features, BATCH, 256
    )
    return ({"mels": batch["mels"][:, :-1]} for batch in batches)  # It has one frame more.


SYSTEMS = {"feedline": feedline, "DALI": dali}
WORKLOADS = {"speech": Workload(Data("speech", write), SYSTEMS)}
