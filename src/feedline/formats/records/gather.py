"""The two kernels of random access: look records up in the index, then fetch and verify them."""

import os

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, prefetch
from feedline.formats.records.block import FILE, OFFSET, RECORD
from feedline.formats.records.framing import HEADER, OVERHEAD, length_at, payload_is_whole
from feedline.formats.records.handles import DESCRIPTOR, MAPPING, PATH, SIZE
from feedline.formats.records.index import MARK, MARK_BITS
from feedline.formats.records.libc import CLOSE, OPEN, PREAD, SAFE_COPY
from feedline.formats.records.machine import call, load32

GROUP = 128  # Records are fetched in groups, and verified while they are still in the CPU's cache.
_GROUP_BYTES = 128 << 10
_PREFETCHED = 512  # Of each record. The CPU follows a longer one by itself.
_LOOKAHEAD = 16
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
        if row + _LOOKAHEAD < numbers.size:
            prefetch(address_of(entries) + 8 * numbers[row + _LOOKAHEAD])
            prefetch(address_of(entries) + 8 * numbers[row + _LOOKAHEAD] - 8)
        number = numbers[row]
        if not 0 <= number < entries.size:
            raise IndexError("a record number lies outside the files")
        file, span = 0, firsts.size - 1
        while span > 1:  # A binary search with no branch to mispredict.
            half = span >> 1
            file += half & ((firsts[np.uint64(file + half)] - number - 1) >> 63)
            span -= half
        record = number - firsts[file]
        offset = np.int64(entries[number - 1] >> np.uint64(MARK_BITS)) if record else 0
        length = np.int64(entries[number] >> np.uint64(MARK_BITS)) - offset - OVERHEAD
        places[row, FILE], places[row, RECORD], places[row, OFFSET] = file, record, offset
        if not 0 <= length <= limit:
            return size, row
        lengths[row], starts[row], marks[row] = length, size + HEADER, np.int64(entries[number]) & MARK
        size += length + OVERHEAD
    return size, -1


@kernel
def gather(
    libc: np.ndarray,
    process: int,
    handles: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    marks: np.ndarray,
    spans: np.ndarray,
    frames: np.ndarray,
) -> int:
    """Fill `frames` with the records. Returns the first row that is not as the index says, or -1.

    `spans` is int64[GROUP + 1, 2], to work in.
    """
    rows, at, first = lengths.size, address_of(frames), 0
    while first < rows:
        stop, size = _fetch_mapped(libc, process, handles, places, lengths, spans, first, at)
        if stop == first:
            stop, size = _fetch_run(libc, handles, places, lengths, first, at)
        ahead, end = stop, at + size
        for row in range(first, stop):
            if ahead < rows:  # The next group comes from memory while this one is verified.
                _prefetch_record(handles, places, lengths, ahead)
                ahead += 1
            length = lengths[row]
            if at + length + OVERHEAD > end or length_at(at) != length:
                return row
            if load32(at + HEADER + length) & MARK != marks[row] or not payload_is_whole(at, length):
                return row
            at += length + OVERHEAD
        first = stop
    return -1


@inline_kernel
def _prefetch_record(handles: np.ndarray, places: np.ndarray, lengths: np.ndarray, row: int) -> None:
    mapping = handles[places[row, FILE], MAPPING]
    if mapping != 0:
        at = mapping + places[row, OFFSET]
        line, end = at & -64, at + min(lengths[row] + OVERHEAD, _PREFETCHED)
        while line < end:
            prefetch(line)
            line += 64


@inline_kernel
def _fetch_mapped(
    libc: np.ndarray,
    process: int,
    handles: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
    spans: np.ndarray,
    first: int,
    to: int,
) -> tuple[int, int]:
    """Copy a group of mapped records in one system call. Returns the next row, and the bytes copied."""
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
    if not count:
        return first, 0
    # The scattered side is the "local" one: the system pins the other's pages, span by span.
    spans[count, 0], spans[count, 1] = to, size
    return row, call(libc[SAFE_COPY], process, address_of(spans), count, address_of(spans) + 16 * count, 1, 0)


@inline_kernel
def _fetch_run(
    libc: np.ndarray, handles: np.ndarray, places: np.ndarray, lengths: np.ndarray, first: int, to: int
) -> tuple[int, int]:
    """Read a record, and those that directly follow it. Returns the next row, and the bytes read."""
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
    return row, done
