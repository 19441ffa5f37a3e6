"""FarmHash's Fingerprint64, by Geoff Pike: the hash behind TensorFlow's `to_hash_bucket_fast`.

Its values are fixed for ever, as trained embeddings depend on them. All arithmetic is modulo 2**64.
"""

from typing import Any, TypeAlias

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.simd import read_byte, read_int64, read_uint32

Word: TypeAlias = Any  # A uint64. Every operand is made one, as Numba does not keep mixed signs unsigned.
U = np.uint64
K0, K1, K2 = U(0xC3A5C85C97CB3127), U(0xB492B66FBE98F273), U(0x9AE16A3B2F90404F)


@inline_kernel
def fingerprint(at: int, length: int) -> Word:
    """The hash of `length` bytes at an address."""
    factor, end = K2 + U(2 * length), at + length
    if length > 16:
        bits = _long(at, length) if length > 64 else _medium(at, length)
    elif length >= 8:
        first, last = _word(at) + K2, _word(end - 8)
        bits = _join(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)
    elif length >= 4:
        bits = _join(U(length + (read_uint32(at) << 3)), U(read_uint32(end - 4)), factor)
    elif length:
        front, back = read_byte(at) + (read_byte(at + length // 2) << 8), length + (read_byte(end - 1) << 2)
        bits = _smear(U(front) * K2 ^ U(back) * K0) * K2
    else:
        bits = K2
    return bits


@kernel
def _medium(at: int, length: int) -> Word:
    """From 17 to 64 bytes."""
    factor, end = K2 + U(2 * length), at + length
    a, b = _word(at) * (K1 if length <= 32 else K2), _word(at + 8)
    c, d = _word(end - 8) * factor, _word(end - 16) * K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _join(y, a + _rotate(b + K2, 18) + c, factor)
    if length <= 32:
        return z
    e, f = _word(at + 16) * factor, _word(at + 24)
    g, h = (y + _word(end - 32)) * factor, (z + _word(end - 24)) * factor
    return _join(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


@kernel
def _long(at: int, length: int) -> Word:
    """Blocks of 64 bytes. The last is the string's last 64, and is stirred with other factors."""
    x, y = U(81) * K2 + _word(at), U(81) * K1 + U(113)
    z = _smear(y * K2 + U(113)) * K2
    v0 = v1 = w0 = w1 = U(0)
    factor, boost = K1, U(1)
    for offset in range(0, length, 64):
        block = at + min(offset, length - 64)
        if offset + 64 >= length:
            factor, boost = K1 + U(2) * (z & U(0xFF)), U(9)
            w0 += U((length - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + _word(block + 8), 37) * factor ^ w1 * boost
        y = _rotate(y + v1 + _word(block + 48), 42) * factor + v0 * boost + _word(block + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(block, v1 * factor, x + w0)
        w0, w1 = _absorb(block + 32, z + w1, y + _word(block + 16))
        x, z = z, x
    return _join(_join(v0, w0, factor) + _smear(y) * K0 + z, _join(v1, w1, factor) + x, factor)


@inline_kernel
def _absorb(at: int, a: Word, b: Word) -> tuple[Word, Word]:
    """Two words of state, after 32 more bytes."""
    start, last = a + _word(at), _word(at + 24)
    total = start + _word(at + 8) + _word(at + 16)
    return total + last, _rotate(b + start + last, 21) + _rotate(total, 44) + start


@inline_kernel
def _join(u: Word, v: Word, factor: Word) -> Word:
    return _smear((v ^ _smear((u ^ v) * factor)) * factor) * factor


@inline_kernel
def _smear(bits: Word) -> Word:
    return bits ^ bits >> U(47)


@inline_kernel
def _rotate(bits: Word, by: int) -> Word:
    return bits >> U(by) | bits << U(64 - by)


@inline_kernel
def _word(at: int) -> Word:
    return U(read_int64(at))
