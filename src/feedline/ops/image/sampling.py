"""The kernels of affine warps, in the form that `per_image` describes.

Their amounts are the six numbers of the matrix, the result's height and width, and then the fill.
"""

import math
from typing import Any

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.core.simd import Lanes, join, load, read_int64, routine, store
from feedline.ops.image.per_image import fill_pixel, larger, put, repeat_pixel

SIDES, FILL = 6, 8
_ONE = 1 << 16  # Pillow's fixed point, which decides between two pixels that are equally near.
_RUN = 8  # Pixels made at a time.
_PLACES = 12 * _RUN  # The bytes that say where they lie: their offsets, and their fractions across and down.


@kernel
def nearest_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """On uint8. Each byte of a wider value is a channel."""
    for image, (at, to, height, width, size) in enumerate(plan):
        a, b, c, d, e, f = amounts[image, :SIDES]
        new_height, new_width = np.int64(amounts[image, SIDES]), np.int64(amounts[image, SIDES + 1])
        blank, places = np.empty(size, np.uint8), np.empty(new_width, np.int64)
        fill_pixel(blank, amounts[image, FILL:])
        first, right, down = address_of(source) + at, _fixed(a), _fixed(d)
        for row in range(new_height):
            x, y = _fixed(c + a / 2 + b / 2) + row * _fixed(b), _fixed(f + d / 2 + e / 2) + row * _fixed(e)
            for column in range(new_width):
                inside = (np.uint64(x >> 16) < np.uint64(width)) & (np.uint64(y >> 16) < np.uint64(height))
                places[column] = (
                    first + ((y >> 16) * width + (x >> 16)) * size if inside else address_of(blank)
                )
                x, y = x + right, y + down
            gather(address_of(target) + to + row * new_width * size, 0, address_of(places), new_width, size)


@kernel
def bilinear_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """Runs of RGB bytes away from the edges are made in vectors, with the very same arithmetic."""
    numbers = np.arange(_RUN + 6) + 0.5
    for image, (at, to, height, width, channels) in enumerate(plan):
        a, b, c, d, e, f = amounts[image, :SIDES]
        new_height, new_width = np.int64(amounts[image, SIDES]), np.int64(amounts[image, SIDES + 1])
        pixels, blank = source[at:], np.empty(new_width * channels, source.dtype)
        fill_pixel(blank[:channels], amounts[image, FILL:])
        repeat_pixel(blank, channels)
        places = np.empty(3 * new_width, np.int32)
        is_rgb = source.itemsize == 1 and channels == 3 and 3 * height * width < 2**31
        for row in range(new_height):
            out, xs, ys = target[to + row * len(blank) :], (a, b * (row + 0.5), c), (d, e * (row + 0.5), f)
            first, stop = _within(xs, ys, (0.0, 0.0), (width + 0.0, height + 0.0), 0, new_width)
            # A vector's load reaches into a third pixel.
            start, end = _within(xs, ys, (1.0, 1.0), (width - 2.0, height - 1.0), first, stop)
            runs = (end - start) // _RUN * is_rgb
            for index, number in enumerate(xs + ys):
                numbers[_RUN + index] = number
            for run in range(runs):  # In one loop, each run would wait for its places.
                _place_run(
                    address_of(numbers), start + _RUN * run, 3 * width, address_of(places) + _PLACES * run
                )
            for run in range(runs):
                found, written = (
                    address_of(places) + _PLACES * run,
                    address_of(out) + 3 * (start + _RUN * run),
                )
                _mix_run(address_of(pixels), 3 * width, found, written)
            for low, high in ((first, start), (start + _RUN * runs, stop)):
                for column in range(low, high):
                    _mix_pixel(out[column * channels :], pixels, (height, width, channels), xs, ys, column)
            size = channels * source.itemsize
            copy_bytes(address_of(out), address_of(blank), first * size)
            copy_bytes(address_of(out) + stop * size, address_of(blank), (new_width - stop) * size)


@inline_kernel
def _place(terms: Any, column: Any) -> Any:
    return terms[0] * (column + 0.5) + terms[1] + terms[2]


