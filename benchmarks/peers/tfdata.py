"""tf.data's readers, and TensorFlow's writer, which writes the files that all systems read."""

import numpy as np
import tensorflow as tf

from benchmarks.peers import WINDOW
from benchmarks.workload import CORES, shards


def write(path, examples):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in examples:
            message = tf.train.Example()
            features = message.features.feature  # Filling it in place is faster than nesting constructors.
            for key, value in example.items():
                values = value.tolist() if isinstance(value, np.ndarray) else [value]
                kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
                getattr(features[key], kind).value.extend(values)
            writer.write(message.SerializeToString())


def write_shards(folder, example, records):
    count = max(8, CORES)  # Peers share out whole files among their workers.
    for shard in range(count):
        path = folder / f"train.tfrecord-{shard:05}-of-{count:05}"
        write(path, map(example, range(shard, records, count)))


def tutorial(folder, parse, window=WINDOW):
    """Records parsed one by one, as TensorFlow's guides do it."""
    ds = tf.data.TFRecordDataset(shards(folder), num_parallel_reads=tf.data.AUTOTUNE)
    return ds.shuffle(window).repeat().map(parse, num_parallel_calls=tf.data.AUTOTUNE)


def per_core(folder, stages):
    """`stages` on endless records, with each core running all of them on its own files.

    tf.data pays for every stage that an element passes, and more if it changes threads there. This
    arrangement beat parallel reads, parallel maps and autotuning.
    """
    files = shards(folder)
    lanes = min(CORES, len(files))

    def lane(number):
        names = tf.data.Dataset.from_tensor_slices(tf.constant(files)[number::lanes])
        return stages(tf.data.TFRecordDataset(names.shuffle(len(files)).repeat()))

    ds = tf.data.Dataset.range(lanes).interleave(lane, lanes, num_parallel_calls=lanes, deterministic=False)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    return ds.prefetch(2).with_options(options)


def by_record(folder, stages, window=256):
    """For large records: `stages` get them one by one, shuffled."""
    return per_core(folder, lambda ds: stages(ds.shuffle(max(window // CORES, 16))))


def by_batch(folder, stages, batch_size):
    """For small records: `stages` get batches. Shuffling a window as one tensor beats `Dataset.shuffle`."""
    block = max(WINDOW // CORES // batch_size, 1) * batch_size

    def shuffled(ds):
        blocks = ds.batch(block, drop_remainder=True)
        return stages(blocks.map(lambda x: tf.reshape(tf.random.shuffle(x), [-1, batch_size])).unbatch())

    return per_core(folder, shuffled)


def compiled(fn):
    """`fn` under XLA, which fuses its ops. It cannot take strings, and compiles again for each new shape."""
    return tf.function(fn, jit_compile=True)
