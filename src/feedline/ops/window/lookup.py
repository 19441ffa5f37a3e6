"""Turning a run of bytes into wider values through a table, many at a time."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from feedline.core.kernel import cpu_features
from feedline.core.simd import (
    Lanes,
    fetch,
    interleave,
    join,
    load,
    routine,
    shuffle,
    store,
    store_ahead,
    stream,
)
from feedline.ops.window.loops import WIDTHS, first_match, load_value, repeat

Write: TypeAlias = Callable[[Lanes, Lanes], None]

FILL_ENTRY = 256
_PLANES = 320  # Counted in entries: where a channel's planes start, on a cache line.
_GROUP = 64  # Pixels at a time.


class Table(NamedTuple):
    """What each byte becomes."""

    entries: np.ndarray  # [channels, 257]. The last entry is the fill value.
    axis: int | None = None  # The axis of the result that picks the channel, if there are several.

    def laid_out(self) -> np.ndarray:
        """Each channel's entries, then the same in planes: all first bytes, all second bytes, and so on."""
        channels, width = len(self.entries), self.entries.itemsize
        size = channels * (_PLANES + FILL_ENTRY) * width
        memory = np.zeros(size + 64, np.uint8)
        layout = memory[-memory.ctypes.data % 64 :][:size].reshape(channels, -1)
        raw = np.ascontiguousarray(self.entries).view(np.uint8)
        layout[:, : raw.shape[1]] = raw
        layout[:, _PLANES * width :] = raw.reshape(channels, -1, width)[:, :FILL_ENTRY].mT.reshape(
            channels, -1
        )
        return layout

    def fill_byte(self) -> np.ndarray:
        """The bytes that become the fill value in every channel. There may be none."""
        raw = np.ascontiguousarray(self.entries[..., None]).view(np.uint8)
        return (raw[:, :FILL_ENTRY] == raw[:, FILL_ENTRY:]).all(axis=(0, 2)).nonzero()[0].astype(np.uint8)


@routine
def translate(
    target: Lanes, source: Lanes, values: Lanes, channels: Lanes, width: Lanes, table: Lanes, stride: Lanes,
    bypass: Lanes, upcoming: Lanes,
) -> None:  # fmt: skip
    """Look up `values` bytes, whose channels alternate. They may lie at the very end of the target.

    With `bypass`, the target starts on a cache line, and may be written past the caches. As many
    bytes at `upcoming` are fetched meanwhile.
    """
    # AMD's cores write fastest past the caches, and Intel's through them. Only AMD's have SSE4a.
    streamed = [(4, 1, 1), (4, 3, 1)] if "sse4a" in cpu_features() else []
    groups = _quotient(values, channels * _GROUP)

    def one_by_one(size: int, done: Lanes) -> None:
        def copy(pixel: Lanes, channel: Lanes) -> None:
            index = done + pixel * channels + channel
            entry = table + channel * stride + load(source + index, "uint8").astype("int64") * size
            store(target + index * size, load_value(entry, size))

        with first_match(target) as case, case((values - done, ">", 0)):
            pixels = _quotient(values - done, channels)
            repeat(pixels, lambda pixel: repeat(channels, functools.partial(copy, pixel)))

    def write(size: int, past: int, to: Lanes, lanes: Lanes) -> None:
        (stream if past else store_ahead)(to, lanes)
        fetch(upcoming + ((to - target) >> (size.bit_length() - 1)))

    with first_match(target) as case:
        for size, count, past in (*streamed, (4, 1, 0), (4, 3, 0), (2, 1, 0), (2, 3, 0), (1, 1, 0)):
            with case((width, "==", size), (channels, "==", count), (groups, ">", 0), (bypass, ">=", past)):
                tables = [table + stride * channel for channel in range(count)]
                _best_loop(size)(target, source, groups, tables, size, functools.partial(write, size, past))
                one_by_one(size, groups * (count * _GROUP))
        for size in WIDTHS:
            with case((width, "==", size)):
                one_by_one(size, values * 0)


def _best_loop(width: int) -> Callable[..., None]:
    if "avx512vbmi" in cpu_features():
        return _permuting_bytes
    return _permuting_words if width == 4 and "avx512f" in cpu_features() else _gathering


