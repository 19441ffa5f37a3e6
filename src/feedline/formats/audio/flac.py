"""FLAC (RFC 9639) in one kernel, which is faster than libsndfile and never takes the GIL.

It declines whatever is damaged or unusual, and libsndfile then has its turn. A position counts bits.
"""

import functools
from typing import Any

import numpy as np

from feedline.core.errors import DataError
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of
from feedline.core.simd import Lanes, load, read_byte, routine

_HISTORY = 32  # The most samples that one is predicted from.
_FIXED = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
_DEPTHS = (0, 8, 12, -1, 16, 20, 24, 32)
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10


def decode(data: bytes, samples: int, channels: int) -> np.ndarray | None:
    """`float32[samples, channels]`, or None if the file is declined."""
    largest, depth = int.from_bytes(data[10:12]), (int.from_bytes(data[20:22]) >> 4 & 31) + 1
    if depth not in (8, 16, 24):
        return None
    out, block = np.empty((samples, channels), np.float32), np.zeros((channels, _HISTORY + largest), np.int64)
    padded = np.frombuffer(data + bytes(8), np.uint8)
    stop = _frames(
        out, padded, after_metadata(data), depth, block, np.empty(_HISTORY, np.int64), _crc_tables()
    )
    if stop >= 0 and data.startswith((b"\xff\xf8", b"\xff\xf9", b"fLaC"), stop):
        raise DataError(f"the sound is damaged, or is several files joined: more follows at byte {stop:,}.")
    return out if stop >= 0 else None


def after_metadata(data: bytes) -> int:
    """Where the first frame starts, which is past the end if the file ends before that."""
    at, is_last = 4, False
    while not is_last and at < len(data):
        is_last, at = data[at] > 127, at + 4 + int.from_bytes(data[at + 1 : at + 4])
    return at if is_last else len(data) + 1


@functools.cache
def _crc_tables() -> np.ndarray:
    """Row `n` has the CRC-16 of each byte followed by `n` zeros."""
    crcs, tables = np.arange(256) << 8, []
    for _ in range(64):
        crcs = (crcs << 1 ^ (crcs >> 15) * 0x8005) & 0xFFFF
        tables.append(crcs)
    return np.array(tables[7::8], np.uint16)


@routine
def _peek(data: Lanes, position: Lanes) -> Lanes:
    """The next 57 bits or more, from the highest bit down."""
    return load(data + (position >> 3), "int64").byteswap() << (position & 7)


@routine
def _top(word: Lanes, count: Lanes) -> Lanes:
    """The highest bits, of which there may be none."""
    return word.astype("uint64") >> 1 >> (count * -1 + 63)


@routine
def _leading_zeros(word: Lanes) -> Lanes:
    from llvmlite import ir

    return word.call("ctlz.i64", word.value, ir.IntType(1)(0))


def _prediction(order: int, sample: Lanes, weights: Lanes) -> Lanes:
    terms = [load(sample - 8 * (1 + n), "int64") * load(weights + 8 * n, "int64") for n in range(order)]
    return sum(reversed(terms[:-1]), terms[-1])  # The newest sample is the last to be ready.


_from_8, _from_12, _from_32 = (routine(_prediction, order) for order in (8, 12, _HISTORY))


@routine
def _crc_step(crc: Lanes, address: Lanes, tables: Lanes) -> Lanes:
    """Eight bytes more."""
    from llvmlite import ir

    word = crc.builder.xor(load(address, "int64").byteswap().value, (crc << 48).value)
    result = ir.IntType(16)(0)
    for n in range(8):
        byte = Lanes(crc.builder, word, "int64") >> 8 * n & 255
        result = crc.builder.xor(result, load(tables + 512 * n + byte * 2, "uint16").value)
    return Lanes(crc.builder, result, "uint16")


@inline_kernel
def _signed(data: int, position: int, end: int, count: int) -> int:
    return _peek(data, min(position, end)) >> (64 - count) if count else 0


@inline_kernel
def _header(data: int, at: int, end: int, depth: int) -> Any:
    """A frame's samples (0 if it is no frame), its channels' code, and the position after the header."""
    word = _peek(data, min(at, end))
    size_code, rate_code, layout, depth_code = (
        word >> 44 & 15,
        word >> 40 & 15,
        word >> 36 & 15,
        word >> 33 & 7,
    )
    at += 32 + 8 * max(1, _leading_zeros(~(word << 32)))  # The frame's number is written as UTF-8 is.
    if size_code == 6 or size_code == 7:
        size = _top(_peek(data, min(at, end)), 8 * (size_code - 5)) + 1
        at += 8 * (size_code - 5)
    else:
        size = 1 << size_code if size_code > 7 else 144 << size_code if size_code > 1 else 192 * size_code
    is_frame = _top(word, 15) == 0x7FFC and (depth_code == 0 or _DEPTHS[depth_code] == depth)
    return size * is_frame, layout, at + 8 * (1 + (rate_code >= 12) + (rate_code >= 13))


