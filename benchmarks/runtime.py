"""How feedline alone behaves: `python -m benchmarks.runtime [scaling gil busy host start growth]`."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.workload import CORES, ROOT, load, shards

NAMES = ["cifar", "tabular", "tokens", "photos"]
ROUNDS = 3
SECONDS = 1.5


def pipeline(name, folder=None):
    workload = load(name)
    return workload.systems["feedline"](folder or workload.data.ensure())


def rate(ds, seconds=SECONDS):
    """Batches a second, once the task size has settled."""
    with iter(ds) as batches:
        next(batches)
        for duration in (0.5, seconds):
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < duration:
                next(batches)
                count += 1
    return count / elapsed


def in_process(code, **env):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | env, check=True, capture_output=True, text=True
    ).stdout


def scaling(name):
    """The rate on all cores, over that on one thread."""
    ds = pipeline(name)
    ratios = [rate(ds.with_options(threads=CORES)) / rate(ds.with_options(threads=1)) for _ in range(ROUNDS)]
    return f"{median(ratios):.2f}x on {CORES} threads"


def gil(name):
    """The share of the time in which some thread holds the GIL, while one worker runs flat out."""
    hertz, seconds = 500, 8
    code = (
        "from benchmarks.runtime import *\n"
        f"ds = pipeline({name!r}).with_options(threads=1)\n"
        "rate(ds); print(flush=True); rate(ds, seconds=60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        time.sleep(1)
        with tempfile.NamedTemporaryFile("r") as stacks:
            options = (
                f"record --gil --nonblocking -f raw -r {hertz} -d {seconds} -p {run.pid} -o {stacks.name}"
            )
            spy = Path(sys.executable).with_name("py-spy")
            subprocess.run([spy, *options.split()], check=True, capture_output=True)
            held = sum(int(line.rpartition(" ")[2]) for line in stacks)
        run.kill()
    return f"{held / (hertz * seconds):.1%} of the time"


def busy(name):
    """One worker's rate while another thread runs Python without a pause, over its rate without that."""

    def spin(stop):
        while not stop:
            sum(number * number for number in range(100))

    ds, ratios = pipeline(name).with_options(threads=1), []
    for _ in range(ROUNDS):
        idle, stop = rate(ds), []
        threading.Thread(target=spin, args=[stop]).start()
        ratios.append(rate(ds) / idle)
        stop.append(True)
    return f"{median(ratios):.0%} of the idle rate"


def host(name):
    """What is left without the SIGBUS handler, and beside a busy loop without the short switch interval."""
    code = f"from benchmarks.runtime import *\nprint(rate(pipeline({name!r})))"
    ratios = [
        float(in_process(code, FEEDLINE_KEEP_SIGBUS="1")) / float(in_process(code)) for _ in range(ROUNDS)
    ]
    code = f"from benchmarks.runtime import *\nprint(busy({name!r}), end='')"
    return f"{median(ratios):.0%} of the rate; {in_process(code, FEEDLINE_KEEP_SWITCH_INTERVAL='1')}"


def start(name):
    """Seconds from starting Python to the first batch, the first time ever and afterwards."""
    load(name).data.ensure()

    def seconds(code, cache):
        begin = time.perf_counter()
        in_process(code, FEEDLINE_CACHE=cache)
        return time.perf_counter() - begin

    first_batch = f"from benchmarks.runtime import *\nimport os\nnext(iter(pipeline({name!r})))\nos._exit(0)"
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (seconds(first_batch, cache) for _ in range(1 + ROUNDS))
        importing = median(seconds("import feedline", cache) for _ in range(ROUNDS))
    return f"{cold:.1f} s cold, {median(warm):.2f} s cached, {importing:.2f} s to import"


def growth(name):
    """The rate and the private memory at ten times the records."""
    folder = load(name).data.ensure()
    with tempfile.TemporaryDirectory(dir=folder.parent) as larger:
        for copy in range(10):
            for number, shard in enumerate(shards(folder)):
                shutil.copy(shard, f"{larger}/{copy}-{number}.tfrecord")
        os.sync()  # Or writing them back would take a core from the first round.
        code = (
            "from benchmarks.runtime import *\nfrom benchmarks.harness import *\n"
            "ds = pipeline({!r}, Path({!r})); rate(ds, seconds=3)\n"
            "print(rate(ds), anonymous_memory(psutil.Process()) / 1e6)"
        )
        runs = [in_process(code.format(name, str(each))).split() for each in (folder, larger) * ROUNDS]
    small, large = np.median(np.array(runs, float).reshape(ROUNDS, 2, 2), axis=0)
    return f"{large[0] / small[0]:.0%} of the rate, {small[1]:.0f} MB to {large[1]:.0f} MB"


def main():
    checks = {check.__name__: check for check in (scaling, gil, busy, host, start, growth)}
    for check in sys.argv[1:] or checks:
        print(f"{check}: {checks[check].__doc__.splitlines()[0]}")
        for name in NAMES:
            print(f"  {name:10}{checks[check](name)}", flush=True)


if __name__ == "__main__":
    main()
