"""CRC32C, eight bytes a step: by the CPU's own instruction where it has one, and by tables elsewhere."""

from typing import Any

import numpy as np

from feedline.core.kernel import cpu_features, inline_kernel, intrinsic
from feedline.core.memory import prefetch
from feedline.core.simd import read_byte, read_int64

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
_FOLLOWING = 4096
_LANE = 256  # A step takes three cycles but one can start in each, so long data runs as three lanes.


def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    byte = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        byte = (byte >> 1) ^ (byte & 1) * np.uint32(_POLYNOMIAL)
    followed = [byte]  # What a byte adds to the state when 0, 1, 2... bytes follow it.
    while len(followed) < _LANE:
        followed.append((followed[-1] >> 8) ^ byte[followed[-1] & 255])
    rewound = [_ONES]  # The states that 0, 1, 2... zero bytes turn into the initial one.
    for _ in range(8):
        state = rewound[-1]
        for _ in range(8):
            state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
        rewound.append(state)
    return np.array(followed[7::-1]), np.array(followed[:-5:-1]), np.array(rewound[:0:-1], np.uint32)


_WORD_TABLE, _LANE_TABLE, _PADDED_START = _tables()


def instruction() -> str | None:
    """LLVM's name for the instruction that kernels use, or None if they use the tables."""
    if {"sse4.2", "crc32"} <= cpu_features():
        return "llvm.x86.sse42.crc32.64.64"
    return "llvm.aarch64.crc32cx" if "crc" in cpu_features() else None


def emit_step(builder: Any, name: str, state: Any, word: Any) -> Any:
    """One use of the instruction, on 64-bit values. ARM's takes and gives the state as 32 bits."""
    from llvmlite import ir
    from numba.core import cgutils

    width = ir.IntType(32 if "aarch64" in name else 64)
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(width, [width, word.type]), name
    )
    return builder.zext(builder.call(function, [builder.trunc(state, width), word]), word.type)


def _step_by_table(state: int, word: int) -> int:
    word ^= state
    state = 0
    for byte in range(8):
        state ^= _WORD_TABLE[byte, (word >> 8 * byte) & 255]
    return state


@intrinsic
def _step(typing: Any, state: Any, word: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if name := instruction():
            return emit_step(builder, name, *args)
        return context.compile_internal(builder, _step_by_table, signature, args)

    return types.int64(types.int64, types.int64), generate


@inline_kernel
def _skip_lane(state: int) -> int:
    """The state after a lane of zeros."""
    moved = 0
    for byte in range(4):
        moved ^= _LANE_TABLE[byte, (state >> 8 * byte) & 255]
    return moved


@inline_kernel
def crc(at: int, size: int) -> int:
    """The CRC32C of `size` bytes at an address."""
    return crc_fetching(at, size, at)


@inline_kernel
def crc_fetching(at: int, size: int, upcoming: int) -> int:
    """The same. Memory would idle meanwhile, so long data fetches what follows it, and `upcoming`."""
    distance = upcoming - at
    end, odd = at + size, size & 7
    # The odd bytes come first, behind zeros that fill their word: records of mixed lengths cost no branch.
    word = 0
    if size >= 8:
        word = read_int64(at)
    else:
        for byte in range(size):
            word |= read_byte(at + byte) << 8 * byte
    state = _step(_PADDED_START[odd], word << 8 << 56 - 8 * odd)
    at += odd
    while end - at >= 3 * _LANE:
        first = second = third = 0
        for line in range(_LANE // 64):
            for lane in range(3):
                prefetch(at + 64 * (3 * line + lane) + distance)
                prefetch(at + 64 * (3 * line + lane) + _FOLLOWING)
            for step in range(8):
                first = _step(first, read_int64(at + 64 * line + 8 * step))
                second = _step(second, read_int64(at + 64 * line + 8 * step + _LANE))
                third = _step(third, read_int64(at + 64 * line + 8 * step + 2 * _LANE))
        state = _skip_lane(_skip_lane(_skip_lane(state) ^ first) ^ second) ^ third
        at += 3 * _LANE
    while at < end:
        state = _step(state, read_int64(at))
        at += 8
    return state ^ _ONES


@inline_kernel
def crc_of_word(word: int) -> int:
    return _step(_ONES, word) ^ _ONES


@inline_kernel
def masked(checksum: int) -> int:
    """A checksum as TFRecord stores it."""
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & _ONES
