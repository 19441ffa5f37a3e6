"""`fl.audio`, against soundfile, soxr, Whisper's feature extractor and plain NumPy."""

import io
import sys

import numpy as np
import pytest

import feedline as fl
from feedline.formats.audio import sound as audio
from tests.ops.mapping import mapped, spec_of

soundfile, soxr = pytest.importorskip("soundfile"), pytest.importorskip("soxr")

KINDS = ["WAV", "RF64", "AIFF", "FLAC", "MP3", "OGG/VORBIS", "OGG/OPUS"]
every_kind = pytest.mark.parametrize("kind", KINDS)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-0.4, 0.4, shape).astype("float32")


def encoded(wave, kind="WAV", rate=16000):
    file, (container, _, subtype) = io.BytesIO(), kind.partition("/")
    soundfile.write(file, wave, rate, subtype or None, format=container)
    return file.getvalue()


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)


def planned(data, **options):
    """The length, by a pipeline that uses nothing else of the sound."""
    return mapped(lambda x: fl.audio.decode(x, **options).shape[0], "bytes[]", [data])[0]


@pytest.fixture
def real_files(shared):
    return [path.read_bytes() for path in sorted((shared / "formats" / "audio").iterdir())]


def check_like_soundfile(files):
    def forms(data):
        options = [{"channels": None}, {}, {"rate": 11025}, {"rate": 48000, "channels": None}]
        return tuple((wave, wave.shape) for wave in (fl.audio.decode(data, **each) for each in options))

    for data, results in zip(files, mapped(forms, "bytes[]", files), strict=True):
        wave, rate = by_soundfile(data)
        mono = wave.mean(axis=1)
        expected = [wave, mono, soxr.resample(mono, rate, 11025), soxr.resample(wave, rate, 48000)]
        for (ours, shape), theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)
            assert shape == theirs.shape
        assert fl.audio.sample_rate(data) == rate


def test_real_files_decode_as_in_soundfile(real_files):
    assert len(real_files) >= 11
    check_like_soundfile(real_files)


def test_written_files_decode_as_in_soundfile():
    files = [encoded(noise(3001, 1 + number % 2), kind, 24000) for number, kind in enumerate(KINDS)]
    check_like_soundfile([*files, encoded(noise(0)), encoded(noise(1, 5), "WAV/FLOAT")])


def test_lengths_come_from_the_headers_alone(real_files, monkeypatch):
    def features(data):
        wave = fl.audio.resample(fl.audio.decode(data), fl.audio.sample_rate(data), 22050)
        return fl.audio.spec_augment(fl.audio.log_mel(fl.audio.resample(wave, 22050, 16000), rate=16000))

    expected = [len(each) for each in mapped(features, "bytes[]", real_files)]
    monkeypatch.setattr(audio.Sound, "decode", lambda self: pytest.fail("it decoded"))
    assert mapped(lambda data: features(data).shape[0], "bytes[]", real_files) == expected


def test_a_rank_decodes_only_its_own_rows(monkeypatch):
    decoded, decode = [], audio.Sound.decode
    monkeypatch.setattr(audio.Sound, "decode", lambda self: decoded.append(self.length) or decode(self))
    files = fl.from_arrays([encoded(noise(160 * frames)) for frames in range(1, 9)])
    features = files.map(lambda data: fl.audio.log_mel(fl.audio.decode(data), rate=16000))
    assert [batch.shape for batch in features.padded_batch(4, drop_remainder=True).distribute(0, 2)] == [
        (2, 4, 80),
        (2, 8, 80),
    ]
    assert sorted(decoded) == [160, 320, 800, 960]


def test_channels():
    mono, stereo = encoded(noise(50)), encoded(noise(50, 2))
    assert spec_of(lambda x: fl.audio.decode(x, channels=None), "bytes[]") == "float32[samples, channels]"
    np.testing.assert_array_equal(fl.audio.decode(mono, channels=2), by_soundfile(mono)[0].repeat(2, 1))
    np.testing.assert_array_equal(fl.audio.decode(stereo, channels=2), by_soundfile(stereo)[0])
    with pytest.raises(fl.DataError, match="has 2 channels, not 3"):
        fl.audio.decode(stereo, channels=3)


