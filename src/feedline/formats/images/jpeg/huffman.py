"""Entropy decoding, which is most of the time that a JPEG takes.

Each look-up has to wait for the one before it to say how many bits it used, so the way to go faster is to
need fewer. A table maps the next `WINDOW` bits to a *step* of up to three symbols: two leading ones whose
values lie in the window too, and a last one whose code does. A step is packed in 64 bits:

    bits  0-7    how many bits it uses
    bits  8-15   how far it advances through the block's coefficients
    bits 16-23   how far its leading symbols advance, and  24-31  the value of the later of them
    bits 32-39   how far the earlier one advances, and     40-47  its value
    bits 48-62   a mask for the bits of the last symbol's value

An absent leading symbol writes a zero to the next coefficient, which does no harm.
"""

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.simd import Lanes, load, read_byte, read_int64, routine, store, write_int16, write_int64

WINDOW = 10
_SIZE = 1 << WINDOW

# The parts of a table, by their offsets in bytes.
_STEPS = 0
_SINGLES = _STEPS + 8 * _SIZE  # Steps of one symbol, for where a longer step might run into the next block.
_LIMITS = _SINGLES + 8 * _SIZE  # For each length, the first 16 bits that are too high to be a code of it.
_FIRSTS = _LIMITS + 8 * 18  # For each length, what to add to a code to get its rank.
_RANKED = _FIRSTS + 8 * 18  # The step of each symbol, in the order of the codes.
TABLE_BYTES = _RANKED + 8 * 260

BLOCK_BYTES = 512  # More than a block can use of the stream, with what is read ahead.
_END_OF_BLOCK = 128  # An advance that ends the block. Ending between 64 and 127 is an error.
_NO_LEADS = 1 << 16 | 1 << 32
_INVALID = 64 << 8 | _NO_LEADS
_LONG = 64 << 16  # The code is longer than the window. It leads too far for any block.

