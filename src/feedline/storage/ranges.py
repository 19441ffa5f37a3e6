"""Reading a file's stored bytes out of order."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.storage import faults, libc
from feedline.storage.entry import Entry
from feedline.storage.machine import call
from feedline.storage.remote.download import fetched
from feedline.storage.settings import NO_LIMIT
from feedline.storage.stores import check_unchanged


def read(entry: Entry, options: Mapping[str, Any], cancel: threading.Event, start: int, size: int) -> bytes:
    """The bytes from `start`, which are fewer than `size` only at the file's end."""
    stop = start + size if entry.size < 0 else min(start + size, entry.size)
    if start >= stop:
        return b""
    if entry.is_remote:
        return b"".join(fetched(entry, options, cancel, start, stop if stop < NO_LIMIT else None))
    parts = []
    with faults.reading(entry.path), open(entry.path, "rb", buffering=0) as raw:
        while start < stop and (part := os.pread(raw.fileno(), stop - start, start)):
            parts.append(part)
            start += len(part)
    check_unchanged(entry)  # Afterwards, so that no bytes of another version get out.
    return b"".join(parts)


def gather(entry: Entry, starts: np.ndarray, sizes: np.ndarray) -> RaggedColumn:
    """Many ranges of a local file, as the rows of a column of `uint8[?]`."""
    spans = np.array(np.broadcast_arrays(starts, sizes), np.int64)
    if (outside := (spans < 0).any(axis=0) | (spans[1] > entry.size - spans[0])).any():
        start, size = spans[:, outside.argmax()].tolist()
        problem = f"the file is cut short: {size:,} bytes at {start:,} lie outside its {entry.size:,}."
        raise DataError(problem, faults.RECOVER, row=int(outside.argmax()))
    column = RaggedColumn.of(buffers.empty(int(spans[1].sum()), np.uint8), spans[1])
    with faults.reading(entry.path), open(entry.path, "rb", buffering=0) as raw:
        done = _gather(libc.functions()[libc.PREAD], raw.fileno(), spans, column.values)
    for row in range(done, column.rows):  # The kernel cannot tell why it failed, and this can.
        column.row(row).data[:] = read(entry, {}, threading.Event(), *spans[:, row].tolist())
    check_unchanged(entry)
    return column


@kernel
def _gather(pread: int, descriptor: int, spans: np.ndarray, out: np.ndarray) -> int:
    """Returns how many rows were read whole. Rows that follow one another take one call."""
    to, row = address_of(out), 0
    while row < spans.shape[1]:
        start, size, end = spans[0, row], spans[1, row], row + 1
        while end < spans.shape[1] and spans[0, end] == start + size:
            size, end = size + spans[1, end], end + 1
        if call(pread, descriptor, to, size, start, 0, 0) != size:
            break
        to, row = to + size, end
    return row
