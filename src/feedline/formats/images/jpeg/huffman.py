"""Entropy decoding, which is most of the time that a JPEG takes.

Each look-up has to wait for the one before it to say how many bits it used, so the way to go faster is to
need fewer. A table maps the next `WINDOW` bits to a *step* of several symbols: leading ones whose values lie
in the window too, and a last one whose code does. A step is packed in 32 bits:

    bits  0-7    how many bits it uses
    bits  8-15   how far it advances through the block's coefficients
    bits 16-30   a mask for the bits of the last symbol's value

A second table holds the next eight coefficients as the leading symbols leave them, ready to be stored.
"""

from feedline.core.kernel import inline_kernel
from feedline.core.simd import (
    Lanes,
    load,
    read_byte,
    read_int32,
    routine,
    store,
    write_byte,
    write_int16,
    write_int32,
    write_int64,
)

WINDOW = 10
_SIZE = 1 << WINDOW

# The parts of a table, by their offsets in bytes.
_STEPS = 0
_LEADING = _STEPS + 4 * _SIZE
_SINGLES = _LEADING + 8 * _SIZE  # Steps of one symbol, for where a longer step would run into the next block.
_LIMITS = _SINGLES + 4 * _SIZE  # For each length, the first 16 bits that are too high to be a code of it.
_FIRSTS = _LIMITS + 4 * 32  # For each length, what to add to a code to get its rank.
_RANKED = _FIRSTS + 4 * 32  # The step of each symbol, in the order of the codes.
TABLE_BYTES = _RANKED + 4 * 256

BLOCK_BYTES = 512  # Room for a block's coefficients with a step past its end. Its bits take less, too.
_OVERRUN = 64  # Set in the index after a step that went past the last coefficient.
_END_OF_BLOCK = 128 + 1  # An advance that ends the block, and like any symbol needs a coefficient to be left.
_UNKNOWN = _OVERRUN << 8  # The step of a code that is longer than the window, or is no code at all.


@inline_kernel
def build_table(counts: int, is_ac: bool, table: int) -> bool:
    """Fill `table` from a file's 16 counts of codes and the symbols after them. False if they are no code."""
    code = rank = filled = 0
    for length in range(1, 17):
        write_int32(table + _FIRSTS + 4 * length, rank - code)
        for _ in range(read_byte(counts + length - 1)):
            symbol = read_byte(counts + 16 + rank)
            run, size = symbol >> 4, symbol & 15
            if code + 1 >= 1 << length or (run != 0 and not is_ac):
                return False
            advance = run + 1 if size != 0 or run == 15 else _END_OF_BLOCK
            step = (length + size) | advance << 8 | ((1 << size) - 1) << 16
            write_int32(table + _RANKED + 4 * rank, step)
            code, rank = code + 1, rank + 1
            while length <= WINDOW and filled < code << (WINDOW - length):
                write_int32(table + _SINGLES + 4 * filled, step)
                filled += 1
        write_int32(table + _LIMITS + 4 * length, code << (16 - length))
        code <<= 1
    for window in range(filled, _SIZE):
        write_int32(table + _SINGLES + 4 * window, _UNKNOWN)
    for window in range(_SIZE * is_ac):
        _join_steps(table, window)
    return True


@inline_kernel
def _join_steps(table: int, window: int) -> None:
    """Take as many symbols into the window's step as will go."""
    step, leading = read_int32(table + _SINGLES + 4 * window), 0
    while step & 255 < WINDOW and step >> 8 & 255 <= 8 and step >> 16 <= 127:
        used, advance = step & 255, step >> 8 & 255
        last = read_int32(table + _SINGLES + 4 * ((window << used) & (_SIZE - 1)))
        if last == _UNKNOWN or ((last >> 16) + 1) << WINDOW < 1 << (used + (last & 255)):
            break  # The next code does not end within the window.
        leading |= (_last_value(window << (64 - WINDOW), step) & 255) << (8 * advance - 8)
        step = last + (step & 0xFFFF)
    write_int32(table + _STEPS + 4 * window, step)
    write_int64(table + _LEADING + 8 * window, leading)


@inline_kernel
def read_block(stream: int, at: int, dc: int, ac: int, block: int, keep: bool) -> tuple[int, int, bool]:
    """Walk the block at bit `at`. If `keep`, write its coefficients, in the file's order, over zeros.

    Returns:
        The bit after it, the change in its first coefficient (left to the caller), and whether it is damaged.
    """
    bits = _bits_at(stream, at)
    step = _single_step(dc, bits)
    if step == _UNKNOWN:
        return at, 0, True
    change, index = _last_value(bits, step), 0
    while index < 63:
        # The window comes from the bits already at hand, so that the look-up does not wait for the load.
        window = ((bits << (step & 63)) >> (64 - WINDOW)) & (_SIZE - 1)
        at += step & 255
        bits = _bits_at(stream, at)
        step = read_int32(ac + _STEPS + 4 * window)
        if (index + (step >> 8 & 255)) & _OVERRUN:
            step = _single_step(ac, bits)
        elif keep:
            _store_leading(block + 2 * index + 2, ac + _LEADING + 8 * window)
        index += step >> 8 & 255
        if keep:
            write_int16(block + 2 * index, _last_value(bits, step))
    return at + (step & 255), change, index & _OVERRUN != 0


@inline_kernel
def _single_step(table: int, bits: int) -> int:
    step = read_int32(table + _SINGLES + 4 * ((bits >> (64 - WINDOW)) & (_SIZE - 1)))
    if step != _UNKNOWN:
        return step
    code, length = bits >> 48 & 0xFFFF, WINDOW + 1
    while length <= 16 and code >= read_int32(table + _LIMITS + 4 * length):
        length += 1
    if length > 16:
        return _UNKNOWN
    rank = (code >> (16 - length)) + read_int32(table + _FIRSTS + 4 * length)
    return read_int32(table + _RANKED + 4 * rank)


@routine
def _store_leading(target: Lanes, leading: Lanes) -> None:
    store(target, load(leading, "int8", 8).astype("int16"))


@routine
def _last_value(bits: Lanes, step: Lanes) -> Lanes:
    """The value of a step's last symbol. It is negative if its first bit is 0."""
    mask = step >> 16
    value = (bits >> (step * -1 & 63)) & mask
    return value - (((value + value - mask) >> 63) & mask)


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
        write_byte(stream + size, byte)
        at, size = at + 1 + (byte == 0xFF), size + 1
    return size, 0, end


@routine
def _copy_up_to_ff(source: Lanes, target: Lanes) -> Lanes:
    chunk = load(source, "uint8", 64)
    store(target, chunk)
    return chunk.find(0xFF)
