"""Timing the systems of one workload, each in its own process, in interleaved rounds.

A process starts once. Between its rounds it is stopped with SIGSTOP, workers and all, so it can neither
take a core from the system that is being timed nor get ahead.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time

import psutil

from benchmarks.workload import ROOT, WORK, load

DALI_PYTHON = ROOT / ".venv-dali" / "bin" / "python"
PATIENCE = 90  # Seconds to wait for a batch.
SETTLING = 0.4  # Seconds at the start of a round, in which caches, buffers and autotuners recover.


class Failed(Exception):
    """A system gave no figure. The report says why."""


class Contender:
    """One system's process, and what was measured of it."""

    def __init__(self, workload, system):
        python = DALI_PYTHON if system == "DALI" else sys.executable
        if not os.path.exists(python):
            raise Failed("not installed: `make bench` creates its environment")
        self.log = WORK / "logs" / f"{workload} {system}.txt"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, "-m", "benchmarks.consumer", workload, system], cwd=ROOT, process_group=0,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0,
            )  # fmt: skip
        self.batch, self.rates, self.peak_memory = {}, [], 0

    def warm_up(self, seconds):
        self.batch = self._answer()
        self._run_for(seconds)
        self._signal(signal.SIGSTOP)

    def time_round(self, seconds):
        self._signal(signal.SIGCONT)
        self._run_for(SETTLING)
        rows_before, start = self._progress()
        self._run_for(seconds)
        rows, end = self._progress()
        self._signal(signal.SIGSTOP)
        self.rates.append((rows - rows_before) / (end - start))

    def close(self):
        self._signal(signal.SIGKILL)
        self.process.communicate()

    def _run_for(self, seconds):
        deadline = time.monotonic() + seconds
        with contextlib.suppress(psutil.NoSuchProcess):  # The next answer reports a death.
            main = psutil.Process(self.process.pid)
            family = [main, *main.children(recursive=True)]
            while time.monotonic() < deadline:
                self.peak_memory = max(self.peak_memory, sum(map(anonymous_memory, family)))
                time.sleep(0.05)

    def _progress(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        return self._answer()

    def _answer(self):
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            raise Failed(f"no batch in {PATIENCE} s")
        if not (line := self.process.stdout.readline()):
            last = (self.log.read_text().strip().splitlines() or ["it ended"])[-1]
            raise Failed(f"{last[:200]} (see {self.log.relative_to(ROOT)})")
        return json.loads(line)

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def anonymous_memory(process):
    """Resident bytes that no file backs. Libraries and mapped data are the page cache's, not the system's."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def check_same_work(batch, expected, varying_axes):
    """Raise unless two batches, as `{key: [dtype, *shape]}`, agree."""

    def fixed(leaf):
        return leaf and [None if axis in varying_axes else size for axis, size in enumerate(leaf, -1)]

    for key in sorted({*batch, *expected}):
        if fixed(batch.get(key)) != fixed(expected.get(key)):
            raise Failed(f"it does other work: {key!r} is {batch.get(key)}, not {expected.get(key)}")


def measure(name, rounds, seconds):
    """For each system, its rates in rows a second and its peak memory in bytes, or its error."""
    workload = load(name)
    try:
        workload.data.ensure()
    except FileNotFoundError as error:
        return {system: {"error": str(error)} for system in workload.systems}
    contenders, results = {}, {system: {} for system in workload.systems}

    @contextlib.contextmanager
    def reporting_failure(system):
        try:
            yield
        except Failed as error:
            results[system] = {"error": str(error)}
            if system in contenders:
                contenders.pop(system).close()

    try:
        for system in workload.systems:
            with reporting_failure(system):
                contender = contenders[system] = Contender(name, system)
                contender.warm_up(seconds)
                reference = next(iter(contenders.values()))
                check_same_work(contender.batch, reference.batch, workload.varying_axes)
        for number in range(rounds):
            for system in list(contenders)[:: -1 if number % 2 else 1]:  # Drift then favours nobody.
                with reporting_failure(system):
                    contenders[system].time_round(seconds)
    finally:
        for contender in contenders.values():
            contender.close()
    for system, contender in contenders.items():
        results[system] = {"rates": contender.rates, "peak_memory": contender.peak_memory}
    return results
