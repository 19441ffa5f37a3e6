"""The kernels that parse regular records into columns.

`scan` walks every record once. It decodes features of a fixed length straight into their columns. For the
others it notes spans, which `fill` decodes once their total size is known.
"""

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes, prefetch
from feedline.core.simd import read_int64, write_int32, write_int64
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.bits import integers_at, leading_zeros, signed, trailing_zeros
from feedline.formats.tfrecord.example.wire import BYTES, CONTEXT, FLOATS, INTS, IRREGULAR, LISTS, UNSET

# What to do with one key.
SLOT = np.dtype(
    [
        ("key", "i8"),  # Where its text starts in `keys`.
        ("key_size", "i8"),
        ("section", "i8"),
        ("kind", "i8"),  # UNSET for a feature list, whose values are its steps.
        ("width", "i8"),  # The number of values in every record, or SPANS.
        ("optional", "i8"),
        ("default", "i8"),  # The bits that stand for each value of an absent feature.
        ("out", "i8"),  # The address of its values, or of its spans.
        ("sizes", "i8"),  # For byte strings, `out` takes their starts and this address their sizes.
        ("header", "i8"),  # For a wanted scalar, SHORT_HEADER with its kind. Otherwise far from any.
        ("hash", "u8"),
        ("mark", "i8"),  # row + 1 once that row has given it a good value, or the negative for a bad one.
    ]
)
SPANS = -1  # The output is `int64[3, rows]`: the number of values, their start and their end.

# What `scan` returns beside a row, if not the number of the slot at fault or IRREGULAR.
DONE, UNKNOWN_KEY = -2, -3

_MANY = 8  # With so many keys, most entries are likely to be scalars.
_RECORDS_AHEAD = 8


@kernel
def scan(
    data: np.ndarray,
    records: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
    absent: np.ndarray,
    closed: bool,
    with_lists: bool,
) -> tuple[int, int]:
    """Parse records up to the first bad one, and return its row and its fault.

    Args:
        data: The bytes.
        records: `int64[2, rows]`, the start and size of each payload.
        keys: The text of the slots' keys.
        slots: The wanted ones, and then those that are known but passed over.
        table: Room for a hash table of the slots, filled with -1. Its size is a power of two.
        absent: `bool[wanted, rows]`, set where a default was used.
        closed: Whether a key that has no slot is a fault.
        with_lists: Whether to look into the feature lists.
    """
    wanted, rows = absent.shape
    _index(slots, table, keys)
    for row in range(rows):
        if row + _RECORDS_AHEAD < rows:  # Of a record that is mostly one string, only the two ends are read.
            ahead = address_of(data) + records[0, row + _RECORDS_AHEAD]
            prefetch(ahead)
            prefetch(ahead + 64)
            prefetch(ahead + records[1, row + _RECORDS_AHEAD] - 64)
        at, good = records[0, row], 0
        stop = at + records[1, row]
        if not 0 <= at <= stop <= data.size:
            return row, IRREGULAR
        while at < stop:
            section, at, section_end = wire.delimited(data, at, stop)
            if section != CONTEXT and section != LISTS:
                return row, IRREGULAR
            if section == LISTS and not with_lists:
                at = section_end
            while at < section_end:
                if slots.size >= _MANY and section == CONTEXT:
                    at, taken = _take_scalars(data, at, section_end, keys, slots, table, row)
                    good += taken
                    if at == section_end:
                        break
                key, key_size, kind, start, at = wire.entry(data, at, section_end, section)
                if kind == IRREGULAR:
                    return row, IRREGULAR
                number = _find(slots, table, keys, data, key, key_size, section)
                if number < 0 and closed:
                    return row, UNKNOWN_KEY
                if 0 <= number < wanted:
                    slot = slots[np.uint64(number)]
                    good -= slot.mark == row + 1  # The last entry with a key wins.
                    if (kind == slot.kind or kind == UNSET) and _take(data, start, at, slot, row, rows):
                        slot.mark, good = row + 1, good + 1
                    elif wire.count_values(data, kind, start, at) == IRREGULAR:
                        return row, IRREGULAR
                    else:
                        slot.mark = 0 if kind == UNSET else -row - 1
        if good < wanted:
            for number in range(wanted):
                mark = slots[number].mark
                if mark != row + 1:
                    if mark == -row - 1 or not slots[number].optional:
                        return row, number
                    absent[number, row] = True
                    _take_default(slots[number], row, rows)
    return rows, DONE


@inline_kernel
def _take_scalars(
    data: np.ndarray, at: int, stop: int, keys: np.ndarray, slots: np.ndarray, table: np.ndarray, row: int
) -> tuple[int, int]:
    """A quick lane for tables: take entries while they are short scalars. Returns the end and the count."""
    taken, base = 0, address_of(data)
    if stop + 256 > data.size:  # Further than a short entry can reach, so loads here need no check.
        return at, taken
    while at < stop:
        head = read_int64(base + at)
        size, key_size = head >> 8 & 0x7F, head >> 24 & 0x7F
        end, count = at + 2 + size, size - key_size - 8
        if head & 0x80FF80FF != 0x000A000A or end > stop or count < 0:
            break
        number = _find(slots, table, keys, data, at + 4, key_size, np.int64(CONTEXT))
        if number < 0:
            break
        slot, tail = slots[np.uint64(number)], read_int64(base + at + 4 + key_size)
        if tail & 0xFFFFFFFFFFFF != slot.header + count * wire.PER_BYTE or abs(slot.mark) == row + 1:
            break
        if slot.kind == INTS:
            word = np.uint64(read_int64(base + end - count))
            if trailing_zeros(~word & wire.HIGH_BITS) != 8 * count - 1:
                break
            write_int64(slot.out + 8 * row, wire.squeeze(word))
        elif slot.kind == BYTES:
            write_int64(slot.out + 8 * row, end - count)
            write_int64(slot.sizes + 8 * row, count)
        elif count == 4:
            copy_bytes(slot.out + 4 * row, base + end - 4, 4)
        else:
            break
        slot.mark, taken, at = row + 1, taken + 1, end
    return at, taken


