"""Mutated frames, with checksums made valid, against a plain reader.

The kernels read by address, where Numba checks no bound. So the bytes lie against a page that cannot be
read, and any read outside them kills the test.
"""

import ctypes
import mmap
import random

import numpy as np
import pytest

from feedline.formats.tfrecord.records import framing, scan
from feedline.storage import libc
from tests.formats.records.support import checksum, flipped, framed, header, payloads

POOL = [framed([payload]) for payload in payloads(40, (0, 50))]
LENGTHS = [*range(70), 1 << 31, 1 << 32, (1 << 63) - 1, 1 << 63, *range((1 << 64) - 17, 1 << 64)]


def fenced_page():
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for fence in pages[::2]:
        assert (
            libc.library().mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(fence.size), 0) == 0
        )
    return pages[1]


def mutated(rng):
    record = rng.choice(POOL)
    match rng.randrange(4):
        case 0:
            return header(rng.choice(LENGTHS)) + record[12:]
        case 1:
            return flipped(record, rng.randrange(len(record)), rng.randrange(8))
        case 2:
            return record[: rng.randrange(len(record))]
    return record[rng.randrange(len(record)) :]


def whole_records(data):
    """The offset and length of each record before the first damage."""
    at = 0
    while data[at : at + 12] == header(length := int.from_bytes(data[at : at + 8], "little")):
        end = at + 12 + length
        if end + 4 > len(data) or data[end : end + 4] != checksum(data[at + 12 : end]):
            return
        yield [at, length]
        at = end + 4


@pytest.mark.parametrize("cases", [5000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_mutated_frames_are_read_right_and_within_bounds(cases):
    rng, page, table = random.Random(0), fenced_page(), np.empty((3, 8), np.int64)
    for case in range(cases):
        data = b"".join(
            [*rng.choices(POOL, k=rng.randrange(3)), mutated(rng), *rng.choices(POOL, k=case % 2)]
        )
        view = page[: len(data)] if case % 3 == 0 else page[page.size - len(data) :]
        view[:] = np.frombuffer(data, np.uint8)
        rows, size = scan._walk(view, table, framing.LONGEST - 1, True)
        assert (table[[scan.START, scan.LENGTH], :rows].T - [12, 0]).tolist() == list(whole_records(data))
        framing.mended_length(view[size:])
        if (start := framing.find_header(view[size:])) >= 0:
            assert data[size + start :].startswith(header(framing.first_length(view[size + start :])))
