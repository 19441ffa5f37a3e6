"""The kernel that resizes an image: each new pixel is a weighted sum down, and then across.

Four new rows are made at a time. The pass down leaves them interleaved, value by value, so that in the pass
across one vector holds a pixel of all four: up to four channels of each.
"""

import math

import numpy as np

from feedline.core import buffers
from feedline.core.jobs import Phase, job_kernel
from feedline.core.kernel import inline_kernel
from feedline.core.memory import copy_bytes
from feedline.core.simd import Lanes, read_int64, routine, store, write_int64
from feedline.ops.image.sampling import gather
from feedline.ops.image.weighted_sums import (
    FRACTION,
    LANES,
    ROWS,
    byte_down,
    bytes_across,
    bytes_down,
    float_down,
    floats_across,
    floats_down,
    integer_down,
    integers_across,
    integers_down,
)

METHODS = ("nearest", "bilinear", "bicubic", "area")
_NEAREST, _BILINEAR, _BICUBIC, _AREA = range(4)

# The fields of a job. Its frames lie one after another, in the source as in the target.
SOURCE, ROW_BYTES, FRAME_BYTES, FRAMES, HEIGHT, WIDTH, CHANNELS, TARGET, NEW_HEIGHT, NEW_WIDTH = range(10)
METHOD, ANTIALIAS, ARITHMETIC, WORK = range(10, 14)
# The region of the result that is made, and that of the source which it takes. Addresses ignore both.
TOP, LEFT, BOTTOM, RIGHT, OLD_TOP, OLD_LEFT, OLD_BOTTOM, OLD_RIGHT = range(14, 22)
FIELDS = 22
# The kinds of arithmetic: on float32; on uint8, rounded once; on uint8, in Pillow's fixed point.
FLOATS, BYTES, INTEGERS = range(3)


def phases(jobs: np.ndarray) -> list[Phase]:
    if jobs[0, METHOD] == _NEAREST:
        return [_phase(jobs)._replace(kernel=_pick)]
    if jobs[0, ARITHMETIC] != INTEGERS:
        return [_phase(jobs)]
    # Where the first pass is clipped, it shows which axis goes first. This is Pillow's choice, from 13.0 on.
    shrinks = jobs[:, HEIGHT : WIDTH + 1] - jobs[:, NEW_HEIGHT : NEW_WIDTH + 1]
    down_first = shrinks[:, 0] > 2 * shrinks[:, 1].clip(0)
    first, second = jobs.copy(), jobs.copy()
    first[:, NEW_HEIGHT] = second[:, HEIGHT] = np.where(down_first, jobs[:, NEW_HEIGHT], jobs[:, HEIGHT])
    first[:, NEW_WIDTH] = second[:, WIDTH] = np.where(down_first, jobs[:, WIDTH], jobs[:, NEW_WIDTH])
    restrict(first)
    restrict(second)
    between = share_source(second)
    first[:, TARGET] = second[:, SOURCE]
    return [_phase(first), _phase(second, between)]


def restrict(jobs: np.ndarray, region: np.ndarray | None = None) -> None:
    """Have `jobs` make at least that region (see `regions`) of their results, or else all."""
    old, new = jobs[:, HEIGHT : WIDTH + 1], jobs[:, NEW_HEIGHT : NEW_WIDTH + 1]
    if region is None or jobs[0, ARITHMETIC] == INTEGERS:
        jobs[:, TOP:] = np.hstack([0 * new, new, 0 * old, old])
        return
    first = region[:, 0].clip(0, new - 1)
    stop, scale = region[:, 1].clip(first + 1, new), old / new
    reach = 2 * np.maximum(scale, 1) + 2  # Beyond that of any filter.
    jobs[:, TOP:] = np.hstack(
        [first, stop, (first * scale - reach).clip(0), np.minimum(stop * scale + reach, old)]
    )


def share_source(jobs: np.ndarray) -> np.ndarray:
    """Have `jobs` read their uint8 regions from one buffer, which an earlier phase fills for each in turn."""
    jobs[:, ROW_BYTES] = (jobs[:, OLD_RIGHT] - jobs[:, OLD_LEFT]) * jobs[:, CHANNELS]
    jobs[:, FRAME_BYTES] = (jobs[:, OLD_BOTTOM] - jobs[:, OLD_TOP]) * jobs[:, ROW_BYTES]
    pixels = buffers.empty(int((jobs[:, FRAMES] * jobs[:, FRAME_BYTES]).max()), np.uint8)
    skipped = jobs[:, OLD_TOP] * jobs[:, ROW_BYTES] + jobs[:, OLD_LEFT] * jobs[:, CHANNELS]
    jobs[:, SOURCE] = pixels.ctypes.data - skipped
    return pixels


