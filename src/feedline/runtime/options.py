"""How a pipeline runs. No option changes what comes out."""

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

# How torchrun, Open MPI, MPICH and Slurm each tell the number of ranks on this host.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Options:
    threads: int | None = None  # None: `default_threads()`.
    memory: int = 1 << 30  # Bytes of results that may wait to be taken.
    prefetch: int | None = None  # Elements to keep ready at least. 0: compute on the caller's thread.
    optimize: bool = True


def default_threads() -> int:
    """This process's share of the cores, given its affinity, its container and the host's other ranks."""
    host = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else host
    ranks = next((int(os.environ[name]) for name in _LOCAL_RANKS if os.environ.get(name, "").isdigit()), 1)
    # Ranks that are pinned to their share of the host already are not divided again.
    shared = host if allowed * ranks <= host else allowed
    return max(1, min(allowed, math.ceil(min(shared, _quota()) / max(ranks, 1))))


def _quota() -> float:
    """The tightest limit, in cores, that a control group sets on this process."""
    groups = [Path()]
    with contextlib.suppress(OSError):
        groups += [
            Path(line.split(":", 2)[2].lstrip("/"))
            for line in Path("/proc/self/cgroup").read_text().splitlines()
        ]
    limits = [math.inf]
    for group in {level for own in groups for level in (own, *own.parents)}:
        version_2 = [_CGROUPS / group / "cpu.max"]
        version_1 = [_CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in (version_2, version_1):
            with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                limits += [quota / period] * (quota > 0)
    return min(limits)
