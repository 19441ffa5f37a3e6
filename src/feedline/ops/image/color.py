"""Brightness, contrast, saturation and hue as TensorFlow defines them, and Pillow's grey.

A float32 image runs from 0 to 1, and is not clipped. A uint8 result is rounded and clipped.
"""

from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.kernel import inline_kernel, kernel
from feedline.graph.trace import traced
from feedline.ops import random
from feedline.ops.image.per_image import Amount, larger, per_image, put, repeat_pixel, smaller

f32 = np.float32


@traced
def adjust_brightness(image: Any, delta: Any) -> Any:
    """Add `delta`, a fraction of full brightness: 0.1 adds 0.1 to a float32, and 25.5 to a uint8."""
    return per_image("adjust_brightness", _brighten, image, Amount("delta", delta, -1, 1))


@traced
def adjust_contrast(image: Any, factor: Any) -> Any:
    """Multiply each value's distance from its channel's mean by `factor`."""
    return per_image("adjust_contrast", _contrast, image, Amount("factor", factor, 0))


@traced
def adjust_saturation(image: Any, factor: Any) -> Any:
    """Multiply the saturation of an RGB image, in the HSV model, by `factor`."""
    return per_image("adjust_saturation", _saturate, image, Amount("factor", factor, 0), channels=[3])


@traced
def adjust_hue(image: Any, delta: Any) -> Any:
    """Turn the hue of an RGB image by `delta`, a fraction of the colour wheel from -1 to 1."""
    return per_image("adjust_hue", _turn_hue, image, Amount("delta", delta, -1, 1), channels=[3])


@traced
def random_brightness(image: Any, max_delta: Any, *, seed: int | None = None) -> Any:
    """`adjust_brightness`, by a delta drawn uniformly from `-max_delta` to `max_delta`."""
    limit = Amount("max_delta", max_delta, 0, 1).checked()
    return adjust_brightness(image, random.uniform(-limit, limit))


@traced
def random_contrast(image: Any, lower: Any, upper: Any, *, seed: int | None = None) -> Any:
    """`adjust_contrast`, by a factor drawn uniformly from `lower` to `upper`."""
    return adjust_contrast(image, _factor(lower, upper))


@traced
def random_saturation(image: Any, lower: Any, upper: Any, *, seed: int | None = None) -> Any:
    """`adjust_saturation`, by a factor drawn uniformly from `lower` to `upper`."""
    return adjust_saturation(image, _factor(lower, upper))


@traced
def random_hue(image: Any, max_delta: Any, *, seed: int | None = None) -> Any:
    """`adjust_hue`, by a delta drawn uniformly from `-max_delta` to `max_delta`, which is at most 0.5."""
    limit = Amount("max_delta", max_delta, 0, 0.5).checked()
    return adjust_hue(image, random.uniform(-limit, limit))


@traced
def to_grayscale(image: Any, channels: int = 1) -> Any:
    """The luma of an RGB image, as Pillow's `convert("L")` gives it, in 1 channel or repeated in 3."""
    channels = arguments.choice("channels", arguments.integer("channels", channels), (1, 3))
    gray = _gray if channels == 1 else _gray_in_three
    return per_image("to_grayscale", gray, image, channels=[3], gives=channels)


def _factor(lower: Any, upper: Any) -> Any:
    return random.uniform(Amount("lower", lower, 0).checked(), Amount("upper", upper, 0).checked())


@inline_kernel
def luma(pixels: np.ndarray, pixel: int) -> Any:
    """ITU-R 601's weights in 16 bits, so that float32 sums of uint8 values are exact."""
    red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
    return red * f32(19595 / 65536) + green * f32(38470 / 65536) + blue * f32(7471 / 65536)


@kernel
def _gray(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for at, to, height, width, _ in plan:
        pixels, out = source[at:], target[to:]
        for pixel in range(height * width):
            put(out, pixel, luma(pixels, pixel))


@kernel
def _gray_in_three(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for at, to, height, width, _ in plan:
        pixels, out = source[at:], target[to:]
        for pixel in range(height * width):
            gray = luma(pixels, pixel)
            for channel in range(3):
                put(out, 3 * pixel + channel, gray)


@kernel
def _brighten(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out = source[at:], target[to:]
        delta = f32(amounts[image, 0] * (255 if source.itemsize == 1 else 1))
        for index in range(height * width * channels):
            put(out, index, f32(pixels[index]) + delta)


@kernel
def _contrast(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        length, factor = width * channels, f32(amounts[image, 0])
        means = np.zeros(length, f32)  # First, the sum down each column.
        for y in range(height):
            pixels = source[at + y * length :]
            for index in range(length):
                means[index] += f32(pixels[index])
        for channel in range(channels):
            total = 0.0
            for index in range(channel, length, channels):
                total += means[index]
            means[channel] = total / (height * width)
        repeat_pixel(means, channels)
        for y in range(height):
            pixels, out = source[at + y * length :], target[to + y * length :]
            for index in range(length):
                put(out, index, (f32(pixels[index]) - means[index]) * factor + means[index])


@kernel
def _saturate(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """Hue and value stay, so each channel's distance below the largest scales, until the least reaches 0."""
    for image, (at, to, height, width, _) in enumerate(plan):
        pixels, out, factor = source[at:], target[to:], f32(amounts[image, 0])
        for pixel in range(height * width):
            red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
            top = larger(red, larger(green, blue))
            chroma = top - smaller(red, smaller(green, blue))
            scale = smaller(larger(top / chroma, f32(0)), factor)
            put(out, 3 * pixel, top - (top - red) * scale)
            put(out, 3 * pixel + 1, top - (top - green) * scale)
            put(out, 3 * pixel + 2, top - (top - blue) * scale)


@kernel
def _turn_hue(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """The wheel is measured as 6 times each pixel's chroma, which saves dividing by it."""
    for image, (at, to, height, width, _) in enumerate(plan):
        pixels, out, turn = source[at:], target[to:], f32((amounts[image, 0] * 6 - 1) % 6)
        for pixel in range(height * width):
            red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
            top, least = larger(red, larger(green, blue)), smaller(red, smaller(green, blue))
            chroma = top - least
            # Measured from magenta, so that it is never negative. `turn` makes up for that.
            hue = blue - red + f32(3) * chroma if green == top else red - green + f32(5) * chroma
            hue = (green - blue + chroma if red == top else hue) + turn * chroma
            hue -= f32(6) * chroma if hue >= f32(6) * chroma else f32(0)
            put(out, 3 * pixel, least + _within(abs(hue - f32(3) * chroma) - chroma, chroma))
            put(out, 3 * pixel + 1, top - _within(abs(hue - f32(2) * chroma) - chroma, chroma))
            put(out, 3 * pixel + 2, top - _within(abs(hue - f32(4) * chroma) - chroma, chroma))


@inline_kernel
def _within(value: Any, limit: Any) -> Any:
    return smaller(larger(value, f32(0)), limit)
