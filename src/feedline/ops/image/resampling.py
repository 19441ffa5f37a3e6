"""The kernel that resizes an image: each new pixel is a weighted sum down, and then across.

Four new rows are made at a time. The pass down leaves them interleaved, value by value, so that in the pass
across one vector holds a pixel of all four: up to four channels of each.
"""

import math
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.kernel import Kernel, inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.core.simd import Lanes, accumulate, interleave, load, routine, store, write_int64

METHODS = ("nearest", "bilinear", "bicubic", "area")
_NEAREST, _BILINEAR, _BICUBIC, _AREA = range(4)

# The fields of a job. Its frames lie one after another, in the source as in the target.
SOURCE, ROW_BYTES, FRAME_BYTES, FRAMES, HEIGHT, WIDTH, CHANNELS, TARGET, NEW_HEIGHT, NEW_WIDTH = range(10)
FIELDS = 10

_ROWS = 4
_LANES = 32


def workspace(jobs: np.ndarray) -> np.ndarray:
    """Memory enough for any one of `jobs`: the taps of both axes, the strip between the passes, and lines."""
    most = jobs.max(axis=0).tolist()
    taps = 4 * (most[HEIGHT] + most[WIDTH]) + 12 * (most[NEW_HEIGHT] + most[NEW_WIDTH])
    strip_and_lines = _ROWS * ((2 * most[WIDTH] + most[NEW_WIDTH] + 1) * most[CHANNELS] + 16)
    return buffers.empty(taps + strip_and_lines + 16, np.float32)


@kernel
def resize_all(jobs: np.ndarray, method: int, antialias: bool, floats: bool, work: np.ndarray) -> None:
    for row in range(len(jobs)):
        resize_one(jobs[row], method, antialias, floats, work)


@kernel
def resize_one(job: np.ndarray, method: int, antialias: bool, floats: bool, work: np.ndarray) -> None:
    """Do one job, on float32 values or on uint8."""
    base, channels, new_width = address_of(work), job[CHANNELS], job[NEW_WIDTH]
    down_size, _ = _weigh(job[HEIGHT], job[NEW_HEIGHT], method, antialias, work, 0)
    across_size, widest = _weigh(job[WIDTH], new_width, method, antialias, work, down_size * job[NEW_HEIGHT])
    across = base + 4 * down_size * job[NEW_HEIGHT]
    strip = across + 4 * across_size * new_width + 63 & -64
    item, values = 4 if floats else 1, job[WIDTH] * channels
    lines = strip + 16 * (values + widest * channels + 4)
    for at in range(strip + 16 * values, lines, 8):  # The last pixels' idle taps read this.
        write_int64(at, 0)
    line_bytes, room = new_width * channels * item, (new_width * channels + 4) * item

    for frame in range(job[FRAMES]):
        source, target = (
            job[SOURCE] + frame * job[FRAME_BYTES],
            job[TARGET] + frame * job[NEW_HEIGHT] * line_bytes,
        )
        for y in range(0, job[NEW_HEIGHT], _ROWS):
            taps, rows = base + 4 * down_size * y, min(job[NEW_HEIGHT] - y, _ROWS)
            _pass_down(source, job[ROW_BYTES], values, floats, taps, 4 * down_size, rows, strip)
            for x in range(new_width):
                taps = across + 4 * across_size * x
                for channel in range(0, channels, 4):
                    to = lines + (x * channels + channel) * item
                    if floats:
                        _floats_across(strip + 16 * channel, 16 * channels, taps, to, room)
                    else:
                        _bytes_across(strip + 16 * channel, 16 * channels, taps, widest, to, room)
            for row in range(rows):
                copy_bytes(target + (y + row) * line_bytes, lines + row * room, line_bytes)


@kernel
def _weigh(size: int, count: int, method: int, antialias: bool, work: np.ndarray, at: int) -> tuple[int, int]:
    """Write the taps of `count` new pixels along an axis: the first old pixel, how many, and their weights.

    Antialiased, they are Pillow's, whose filter widens as the image shrinks. Otherwise they are TensorFlow's.

    Returns:
        How many numbers each new pixel has in `work`, and the most taps that any has.
    """
    scale = size / count
    spread = scale if antialias and scale > 1 else 1.0
    reach = float(method) * spread
    if method == _AREA:
        reach = spread / 2 if antialias else (scale + 1) / 2
    room, widest, position = math.ceil(2 * reach) + 3, 1, scale / 2
    for new in range(count):
        centre = (new + 0.5) * scale
        first, stop = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), size)
        if method == _NEAREST:  # The two libraries round differently, which decides the ties.
            first = min(int(position if antialias else np.float32(new + 0.5) * np.float32(scale)), size - 1)
            stop, position = first + 1, position + scale
        total = 0.0
        for tap in range(room - 2):
            offset = (first + tap - centre + 0.5) * (1 / spread)
            weight = _filter(offset, method, antialias, scale) if first + tap < stop else 0.0
            work[at + 2 + tap] = weight
            total += weight
        while stop > first + 1 and work[at + 1 + stop - first] == 0:
            stop -= 1
        for tap in range(stop - first):
            work[at + 2 + tap] *= 1 / total
        write_int64(address_of(work) + 4 * at, first | stop - first << 32)
        widest, at = max(widest, stop - first), at + room
    return room, widest