def _gathering(
    target: Lanes, source: Lanes, groups: Lanes, tables: list[Lanes], width: int, write: Write
) -> None:
    """Entries are loaded one by one, but stored as vectors: small stores would wait on the cache."""
    channels, dtype, lanes = len(tables), f"int{8 * width}", 8

    def step(index: Lanes) -> None:
        first = index * (lanes * channels)
        for start in range(0, lanes * channels, lanes):
            picked = [
                load(source + first + at, "uint8").astype("int64") for at in range(start, start + lanes)
            ]
            found = [
                load(tables[at % channels] + byte * width, dtype, 1) for at, byte in enumerate(picked, start)
            ]
            write(target + (first + start) * width, join(found))

    repeat(groups * (_GROUP // lanes), step)


def _permuting_words(
    target: Lanes, source: Lanes, groups: Lanes, tables: list[Lanes], width: int, write: Write
) -> None:
    """With AVX-512, one instruction looks up 16 values among 32 entries. Their high bits choose a result."""
    channels, lanes = len(tables), 16

    def entries(table: Lanes) -> list[Lanes]:
        return [load(table + 64 * line, "int32", lanes) for line in range(256 // lanes)]

    kept = entries(tables[0]) if channels == 1 else None  # One channel's entries fit in registers.

    def step(index: Lanes) -> None:
        first = index * (lanes * channels)
        raw = load(source + first, "uint8", lanes * channels).astype("int32")
        found = [
            _permuted(raw[range(channel, lanes * channels, channels)], kept or entries(table), "d")
            for channel, table in enumerate(tables)
        ]
        write(target + first * width, interleave(found))

    repeat(groups * (_GROUP // lanes), step)


def _permuting_bytes(
    target: Lanes, source: Lanes, groups: Lanes, tables: list[Lanes], width: int, write: Write
) -> None:
    """With AVX-512 VBMI, two instructions look up 64 bytes in a plane."""
    channels = len(tables)
    order = np.arange(_GROUP).reshape(width, 4, -1).swapaxes(0, 1).ravel()  # Undone by `_unpacked`.

    def planes(table: Lanes) -> list[list[Lanes]]:
        starts = [table + (_PLANES * width + plane * FILL_ENTRY) for plane in range(width)]
        return [[load(start + quarter, "uint8", 64) for quarter in range(0, 256, 64)] for start in starts]

    kept = planes(tables[0]) if channels == 1 else None  # One channel's planes fit in registers.

    def step(index: Lanes) -> None:
        first = index * (_GROUP * channels)
        raw, found = load(source + first, "uint8", _GROUP * channels), []
        for channel, table in enumerate(tables):
            picked = raw[order * channels + channel]
            found.append(_unpacked([_permuted(picked, plane, "qi") for plane in kept or planes(table)]))
        for at, parts in enumerate(zip(*found, strict=True)):
            write(target + first * width + at * channels * 64, interleave(parts))

    repeat(groups, step)


def _permuted(picked: Lanes, table: list[Lanes], lane: str) -> Lanes:
    """The `picked` entries of a table that lies in several vectors. `lane` is LLVM's name for their size."""
    builder = picked.builder
    assert picked.count
    if len(table) == 2:
        return picked.call(f"x86.avx512.vpermi2var.{lane}.512", table[0].value, picked.value, table[1].value)
    half = len(table) // 2
    low, high = _permuted(picked, table[:half], lane), _permuted(picked, table[half:], lane)
    is_high = builder.icmp_unsigned("!=", (picked & half * picked.count).value, picked.value.type(None))
    return Lanes(builder, builder.select(is_high, high.value, low.value), picked.dtype)


def _unpacked(parts: list[Lanes]) -> list[Lanes]:
    """Byte planes joined into values, by the shuffles that CPUs do fastest: those within 16 bytes."""
    if len(parts) == 1:
        return parts
    half = len(parts) // 2
    dtype, count = f"int{8 * half}", 16 // half
    joined = []
    for low, high in zip(_unpacked(parts[:half]), _unpacked(parts[half:]), strict=True):
        for start in (0, count // 2):
            lanes = [at + start + n for at in range(0, 4 * count, count) for n in range(count // 2)]
            pairs = [lane + side * 4 * count for lane in lanes for side in (0, 1)]
            joined.append(shuffle(low.view(dtype), high.view(dtype), pairs).view(f"int{16 * half}"))
    return joined


def _quotient(a: Lanes, b: Lanes) -> Lanes:
    return Lanes(a.builder, a.builder.udiv(a.value, b.value), a.dtype)
