"""Gaussian blur: along each row, then down the columns, over a ring of rows that stays in cache."""

import math
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ArgumentError
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of
from feedline.core.simd import Lanes, accumulate, load, routine, store
from feedline.graph.trace import traced
from feedline.ops.image.per_image import Amount, per_image, put

MAX_SIGMA = 256
_BLOCK = 64  # Floats summed at a time: enough vectors to hide the latency of an addition.


@traced
def gaussian_blur(image: Any, sigma: Any, size: int | None = None) -> Any:
    """Blur a uint8 or float32 image, mirrored at its edges as by `np.pad(mode="reflect")`.

    Args:
        image: `[height, width, channels]`.
        sigma: The standard deviation in pixels, up to 256. It may be traced, and 0 changes nothing.
        size: The filter's odd width. By default it reaches `ceil(3 * sigma)` pixels each way.
    """
    if size is not None and arguments.integer("size", size, 1) % 2 == 0:
        raise ArgumentError(f"size must be odd, not {size}.", f"Write size={size + 1}, or leave it out.")
    return per_image(
        "gaussian_blur", _blur, image, Amount("sigma", sigma, 0, MAX_SIGMA), Amount("size", size or 0)
    )


@kernel
def _blur(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        sigma, size = amounts[image, 0], np.int64(amounts[image, 1])
        # A wide filter is cut where the rest of it is worth under a level, or a millionth of a float.
        radius = math.ceil(sigma * (5 if size and source.itemsize > 1 else 3))
        radius = min(radius, size // 2) if size else radius
        length, margin, kept = width * channels, radius * channels, min(2 * radius + 1, height)
        stride = -(-length // _BLOCK) * _BLOCK
        room = np.zeros((kept + 2) * stride + 2 * margin + radius + _BLOCK, np.float32)
        ring = room[-address_of(room) % 64 // 4 :]  # On a cache line.
        result, padded = ring[kept * stride :], ring[(kept + 1) * stride :]
        line, weights = padded[margin:], padded[stride + 2 * margin :]
        _fill_weights(weights, radius, sigma)
        # Pairs of addresses: what lies at each distance before and after a value.
        across, down = np.empty(2 * radius + 2, np.int64), np.empty(2 * radius + 2, np.int64)
        for distance in range(radius + 1):
            across[2 * distance] = address_of(line) - 4 * distance * channels
            across[2 * distance + 1] = address_of(line) + 4 * distance * channels
        for y in range(height + radius):
            if y < height:
                _fill_line(padded, line, source[at + y * length :], width, channels, radius)
                _filter(address_of(ring) + 4 * stride * (y % kept), across, weights, radius, stride)
            if y >= radius:
                row = y - radius
                for distance in range(radius + 1):
                    down[2 * distance] = address_of(ring) + 4 * stride * _slot(row - distance, height, kept)
                    down[2 * distance + 1] = address_of(ring) + 4 * stride * _slot(
                        row + distance, height, kept
                    )
                _filter(address_of(result), down, weights, radius, stride)
                out = target[to + row * length :]
                for index in range(length):
                    put(out, index, result[index])


@inline_kernel
def _fill_weights(weights: np.ndarray, radius: int, sigma: float) -> None:
    """One weight for each pair. The centre is paired with itself, so it gets half."""
    weights[0], total = 0.5, 1.0
    for distance in range(1, radius + 1):
        exponent = 0.5 * (distance / sigma) ** 2
        weights[distance] = math.exp(-exponent) if exponent < 40 else 0.0  # Subnormal floats are slow.
        total += 2 * weights[distance]
    for distance in range(radius + 1):
        weights[distance] /= total


@inline_kernel
def _fill_line(
    padded: np.ndarray, line: np.ndarray, pixels: np.ndarray, width: int, channels: int, radius: int
) -> None:
    """One row as floats, with `radius` mirrored pixels at each end. `line` is `padded` without the first."""
    for index in range(width * channels):
        line[index] = pixels[index]
    for distance in range(1, radius + 1):
        for x in (-distance, width - 1 + distance):
            to, at = (radius + x) * channels, _mirrored(x, width) * channels
            for channel in range(channels):
                padded[np.uint64(to + channel)] = pixels[np.uint64(at + channel)]


@inline_kernel
def _mirrored(index: int, count: int) -> int:
    while index < 0 or index >= count:
        index = 0 if count == 1 else -index if index < 0 else 2 * count - 2 - index
    return index


@inline_kernel
def _slot(row: int, height: int, kept: int) -> Any:
    return np.uint32(_mirrored(row, height)) % np.uint32(kept)


@inline_kernel
def _filter(target: int, pairs: np.ndarray, weights: np.ndarray, radius: int, count: int) -> None:
    for offset in range(0, 4 * count, 4 * _BLOCK):
        _weigh_pairs(target, address_of(pairs), address_of(weights), radius + 1, offset)


@routine
def _weigh_pairs(target: Lanes, pairs: Lanes, weights: Lanes, count: Lanes, offset: Lanes) -> None:
    def add_pair(total: Lanes, pair: Lanes) -> Lanes:
        before, after = (
            load(load(pairs + pair * 16 + side, "int64") + offset, "float32", _BLOCK) for side in (0, 8)
        )
        return total.plus_product(before + after, load(weights + pair * 4, "float32"))

    store(target + offset, accumulate(count, count.full(0.0, "float32", _BLOCK), add_pair))
