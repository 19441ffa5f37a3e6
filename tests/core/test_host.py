"""Cores and memory, on a made-up host of 64 cores."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import feedline as fl
from feedline.core import host

LAUNCHERS = ("LOCAL_", "WORLD_SIZE", "SLURM_", "OMPI_", "MPI_")
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4,2", "SLURM_CPUS_ON_NODE": "32"}


@pytest.fixture
def groups(monkeypatch, tmp_path):
    """`groups(own, files)` puts the process in control groups. Until then it is in none, and no rank."""
    for name in [name for name in os.environ if name.startswith(LAUNCHERS)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(host, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "_GROUPS", tmp_path)
    allow(monkeypatch, 64, 64)

    def put(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return put


def allow(monkeypatch, own, parents):
    monkeypatch.setattr(os, "getppid", lambda: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range([own, 64, parents][pid]), raising=False)


@pytest.mark.parametrize(
    ("own", "parents", "env", "expected"),
    [
        (64, 64, {}, 64),
        (6, 64, {}, 6),
        (64, 4, {}, 64),
        (64, 64, {"LOCAL_WORLD_SIZE": "8"}, 8),
        (64, 64, {"LOCAL_WORLD_SIZE": "128"}, 1),
        (16, 16, {"LOCAL_WORLD_SIZE": "4"}, 4),  # The job's set, which all share.
        (16, 64, {"LOCAL_WORLD_SIZE": "4"}, 16),  # A rank's own set.
        (32, 64, {"LOCAL_WORLD_SIZE": "8"}, 8),  # A socket's, which half of them share.
        (32, 32, {"LOCAL_WORLD_SIZE": "8", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}, 4),
        (64, 64, {"LOCAL_SIZE": "4", "LOCAL_RANK": "0", "WORLD_SIZE": "16"}, 16),
        (8, 8, {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        (64, 64, {"MPI_LOCALNRANKS": "2"}, 32),
        (32, 64, SRUN | {"SLURM_NODEID": "1"}, 4),
        (32, 64, SRUN | {"SLURM_NODEID": "2"}, 8),
        (16, 16, SRUN | {"SLURM_NODEID": "3"}, 16),
        (32, 32, {"SLURM_NTASKS_PER_NODE": "32", "SLURM_TASKS_PER_NODE": "32"}, 32),  # No srun: one process.
        (64, 64, {"LOCAL_RANK": "0", "WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1"}, 16),
        (64, 64, {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": ""}, 64),
    ],
)
def test_ranks_divide_the_jobs_cores(groups, monkeypatch, own, parents, env, expected):
    allow(monkeypatch, own, parents)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert f"Runs on {expected} thread" in fl.range(1).explain()


def test_lightning_on_several_hosts_has_a_rank_for_each_gpu(groups, monkeypatch):
    distributed = SimpleNamespace(is_available=lambda: False)
    torch = SimpleNamespace(distributed=distributed, cuda=SimpleNamespace(device_count=lambda: 8))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "32")
    assert host.cores() == 8


LIGHTNING = """
import os, sys, lightning
from feedline.core import host
os.sched_getaffinity = lambda pid: range(64)
fabric = lightning.Fabric(accelerator="cpu", strategy=sys.argv[1], devices=2)
fabric.launch(lambda fabric: os.write(1, b"%d " % host.cores()))
"""


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightnings_real_ranks_are_seen(tmp_path, strategy):
    (tmp_path / "train.py").write_text(LIGHTNING)
    output = subprocess.check_output([sys.executable, tmp_path / "train.py", strategy], timeout=200)
    assert output.split() == [b"32", b"32"]


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "500000 100000"}, 3),
        ("0::/job/task", {"job/cpu.max": "800000 100000", "job/task/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 32),
    ],
)
def test_two_ranks_divide_a_quota(groups, monkeypatch, own, files, expected):
    groups(own, files)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert host.cores() == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, None),
        ("0::/", {"memory.max": 5000, "memory.high": "max"}, 5000),
        ("0::/job/task", {"job/memory.max": 3000, "job/task/memory.max": 4000}, 3000),
        ("0::/job", {"job/memory.high": 2000, "other/memory.max": 1}, 2000),
        ("4:memory:/job/task\n0::/", {"memory/job/memory.limit_in_bytes": 6000}, 6000),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": 7000}, 7000),
        ("4:memory:/\n3:cpu:/job", {"memory/job/memory.limit_in_bytes": 1}, None),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 9223372036854771712}, None),
    ],
)
def test_memory_is_the_tightest_limit(groups, own, files, expected):
    groups(own, files)
    assert host.memory() == (expected or pytest.importorskip("psutil").virtual_memory().total)