@every_kind
def test_a_file_that_is_cut_anywhere_is_refused(kind, capfd):
    data = encoded(noise(20_000), kind)
    for size in {*range(0, 60, 3), *range(0, len(data), len(data) // 23), *range(len(data) - 4, len(data))}:
        with pytest.raises(fl.DataError, match=r"cut short|this is no WAV"):
            fl.audio.decode(data[:size])
    assert not capfd.readouterr().err


@pytest.mark.parametrize("kind", ["FLAC", "OGG/VORBIS", "OGG/OPUS"])
def test_a_changed_byte_fails_a_checksum(kind):
    data = encoded(noise(40_000), kind)
    for at in range(200, len(data), len(data) // 17):
        with pytest.raises(fl.DataError, match=r"damaged|cut short"):
            fl.audio.decode(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "FLAC", "MP3", "OGG/VORBIS"])
def test_joined_files_are_not_taken_for_the_first(kind):
    with pytest.raises(fl.DataError, match=r"several files joined|another Ogg stream"):
        fl.audio.decode(encoded(noise(9000), kind) * 2)


def flac_claiming(samples):
    data = encoded(noise(5000), "FLAC")
    return data[:21] + (int.from_bytes(data[21:26]) >> 36 << 36 | samples).to_bytes(5) + data[26:]


def wav_claiming(size):
    data = encoded(noise(5000))
    return data[:40] + size.to_bytes(4, "little") + data[44:]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lambda: flac_claiming(2**36 - 1), "claims 68,719,476,735 values"),
        (lambda: flac_claiming(16000 * 7200), r"should have 115,200,000 \(7,200.0 s\) samples, not 5,000"),
        (lambda: wav_claiming(10**9), "should have 1,000,000,000 bytes of samples, not 10,000"),
        (lambda: wav_claiming(0), "unfinished"),
        (lambda: (data := encoded(noise(9), "RF64"))[:28] + b"\xff" * 8 + data[36:], "cut short"),
        (lambda: wav_claiming(4000), "counts 4,000 bytes of samples, but 10,000 follow"),
        (lambda: flac_claiming(4500), "more follows"),
        (lambda: flac_claiming(0)[:42], "cut short"),
        (lambda: (data := flac_claiming(0))[: data.index(b"\xff\xf8") + 1], "cut short"),
        (lambda: encoded(noise(100_000), rate=1), "claims 1,600,000,000 values"),
        (lambda: b"<html>", "this is no WAV.* b'<htm'"),
    ],
)
def test_a_wrong_header_is_refused(data, problem):
    with pytest.raises(fl.DataError, match=problem):
        fl.audio.decode(data(), rate=16000)


def test_a_file_that_was_written_to_a_pipe_is_read_whole():
    for data in [flac_claiming(0), *map(wav_claiming, (2**32 - 1, 2**32 - 37, 2**31, 0x7FFF0000))]:
        np.testing.assert_allclose(fl.audio.decode(data), noise(5000), atol=1e-4)
        assert planned(data) == 5000


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3"])
def test_tags_change_nothing(kind):
    data, tag = encoded(noise(5001), kind), b"ID3\4\0\0\0\0\0\x14" + bytes(20)
    before = [tag, tag + bytes(100), tag + b"3DI" + tag[3:10]]
    after = [b"TAG" + bytes(125), b"LIST\4\0\0\0INFO", bytes(500)]
    for tagged in [*(each + data for each in before), *(data + each for each in after)]:
        np.testing.assert_array_equal(fl.audio.decode(tagged), fl.audio.decode(data))


