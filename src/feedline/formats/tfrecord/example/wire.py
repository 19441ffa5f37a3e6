"""Reading the protobuf wire format inside kernels. Positions are indices into `data`, a `uint8` array."""

import numpy as np

from feedline.core.kernel import inline_kernel
from feedline.core.memory import address_of, prefetch
from feedline.core.simd import AHEAD
from feedline.formats.tfrecord.example.bits import (
    BLOCK,
    LANES,
    count_ones,
    eight_varints,
    integers_at,
    signed,
    trailing_zeros,
    varint_ends_at,
    word_at,
)

# The tags of the length-delimited fields 1 to 3. A feature's kind is the tag of its list.
FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A
CONTEXT, LISTS = FIRST, SECOND  # The sections of a record. An Example has only the first.
UNSET, BYTES, FLOATS, INTS = 0, FIRST, SECOND, THIRD
IRREGULAR = -1  # In place of a tag, a kind or a count.
NOWHERE = 1 << 60  # The end of something malformed: past any bound that it is checked against.

KIND_NAMES = {BYTES: "bytes", FLOATS: "float32", INTS: "int64"}

# The six bytes from the end of a short entry's key to its values, less the kind, and how they grow with them.
SHORT_HEADER, PER_BYTE = 0x000A02000412, 0x010001000100

ONE = np.uint64(1)
HIGH_BITS = np.uint64(0x8080808080808080)


def kind_of(dtype: np.dtype) -> int:
    """The kind of list that holds values of `dtype`."""
    return BYTES if dtype.kind == "O" else INTS if dtype.kind in "biu" else FLOATS


@inline_kernel
def squeeze(word: np.uint64) -> int:
    """The varint that `word` starts with, or its first 56 bits."""
    ends = ~word & HIGH_BITS
    word &= (ends ^ (ends - ONE)) & ~HIGH_BITS
    word -= (word & np.uint64(0x7F007F007F007F00)) >> ONE
    word = (word & np.uint64(0x00003FFF00003FFF)) | ((word & np.uint64(0x3FFF00003FFF0000)) >> np.uint64(2))
    return signed((word & np.uint64(0x0FFFFFFF)) | (word >> np.uint64(32) << np.uint64(28)))


@inline_kernel
def varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """The value at `at`, and where it ends."""
    word = word_at(data, at)
    if ~word & HIGH_BITS:
        return squeeze(word), at + 1 + (trailing_zeros(~word & HIGH_BITS) >> 3)
    rest = word_at(data, at + 8)
    more = trailing_zeros(~rest & HIGH_BITS) >> 3
    return squeeze(word) | squeeze(rest) << 56, at + 9 + more if more < 2 else NOWHERE


@inline_kernel
def delimited(data: np.ndarray, at: int, stop: int) -> tuple[int, int, int]:
    """The one-byte tag at `at`, and the start and end of the content that its length delimits."""
    word = word_at(data, at)
    start, size = at + 2, signed(word) >> 8 & 0xFF
    if size >= 0x80:
        word_ends = trailing_zeros(~word >> np.uint64(8) & np.uint64(0x8080808080))
        start, size = start + (word_ends >> 3), squeeze(word >> np.uint64(8)) if word_ends < 64 else NOWHERE
    return signed(word) & 0xFF if start + size <= stop else IRREGULAR, start, start + size


@inline_kernel
def field(data: np.ndarray, at: int, stop: int) -> tuple[int, int, int]:
    """The tag, start and end of a field of any wire type. A group, which is obsolete, counts as one field."""
    first, depth = -1, 0
    while True:
        tag, start = varint(data, at)
        if start > min(stop, at + 5) or not 8 <= tag < 1 << 32 or tag & 7 > 5:
            return IRREGULAR, stop, stop
        first, wire_type = tag if first < 0 else first, tag & 7
        value, after = varint(data, start)
        if wire_type == 2:
            start, at = after, after + value if after <= start + 5 else NOWHERE
        elif wire_type == 3 or wire_type == 4:
            at, depth = start, depth + (1 if wire_type == 3 else -1)
        else:
            at = after if wire_type == 0 else start + (8 if wire_type == 1 else 4)
        if at > stop or depth < 0 or (depth == 0 and wire_type == 4 and tag != first + 1):
            return IRREGULAR, stop, stop
        if depth == 0:
            return first, start, at


