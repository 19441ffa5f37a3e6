"""The examples on clicks, video, audio and episodes, against TensorFlow or plain NumPy."""

import io

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from examples.pipelines import audio, clicks, episodes, video


def assert_same_rows(ours, theirs, order):
    """Two batches hold the same rows, once each is sorted by `order(batch)`."""
    theirs = {key: value.numpy() for key, value in theirs.items()}
    assert ours.keys() == theirs.keys()
    a, b = np.lexsort(order(ours).T), np.lexsort(order(theirs).T)
    for key in ours:
        np.testing.assert_allclose(ours[key][a], theirs[key][b], rtol=1e-6, atol=1e-6, strict=True)


def test_clicks_equal_tf_data(written, tf_version, tf_records, tf):
    folder = written(clicks, 500)
    ours, records = clicks.pipeline(folder, 500).first(), tf_records(folder)
    assert_same_rows(ours, tf_version(clicks).encode(records), lambda batch: batch["sparse"])
    missing = ours["sparse"] == tf.strings.to_hash_bucket_fast(b"", clicks.BUCKETS).numpy()
    assert missing.mean() == pytest.approx(0.15, abs=0.02)


def test_video_equals_tf_data(written, tf_version, tf_records):
    folder = written(video, 16)
    ours = video.pipeline(folder, 16).first()
    assert_same_rows(ours, tf_version(video).prepare(tf_records(folder)), lambda batch: batch["labels"])
    assert ours["frames"].min() < ours["frames"].max() == video.FRAMES


def test_audio_is_the_spectrogram_of_a_random_window(tmp_path, tf_version):
    """On a ramp, the first frame's mean says where the window starts."""
    noise = np.random.default_rng(0).normal(0, 1e-3, audio.SAMPLES)
    wave = (np.arange(audio.SAMPLES) / audio.SAMPLES + noise).astype("float32")
    fl.write_tfrecords(tmp_path / "note.tfrecord", [{"audio": wave, "pitch": 60}])
    ours = audio.pipeline(tmp_path, 16).first()["spectrogram"]

    levels = np.correlate(wave.astype(float), audio.HANN.astype(float))
    starts = [np.abs(levels - level).argmin() for level in np.exp(ours[:, 0, 0])]
    clips = np.stack([wave[start : start + audio.CLIP] for start in starts])
    theirs = tf_version(audio).transform(clips, 60)["spectrogram"].numpy()
    np.testing.assert_allclose(np.exp(ours), np.exp(theirs), rtol=1e-5, atol=2e-4, strict=True)
    assert len(set(starts)) == 16 and np.ptp(starts) > 24_000


def test_episodes_give_every_window_shuffled(written, tf_records, tf):
    folder, expected = written(episodes, 8), {}
    for number, record in enumerate(tf_records(folder).numpy()):
        steps = tf.train.Example.FromString(record).features.feature
        images = [Image.open(io.BytesIO(data)) for data in steps["steps/observation/image"].bytes_list.value]
        leaves = {
            "image": np.stack(images),
            "state": np.float32(steps["steps/observation/state"].float_list.value).reshape(-1, 7),
            "action": np.float32(steps["steps/action"].float_list.value).reshape(-1, 7),
        }
        for start in range(len(images) - 3):
            window = {key: leaf[start : start + 4] for key, leaf in leaves.items()}
            expected[window["action"].tobytes()] = number, window

    seen = set()
    for batch in episodes.pipeline(folder, 64).take(60):
        keys = [action.tobytes() for action in batch["action"]]
        numbers, windows = zip(*(expected[key] for key in keys), strict=True)
        for key, leaf in batch.items():
            assert np.array_equal(leaf, np.stack([window[key] for window in windows]))
        assert len(set(numbers)) >= 6
        seen.update(keys)
    assert seen == expected.keys()
