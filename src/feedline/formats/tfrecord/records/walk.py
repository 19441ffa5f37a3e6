"""Finding where each record of a file ends. Its entry is marked with some bits of its payload's checksum."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.simd import read_uint32
from feedline.formats.format import Block
from feedline.formats.reading.table import MARK, MARK_BITS, NO_ENTRIES, Table
from feedline.formats.tfrecord.records.framing import HEADER, OVERHEAD, length_at
from feedline.formats.tfrecord.records.scan import scan
from feedline.storage import faults, libc
from feedline.storage.file import File
from feedline.storage.machine import call

_READ = 256 << 10
_HOP = 8 << 10  # After a record this long, reading only the next header is cheaper than reading on.


def table_of(file: File, limit: int, tolerant: bool) -> Table:
    """Payloads are checked only if a header is bad, as a record that was cut shows so where it should end."""
    try:
        entries = _walked(file, limit) if file.is_plain_local else _scanned(file, limit, False, False).entries
        if entries is not None:
            return Table.of_entries(entries)
    except DataError as error:
        if not error.is_damage:
            raise
    return _scanned(file, limit, True, tolerant)


def _scanned(file: File, limit: int, check: bool, search: bool) -> Table:
    marks = [NO_ENTRIES]

    def pieces() -> Iterator[tuple[Block, Any]]:
        for block, given in scan(file, None, limit, check=check, search=search):
            is_damaged = isinstance(given, DataError)
            marks.append(np.zeros(1, np.int64) if is_damaged else given["checksum"].values & MARK)
            yield block, given

    table = Table.scanned(pieces(), tolerant=search, entries=True)
    if table.damage and not check:
        raise table.damage[0].error(file.path)
    table.entries |= np.concatenate(marks)
    return table


def _walked(file: File, limit: int) -> np.ndarray | None:
    """The entries of a plain local file, or None if something is in the way."""
    parts, offset = [NO_ENTRIES], 0
    window, pread = np.empty(min(_READ, file.size), np.uint8), libc.functions()[libc.PREAD]
    with faults.reading(file.path), open(file.stored.path, "rb", buffering=0) as raw:
        while offset < file.size:
            file.check_wanted()
            entries = np.empty(min(file.size // OVERHEAD, 1 << 18), np.int64)
            count, offset = _walk(pread, raw.fileno(), offset, file.size, limit, window, entries)
            if not count:
                return None
            parts.append(entries[:count].copy())
    file.check_unchanged()
    return np.concatenate(parts)


@kernel
def _walk(
    pread: int, descriptor: int, offset: int, size: int, limit: int, window: np.ndarray, entries: np.ndarray
) -> tuple[int, int]:
    """List records from `offset` on, until a fault or for a short while. Returns how many, and their end."""
    base = address_of(window)
    low = high = count = reads = 0  # The window holds the file's bytes from `low` to `high`.
    while count < entries.size and size - offset >= OVERHEAD and reads < 256:
        if offset + HEADER > high:
            low, high = offset, offset + call(pread, descriptor, base, min(window.size, 4096), offset, 0, 0)
            if offset + HEADER > high:
                break
        length = length_at(base + offset - low)
        end = offset + length + OVERHEAD
        if not 0 <= length <= limit or end > size:
            break
        if end > high:
            low, wanted = end - 4, min(window.size, OVERHEAD if length >= _HOP else _READ)
            high = low + call(pread, descriptor, base, wanted, low, 0, 0)
            reads += 1
            if end > high:
                break
        entries[count] = end << MARK_BITS | read_uint32(base + end - 4 - low) & MARK
        count += 1
        offset = end
    return count, offset
