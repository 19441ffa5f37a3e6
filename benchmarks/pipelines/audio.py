import tensorflow as tf

from benchmarks.peers import tfdata
from examples.pipelines.audio import CLIP, FRAME, HOP, SAMPLES

FEATURES = {
    "audio": tf.io.FixedLenFeature([SAMPLES], tf.float32),
    "pitch": tf.io.FixedLenFeature([], tf.int64),
}


@tfdata.compiled
def transform(clips, pitch):
    return {"spectrogram": tf.math.log(tf.abs(tf.signal.stft(clips, FRAME, HOP)) + 1e-6), "pitch": pitch}


def clip(record):
    note = tf.io.parse_single_example(record, FEATURES)
    return tf.image.random_crop(note["audio"], [CLIP]), note["pitch"]


def pipeline(folder, batch_size=64):
    def stages(ds):
        return ds.unbatch().map(clip).batch(batch_size, drop_remainder=True).map(transform)

    return tfdata.tuned(folder, stages, batch_size, 256)
