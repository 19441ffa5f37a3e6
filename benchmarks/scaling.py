"""What start-up, the index and the shuffle cost with many records in many files.

    python -m benchmarks.scaling FOLDER [--files 10000] [--records 10000] [--bytes 0]

The defaults write 100 million records (3.3 GB) and their index (0.8 GB) to FOLDER. Each step is measured in
a new process, as one rank of 512 would meet it, with the files in the page cache.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import shutil
import time
from pathlib import Path

import feedline as fl

RANKS, ROWS = 512, 64


@contextlib.contextmanager
def measured(what, count=1, unit=""):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    each = f"  ({cpu / count * 1e9:,.0f} CPU ns a {unit})" if unit else ""
    print(f"{what:34} {wall:8.3f} s {cpu:8.3f} CPU s{each}", flush=True)


def write(folder, files, records, size):
    """Copies of one file: what a record holds does not matter to the index or the shuffle."""
    if not (folder / f"part-{files - 1:05}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        padding = {"padding": bytes(size)} if size else {}
        (first,) = fl.write_tfrecords(folder.parent / "part", ({"id": n} | padding for n in range(records)))
        for number in range(files):
            shutil.copyfile(first, folder / f"part-{number:05}")


def pipeline(folder):
    ds = fl.read_tfrecords(folder, {"id": "int64[]"}).shuffle().repeat()
    return ds.batch(RANKS * ROWS).distribute(RANKS - 1, RANKS)


def warm_up(folder):
    """Load the kernels, which any pipeline does once, whatever its size."""
    with measured("load the kernels"):
        next(iter(pipeline(folder / "part-00000")))


def build_index(folder, total):
    warm_up(folder)
    with measured("build the index", total, "record"):
        assert len(fl.read_records(folder)) == total


def one_rank(folder, total):
    warm_up(folder)
    with measured("list the files and build"):
        ds = pipeline(folder)
    with measured("first batch"):
        next(iter(ds))
    with measured("save a state"):
        state = ds.state_dict()
    for step in (1, 1_000_000):
        with measured(f"resume at step {step:,}"):
            ds.load_state_dict(state | {"position": step})
            next(batches := iter(ds))
        batches.close()
    batches = iter(ds.set_epoch(1) or ds)
    steps = max(1, min(total, 1_000_000) // ROWS)
    for phase in ("first", "next"):
        with measured(f"read the {phase} {steps * ROWS:,}, shuffled", steps * ROWS, "record"):
            sum(1 for _ in itertools.islice(batches, steps))
    report_memory()


def shuffle(_, total):
    ds = fl.range(total).shuffle().batch(1 << 16)
    ds.first()
    with measured("shuffle every position", total, "position"):
        assert sum(int(batch.sum()) for batch in ds) == total * (total - 1) // 2
    report_memory()


def report_memory():
    found = re.findall(r"(RssAnon|RssFile|VmPTE):\s+(\d+) kB", Path("/proc/self/status").read_text())
    names = {"RssAnon": "private", "RssFile": "shared page cache", "VmPTE": "page tables"}
    print("memory:", ", ".join(f"{names[name]} {int(size) / 1024:,.0f} MB" for name, size in found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--records", type=int, default=10_000, help="in each file")
    parser.add_argument("--bytes", type=int, default=0, help="to add to each record")
    args = parser.parse_args()
    data = args.folder / f"{args.files}x{args.records}x{args.bytes}"
    write(data, args.files, args.records, args.bytes)
    os.environ["FEEDLINE_CACHE"] = str(args.folder / "cache")
    shutil.rmtree(args.folder / "cache" / "index-v2", ignore_errors=True)
    for step in (build_index, one_rank, shuffle):
        process = multiprocessing.get_context("spawn").Process(
            target=step, args=(data, args.files * args.records)
        )
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)
