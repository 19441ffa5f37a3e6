"""The kernels that write and read pages. A page has a few rows of every stream, and one checksum.

So a row costs one read however many leaves it has. A long run lies apart from its page, with a checksum of
its own, and is read only if its leaf is wanted.
"""

import os

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import copy_bytes
from feedline.core.simd import (
    read_byte,
    read_int32,
    read_int64,
    read_uint32,
    write_byte,
    write_int32,
    write_int64,
)
from feedline.formats.tfrecord.records.crc import crc
from feedline.storage.libc import CLOSE, OPEN, PREAD
from feedline.storage.machine import call

# The columns of a table of streams. To write, it has the rows' EDGES. To read, it has the ROOM at ADDRESS
# and the count USED; a stream with no ADDRESS is passed over, and a last row stands for scratch space.
SIZE, PACKS, COUNT, ADDRESS, EDGES, USED = range(6)
ROOM = EDGES
# Those of a table of blocks. START and PAGES are offsets: of its long runs, and of the pages that follow.
ROWS, PAGE_ROWS, START, PAGES, SALT, FIRST_ROW, FIRST_PAGE, PIECE = range(8)
DESCRIPTOR, PATH = range(2)  # Those of a table of pieces.

LONG = 4096  # Bytes.
MOST_PAGE_ROWS = 256  # So that the rows' ends are never a long run.
SLACK = 16  # Bytes that every buffer has to spare, as numbers are read and written eight bytes at a time.
_RAW = 64  # The width of a run that is not packed.
_WIDEST = 56
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC


@kernel
def write_block(streams: np.ndarray, block: np.ndarray, runs: int, pages: int, ends: np.ndarray) -> int:
    """Fill the memory at `runs` and at `pages`, and each page's end. Returns the size of the long runs."""
    at, apart = pages, runs
    for page in range(len(ends)):
        first, start = page * block[PAGE_ROWS], at
        stop = min(first + block[PAGE_ROWS], block[ROWS])
        for stream in streams:
            edges, size = stream[EDGES], stream[SIZE]
            before = read_int64(edges + 8 * first)
            count = read_int64(edges + 8 * stop) - before
            if stream[COUNT] < 0:  # Where each row ends. The last is the count, so it is the largest.
                width = _width(count)
                write_byte(at, width)
                at = _pack(at + 1, edges + 8 * first + 8, 8, stop - first, before, width)
            values, base, width = stream[ADDRESS] + before * size, 0, _RAW
            if stream[PACKS]:
                base, width = _range(values, size, count)
                write_byte(at, width)
                at = _write_varint(at + 1, base)
            length = _length(count, size, width)
            if length <= LONG:
                at = _pack(at, values, size, count, base, width)
            else:
                _pack(apart, values, size, count, base, width)
                write_int32(at, crc(apart, length))
                at, apart = _write_varint(at + 4, apart - runs), apart + length
        write_int32(at, crc(start, at - start) ^ block[SALT] + page)
        at += 4
        ends[page] = at - pages
    return apart - runs


@kernel
def read_rows(
    libc: np.ndarray,
    pieces: np.ndarray,
    blocks: np.ndarray,
    ends: np.ndarray,
    streams: np.ndarray,
    rows: np.ndarray,
    in_block: np.ndarray,
    buffer: int,
) -> tuple[int, int, int]:
    """Append the rows to each stream that has the room. Returns the piece, offset and size of a bad read."""
    row, piece, held, file, offset, size, good = 0, -1, -1, -1, 0, 0, True
    while good and row < len(rows):
        block = blocks[in_block[row]]
        if block[PIECE] != piece:
            if piece >= 0 and file != pieces[piece, DESCRIPTOR]:
                call(libc[CLOSE], file, 0, 0, 0, 0, 0)
            piece = block[PIECE]
            file = pieces[piece, DESCRIPTOR]
            if file < 0:
                file = call(libc[OPEN], pieces[piece, PATH], _READ_ONLY, 0, 0, 0, 0) << 32 >> 32  # An int.
        page, first = divmod(rows[row] - block[FIRST_ROW], block[PAGE_ROWS])
        count, stop = min(block[PAGE_ROWS], block[ROWS] - page * block[PAGE_ROWS]), first + 1
        row += 1
        while stop < count and row < len(rows) and rows[row] == rows[row - 1] + 1:
            row, stop = row + 1, stop + 1
        number = block[FIRST_PAGE] + page
        if number != held:
            before = ends[number - 1] if page else 0
            held, offset, size = number, block[PAGES] + before, ends[number] - before
            good = size >= 4 and _read(libc[PREAD], file, buffer, size, offset)
            good = good and (crc(buffer, size - 4) ^ block[SALT] + page) & 0xFFFFFFFF == read_uint32(
                buffer + size - 4
            )
        good = good and _unpack_page(libc[PREAD], file, block, streams, buffer, size - 4, count, first, stop)
    if piece >= 0 and file != pieces[piece, DESCRIPTOR]:
        call(libc[CLOSE], file, 0, 0, 0, 0, 0)
    return -1 if good else piece, offset, size