@inline_kernel
def _residuals(
    data: int, at: int, end: int, out: np.ndarray, size: int, order: int, weights: int, shift: int
) -> int:
    """Fills `out` after its first `order` samples, and gives a position as `_channel` does."""
    word = _peek(data, min(at, end))
    width, parts = 4 + _top(word, 2), word >> 58 & 15
    if width > 5 or size >> parts << parts != size or size >> parts < order:
        return end + 1
    at, first = at + 6, order
    for part in range(1 << parts):
        word = _peek(data, min(at, end))
        rice, plain_bits = _top(word, width), _top(word << width, 5)
        is_plain, stop = rice == (1 << width) - 1, (part + 1) * (size >> parts)
        at += width + 5 * is_plain
        for index in range(_HISTORY + first, _HISTORY + stop):
            if at > end:
                return at
            if is_plain:
                residual = _signed(data, at, end, plain_bits)
                at += plain_bits
            else:
                word, high = _peek(data, at), 0
                while _top(word, 24) == 0:  # A run of zeros so long that the rest may lie beyond the word.
                    at, high = at + 24, high + 24
                    if at > end:
                        return at
                    word = _peek(data, at)
                zeros = _leading_zeros(word)
                folded = (high + zeros) << rice | _top(word << zeros << 1, rice)
                residual = (folded >> 1) ^ -(folded & 1)
                at += zeros + (1 + rice)
            sample = address_of(out) + 8 * index
            if order <= 8:
                predicted = _from_8(sample, weights)
            else:
                predicted = _from_12(sample, weights) if order <= 12 else _from_32(sample, weights)
            out[np.uint64(index)] = residual + (predicted >> shift)
        first = stop
    return at


@inline_kernel
def _channel(
    data: int, at: int, end: int, out: np.ndarray, size: int, depth: int, weights: np.ndarray
) -> int:
    """One subframe. Gives the position that follows, which is past `end` on a fault."""
    word = _peek(data, min(at, end))
    kind, wasted = _top(word, 7), _leading_zeros(word << 8) + 1 if word >> 56 & 1 else 0
    at, depth = at + 8 + wasted, depth - wasted
    stored = size if kind < 2 else kind - 8 if kind < 32 else kind - 31
    if depth < 1 or stored > size or not (kind < 2 or 8 <= kind <= 12 or 32 <= kind < 64):
        return end + 1
    for index in range(stored):  # A constant is stored once.
        out[_HISTORY + index] = _signed(data, at + index * depth * (kind != 0), end, depth)
    at += depth * (stored if kind else 1)
    if kind >= 8:
        word = _peek(data, min(at, end))
        precision, shift = _top(word, 4) + 1, word << 4 >> 59 if kind >= 32 else 0
        for index in range(_HISTORY):
            weights[index] = 0
        for index in range(stored):
            fitted = _signed(data, at + 9 + index * precision, end, precision)
            weights[index] = fitted if kind >= 32 else _FIXED[stored, index]
        at += 9 + stored * precision if kind >= 32 else 0
        at = (
            _residuals(data, at, end, out, size, stored, address_of(weights), shift)
            if shift >= 0
            else end + 1
        )
    for index in range(_HISTORY, _HISTORY + size if wasted else 0):
        out[index] <<= wasted
    return at


@kernel
def _frames(
    out: np.ndarray, padded: np.ndarray, start: int, depth: int, block: np.ndarray, weights: np.ndarray,
    tables: np.ndarray,
) -> int:  # fmt: skip
    """Gives the byte after the last frame that `out` has room for, or -1."""
    data, end, done = address_of(padded), 8 * (len(padded) - 8), 0
    channels, scale = out.shape[1], np.float32(1 / (1 << depth - 1))
    while done < len(out):
        size, layout, at = _header(data, 8 * start, end, depth)
        if size > len(out) - done:  # The header counts too few, and libsndfile would stop there.
            break
        fits = 0 < size <= block.shape[1] - _HISTORY
        if not fits or layout > _MID_SIDE or channels != (layout + 1 if layout < _LEFT_SIDE else 2):
            return -1
        side = -1 if layout < _LEFT_SIDE else 0 if layout == _SIDE_RIGHT else 1
        for channel in range(channels):
            at = _channel(data, at, end, block[channel], size, depth + (channel == side), weights)
        stop, crc = (at + 7 >> 3) + 2, 0
        if 8 * stop > end or _top(_peek(data, at), -at & 7):  # The last byte is padded with zeros.
            return -1
        for at in range(start, stop - 7, 8):
            crc = _crc_step(crc, data + at, address_of(tables))
        for at in range(stop - (stop - start) % 8, stop):
            crc = (crc << 8 & 0xFFFF) ^ int(tables[0, crc >> 8 ^ read_byte(data + at)])
        if crc:
            return -1
        for index in range(_HISTORY, _HISTORY + size if side >= 0 else 0):
            first, second = block[0, index], block[1, index]
            if layout == _MID_SIDE:
                first += (second + 1) >> 1
            block[0, index] = first + second if layout == _SIDE_RIGHT else first
            block[1, index] = second if layout == _SIDE_RIGHT else first - second
        for channel in range(channels):
            source, target, bits = block[channel, _HISTORY:], out[done:, channel], 0
            for index in range(size):
                target[index] = np.float32(np.int32(source[index])) * scale
            for index in range(size):  # Apart, so that it runs on vectors.
                bits |= source[index] + (1 << depth - 1)
            if bits >> depth:  # A sample is out of range.
                return -1
        start, done = stop, done + size
    return start