@inline_kernel
def _within(xs: Any, ys: Any, least: Any, beyond: Any, first: int, stop: int) -> tuple[int, int]:
    """Of the columns from `first` to `stop`, the span whose places lie in a box. A line crosses it once."""
    for axis, terms in enumerate((xs, ys)):
        rises = terms[0] >= 0
        first = _passing(terms, least[axis] if rises else beyond[axis], first, stop)
        stop = _passing(terms, beyond[axis] if rises else least[axis], first, stop)
    return first, stop


@inline_kernel
def _passing(terms: Any, edge: float, low: int, high: int) -> int:
    """The first column from `low` whose place has passed `edge`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (low, middle) if (_place(terms, middle) >= edge) == (terms[0] >= 0) else (middle + 1, high)
        )
    return low


@inline_kernel
def gather(out: int, base: int, offsets: int, count: int, size: int) -> None:
    """Copy `size` bytes from `base` plus each of `count` int64 offsets.

    A copy of a constant size is an instruction or two, not a call.
    """
    if size == 3:
        _copy_each(out, base, offsets, count, 3)
    elif size == 1:
        _copy_each(out, base, offsets, count, 1)
    elif size == 4:
        _copy_each(out, base, offsets, count, 4)
    elif size == 12:
        _copy_each(out, base, offsets, count, 12)
    else:
        _copy_each(out, base, offsets, count, size)


@inline_kernel
def _copy_each(out: int, base: int, offsets: int, count: int, size: int) -> None:
    for index in range(count):
        copy_bytes(out + index * size, base + read_int64(offsets + 8 * index), size)


@inline_kernel
def _fixed(value: float) -> Any:
    return math.floor(value * _ONE + 0.5)


@inline_kernel
def _mix_pixel(out: np.ndarray, pixels: np.ndarray, shape: Any, xs: Any, ys: Any, column: int) -> None:
    height, width, channels = shape
    x, y = larger(_place(xs, column) - 0.5, 0.0), larger(_place(ys, column) - 0.5, 0.0)
    left, top = np.int64(x), np.int64(y)
    across, down = np.float32(x - left), np.float32(y - top)
    beside, under = np.uint64(channels * (left + 1 < width)), np.uint64(width * channels * (top + 1 < height))
    for channel in range(channels):
        at = np.uint64((top * width + left) * channels + channel)
        upper = _between(np.float32(pixels[at]), np.float32(pixels[at + beside]), across)
        lower = _between(np.float32(pixels[at + under]), np.float32(pixels[at + under + beside]), across)
        put(out, channel, _between(upper, lower, down))


@inline_kernel
def _between(first: Any, second: Any, fraction: Any) -> Any:
    return first + (second - first) * fraction


@routine
def _place_run(numbers: Lanes, start: Lanes, stride: Lanes, places: Lanes) -> None:
    """`numbers` are the centres of a first run's pixels, and then three terms each for x and y."""
    columns = load(numbers, "float64", _RUN) + start.astype("float64")
    a, by, c, d, ey, f = (load(numbers + 8 * (_RUN + index), "float64") for index in range(6))
    x, y = columns * a + by + c - 0.5, columns * d + ey + f - 0.5
    store(places, y.astype("int32") * stride.astype("int32") + x.astype("int32") * 3)
    for at, place in ((4 * _RUN, x), (8 * _RUN, y)):
        store(places + at, (place - place.astype("int32").astype("float64")).astype("float32"))


@routine
def _mix_run(pixels: Lanes, stride: Lanes, places: Lanes, out: Lanes) -> None:
    corners = [pixels + load(places + 4 * lane, "uint32").astype("int64") for lane in range(_RUN)]
    across, down = (load(places + at, "float32", _RUN) for at in (4 * _RUN, 8 * _RUN))
    between, rows = _between.function, []
    for line in (corners, [corner + stride for corner in corners]):
        pairs = join([load(corner, "int64", 1) for corner in line]).view("int32")
        halves = [pairs[range(half, 2 * _RUN, 2)] for half in range(2)]
        values = [(halves[byte // 4] >> 8 * (byte % 4) & 255).astype("float32") for byte in range(6)]
        rows.append([between(values[channel], values[channel + 3], across) for channel in range(3)])
    red, green, blue = ((between(*pair, down) + 0.5).astype("int32") for pair in zip(*rows, strict=True))
    store(out, (red | green << 8 | blue << 16).view("uint8")[(at for at in range(4 * _RUN) if at % 4 != 3)])
