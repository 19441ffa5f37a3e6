"""NVIDIA DALI on the CPU."""

import struct
from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn

from benchmarks.peers import WINDOW
from benchmarks.workload import CORES, shards


def batches(folder, features, transform, batch_size, window=WINDOW, threads=CORES, **options):
    files = shards(folder)
    with Pipeline(batch_size, num_threads=threads, device_id=None, seed=0, **options) as pipeline:
        example = fn.readers.tfrecord(
            path=files,
            index_path=[str(index_of(Path(file))) for file in files],
            features=features,
            random_shuffle=True,
            initial_fill=window,
            tensor_init_bytes=4096,  # The default reserves 1 MB for each record in the window.
        )
        outputs = transform(example)
        pipeline.set_outputs(*outputs.values())
    while True:
        yield {key: np.asarray(out.as_tensor()) for key, out in zip(outputs, pipeline.run(), strict=True)}


def index_of(path):
    """The file of offsets and sizes that DALI's reader needs."""
    index = path.with_name("dali" + path.suffix.replace(".tfrecord", "") + ".txt")
    if not index.exists():
        data, offset, lines = path.read_bytes(), 0, []
        while offset < len(data):
            size = struct.unpack_from("<Q", data, offset)[0] + 16
            lines.append(f"{offset} {size}\n")
            offset += size
        index.write_text("".join(lines))
    return index
