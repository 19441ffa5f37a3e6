"""From columns to the payloads of Examples."""

from collections.abc import Collection, Mapping

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn, entries
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.formats.example import wire
from feedline.formats.example.bits import integers_at, leading_zeros, put_word
from feedline.formats.example.wire import BYTES, FIRST, FLOATS, INTS, SECOND, UNSET

_JOB = np.dtype(
    [
        (name, "i8")
        for name in ("key", "key_size", "kind", "sparse", "counts", "left", "values", "starts", "sizes")
    ]
)
_HEADER = 11  # The most that a tag and a length take.


def encode(lists: Mapping[str, RaggedColumn | None], rows: int, sparse: Collection[str] = ()) -> RaggedColumn:
    """An Example for each row.

    Args:
        lists: By key, rows of int64, float32 or byte strings that lie back to back. None has no kind.
        rows: How many there are.
        sparse: The keys to leave out of the records in which they are empty.
    """
    jobs, held = [], []  # The kernel is given addresses, so their arrays are held until it is done.
    size = 8 + rows * _HEADER
    for name, column in lists.items():
        key = np.frombuffer(name.encode(), np.uint8)
        if column is None:
            kind, total, arrays = UNSET, 0, [np.zeros(rows, np.int64)]
        elif column.items is None:
            kind, total, arrays = (
                wire.kind_of(column.values.dtype),
                column.values.size,
                [column.sizes, column.values],
            )
            size += total * (4 if kind == FLOATS else 10)
        else:
            strings = entries(column).ragged()
            kind, total, arrays = (
                BYTES,
                strings.rows,
                [column.sizes, strings.values, strings.starts, strings.sizes],
            )
            size += total * _HEADER + int(strings.sizes.sum())
        held += [key, *(arrays := [np.ascontiguousarray(array) for array in arrays])]
        counts, values, starts, sizes, *_ = [array.ctypes.data for array in arrays] + [0, 0, 0]
        jobs.append((key.ctypes.data, key.size, kind, name in sparse, counts, total, values, starts, sizes))
        size += rows * (key.size + 5 * _HEADER)
    out, records = buffers.empty(size, np.uint8), np.empty((2, rows), np.int64)
    _encode(np.array(jobs, _JOB), out, records)
    return RaggedColumn(out, records[1][:, None], records[0])


@kernel
def _encode(jobs: np.ndarray, out: np.ndarray, records: np.ndarray) -> None:
    """Fill `out` from its end, so that each length is known by the time it is written."""
    rows, at = records.shape[1], address_of(out) + out.size
    for row in range(rows - 1, -1, -1):
        record_end = at
        for number in range(jobs.size - 1, -1, -1):
            job, end = jobs[number], at
            count = integers_at(job.counts, rows)[row]
            if job.sparse and not count:
                continue
            at = _values(job, job.left - count, at)
            job.left -= count
            if job.kind != BYTES and count:
                at = _header(np.int64(FIRST), at, end)
            if job.kind != UNSET:
                at = _header(job.kind, at, end)
            key_end = _header(np.int64(SECOND), at, end)
            copy_bytes(key_end - job.key_size, job.key, job.key_size)
            at = _header(np.int64(FIRST), key_end - job.key_size, key_end)
            at = _header(np.int64(FIRST), at, end)
        at = _header(np.int64(FIRST), at, record_end)
        records[0, row], records[1, row] = at - address_of(out), record_end - at


# Each of these writes what ends at the address `at`, and returns where it starts.


@inline_kernel
def _values(job: np.record, first: int, at: int) -> int:
    if job.kind == FLOATS:
        size = 4 * (job.left - first)
        copy_bytes(at - size, job.values + 4 * first, size)
        return at - size
    for index in range(job.left - 1, first - 1, -1):
        if job.kind == INTS:
            at = _varint(integers_at(job.values, job.left)[index], at)
        else:
            size = integers_at(job.sizes, job.left)[index]
            copy_bytes(at - size, job.values + integers_at(job.starts, job.left)[index], size)
            at = _header(np.int64(FIRST), at - size, at)
    return at


@inline_kernel
def _header(tag: int, at: int, end: int) -> int:
    at = _varint(end - at, at)
    put_word(at - 8, np.uint64(tag << 56))
    return at - 1


@inline_kernel
def _varint(value: int, at: int) -> int:
    """It stores whole words, and so also changes up to 7 of the bytes before it, which are yet to be written."""
    bits, last = np.uint64(value), np.uint64(0x80) << np.uint64(56)
    size = (70 - leading_zeros(bits | wire.ONE)) // 7
    if size > 8:
        top = bits >> np.uint64(56)
        put_word(at - 8, top << np.uint64(56) if size == 9 else (top | np.uint64(0x100)) << np.uint64(48))
        at, size, last = at - (size - 8), 8, np.uint64(0)
    word = (bits & np.uint64(0x0FFFFFFF)) | (bits << np.uint64(4) & np.uint64(0x0FFFFFFF00000000))
    word = (word & np.uint64(0x00003FFF00003FFF)) | (word << np.uint64(2) & np.uint64(0x3FFF00003FFF0000))
    word += word & np.uint64(0x3F803F803F803F80)
    put_word(at - 8, ((word | wire.HIGH_BITS) << np.uint64(64 - 8 * size)) ^ last)
    return at - size