@pytest.mark.parametrize("between", [lambda x: x, lambda x: fl.pad_to(x[:9000], [9000])])
def test_log_mel_notices_another_rate_than_it_is_told(between):
    ds = fl.from_sequence([encoded(noise(900), rate=rate) for rate in (16000, 44100)], "bytes[]")

    def features(**options):
        return list(ds.map(lambda x: fl.audio.log_mel(between(fl.audio.decode(x, **options)), rate=16000)))

    assert len(features(rate=16000)) == 2
    with pytest.raises(fl.DataError, match=r"(?s)but it is 44,100 Hz.*element 1.*rate=16000"):
        features()
    with pytest.raises(fl.ShapeError, match="but it is 8,000 Hz"):
        features(rate=8000)


def test_resample_refuses_channels_that_come_first():
    with pytest.raises(fl.FeedlineError, match=r"\[2, 1000\] is the other way"):
        fl.audio.resample(noise(2, 1000), 16000, 8000)


def test_an_mp3_without_a_count_is_read_whole():
    """Its first frames are its largest, so that a guess from them is far too short."""
    tagged = encoded(np.concatenate([noise(4000), np.zeros(40_000, "float32"), noise(4000)]), "MP3")
    bare = tagged[tagged.index(tagged[:2], 100) :]
    whole = fl.audio.decode(tagged)
    assert len(by_soundfile(bare)[0]) < len(whole) == 48_000
    for data in (bare, b"ID3\3\0\0\0\0\1\0" + bytes(128) + bare + b"TAG" + bytes(125)):
        wave = fl.audio.decode(data)
        np.testing.assert_allclose(wave[1105 : 1105 + 48_000], whole, atol=1e-5)  # The codec's delay.
        assert planned(data) == len(wave)
    with pytest.raises(fl.DataError, match="no MP3 frame at byte"):
        fl.audio.decode(bare[:1000] + bytes(1500) + bare[2500:])


def test_an_mp3_whose_count_is_one_too_many_has_its_decoded_length():
    data = bytearray(encoded(noise(9000), "MP3"))
    data[data.index(b"Xing") + 11] += 1
    assert planned(bytes(data)) == len(fl.audio.decode(bytes(data))) == len(by_soundfile(data)[0])


@pytest.mark.parametrize("use", [lambda wave: wave, lambda wave: wave.shape[0]])
def test_a_bad_file_names_its_record_and_can_be_skipped(tmp_path, use):
    files = [encoded(noise(100 + number)) for number in range(40)]
    files[21], files[23] = files[21][:-2], b""
    fl.write_tfrecords(tmp_path / "a.tfrecord", [{"wav": data} for data in files])
    ds = fl.read_tfrecords(tmp_path / "a.tfrecord", {"wav": "bytes[]"})
    with pytest.raises(fl.DataError, match=r"cut short(.|\n)*a.tfrecord, record 21, .*'wav'"):
        list(ds.map(lambda x: use(fl.audio.decode(x["wav"]))))
    ds = fl.read_tfrecords(tmp_path / "a.tfrecord", {"wav": "bytes[]"}, on_error="skip")
    assert len(list(ds.map(lambda x: use(fl.audio.decode(x["wav"]))))) == 38


def test_resample_knows_its_length():
    assert spec_of(lambda x: fl.audio.resample(x, 44100, 16000), "float32[44100, 2]") == "float32[16000, 2]"
    waves = [noise(length) for length in (0, 1, 2, 3, 1001)]
    for ours, wave in zip(
        mapped(lambda x: fl.audio.resample(x, 16000, 8000), "float32[?]", waves), waves, strict=True
    ):
        np.testing.assert_array_equal(ours, soxr.resample(wave, 16000, 8000), strict=True)


@pytest.mark.parametrize("mels", [80, 128])
def test_log_mel_gives_whispers_features(shared, mels):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(mels)
    speech = fl.audio.decode(next(shared.glob("formats/audio/*.flac")).read_bytes())
    for wave in (speech, np.sin(np.arange(30_000) * 0.3, dtype="float32"), noise(5000) * 1e-4):
        ours = fl.audio.log_mel(fl.pad_to(wave, [480_000]), rate=16000, window=400, hop=160, mels=mels)
        np.testing.assert_allclose(ours.T, extractor(wave, sampling_rate=16000).input_features[0], atol=1e-4)