def _phase(jobs: np.ndarray, source: np.ndarray | None = None) -> Phase:
    # The workspace holds the taps of both axes, the strip between the passes, and four lines.
    most = jobs.max(axis=0).tolist()
    taps = 4 * (most[HEIGHT] + most[WIDTH]) + 12 * (most[NEW_HEIGHT] + most[NEW_WIDTH])
    strip_and_lines = ROWS * ((2 * most[WIDTH] + most[NEW_WIDTH] + 1) * most[CHANNELS] + 16)
    work = buffers.empty(taps + strip_and_lines + 16, np.float32)
    jobs[:, WORK] = work.ctypes.data
    return Phase(_resample, jobs, (work, source))


@job_kernel
def _resample(job: np.ndarray) -> bool:
    channels, new_height, new_width = job[CHANNELS], job[NEW_HEIGHT], job[NEW_WIDTH]
    item, down = 4 if job[ARITHMETIC] == FLOATS else 1, job[WORK]
    down_size, _ = _weigh(job, job[HEIGHT], new_height, down)
    across = down + down_size * new_height
    across_size, widest = _weigh(job, job[WIDTH], new_width, across)
    strip, values = (across + across_size * new_width + 63) & -64, job[OLD_RIGHT] * channels
    for at in range(2 * (widest * channels + 4)):  # The last pixels' idle taps read this.
        write_int64(strip + 16 * values + 8 * at, 0)
    lines, line_bytes = strip + 16 * (values + widest * channels + 4), new_width * channels * item
    room, skipped = line_bytes + 4 * item, job[LEFT] * channels * item
    made = (job[RIGHT] - job[LEFT]) * channels * item

    for frame in range(job[FRAMES]):
        for y in range(job[TOP], job[BOTTOM], ROWS):
            rows, target = min(job[BOTTOM] - y, ROWS), job[TARGET] + (frame * new_height + y) * line_bytes
            _pass_down(
                job, job[SOURCE] + frame * job[FRAME_BYTES], down + down_size * y, down_size, rows, strip
            )
            # Spare lanes spill into the next pixel's first channels, so those are written last.
            for channel in range((channels - 1) & -4, -1, -4):
                _pass_across(
                    job, strip + 16 * channel, across, across_size, widest, lines + channel * item, room
                )
            for row in range(rows):
                copy_bytes(target + row * line_bytes + skipped, lines + row * room + skipped, made)
    return True


@job_kernel
def _pick(job: np.ndarray) -> bool:
    """The nearest pixel needs no sums, and a row that is repeated is only copied."""
    size, rows, columns = job[CHANNELS], job[WORK], job[WORK] + 8 * job[NEW_HEIGHT]
    _nearest(job, job[HEIGHT], job[NEW_HEIGHT], job[ROW_BYTES], rows)
    _nearest(job, job[WIDTH], job[NEW_WIDTH], size, columns)
    line_bytes, count, columns = job[NEW_WIDTH] * size, job[RIGHT] - job[LEFT], columns + 8 * job[LEFT]
    for frame in range(job[FRAMES]):
        for y in range(job[TOP], job[BOTTOM]):
            row = read_int64(rows + 8 * y)
            target = job[TARGET] + (frame * job[NEW_HEIGHT] + y) * line_bytes + job[LEFT] * size
            if y > job[TOP] and row == read_int64(rows + 8 * y - 8):
                copy_bytes(target, target - line_bytes, count * size)
            else:
                gather(target, job[SOURCE] + frame * job[FRAME_BYTES] + row, columns, count, size)
    return True


@inline_kernel
def _nearest(job: np.ndarray, size: int, count: int, stride: int, offsets: int) -> None:
    """Pillow and TensorFlow round differently, which decides the ties."""
    scale = size / count
    position = scale / 2
    for new in range(count):
        old = int(position if job[ANTIALIAS] else np.float32(new + 0.5) * np.float32(scale))
        write_int64(offsets + 8 * new, min(old, size - 1) * stride)
        position += scale


