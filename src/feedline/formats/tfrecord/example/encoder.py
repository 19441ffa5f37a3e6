"""From columns to the payloads of Examples."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn, entries
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.core.simd import write_byte, write_int64
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.bits import integers_at, leading_zeros
from feedline.formats.tfrecord.example.wire import BYTES, CONTEXT, FIRST, FLOATS, INTS, LISTS, SECOND, UNSET

_JOB = np.dtype(
    [
        ("key", "i8"),  # An address, as are `steps`, `counts`, `values`, `starts` and `sizes`.
        ("key_size", "i8"),
        ("section", "i8"),
        ("kind", "i8"),
        ("sparse", "i8"),
        ("counts_left", "i8"),  # How many of the counts and values are yet to be written.
        ("values_left", "i8"),
        ("steps", "i8"),
        ("counts", "i8"),
        ("values", "i8"),
        ("starts", "i8"),  # For byte strings: where each lies in `values`.
        ("sizes", "i8"),
    ]
)
_HEADER = 11  # The most that a tag and a length take.


class Entry(NamedTuple):
    """What many records hold under one key."""

    values: RaggedColumn | None  # Rows of int64, float32 or bytes, back to back. None is empty, of no kind.
    steps: np.ndarray | None = None  # For a feature list, how many of those rows each record has.
    sparse: bool = False  # Whether to leave the key out where it is empty.


def encode(contents: Mapping[str, Entry], rows: int) -> RaggedColumn:
    """An Example for each row, or a SequenceExample if there are feature lists."""
    jobs, held = [], []  # The kernel is given addresses, so their arrays are held until it is done.
    size = 8 + rows * 2 * _HEADER
    for name, (column, steps, sparse) in sorted(contents.items(), key=lambda item: item[1].steps is not None):
        key, counts = (
            np.frombuffer(name.encode(), np.uint8),
            np.zeros(rows, np.int64) if column is None else column.sizes,
        )
        kind, total, arrays = UNSET, int(counts.sum()), [counts] * 3
        if column is not None and column.items is None:
            kind, arrays[0] = wire.kind_of(column.values.dtype), column.values
            size += total * (4 if kind == FLOATS else 10)
        elif column is not None:
            strings = entries(column).ragged()
            kind, arrays = BYTES, [strings.values, strings.starts, strings.sizes]
            size += total * _HEADER + int(strings.sizes.sum())
        size += rows * (key.size + 3 * _HEADER) + counts.size * 3 * _HEADER
        held.append(
            [
                np.ascontiguousarray(each)
                for each in (key, counts if steps is None else steps, counts, *arrays)
            ]
        )
        key_address, *addresses = (array.ctypes.data for array in held[-1])
        section = CONTEXT if steps is None else LISTS
        jobs.append((key_address, key.size, section, kind, sparse, counts.size, total, *addresses))
    out, records = buffers.empty(size, np.uint8), np.empty((2, rows), np.int64)
    _encode(np.array(jobs, _JOB), out, records)
    return RaggedColumn(out, records[1][:, None], records[0])


@kernel
def _encode(jobs: np.ndarray, out: np.ndarray, records: np.ndarray) -> None:
    """Fill `out` from its end, so that each length is known by the time it is written."""
    rows, at = records.shape[1], address_of(out) + out.size
    for row in range(rows - 1, -1, -1):
        record_end = section_end = at
        for number in range(jobs.size - 1, -1, -1):
            job = jobs[number]
            length = integers_at(job.steps, rows)[row]
            if length or not job.sparse:
                at = _entry(job, length, at)
            elif job.section == CONTEXT:
                job.counts_left -= 1
            if number == 0 or jobs[number - 1].section != job.section:
                at = section_end = _header(job.section, at, section_end)
        records[0, row], records[1, row] = at - address_of(out), record_end - at


# Each of these writes what ends at the address `at`, and returns where it starts.


@inline_kernel
def _entry(job: np.record, steps: int, at: int) -> int:
    end = at
    for _ in range(steps if job.section == LISTS else 1):
        step_end, at = at, _feature(job, at)
        if job.section == LISTS:
            at = _header(np.int64(FIRST), at, step_end)
    key_end = _header(np.int64(SECOND), at, end)
    copy_bytes(key_end - job.key_size, job.key, job.key_size)
    at = _header(np.int64(FIRST), key_end - job.key_size, key_end)
    return _header(np.int64(FIRST), at, end)


@inline_kernel
def _feature(job: np.record, at: int) -> int:
    end, stop = at, job.values_left
    first = stop - integers_at(job.counts, job.counts_left)[job.counts_left - 1]
    job.counts_left, job.values_left = job.counts_left - 1, first
    if job.kind == FLOATS:
        at -= 4 * (stop - first)
        copy_bytes(at, job.values + 4 * first, end - at)
    elif job.kind == INTS:
        for index in range(stop - 1, first - 1, -1):
            at = _varint(integers_at(job.values, stop)[np.uint64(index)], at)
    else:
        for index in range(stop - 1, first - 1, -1):
            size = integers_at(job.sizes, stop)[index]
            copy_bytes(at - size, job.values + integers_at(job.starts, stop)[index], size)
            at = _header(np.int64(FIRST), at - size, at)
    if job.kind != BYTES and at < end:
        at = _header(np.int64(FIRST), at, end)
    return at if job.kind == UNSET else _header(job.kind, at, end)


@inline_kernel
def _header(tag: int, at: int, end: int) -> int:
    at = _varint(end - at, at)
    write_byte(at - 1, tag)
    return at - 1


@inline_kernel
def _varint(value: int, at: int) -> int:
    """It stores whole words, and so changes up to 7 bytes before it, which are yet to be written."""
    bits, last = np.uint64(value), np.uint64(0x80) << np.uint64(56)
    size = (70 - leading_zeros(bits | wire.ONE)) // 7
    if size > 8:
        top = bits >> np.uint64(56)
        write_int64(at - 8, top << np.uint64(56) if size == 9 else (top | np.uint64(0x100)) << np.uint64(48))
        at, size, last = at - (size - 8), 8, np.uint64(0)
    word = (bits & np.uint64(0x0FFFFFFF)) | (bits << np.uint64(4) & np.uint64(0x0FFFFFFF00000000))
    word = (word & np.uint64(0x00003FFF00003FFF)) | (word << np.uint64(2) & np.uint64(0x3FFF00003FFF0000))
    word += word & np.uint64(0x3F803F803F803F80)
    write_int64(at - 8, ((word | wire.HIGH_BITS) << np.uint64(64 - 8 * size)) ^ last)
    return at - size