@inline_kernel
def _filter(offset: float, method: int, antialias: bool, scale: float) -> float:
    x = abs(offset)
    if method == _BILINEAR:
        return 1 - x if x < 1 else 0.0
    if method == _BICUBIC:  # Keys' cubic, with a = -0.5.
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2 if x < 2 else 0.0
    if method == _AREA and antialias:
        return 1.0 if -0.5 < offset <= 0.5 else 0.0
    if method == _AREA:  # How much of the old pixel the new one covers.
        return max(min((scale + 1) / 2 - x, min(scale, 1.0)), 0.0)
    return 1.0


@inline_kernel
def _pass_down(
    source: int, row_bytes: int, values: int, floats: bool, taps: int, tap_bytes: int, rows: int, strip: int
) -> None:
    last, lanes = taps + (rows - 1) * tap_bytes, _LANES if values >= _LANES else 1
    for start in range(0, values, lanes):
        at = min(start, values - lanes)  # The last vector overlaps the one before, and reads nothing beyond.
        if floats and lanes == 1:
            _float_down(source + 4 * at, row_bytes, taps, tap_bytes, last, strip + 16 * at)
        elif floats:
            _floats_down(source + 4 * at, row_bytes, taps, tap_bytes, last, strip + 16 * at)
        elif lanes == 1:
            _byte_down(source + at, row_bytes, taps, tap_bytes, last, strip + 16 * at)
        else:
            _bytes_down(source + at, row_bytes, taps, tap_bytes, last, strip + 16 * at)


def _weighted_sum(source: Lanes, step: Lanes, taps: Lanes, count: Lanes, dtype: Any, start: Lanes) -> Lanes:
    first = source + step * load(taps, "int32").astype("int64")

    def add(total: Lanes, tap: Lanes) -> Lanes:
        values = load(first + step * tap, dtype, start.count).astype("float32")
        return total.plus_product(values, load(taps + 8 + tap * 4, "float32"))

    return accumulate(count, start, add)


def _count_of(taps: Lanes) -> Lanes:
    return load(taps + 4, "int32").astype("int64")


def _down(dtype: str, lanes: int) -> Kernel:
    def emit(
        source: Lanes, row_bytes: Lanes, taps: Lanes, tap_bytes: Lanes, last: Lanes, strip: Lanes
    ) -> None:
        zeros = source.full(0, "float32", lanes)
        rows = [(taps + tap_bytes * row).minimum(last) for row in range(_ROWS)]
        store(
            strip, interleave([_weighted_sum(source, row_bytes, t, _count_of(t), dtype, zeros) for t in rows])
        )

    return routine(emit)


_byte_down, _bytes_down = _down("uint8", 1), _down("uint8", _LANES)
_float_down, _floats_down = _down("float32", 1), _down("float32", _LANES)


@routine
def _bytes_across(strip: Lanes, step: Lanes, taps: Lanes, count: Lanes, target: Lanes, room: Lanes) -> None:
    """Every pixel takes `count` taps, some of them idle, as a loop of one length is never mispredicted."""
    pixel = _weighted_sum(strip, step, taps, count, "float32", strip.full(0.5, "float32", 16))
    _store_rows(pixel.astype("int32").clip(0, 255).astype("uint8"), target, room)


@routine
def _floats_across(strip: Lanes, step: Lanes, taps: Lanes, target: Lanes, room: Lanes) -> None:
    """No tap is idle here, as nought times infinity is not nought."""
    pixel = _weighted_sum(strip, step, taps, _count_of(taps), "float32", strip.full(0, "float32", 16))
    _store_rows(pixel, target, room)


def _store_rows(pixel: Lanes, target: Lanes, room: Lanes) -> None:
    """Four channels go to each row. Any that the image lacks are overwritten by the next pixel."""
    rows = pixel[(_ROWS * channel + row for row in range(_ROWS) for channel in range(4))]
    for row in range(_ROWS):
        store(target + room * row, rows[range(4 * row, 4 * row + 4)])