@inline_kernel
def _unpack_page(
    pread: int,
    file: int,
    block: np.ndarray,
    streams: np.ndarray,
    at: int,
    page_size: int,
    rows: int,
    first: int,
    stop: int,
) -> bool:
    """Append those of the page's `rows`. Returns whether all is as it was written."""
    end, scratch = at + page_size, streams[-1]
    for stream in streams[:-1]:
        size, low, high, count = (
            stream[SIZE],
            stream[COUNT] * first,
            stream[COUNT] * stop,
            stream[COUNT] * rows,
        )
        if stream[COUNT] < 0:
            width = read_byte(at)
            own, at = at + 1, at + 1 + _length(rows, 8, width)
            if width > _WIDEST or at > end:
                return False
            low = _bits(own, first - 1, width) if first else 0
            high, count = _bits(own, stop - 1, width), _bits(own, rows - 1, width)
        base, width = 0, _RAW
        if stream[PACKS]:
            width = read_byte(at)
            base, at = _read_varint(at + 1)
        if at > end or _WIDEST < width != _RAW or not 0 <= low <= high <= count:
            return False
        to = stream[ADDRESS] + stream[USED] * size
        stream[USED] += high - low
        is_wanted = stream[ADDRESS] != 0 and high > low and stream[USED] <= stream[ROOM]
        length = _length(count, size, width)
        if length <= LONG:
            run, at = at, at + length
        else:
            checksum = read_uint32(at)
            offset, at = _read_varint(at + 4)
            run = to if width == _RAW and high - low == count else scratch[ADDRESS]
            if is_wanted and run != to:
                scratch[USED] = max(scratch[USED], length)
                is_wanted = length <= scratch[ROOM]
            if is_wanted and not (
                _read(pread, file, run, length, block[START] + offset) and crc(run, length) == checksum
            ):
                return False
        if at > end:
            return False
        if is_wanted and width < _RAW:
            for each in range(low, high):
                write_int64(to + (each - low) * size, base + _bits(run, each, width))
        elif is_wanted and run != to:
            copy_bytes(to, run + low * size, (high - low) * size)
    return True


@inline_kernel
def _read(pread: int, file: int, to: int, size: int, offset: int) -> bool:
    done, count = 0, 1
    while done < size and count > 0:
        count = call(pread, file, to + done, size - done, offset + done, 0, 0)
        done += max(count, 0)
    return done == size


@inline_kernel
def _range(at: int, size: int, count: int) -> tuple[int, int]:
    """The smallest of the integers, and the bits that the others take above it."""
    low = high = _integer(at, size) if count else 0
    for each in range(count):
        value = _integer(at + each * size, size)
        low, high = min(low, value), max(high, value)
    width = _width(high - low)
    return (low, width) if width <= _WIDEST and width < 8 * size else (0, _RAW)


@inline_kernel
def _pack(to: int, at: int, size: int, count: int, base: int, width: int) -> int:
    """Write a run, and give its end."""
    if width == _RAW:
        copy_bytes(to, at, count * size)
        return to + count * size
    word = bits = 0
    for each in range(count):
        word |= _integer(at + each * size, size) - base << bits
        write_int64(to, word)
        bits += width
        to, word, bits = to + (bits >> 3), word >> (bits & 56), bits & 7
    return to + (bits > 0)


@inline_kernel
def _bits(run: int, number: int, width: int) -> int:
    bit = number * width
    return read_int64(run + (bit >> 3)) >> (bit & 7) & (1 << width) - 1


@inline_kernel
def _integer(at: int, size: int) -> int:
    """It is taken as signed whatever its dtype, which gives the same bytes back."""
    if size == 2:
        return (read_byte(at) | read_byte(at + 1) << 8) << 48 >> 48
    return read_int32(at) if size == 4 else read_int64(at)


@inline_kernel
def _length(count: int, size: int, width: int) -> int:
    return count * size if width == _RAW else count * width + 7 >> 3


@inline_kernel
def _width(span: int) -> int:
    width = 0
    while width < _RAW and span >> width:  # One that has overflowed is negative, and takes them all.
        width += 1
    return width


@inline_kernel
def _write_varint(at: int, value: int) -> int:
    """Signed LEB128."""
    while not -64 <= value < 64:
        write_byte(at, value | 128)
        at, value = at + 1, value >> 7
    write_byte(at, value & 127)
    return at + 1


@inline_kernel
def _read_varint(at: int) -> tuple[int, int]:
    value = shift = 0
    while read_byte(at) > 127 and shift < 63:
        at, value, shift = at + 1, value | (read_byte(at) & 127) << shift, shift + 7
    return value | read_byte(at) << 57 >> 57 << shift, at + 1
