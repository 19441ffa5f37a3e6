"""The process in which one system runs: `python -m benchmarks.consumer WORKLOAD SYSTEM`.

It takes batches as fast as they come and never pauses, so no prefetch queue fills outside the timing.
Its first line describes the first batch. It answers each line of input, when the next batch
arrives, with the rows so far and the time.
"""

import json
import os
import sys
import threading
import time

import numpy as np

from benchmarks.workload import load


def main(name, system):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    workload = load(name)
    batches = iter(workload.systems[system](workload.data.folder))
    first = {key: np.asarray(value) for key, value in next(batches).items()}
    print(json.dumps({key: [value.dtype.name, *value.shape] for key, value in first.items()}), file=answers)

    asked = threading.Event()
    threading.Thread(target=listen, args=[asked], daemon=True).start()
    key, rows = min(first), 0
    for batch in batches:
        rows += len(batch[key])
        if asked.is_set():
            asked.clear()
            print(json.dumps([rows, time.perf_counter()]), file=answers)


def listen(asked):
    while os.read(0, 1):
        asked.set()
    os._exit(0)  # The harness is gone.


if __name__ == "__main__":
    main(*sys.argv[1:])
