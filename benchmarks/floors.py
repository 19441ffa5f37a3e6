"""What each workload costs at the least, in CPU time a record: `python -m benchmarks.floors`.

Each part is timed alone on one core, with a library that does only that: copying a batch's bytes, CRC32C
over the files, and decoding whole JPEGs. A pipeline that decodes only its crop can pass the last.
"""

import json
import time
from functools import partial
from pathlib import Path

import crc32c
import numpy as np
import simplejpeg

import feedline as fl
from benchmarks.workload import CORES, WORK, load, shards
from benchmarks.workloads.photos import real_photos

NAMES = ["cifar", "tabular", "tabular-scalars", "tokens", "photos"]
PIECE = 256 << 10  # Checksummed while it is in the CPU's cache, as it is after a read.


def microseconds(work, seconds=0.5):
    """The best CPU time of `work` over that long."""
    times = []
    while sum(times) < seconds or len(times) < 3:
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return min(times) * 1e6


def floor(name):
    workload = load(name)
    folder = workload.data.ensure()
    files = shards(folder)

    batch = workload.systems["feedline"](folder).first()
    output = np.frombuffer(b"".join(leaf.tobytes() for leaf in batch.values()), np.uint8)
    copy = microseconds(partial(np.copyto, np.empty_like(output), output))

    piece = Path(files[0]).read_bytes()[:PIECE]
    record_bytes = sum(Path(file).stat().st_size for file in files) / len(fl.read_records(files))
    parts = {
        "copy": copy / len(batch[min(batch)]),
        "checksum": microseconds(partial(crc32c.crc32c, piece)) / len(piece) * record_bytes,
    }
    if name == "photos":
        photos = real_photos()
        parts["decode"] = microseconds(lambda: [*map(simplejpeg.decode_jpeg, photos)]) / len(photos)
    return parts


def main():
    print(f"{'us a record':18}{'copy':>10}{'checksum':>10}{'decode':>10}{f'rows/s on {CORES} cores':>24}")
    floors = {}
    for name in NAMES:
        try:
            parts = floors[name] = floor(name)
        except FileNotFoundError as error:
            print(f"{name:18}NO RESULT: {error}")
            continue
        costs = "".join(f"{cost:10.3f}" for cost in parts.values())
        print(f"{name:18}{costs:30}{CORES * 1e6 / sum(parts.values()):24,.0f}")
    (WORK / "floors.json").write_text(json.dumps({"version": 1, "microseconds": floors}, indent=1))


if __name__ == "__main__":
    main()