@inline_kernel
def _weigh(job: np.ndarray, size: int, count: int, taps: int) -> tuple[int, int]:
    """Write the taps of `count` new pixels along an axis: the first old pixel, how many, and their weights.

    Antialiased, they are Pillow's, whose filter widens as the image shrinks. Otherwise they are TensorFlow's.

    Returns:
        How many bytes each new pixel's taps take, and the most taps that any has.
    """
    method, antialias, scale = job[METHOD], job[ANTIALIAS] != 0, size / count
    spread = scale if antialias and scale > 1 else 1.0
    reach = 2 * spread if method == _BICUBIC else spread
    if method == _AREA:
        reach = spread / 2 if antialias else (scale + 1) / 2
    room, widest = math.ceil(2 * reach) + 1, 1
    bits = FRACTION if job[ARITHMETIC] == INTEGERS else 40
    for new in range(count):
        centre = (new + 0.5) * scale
        first, stop = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), size)
        total, used = 0.0, 1
        for tap in range(stop - first):
            weight = _filter((first + tap - centre + 0.5) * (1 / spread), method, antialias, scale)
            total, used = total + weight, tap + 1 if weight != 0 else used
        for tap in range(room):
            weight = _filter((first + tap - centre + 0.5) * (1 / spread), method, antialias, scale)
            weight = weight * ((1 << bits) / total) if tap < used else 0.0
            _write_weight(taps + 8 + 4 * tap, int(weight + math.copysign(0.5, weight)) << (40 - bits))
        write_int64(taps, first | used << 32)
        widest, taps = max(widest, used), taps + 8 + 4 * room
    return 8 + 4 * room, widest


@routine
def _write_weight(address: Lanes, fixed: Lanes) -> None:
    store(address, fixed.astype("float32") * 2.0**-40)


@inline_kernel
def _filter(offset: float, method: int, antialias: bool, scale: float) -> float:
    x = abs(offset)
    if method == _BILINEAR:
        return 1 - x if x < 1 else 0.0
    if method == _BICUBIC:  # Keys' cubic, with a = -0.5.
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2 if x < 2 else 0.0
    if antialias:
        return 1.0 if -0.5 < offset <= 0.5 else 0.0
    return max(
        min((scale + 1) / 2 - x, min(scale, 1.0)), 0.0
    )  # How much of the old pixel the new one covers.


@inline_kernel
def _pass_down(job: np.ndarray, source: int, taps: int, tap_bytes: int, rows: int, strip: int) -> None:
    row_bytes, kind = job[ROW_BYTES], job[ARITHMETIC]
    first, values = job[OLD_LEFT] * job[CHANNELS], job[OLD_RIGHT] * job[CHANNELS]
    last, lanes = taps + (rows - 1) * tap_bytes, LANES if values - first >= LANES else 1
    for start in range(first, values, lanes):
        at = min(start, values - lanes)  # The last vector overlaps the one before, and reads nothing beyond.
        old, new = source + (4 * at if kind == FLOATS else at), strip + 16 * at
        if lanes == LANES and kind == BYTES:
            bytes_down(old, row_bytes, taps, tap_bytes, last, new)
        elif lanes == LANES and kind == FLOATS:
            floats_down(old, row_bytes, taps, tap_bytes, last, new)
        elif lanes == LANES:
            integers_down(old, row_bytes, taps, tap_bytes, last, new)
        elif kind == BYTES:
            byte_down(old, row_bytes, taps, tap_bytes, last, new)
        elif kind == FLOATS:
            float_down(old, row_bytes, taps, tap_bytes, last, new)
        else:
            integer_down(old, row_bytes, taps, tap_bytes, last, new)


@inline_kernel
def _pass_across(
    job: np.ndarray, strip: int, taps: int, tap_bytes: int, widest: int, line: int, room: int
) -> None:
    channels, first, stop = job[CHANNELS], job[LEFT], job[RIGHT]
    if job[ARITHMETIC] == BYTES:
        for x in range(first, stop):
            bytes_across(strip, 16 * channels, taps + x * tap_bytes, widest, line + x * channels, room)
    elif job[ARITHMETIC] == FLOATS:
        for x in range(first, stop):
            floats_across(strip, 16 * channels, taps + x * tap_bytes, line + 4 * x * channels, room)
    else:
        for x in range(first, stop):
            integers_across(strip, 16 * channels, taps + x * tap_bytes, widest, line + x * channels, room)
