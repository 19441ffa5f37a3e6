"""Reading a file's stored bytes out of order."""

import bisect
import io
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.storage import faults, libc
from feedline.storage.machine import call
from feedline.storage.remote import download
from feedline.storage.stores import Entry, check_unchanged
from feedline.storage.threads import side_by_side

_HELD = 64 << 20  # The most that is fetched before it is read.
_REQUEST = 8 << 20


def read(entry: Entry, options: dict[str, Any], cancel: threading.Event, start: int, size: int) -> bytes:
    """The bytes from `start`, which are fewer than `size` only at the file's end."""
    stop = start + size if entry.size < 0 else min(start + size, entry.size)
    if start >= stop:
        return b""
    if entry.is_remote:
        return b"".join(download(entry, options, cancel, start, stop))
    parts = []
    with faults.reading(entry.path), open(entry.path, "rb", buffering=0) as raw:
        while start < stop and (part := os.pread(raw.fileno(), stop - start, start)):
            parts.append(part)
            start += len(part)
    check_unchanged(entry, {})  # Afterwards, so that no bytes of another version get out.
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
    check_unchanged(entry, {})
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


class Seekable(io.RawIOBase):
    """A binary file for libraries. It holds nothing open, and belongs to one thread at a time."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, *, is_remote: bool) -> None:
        self._fetch, self._size, self._is_remote = fetch, size, is_remote
        self._position = 0
        self._held: list[tuple[int, bytes]] = []  # By their starts.

    def want(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Say which `(start, size)` will be read next, so that a remote file's are fetched side by side."""
        if not self._is_remote:
            return
        joined: list[list[int]] = []
        for start, size in sorted(ranges):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], start + size)
            else:
                joined.append([start, start + size])
        parts = [
            (at, min(_REQUEST, stop - at)) for start, stop in joined for at in range(start, stop, _REQUEST)
        ]
        parts = parts[: np.searchsorted(np.cumsum([size for _, size in parts]), _HELD, "right")]
        self._held = []
        self._held = list(side_by_side(lambda part, _: (part[0], self._fetch(*part)), parts))

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < stop and (part := self._some(self._position, stop)):
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def readinto(self, memory: Any) -> int:
        view = memoryview(memory).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise ValueError(f"cannot seek to {position}")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _some(self, start: int, stop: int) -> bytes:
        after = bisect.bisect(self._held, start, key=lambda held: held[0])
        if after and start - (first := self._held[after - 1][0]) < len(data := self._held[after - 1][1]):
            return data[start - first : stop - first]
        return self._fetch(
            start, min(stop, self._held[after][0] if after < len(self._held) else stop) - start
        )
