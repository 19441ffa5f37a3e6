"""Affine warps, as Pillow's `Image.transform` makes them. The result has the image's size and dtype."""

import math
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ShapeError
from feedline.core.kernel import Kernel, inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.graph.trace import as_tensor, traced
from feedline.ops.image.geometry import as_image
from feedline.ops.image.per_image import Amount, fill_amounts, fill_pixel, larger, per_image, put

METHODS = ("nearest", "bilinear")
_LIMIT = 1e6  # With this, positions in fixed point cannot overflow.
_ONE = 1 << 16  # Pillow's fixed point, which decides between two pixels that are equally near.


@traced
def affine(image: Any, matrix: Any, *, method: str = "nearest", fill: Any = 0) -> Any:
    """Warp an image: the result at `(x, y)` is the image at `(a*x + b*y + c, d*x + e*y + f)`.

    Args:
        image: uint8 or float32.
        matrix: `(a, b, c, d, e, f)`, or the same as `[2, 3]`. The origin is the top left corner.
        method: `"nearest"`, which also suits masks, or `"bilinear"`.
        fill: The value beyond the image's edges: a number, or one for each channel.
    """
    shape = as_tensor(matrix).spec.shape
    if shape not in ((6,), (2, 3)):
        raise ShapeError(f"matrix must have the shape [6] or [2, 3], not {list(shape)}.")
    entries = matrix if len(shape) == 1 else [*matrix[0], *matrix[1]]
    amounts = [Amount("an entry of matrix", entry, -_LIMIT, _LIMIT) for entry in entries]
    return per_image("affine", warp_kernel(method), image, *amounts, *fill_amounts(fill, image))


@traced
def rotate(image: Any, degrees: Any, *, method: str = "nearest", fill: Any = 0) -> Any:
    """Rotate counter-clockwise about the centre. `method` and `fill` are those of `affine`."""
    radians = np.float64(math.pi / 180) * Amount("degrees", degrees).checked()
    height, width = as_image("rotate", image).shape[-3:-1]
    matrix = rotation.function(np.cos(radians), np.sin(radians), height, width)
    return affine(image, matrix, method=method, fill=fill)


@traced
def shear(image: Any, x: Any = 0, y: Any = 0, *, method: str = "nearest", fill: Any = 0) -> Any:
    """Slide each row left by `x` times its distance from the top, and each column up by `y` likewise."""
    x, y = Amount("x", x).checked(), Amount("y", y).checked()
    return affine(image, (1, x, 0, y, 1, 0), method=method, fill=fill)


@traced
def translate(image: Any, x: Any = 0, y: Any = 0, *, method: str = "nearest", fill: Any = 0) -> Any:
    """Move the picture `x` pixels to the right, and `y` down."""
    x, y = Amount("x", x).checked(), Amount("y", y).checked()
    return affine(image, (1, 0, 0.0 - x, 0, 1, 0.0 - y), method=method, fill=fill)


def warp_kernel(method: str) -> Kernel:
    """The kernel for `method`. Its amounts are the matrix, then the fill."""
    return nearest_images if arguments.choice("method", method, METHODS) == "nearest" else bilinear_images


@inline_kernel
def rotation(cos: Any, sin: Any, height: Any, width: Any) -> tuple[Any, ...]:
    """The matrix that rotates about the centre."""
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


@kernel
def nearest_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        a, b, c, d, e, f = amounts[image, :6]
        blank, places = np.empty(channels, source.dtype), np.empty(width, np.int64)
        fill_pixel(blank, amounts[image, 6:])
        size, first = channels * source.itemsize, address_of(source[at:])
        right, down = _fixed(a), _fixed(d)
        for row in range(height):
            x, y = _fixed(c + a / 2 + b / 2) + row * _fixed(b), _fixed(f + d / 2 + e / 2) + row * _fixed(e)
            for column in range(width):
                inside = (np.uint64(x >> 16) < np.uint64(width)) & (np.uint64(y >> 16) < np.uint64(height))
                places[column] = (
                    first + ((y >> 16) * width + (x >> 16)) * size if inside else address_of(blank)
                )
                x, y = x + right, y + down
            _gather(address_of(target[to + row * width * channels :]), places, size)


@kernel
def bilinear_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """For each row, the four neighbours of every point are gathered into lines, which are then mixed."""
    for image, (at, to, height, width, channels) in enumerate(plan):
        a, b, c, d, e, f = amounts[image, :6]
        blank, corners = np.empty(channels, source.dtype), np.empty((4, width * channels), source.dtype)
        places, fractions = np.empty((4, width), np.int64), np.empty((2, width), np.float32)
        fill_pixel(blank, amounts[image, 6:])
        size, first = channels * source.itemsize, address_of(source[at:])
        for row in range(height):
            for column in range(width):
                x, y = a * (column + 0.5) + b * (row + 0.5) + c, d * (column + 0.5) + e * (row + 0.5) + f
                inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
                x, y = larger(x - 0.5, 0.0), larger(y - 0.5, 0.0)
                left, top = np.int64(x), np.int64(y)
                fractions[0, column], fractions[1, column] = x - left, y - top
                corner = first + (top * width + left) * size if inside else address_of(blank)
                beside = size if inside & (left + 1 < width) else 0
                under = width * size if inside & (top + 1 < height) else 0
                places[0, column], places[1, column] = corner, corner + beside
                places[2, column], places[3, column] = corner + under, corner + under + beside
            for line in range(4):
                _gather(address_of(corners[line]), places[line], size)
            out = target[to + row * width * channels :]
            if channels == 3:  # With the number of channels a constant, the loop vectorises.
                _mix(out, corners, fractions, 3)
            else:
                _mix(out, corners, fractions, channels)


@inline_kernel
def _fixed(value: float) -> Any:
    return math.floor(value * _ONE + 0.5)


@kernel
def _gather(out: int, places: np.ndarray, size: int) -> None:
    """Copy `size` bytes from each address. A copy of a constant size is an instruction or two, not a call."""
    if size == 3:
        _copy_each(out, places, 3)
    elif size == 1:
        _copy_each(out, places, 1)
    elif size == 12:
        _copy_each(out, places, 12)
    else:
        _copy_each(out, places, size)


@inline_kernel
def _copy_each(out: int, places: np.ndarray, size: int) -> None:
    for index in range(len(places)):
        copy_bytes(out + index * size, places[index], size)


@inline_kernel
def _mix(out: np.ndarray, corners: np.ndarray, fractions: np.ndarray, channels: int) -> None:
    for column in range(fractions.shape[1]):
        across, down = fractions[0, column], fractions[1, column]
        for channel in range(channels):
            index = np.uint64(column * channels + channel)
            upper = _between(corners[0, index], corners[1, index], across)
            put(out, index, _between(upper, _between(corners[2, index], corners[3, index], across), down))


@inline_kernel
def _between(first: Any, second: Any, fraction: Any) -> Any:
    return np.float32(first) + (np.float32(second) - np.float32(first)) * fraction
