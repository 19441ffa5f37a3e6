import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.audio import CLIP, FRAME, HOP, SAMPLES

FEATURES = {
    "audio": tf.io.FixedLenFeature([SAMPLES], tf.float32),
    "pitch": tf.io.FixedLenFeature([], tf.int64),
}


def transform(clips, pitch):
    """Spelling out `tf.abs` is as fast as XLA, under which two FFTs at once can deadlock."""
    bins = tf.signal.stft(clips, FRAME, HOP)
    magnitude = tf.sqrt(tf.square(tf.math.real(bins)) + tf.square(tf.math.imag(bins)))
    return {"spectrogram": tf.math.log(magnitude + 1e-6), "pitch": pitch}


def clip(record):
    note = tf.io.parse_single_example(record, FEATURES)
    return tf.image.random_crop(note["audio"], [CLIP]), note["pitch"]


def pipeline(folder, batch_size=64):
    return tfdata.by_record(
        folder, lambda ds: ds.map(clip).batch(batch_size, drop_remainder=True).map(transform)
    )