@inline_kernel
def feature(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """The kind of the Feature in `at:stop`, and where its values start. They run to `stop`."""
    if at == stop:
        return UNSET, stop
    kind, at, end = delimited(data, at, stop)
    if end != stop or kind not in (BYTES, FLOATS, INTS):
        return IRREGULAR, stop
    if kind == BYTES or at == stop:
        return kind, at
    tag, at, end = delimited(data, at, stop)
    return kind if tag == FIRST and end == stop else IRREGULAR, at


@inline_kernel
def entry(data: np.ndarray, at: int, stop: int, section: int) -> tuple[int, int, int, int, int]:
    """The start and size of an entry's key, then the kind, start and end of its values.

    The values of a feature list are its steps, and its kind is left UNSET.
    """
    head = signed(word_at(data, at))
    size, key_size = head >> 8 & 0x7F, head >> 24 & 0x7F
    if head & 0x80FF80FF == 0x000A000A and section == CONTEXT:
        # In a short entry each length is one byte, so a single comparison checks all the rest.
        tail, count = signed(word_at(data, at + 4 + key_size)), size - key_size - 8
        kind, end = tail >> 16 & 0xFF, at + 2 + size
        if count >= 0 and tail & 0xFFFFFF00FFFF == SHORT_HEADER + count * PER_BYTE and end <= stop:
            # A list of byte strings starts at the header of its first one.
            start = end - count - 2 * (kind == BYTES)
            return at + 4, key_size, kind if kind in (BYTES, FLOATS, INTS) else IRREGULAR, start, end
    tag, at, end = delimited(data, at, stop)
    key_tag, key, key_end = delimited(data, at, end)
    value_tag, at, value_end = delimited(data, key_end, end)
    if tag != FIRST or key_tag != FIRST or value_tag != SECOND or value_end != end:
        return key, 0, IRREGULAR, stop, stop
    kind, at = feature(data, at, end) if section == CONTEXT else (UNSET, at)
    return key, key_end - key, kind, at, end


@inline_kernel
def key_word(data: np.ndarray, at: int, size: int) -> np.uint64:
    """The first `size` bytes at `at`, or 8 if there are more."""
    word = word_at(data, at)
    return word if size >= 8 else word & ((ONE << np.uint64(8 * size)) - ONE)


@inline_kernel
def key_hash(data: np.ndarray, at: int, size: int, section: int) -> np.uint64:
    """A hash of a key. No two keys of one size up to 8 bytes share it, within a section."""
    mixer = np.uint64(0x9E3779B97F4A7C15)
    state = (np.uint64(size << 8 | section) * mixer ^ key_word(data, at, size)) * mixer
    while size > 8:
        at, size = at + 8, size - 8
        state = (state ^ (state >> np.uint64(29)) ^ key_word(data, at, size)) * mixer
    return state


@inline_kernel
def count_values(data: np.ndarray, kind: int, at: int, stop: int) -> int:
    """How many values, or steps of a feature list, lie in `at:stop`."""
    if kind == FLOATS:
        return IRREGULAR if (stop - at) & 3 else (stop - at) >> 2
    count = 0
    if kind == INTS:
        if at < stop and word_at(data, stop - 1) & np.uint64(0x80):
            return IRREGULAR
        while at < stop:
            count += count_ones(varint_ends_at(data, at) << np.uint64(max(at + BLOCK - stop, 0)))
            prefetch(address_of(data) + at + AHEAD)
            at += BLOCK
    while at < stop:
        tag, _, at = delimited(data, at, stop)
        if tag != FIRST:
            return IRREGULAR
        count += 1
    return count


@inline_kernel
def read_ints(data: np.ndarray, at: int, stop: int, address: int, count: int) -> bool:
    """Decode the `count` varints in `at:stop` to an address, which has room for `LANES` more."""
    done, all_short = 0, True
    while all_short and done < count and at + 3 * BLOCK <= data.size:
        ends = varint_ends_at(data, at)
        prefetch(address_of(data) + at + AHEAD)
        for _ in range(2):  # A mask is slow to come, and most hold enough for a second round.
            size, all_short = eight_varints(address_of(data) + at, address + 8 * done, ends)
            prefetch(address + 8 * done + AHEAD)
            if not all_short:  # Negative numbers and hashes take 9 or 10 bytes.
                break
            at, done, ends = at + size, done + LANES, ends >> ONE >> np.uint64(size - 1)
            if done >= count or count_ones(ends) < LANES:
                break
    out = integers_at(address, count)
    for index in range(done, count):
        out[index], at = varint(data, at)
        if at > stop:
            return False
    return True
