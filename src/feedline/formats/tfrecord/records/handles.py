"""The means to reach each of many local files: a mapping, a descriptor, or only its path.

Mappings are the fastest for small records, and descriptors for large ones. A process has only so many
of each, so the files that come too late for both are opened for each read.
"""

import os
import resource
import weakref

import numpy as np

from feedline.core import host
from feedline.storage import faults, mappings
from feedline.storage.cache import Lease
from feedline.storage.entry import Entry

PATH, SIZE, MAPPING, DESCRIPTOR = range(4)  # The columns of the table. A PATH of 0 means not yet attached.

_LARGE_RECORD = 16 << 10

# What all instances hold. Finalizers run at any moment, so there is no lock: each operation is atomic.
_descriptors: set[int] = set()


class Handles:
    def __init__(self, count: int, total_bytes: int, records: int) -> None:
        self._table = np.full((count, 4), (0, 0, 0, -1), np.int64)
        self.files: dict[int, Entry] = {}
        self._paths: list[np.ndarray] = []
        self.record_bytes = total_bytes / max(records, 1)
        self.maps = (
            mappings.are_supported()
            and self.record_bytes <= _LARGE_RECORD
            and total_bytes <= _mappable_bytes()
        )
        weakref.finalize(self, _release, self._table).atexit = False

    @property
    def table(self) -> np.ndarray:
        Lease.renew_all()  # The files may be copies, and are about to be read.
        return self._table

    def attach(self, number: int, file: Entry) -> None:
        row = self._table[number]
        with faults.reading(file.path):
            descriptor = os.open(file.path, os.O_RDONLY)
        row[MAPPING] = mappings.add(descriptor, file.size) if self.maps else 0
        if not row[MAPPING] and len(_descriptors) < _limit(resource.RLIMIT_NOFILE) // 4:
            _descriptors.add(descriptor)
            row[DESCRIPTOR] = descriptor
        else:
            os.close(descriptor)
        self.files[number] = file
        self._paths.append(np.frombuffer(os.fsencode(file.path) + b"\0", np.uint8))
        row[SIZE] = file.size
        row[PATH] = self._paths[-1].ctypes.data  # Last, as other threads take it to mean that all is set.


def _mappable_bytes() -> int:
    """Past half of the memory, pages get evicted, and each miss in a mapping reads far more than a record."""
    return min(host.memory() // 2, _limit(resource.RLIMIT_AS) // 16)


def _limit(kind: int) -> int:
    soft = resource.getrlimit(kind)[0]
    return 1 << 62 if soft == resource.RLIM_INFINITY else soft


def _release(table: np.ndarray) -> None:
    for address, descriptor in table[:, [MAPPING, DESCRIPTOR]].tolist():
        if address:
            mappings.remove(address)
        if descriptor >= 0:
            _descriptors.remove(descriptor)
            os.close(descriptor)
