"""50,000 Examples of 3,072 bytes and a label, in ArrayRecord. Fully shuffled, in batches of 128."""

import numpy as np

from benchmarks.workload import CORES, Data, Workload

RECORDS, SHARDS, BATCH = 50_000, 8, 128


def write(folder):
    import tensorflow as tf
    from array_record.python.array_record_module import ArrayRecordWriter

    rng = np.random.default_rng(0)
    for shard in range(SHARDS):
        writer = ArrayRecordWriter(
            str(folder / f"train.array_record-{shard:05}-of-{SHARDS:05}"), "group_size:1"
        )
        for number in range(shard, RECORDS, SHARDS):
            features = (example := tf.train.Example()).features.feature
            features["image"].bytes_list.value.append(rng.bytes(3072))
            features["label"].int64_list.value.append(number % 10)
            writer.write(example.SerializeToString())
        writer.close()


def feedline(folder):
    import feedline as fl

    def decode(example):
        return example | {"image": fl.decode_raw(example["image"], "uint8").reshape(3, 32, 32)}

    return fl.read_array_record(folder).shuffle().repeat().map(decode).batch(BATCH)


def parse(payloads):
    from tfrecord.example_pb2 import Example

    features = [Example.FromString(payload).features.feature for payload in payloads]
    pixels = np.frombuffer(b"".join(each["image"].bytes_list.value[0] for each in features), np.uint8)
    labels = np.array([each["label"].int64_list.value[0] for each in features])
    return {"image": pixels.reshape(-1, 3, 32, 32), "label": labels}


def grain(folder):
    """A batch is parsed at once, and there are no reading threads: they only contend for the GIL."""
    import grain

    source = grain.sources.ArrayRecordDataSource(sorted(map(str, folder.iterdir())))
    ds = grain.MapDataset.source(source).shuffle(seed=0).repeat().batch(BATCH, batch_fn=parse)
    return ds.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def grain_workers(folder):
    from absl import flags
    from grain.multiprocessing import MultiprocessingOptions

    flags.FLAGS.mark_as_parsed()
    return grain(folder).mp_prefetch(MultiprocessingOptions(num_workers=CORES, per_worker_buffer_size=4))


SYSTEMS = {"feedline": feedline, "Grain": grain, "Grain, workers": grain_workers}
WORKLOADS = {"arrayrecord": Workload(Data("arrayrecord", write), SYSTEMS)}
