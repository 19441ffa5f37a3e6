import tensorflow as tf

from benchmarks.peers import tfdata
from benchmarks.workload import CORES
from examples.pipelines.episodes import BUFFER, SIZE, WINDOW

FEATURES = {
    "steps/observation/image": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    "steps/observation/state": tf.io.FixedLenSequenceFeature([7], tf.float32, allow_missing=True),
    "steps/action": tf.io.FixedLenSequenceFeature([7], tf.float32, allow_missing=True),
}


def windows(record):
    steps = {key.split("/")[-1]: value for key, value in tf.io.parse_single_example(record, FEATURES).items()}
    frame = tf.TensorSpec([SIZE, SIZE, 3], tf.uint8)
    steps["image"] = tf.map_fn(
        lambda data: tf.io.decode_jpeg(data, 3), steps["image"], fn_output_signature=frame
    )
    index = tf.range(len(steps["action"]) - WINDOW + 1)[:, None] + tf.range(WINDOW)
    return {key: tf.gather(value, index) for key, value in steps.items()}


def pipeline(folder, batch_size=128):
    def stages(ds):
        return ds.map(windows).unbatch().shuffle(BUFFER // CORES).batch(batch_size, drop_remainder=True)

    return tfdata.by_record(folder, stages, window=64)