# Where each coefficient goes, in bytes. Those past the end land in a spare place.
ZIGZAG = sorted(range(64), key=lambda at: (at // 8 + at % 8, at // 8 if (at // 8 + at % 8) % 2 else at % 8))
_PLACES = np.array([2 * at for at in ZIGZAG] + [128] * 192, np.uint8)


@kernel
def build_table(counts: int, is_ac: bool, table: int) -> bool:
    """Fill `table` from a file's 16 counts of codes and the symbols after them. False if they make no code."""
    code = rank = filled = 0
    for length in range(1, 17):
        write_int64(table + _FIRSTS + 8 * length, rank - code)
        for _ in range(read_byte(counts + length - 1)):
            symbol = read_byte(counts + 16 + rank)
            run, size = symbol >> 4, symbol & 15
            if code + 1 >= 1 << length or (run and not is_ac):
                return False
            advance = run + 1 if size or run == 15 else _END_OF_BLOCK
            step = length + size | advance << 8 | _NO_LEADS | (1 << size) - 1 << 48
            write_int64(table + _RANKED + 8 * rank, step)
            code, rank = code + 1, rank + 1
            while length <= WINDOW and filled < code << WINDOW - length:
                write_int64(table + _SINGLES + 8 * filled, step)
                filled += 1
        write_int64(table + _LIMITS + 8 * length, code << 16 - length)
        code <<= 1
    for window in range(filled, _SIZE):
        write_int64(table + _SINGLES + 8 * window, _LONG)
    for window in range(_SIZE if is_ac else 0):
        write_int64(table + _STEPS + 8 * window, _longest_step(table, window))
    return True


@inline_kernel
def _longest_step(table: int, window: int) -> int:
    bits = window << 64 - WINDOW
    step = read_int64(table + _SINGLES + 8 * window)
    for _ in range(2):
        used, advance, mask = step & 63, step >> 8 & 255, step >> 48
        if step == _LONG or used >= WINDOW or advance >= _END_OF_BLOCK or mask > 127:
            break
        last = read_int64(table + _SINGLES + 8 * (window << used & _SIZE - 1))
        if last == _LONG or last >> 48 < (1 << max(used + (last & 63) - WINDOW, 0)) - 1:
            break  # The next code does not end within the window.
        leading = (step & 0xFFFF0000) << 16 | (_last_value(bits, step) & 255) << 24 | advance << 16
        step = last - _NO_LEADS + (step & 0xFFFF) | leading
    return step


@inline_kernel
def read_block(stream: int, at: int, dc: int, ac: int, block: int) -> tuple[int, int, bool]:
    """Decode the block at bit `at` into `block`, which is zeros, or step over it if `block` is 0.

    Returns:
        The bit after it, the change in its first coefficient (left to the caller), and whether it is damaged.
    """
    bits = _bits_at(stream, at)
    step = _single_step(dc, bits)
    if step == _INVALID:
        return at, 0, True
    change, index = _last_value(bits, step), 0
    while index < 63:
        # The window comes from the bits already at hand, so that the look-up does not wait for the load.
        window = bits << (step & 63) >> 64 - WINDOW & _SIZE - 1
        at += step & 255
        bits = _bits_at(stream, at)
        step = read_int64(ac + _STEPS + 8 * window)
        if index + (step >> 16 & 255) >= 63:
            step = _single_step(ac, bits)
        if block:
            write_int16(block + _PLACES[index + (step >> 32 & 255)], step << 16 >> 56)
            write_int16(block + _PLACES[index + (step >> 16 & 255)], step << 32 >> 56)
            write_int16(block + _PLACES[index + (step >> 8 & 255)], _last_value(bits, step))
        index += step >> 8 & 255
    return at + (step & 255), change, index & 64 != 0


@inline_kernel
def _single_step(table: int, bits: int) -> int:
    step = read_int64(table + _SINGLES + 8 * (bits >> 64 - WINDOW & _SIZE - 1))
    if step != _LONG:
        return step
    code = bits >> 48 & 0xFFFF
    for length in range(WINDOW + 1, 17):
        if code < read_int64(table + _LIMITS + 8 * length):
            rank = (code >> 16 - length) + read_int64(table + _FIRSTS + 8 * length)
            return read_int64(table + _RANKED + 8 * rank)
    return _INVALID


@routine
def _last_value(bits: Lanes, step: Lanes) -> Lanes:
    """The value of a step's last symbol. It is negative if its first bit is 0."""
    mask = step >> 48
    value = bits >> (step * -1 & 63) & mask
    return value - (value + value - mask >> 63 & mask)


@routine
def _bits_at(stream: Lanes, at: Lanes) -> Lanes:
    """At least 57 bits of the stream, the first of them highest."""
    return load(stream + (at >> 3), "int64").byteswap() << (at & 7)


@inline_kernel
def unstuff(at: int, end: int, stream: int) -> tuple[int, int, int]:
    """Copy coded data up to the next marker, without the zero that follows each 0xFF in it.

    Returns:
        How many bytes `stream` then holds, the marker (0 if the file ends first), and the address after it.
    """
    size = 0
    while at + 2 <= end:
        if at + 66 <= end:
            plain = _copy_up_to_ff(at, stream + size)
            at, size = at + plain, size + plain
            if plain == 64:
                continue
        byte, following = read_byte(at), read_byte(at + 1)
        if byte == 0xFF and following:
            while following == 0xFF and at + 3 <= end:  # Padding.
                at += 1
                following = read_byte(at + 1)
            return size, following, at + 2
        write_int16(stream + size, byte * 0x101)
        at, size = at + 1 + (byte == 0xFF), size + 1
    return size, 0, end


@routine
def _copy_up_to_ff(source: Lanes, target: Lanes) -> Lanes:
    chunk = load(source, "uint8", 64)
    store(target, chunk)
    return chunk.find(0xFF)
