"""What the host gives this process: its share of the cores, and memory."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """This process's share of the job's cores on this host, given its affinity and its container."""
    # torchrun, Ray Train and DeepSpeed hand their own cores on to each rank, which may then pin itself.
    ranks, job = _number("LOCAL_WORLD_SIZE", "LOCAL_SIZE"), _allowed(os.getppid())
    if not ranks:
        ranks = _number("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or _slurm_tasks()
        if ranks > 1:  # These may pin a rank and the script around it. Process 1 has the container's cores.
            job = _number("SLURM_CPUS_ON_NODE") or _allowed(1)
        else:
            ranks = _lightning_ranks()
    own = _allowed(0)
    return min(own, math.ceil(min(max(job, own), _quota()) / ranks))


def memory() -> int:
    """The bytes that this process and the rest of its job on this host may use in all."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += [limit for (limit,) in _settings("memory", name)]
    return min(limits)


def _number(*names: str) -> int:
    """The first of these environment variables that is a number, or 0."""
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), 0)


def _allowed(process: int) -> int:
    with contextlib.suppress(AttributeError, OSError):  # Not Linux, or the process is gone.
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def _slurm_tasks() -> int:
    """From a list by node, such as `8(x3),4`. Slurm's other counts are set in a batch script too."""
    node = _number("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return 0


def _lightning_ranks() -> int:
    """Lightning tells only how many ranks all hosts have. Each rank on this one has a GPU, if any has."""
    if "LOCAL_RANK" not in os.environ:
        return 1
    ranks = _number("WORLD_SIZE")
    if torch := sys.modules.get("torch"):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks = torch.distributed.get_world_size()  # Ranks that it spawns or forks have no WORLD_SIZE.
        ranks = min(ranks, torch.cuda.device_count() or ranks)
    return max(ranks, _number("LOCAL_RANK") + 1)


def _quota() -> float:
    """The tightest limit, in cores, that a control group sets on this process."""
    limits = [*_settings("cpu", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in limits if quota > 0), default=math.inf)


def _settings(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around this process that has them."""
    lines = []
    with contextlib.suppress(OSError):
        lines = _OWN_GROUPS.read_text().splitlines()
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):  # Version 2 has one tree for all.
            tree, group = _GROUPS / controller if controllers else _GROUPS, Path(own.lstrip("/"))
            for level in (group, *group.parents):  # A container may have its own group at the top.
                with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                    yield [int(word) for name in names for word in (tree / level / name).read_text().split()]