@pytest.mark.parametrize(
    ("rate", "window", "hop"), [(16000, None, None), (22050, None, None), (8000, 512, 700), (1500, 2 * 63, 1)]
)
def test_log_mel_at_any_size(rate, window, hop):
    filters = pytest.importorskip("transformers.audio_utils").mel_filter_bank
    size, step = window or rate // 40, hop or rate // 100
    grid = 2 * size  # Its bins are right only for an even size.
    bank = filters(grid // 2 + 1, 20, 0, rate / 2, rate, "slaney", "slaney")[::2]
    waves = [
        noise(length, seed=length) for length in (0, 1, 2, step, size // 2, 9 * step - 1, 30 * step + size)
    ]

    def both(wave):
        options = {"rate": rate, "window": window, "hop": hop, "mels": 20}
        return fl.audio.log_mel(wave, **options, scale="ln"), fl.audio.log_mel(wave, **options, scale="db")

    for wave, (ln, db) in zip(waves, mapped(both, "float32[?]", waves * 3)[-len(waves) :], strict=True):
        padded = np.pad(wave, (size // 2, size), "reflect" if len(wave) else "constant")
        frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::step][: len(wave) // step]
        power = np.maximum(np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2 @ bank, 1e-10)
        np.testing.assert_allclose(ln, np.log(power).astype("float32"), atol=1e-5, strict=True)
        np.testing.assert_allclose(db, 10 * np.log10(power), atol=1e-4)


def test_spec_augment_masks_within_its_limits():
    def masked(x):
        options = {"frequency_masks": 1, "frequency_width": 3, "time_masks": 1, "time_width": 6}
        return x, fl.audio.spec_augment(x, **options, fill=9)

    bands, runs = set(), {20: set(), 50: set()}
    for given, result in mapped(masked, "float32[?, 8]", [noise(20, 8), noise(50, 8)] * 1000):
        band, run = (np.flatnonzero((result == 9).all(axis=axis)) for axis in (0, 1))
        expected = given.copy()
        expected[run], expected[:, band] = 9, 9
        assert np.array_equal(result, expected) and not (given == 9).any()
        bands.add(tuple(band))
        runs[len(given)].add(len(run))
    assert bands == {tuple(range(at, at + width)) for width in range(4) for at in range(9 - width)}
    assert runs == {20: set(range(5)), 50: set(range(7))}
    first, again, other = (fl.audio.spec_augment(noise(300, 80), seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("fn", "spec", "problem"),
    [
        (fl.audio.decode, "bytes[4]", "one sound file(.|\n)*before batch"),
        (fl.audio.decode, "float32[?]", "one sound file"),
        (lambda x: fl.audio.decode(x, rate=16e3), "bytes[]", "rate must be an integer"),
        (lambda x: fl.audio.log_mel(x, rate=16000), "int16[?]", "as floats(.|\n)*x / 32768"),
        (lambda x: fl.audio.log_mel(x, rate=16000), "float32[?, 2]", "mean"),
        (lambda x: fl.audio.log_mel(x, rate=16000, window=25), "float32[?]", "65,536 samples, not 25"),
        (lambda x: fl.audio.resample(x, 0, 8000), "float32[?]", "rate must be at least 1"),
        (fl.audio.spec_augment, "float32[?]", r"\[frames, mels\]"),
    ],
)
def test_mistakes_are_explained(fn, spec, problem):
    with pytest.raises(fl.ShapeError, match=problem):
        spec_of(fn, spec)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(fl.FeedlineError, match=r"needs soundfile(.|\n)*feedline\[audio\]"):
        spec_of(fl.audio.decode, "bytes[]")
