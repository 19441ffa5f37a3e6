"""The two kernels of random access: look records up in the index, then fetch and verify them."""

import os

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes, prefetch
from feedline.core.simd import read_uint32
from feedline.formats.reading.table import MARK, MARK_BITS
from feedline.formats.tfrecord.records.crc import crc_fetching, masked
from feedline.formats.tfrecord.records.framing import HEADER, OVERHEAD, length_at
from feedline.formats.tfrecord.records.handles import DESCRIPTOR, MAPPING, PATH, SIZE
from feedline.storage.libc import CLOSE, OPEN, PREAD, SAFE_COPY
from feedline.storage.machine import call

FILE, RECORD, OFFSET = range(3)  # The columns of a chunk's places.
GROUP = 128  # Records are fetched in groups, and verified while they are still in the CPU's cache.
_GROUP_BYTES = 128 << 10
_PREFETCHED = 768  # Of each record, well ahead. The rest is fetched while an earlier one is verified.
_RECORDS_AHEAD = 16
_ENTRIES_AHEAD = 48
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC


@kernel
def locate(
    numbers: np.ndarray,
    firsts: np.ndarray,
    entries: np.ndarray,
    limit: int,
    places: np.ndarray,
    lengths: np.ndarray,
    starts: np.ndarray,
    marks: np.ndarray,
) -> tuple[int, int]:
    """Fill in a request. Returns its size in bytes, and the first row whose entry is unusable or -1."""
    size = 0
    for row in range(numbers.size):
        if row + _ENTRIES_AHEAD < numbers.size:
            prefetch(address_of(entries) + 8 * numbers[row + _ENTRIES_AHEAD])
            prefetch(address_of(entries) + 8 * numbers[row + _ENTRIES_AHEAD] - 8)
        number = numbers[row]
        if not 0 <= number < entries.size:
            raise IndexError("a record number lies outside the files")
        file, span = 0, firsts.size - 1
        while span > 1:  # A binary search with no branch to mispredict.
            half = span >> 1
            file += half & ((firsts[np.uint64(file + half)] - number - 1) >> 63)
            span -= half
        record = number - firsts[file]
        offset = _end(entries[number - 1]) if record else 0
        length = _end(entries[number]) - offset - OVERHEAD
        places[row, FILE], places[row, RECORD], places[row, OFFSET] = file, record, offset
        if not 0 <= length <= limit:
            return size, row
        lengths[row], starts[row], marks[row] = length, size + HEADER, entries[number] & MARK
        size += length + OVERHEAD
    return size, -1


@inline_kernel
def _end(entry: int) -> int:
    return entry >> MARK_BITS & (1 << 64 - MARK_BITS) - 1


@kernel
def gather(
    libc: np.ndarray,
    process: int,
    direct: bool,
    handles: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    marks: np.ndarray,
    spans: np.ndarray,
    frames: np.ndarray,
) -> int:
    """Fill `frames` with the records. Returns the first row that is not as the index says, or -1.

    With `direct`, mappings are read as memory. Otherwise the system copies from them, which is slower
    but needs no signal handler, with `spans` (int64[GROUP + 1, 2]) to work in.
    """
    at = end = address_of(frames)  # The bytes up to `end` have been fetched.
    ahead = _RECORDS_AHEAD if direct else GROUP
    for row in range(lengths.size):
        if row + ahead < lengths.size:
            _prefetch_record(handles, places, lengths, row + ahead)
        file, offset, length = places[row, FILE], places[row, OFFSET], lengths[row]
        size = length + OVERHEAD
        if offset + size > handles[file, SIZE]:
            return row
        if at == end:
            if handles[file, MAPPING] == 0:
                end += _read_run(libc, handles, places, lengths, row, at)
            elif direct:
                copy_bytes(at, handles[file, MAPPING] + offset, size)
                end += size
            else:
                end += _copy_group(libc, process, handles, places, lengths, spans, row, at)
        if at + size > end or length_at(at) != length:
            return row
        soon = min(row + 2, lengths.size - 1)
        mapping = handles[places[soon, FILE], MAPPING]
        upcoming = mapping + places[soon, OFFSET] + _PREFETCHED if mapping else at
        found = crc_fetching(at + HEADER, length, upcoming)
        stored = read_uint32(at + HEADER + length)
        if stored & MARK != marks[row] or stored != masked(found):
            return row
        at += size
    return -1


@inline_kernel
def _prefetch_record(handles: np.ndarray, places: np.ndarray, lengths: np.ndarray, row: int) -> None:
    mapping = handles[places[row, FILE], MAPPING]
    if mapping != 0:
        at = mapping + places[row, OFFSET]
        last = min(lengths[row] + OVERHEAD, _PREFETCHED) - 1
        # The count does not depend on where in a line the record starts, so the CPU can predict it.
        for line in range((last >> 6) + 1):
            prefetch(at + 64 * line)
        prefetch(at + last)


@inline_kernel
def _copy_group(
    libc: np.ndarray,
    process: int,
    handles: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    spans: np.ndarray,
    first: int,
    to: int,
) -> int:
    """Copy a group of mapped records in one system call. Returns the bytes copied."""
    row, count, size, end = first, 0, 0, 0
    while row < lengths.size and count < GROUP and size < _GROUP_BYTES:
        file, offset, span = places[row, FILE], places[row, OFFSET], lengths[row] + OVERHEAD
        if not handles[file, MAPPING] or offset + span > handles[file, SIZE]:
            break
        start = handles[file, MAPPING] + offset
        if start == end:
            spans[count - 1, 1] += span
        else:
            spans[count, 0], spans[count, 1] = start, span
            count += 1
        row, size, end = row + 1, size + span, start + span
    # The scattered side is the "local" one: the system pins the other's pages, span by span.
    spans[count, 0], spans[count, 1] = to, size
    return call(libc[SAFE_COPY], process, address_of(spans), count, address_of(spans) + 16 * count, 1, 0)


@inline_kernel
def _read_run(
    libc: np.ndarray, handles: np.ndarray, places: np.ndarray, lengths: np.ndarray, first: int, to: int
) -> int:
    """Read a record, and those that directly follow it. Returns the bytes read."""
    file, offset = places[first, FILE], places[first, OFFSET]
    row, size = first + 1, lengths[first] + OVERHEAD
    while row < lengths.size and size < _GROUP_BYTES:
        if places[row, FILE] != file or places[row, OFFSET] != offset + size:
            break
        size += lengths[row] + OVERHEAD
        row += 1
    descriptor = handles[file, DESCRIPTOR]
    if descriptor < 0:
        descriptor = np.int32(call(libc[OPEN], handles[file, PATH], _READ_ONLY, 0, 0, 0, 0))
    done = 0
    while done < size:
        count = call(libc[PREAD], descriptor, to + done, size - done, offset + done, 0, 0)
        if count <= 0:
            break
        done += count
    if descriptor != handles[file, DESCRIPTOR]:
        call(libc[CLOSE], descriptor, 0, 0, 0, 0, 0)
    return done
