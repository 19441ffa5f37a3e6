"""The frame around each payload: `u64 length, u32 checksum of it, payload, u32 checksum of it`."""

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn
from feedline.core.kernel import brief_kernel, inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes, read_only
from feedline.core.simd import read_int64, read_uint32, write_int32, write_int64
from feedline.formats.tfrecord.records.crc import crc, crc_of_word, masked

HEADER = 12
OVERHEAD = 16
LONGEST = 1 << 62  # Stands for any length from here up, so that sums cannot overflow.


def frame(payloads: RaggedColumn) -> np.ndarray:
    """The bytes of a TFRecord file that holds these rows of `uint8[?]`."""
    spans = np.array([payloads.starts, payloads.sizes], np.int64)
    out = buffers.empty(int(spans[1].sum()) + OVERHEAD * payloads.rows, np.uint8)
    _frame(out, read_only(payloads.values.view(np.uint8)), spans)
    return out


@kernel
def _frame(out: np.ndarray, values: np.ndarray, spans: np.ndarray) -> None:
    at = address_of(out)
    for row in range(spans.shape[1]):
        start, length = spans[0, row], spans[1, row]
        if length < 0 or (length > 0 and (start < 0 or start + length > values.size)):
            raise IndexError("a payload lies outside its array")
    for row in range(spans.shape[1]):
        payload, length = address_of(values) + spans[0, row], spans[1, row]
        write_int64(at, length)
        write_int32(at + 8, masked(crc_of_word(length)))
        copy_bytes(at + HEADER, payload, length)
        write_int32(at + HEADER + length, masked(crc(payload, length)))
        at += length + OVERHEAD


@inline_kernel
def length_at(at: int) -> int:
    """The length in the header at an address, or -1 if it fails its checksum."""
    length = read_int64(at)
    if masked(crc_of_word(length)) != read_uint32(at + 8):
        return -1
    return length if 0 <= length < LONGEST else LONGEST


@inline_kernel
def payload_is_whole(at: int, length: int) -> bool:
    """Whether the payload of the frame at an address matches its checksum."""
    return masked(crc(at + HEADER, length)) == read_uint32(at + HEADER + length)


@kernel
def is_whole(data: np.ndarray) -> bool:
    """Whether `data` is just one frame, with both its checksums right."""
    length = data.size - OVERHEAD
    return (
        length >= 0 and length_at(address_of(data)) == length and payload_is_whole(address_of(data), length)
    )


@brief_kernel
def first_length(data: np.ndarray) -> int:
    """The length in the header that `data` starts with, or -1 if it starts with none."""
    return length_at(address_of(data)) if data.size >= HEADER else -1


@brief_kernel
def mended_length(data: np.ndarray) -> int:
    """The length in a header that is one flipped bit away from whole, or -1."""
    if data.size >= HEADER:
        length, stored = read_int64(address_of(data)), read_uint32(address_of(data) + 8)
        wrong = masked(crc_of_word(length)) ^ stored
        if wrong & (wrong - 1) == 0:
            return length if 0 <= length < LONGEST else -1
        for bit in range(64):
            mended = length ^ (1 << bit)
            if masked(crc_of_word(mended)) == stored and 0 <= mended < LONGEST:
                return mended
    return -1


@kernel
def find_header(data: np.ndarray) -> int:
    """Where the first header in `data` starts, or -1."""
    for start in range(data.size - HEADER + 1):
        # Random bytes pass the checksum once in 4 GB, but then hardly ever spell a length under 1 TB.
        if 0 <= length_at(address_of(data) + start) < 1 << 40:
            return start
    return -1
