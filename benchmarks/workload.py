"""What a workload is, and where to find each."""

import importlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = ROOT / "benchmarks" / ".work"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# A workload's name starts with that of its module. Modules are imported on demand, and those under
# `workloads` import each system inside the function that uses it, so no process pays for another's.
CORE = [
    "cifar", "tabular", "tabular-scalars", "parquet", "parquet-buffered",
    "tokens", "photos", "photos-antialias", "photos-cached",
    "cifar-batch-1", "cifar-batch-8", "writer", "speech",
    "scenes-segmentation", "scenes-detection", "clips", "pillow",
    "text", "text-cached",
    "webdataset", "webdataset-tfrecord", "arrayrecord", "windows",
]  # fmt: skip
EXAMPLES = [
    "masked_lm", "pretraining", "translation", "detection", "contrastive", "vision_transformer", "clicks",
    "video", "audio", "episodes",
]  # fmt: skip


@dataclass(frozen=True)
class Data:
    """Generated files, which are written once and kept."""

    name: str
    write: Callable[[Path], None]

    @property
    def folder(self):
        return WORK / "data" / self.name

    def ensure(self):
        if not self.folder.exists():
            unfinished = self.folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            self.write(unfinished)
            unfinished.rename(self.folder)
        return self.folder


@dataclass(frozen=True)
class Workload:
    """One job, as each system does it: a function from the data's folder to an endless run of dicts."""

    data: Data
    systems: dict[str, Callable[[Path], Iterable[dict]]]
    varying_axes: tuple[int, ...] = ()  # Their sizes depend on which records meet in a batch.


def load(name):
    module = "examples" if name in EXAMPLES else name.split("-")[0]
    return importlib.import_module(f"benchmarks.workloads.{module}").WORKLOADS[name]


def shards(folder):
    return sorted(map(str, folder.glob("[!.]*.tfrecord*")))