@inline_kernel
def _index(slots: np.ndarray, table: np.ndarray, keys: np.ndarray) -> None:
    last = np.uint64(table.size - 1)
    for number in range(slots.size):
        slot = slots[number]
        slot.hash = wire.key_hash(keys, slot.key, slot.key_size, slot.section)
        place = slot.hash >> np.uint64(leading_zeros(last))
        while table[place] >= 0:
            place = (place + wire.ONE) & last
        table[place] = number


@inline_kernel
def _find(
    slots: np.ndarray, table: np.ndarray, keys: np.ndarray, data: np.ndarray, at: int, size: int, section: int
) -> int:
    """The number of the slot whose key is at `at`, or -1."""
    code, last = wire.key_hash(data, at, size, section), np.uint64(table.size - 1)
    place = code >> np.uint64(leading_zeros(last))
    while table[place] >= 0:
        slot = slots[np.uint64(table[place])]
        if slot.hash == code and _has_key(slot, keys, data, at, size, section):
            break
        place = (place + wire.ONE) & last
    return signed(table[place])


@inline_kernel
def _has_key(slot: np.record, keys: np.ndarray, data: np.ndarray, at: int, size: int, section: int) -> bool:
    if slot.key_size != size or slot.section != section:
        return False
    if size > 8:  # A shorter key is proved by its hash.
        for done in range(0, size, 8):
            if wire.key_word(data, at + done, size - done) != wire.key_word(
                keys, slot.key + done, size - done
            ):
                return False
    return True


@inline_kernel
def _take(data: np.ndarray, at: int, stop: int, slot: np.record, row: int, rows: int) -> bool:
    """Put the values in `at:stop` into the slot's row, if they fit."""
    kind, width = slot.kind, slot.width
    if width == 1 and kind == INTS:
        integers_at(slot.out, rows)[np.uint64(row)], end = wire.varint(data, at)
        return end == stop
    count = wire.count_values(data, kind, at, stop)
    if width != SPANS:
        return count == width and _read(data, kind, at, stop, slot.out, slot.sizes, row * width, width)
    spans = integers_at(slot.out, 3 * rows)
    spans[row], spans[rows + row], spans[2 * rows + row] = count, at, stop
    return count != IRREGULAR


@inline_kernel
def _take_default(slot: np.record, row: int, rows: int) -> None:
    if slot.width == SPANS:
        spans = integers_at(slot.out, 3 * rows)
        spans[row] = spans[rows + row] = spans[2 * rows + row] = 0
    for index in range(row * slot.width, (row + 1) * slot.width):
        if slot.kind == FLOATS:
            write_int32(slot.out + 4 * index, slot.default)
        else:
            integers_at(slot.out, rows * slot.width)[index] = slot.default
        if slot.kind == BYTES:
            integers_at(slot.sizes, rows * slot.width)[index] = 0


@inline_kernel
def _read(data: np.ndarray, kind: int, at: int, stop: int, out: int, sizes: int, to: int, count: int) -> bool:
    """Decode the `count` values in `at:stop` into a column, from its index `to` on."""
    if kind == INTS:
        return wire.read_ints(data, at, stop, out + 8 * to, count)
    if kind == FLOATS:
        copy_bytes(out + 4 * to, address_of(data) + at, stop - at)
    if kind == BYTES:
        for index in range(to, to + count):
            _, start, at = wire.delimited(data, at, stop)
            integers_at(out, to + count)[index], integers_at(sizes, to + count)[index] = start, at - start
    return True


@kernel
def fill(data: np.ndarray, jobs: np.ndarray) -> tuple[int, int]:
    """Decode spans, and return the span and the job of the first bad one, if any.

    A job is a kind, the address and number of its spans, and the addresses `out` and `sizes`.
    Each span's start is replaced by the index of its first value in the output.
    """
    for job in range(len(jobs)):
        kind, rows, out, sizes = jobs[job, 0], jobs[job, 2], jobs[job, 3], jobs[job, 4]
        spans, to = integers_at(jobs[job, 1], 3 * rows), np.int64(0)
        for row in range(rows):
            if not _read(data, kind, spans[rows + row], spans[2 * rows + row], out, sizes, to, spans[row]):
                return row, job
            spans[rows + row] = to
            to += spans[row]
    return 0, DONE


@kernel
def scan_steps(data: np.ndarray, lists: np.ndarray, kind: int, steps: np.ndarray) -> tuple[int, int]:
    """Turn the spans of feature lists into those of their steps. Returns the first bad row and its kind."""
    step = 0
    for row in range(lists.shape[1]):
        at, stop = lists[1, row], lists[2, row]
        for _ in range(lists[0, row]):
            _, start, at = wire.delimited(data, at, stop)
            found, start = wire.feature(data, start, at)
            count = IRREGULAR if found == IRREGULAR else wire.count_values(data, found, start, at)
            if count == IRREGULAR or (found != kind and found != UNSET):
                return row, IRREGULAR if count == IRREGULAR else found
            steps[0, step], steps[1, step], steps[2, step] = count, start, at
            step += 1
    return 0, DONE
