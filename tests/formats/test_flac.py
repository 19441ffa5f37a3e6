"""The FLAC kernel against libsndfile's. Nothing here can fall back on the library."""

import ctypes
import io
import mmap

import numpy as np
import pytest

import feedline as fl
from feedline.formats.audio import flac

soundfile = pytest.importorskip("soundfile")

RANDOM = np.random.default_rng(0)
TIME = np.arange(9001)[:, None]
TONES = np.sin(TIME * RANDOM.uniform(0, 2, 9)).mean(axis=1, keepdims=True)
HISS = RANDOM.uniform(-1, 1, (9001, 3))
WAVES = {
    "tones": TONES,
    "noise": HISS * 0.99,
    "silence, then a constant": np.where(TIME > 4095, -0.25, 0),
    "a ramp and a curve": np.hstack([TIME / 2**14, (TIME / 9001) ** 3 * 0.9]),
    "clicks": np.where(TIME % 997 == 0, 0.99, HISS[:, :1] * 1e-4),
    "unused low bits": np.round(TONES * 16) / 32,
    "alike channels": TONES * 0.9 + HISS[:, :1] * [0.01, -0.01],
    "a quieter left": TONES * [0.5, 0.9] + HISS[:, :1] * [0, 0.01],
    "a quieter right": TONES * [0.9, 0.5] + HISS[:, :1] * [0.01, 0],
    "three samples": HISS[:3],
}


def written(wave, subtype="PCM_16", rate=16000, level=0.6):
    file = io.BytesIO()
    soundfile.write(file, wave, rate, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


def check(data):
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    np.testing.assert_array_equal(flac.decode(data, *expected.shape), expected, strict=True)


@pytest.mark.parametrize("name", WAVES)
def test_the_samples_are_libsndfiles(name):
    for subtype, rate in (("PCM_S8", 11000), ("PCM_16", 44100), ("PCM_24", 11025)):
        for level in (0, 0.6, 1):
            check(written(WAVES[name], subtype, rate, level))


@pytest.mark.parametrize("mode", ["left_side", "right_side", "mid_side"])
@pytest.mark.parametrize("size", [17, 192, 1000])
def test_another_encoders_orders_and_blocks(mode, size):
    av, file = pytest.importorskip("av"), io.BytesIO()
    options = {"ch_mode": mode, "frame_size": str(size), "min_prediction_order": str(size // 40 + 1)}
    with av.open(file, "w", format="flac") as container:
        stream = container.add_stream("flac", 8000, options | {"max_prediction_order": "32"}, layout="stereo")
        frame = av.AudioFrame.from_ndarray(WAVES["alike channels"].astype("float32").reshape(1, -1), "flt")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    check(file.getvalue())


def by_hand(first, padding="0"):
    """Four samples: `first`, and then 5 less. No common encoder stores residuals plainly, as this does."""
    bits = f"{0xFFF8:016b}{6:04b}{0:04b}{0:04b}{4:03b}0{0:08b}{4 - 1:08b}{0:08b}"
    bits += (
        f"0{8 + 1:06b}0{first & 0xFFFF:016b}" + f"00{1:04b}" + f"1111{7:05b}{-5 & 127:07b}" + f"1111{0:05b}"
    )
    frame, crc = int(bits.ljust(-(-len(bits) // 8) * 8, padding), 2), 0
    frame = frame.to_bytes(-(-len(bits) // 8))
    for bit in np.unpackbits(np.frombuffer(frame, np.uint8)).tolist():
        crc = (crc << 1 ^ 0x8005 * (crc >> 15 ^ bit)) & 0xFFFF
    whole = written(np.zeros(4))
    return whole[: whole.index(b"\xff\xf8")] + frame + crc.to_bytes(2)


def test_residuals_that_are_stored_plainly():
    assert (flac.decode(by_hand(1000), 4, 1)[:, 0] * 32768).tolist() == [1000, 995, 995, 995]


def test_a_right_checksum_does_not_excuse_samples_out_of_range_or_stray_bits():
    assert flac.decode(by_hand(-32763), 4, 1).min() == -1
    assert flac.decode(by_hand(-32764), 4, 1) is None and flac.decode(by_hand(0, padding="1"), 4, 1) is None


def test_frames_beyond_the_headers_count_are_not_lost():
    with pytest.raises(fl.DataError, match="several files joined"):
        fl.audio.decode(written(TONES) * 2)


@pytest.mark.parametrize("rounds", [300, pytest.param(30_000, marks=pytest.mark.slow)])
def test_damage_is_declined_and_nothing_beyond_the_file_is_read(rounds):
    """The bytes lie against a page that cannot be read."""
    memory, random = mmap.mmap(-1, 17 * mmap.PAGESIZE), np.random.default_rng(1)
    room = np.frombuffer(memory, np.uint8)[: -mmap.PAGESIZE]
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(room.ctypes.data + len(room)), mmap.PAGESIZE, 0)
    accepted = 0
    for wave in WAVES.values():
        data, channels = written(wave[:700]), wave.shape[1]
        start, expected = data.index(b"\xff\xf8"), flac.decode(data, len(wave[:700]), channels)
        for _ in range(rounds):
            changed = bytearray(data[: random.choice([len(data), random.integers(start + 1, len(data))])])
            changed[min(start + int(random.exponential(12)), len(changed) - 1)] ^= random.integers(1, 256)
            padded = room[-len(changed) - 8 :]
            padded[:] = np.frombuffer(changed + bytes(8), np.uint8)
            padded.flags.writeable = False
            out, block = np.empty_like(expected), np.zeros((channels, 32 + 4096), np.int64)
            stop = flac._frames(out, padded, start, 16, block, np.empty(32, np.int64), flac._crc_tables())
            accepted += stop > start
    assert accepted <= rounds // 3000  # One checksum in 65,536 fits by chance.
