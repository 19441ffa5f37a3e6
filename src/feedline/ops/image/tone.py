"""Pillow's `ImageOps` and `ImageEnhance`, on uint8 images: the tonal half of RandAugment."""

from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.kernel import Kernel, inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.graph.tensor import Operand
from feedline.graph.trace import traced
from feedline.ops.image.color import luma
from feedline.ops.image.per_image import Amount, larger, per_image, put_floor, repeat_pixel, smaller

f32 = np.float32


@traced
def invert(image: Any) -> Any:
    """The negative: `255 - image`."""
    return _tone("invert", solarize_images, image, Amount("threshold", 0))


@traced
def solarize(image: Any, threshold: Any = 128) -> Any:
    """Invert the values that are at least `threshold`."""
    return _tone("solarize", solarize_images, image, Amount("threshold", threshold))


@traced
def posterize(image: Any, bits: Any) -> Any:
    """Keep the highest `bits` bits of each value, from 1 to 8."""
    bits = bits if isinstance(bits, Operand) else arguments.integer("bits", bits, 1)
    return _tone("posterize", posterize_images, image, Amount("bits", bits, 1, 8))


@traced
def autocontrast(image: Any) -> Any:
    """Stretch each channel to run from 0 to 255. A flat channel stays as it is."""
    return _tone("autocontrast", autocontrast_images, image)


@traced
def equalize(image: Any) -> Any:
    """Flatten each channel's histogram."""
    return _tone("equalize", equalize_images, image)


@traced
def enhance_brightness(image: Any, factor: Any) -> Any:
    """Blend with black: a `factor` of 0 gives black, 1 the image, and more goes beyond it."""
    return _tone("enhance_brightness", brightness_images, image, Amount("factor", factor, 0))


@traced
def enhance_contrast(image: Any, factor: Any) -> Any:
    """Blend with the image's mean grey: a `factor` of 0 gives that grey, and 1 the image."""
    return _tone("enhance_contrast", contrast_images, image, Amount("factor", factor, 0))


@traced
def enhance_color(image: Any, factor: Any) -> Any:
    """Blend with the image in grey: a `factor` of 0 has no colour, and 1 gives the image."""
    return _tone("enhance_color", color_images, image, Amount("factor", factor, 0))


@traced
def enhance_sharpness(image: Any, factor: Any) -> Any:
    """Blend with a smoothed copy: a `factor` of 0 blurs, 1 gives the image, and 2 sharpens."""
    return _tone("enhance_sharpness", sharpness_images, image, Amount("factor", factor, 0))


def _tone(verb: str, kernel: Kernel, image: Any, *amounts: Amount) -> Any:
    return per_image(verb, kernel, image, *amounts, dtypes=["uint8"], channels=[1, 3])


@kernel
def solarize_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out, threshold = source[at:], target[to:], np.int32(np.ceil(amounts[image, 0]))
        for index in range(height * width * channels):
            out[index] = pixels[index] if np.int32(pixels[index]) < threshold else ~pixels[index]


@kernel
def posterize_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out, mask = source[at:], target[to:], np.uint8(0xFF00 >> np.int64(amounts[image, 0]))
        for index in range(height * width * channels):
            out[index] = pixels[index] & mask


@kernel
def autocontrast_images(
    source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray
) -> None:
    for at, to, height, width, channels in plan:
        length = width * channels
        lows, highs = (
            np.empty(length, f32),
            np.empty(length, f32),
        )  # First of each column, then of each channel.
        for y in range(height):
            pixels = source[at + y * length :]
            for index in range(length):
                value = f32(pixels[index])
                lows[index] = smaller(value, lows[index]) if y else value
                highs[index] = larger(value, highs[index]) if y else value
        for index in range(length - channels - 1, -1, -1):
            lows[index] = smaller(lows[index], lows[index + channels])
            highs[index] = larger(highs[index], highs[index + channels])
        scales = highs
        for channel in range(channels):
            span = highs[channel] - lows[channel]
            lows[channel], scales[channel] = (lows[channel], f32(255) / span) if span else (f32(0), f32(1))
        repeat_pixel(lows, channels)
        repeat_pixel(scales, channels)
        for y in range(height):
            pixels, out = source[at + y * length :], target[to + y * length :]
            for index in range(length):  # The thousandth keeps a whole result from falling a level.
                put_floor(out, index, (f32(pixels[index]) - lows[index]) * scales[index] + f32(0.001))


@kernel
def equalize_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for at, to, height, width, channels in plan:
        pixels, out, count = source[at:], target[to:], height * width
        if channels == 1:
            _equalize(pixels, out, count, 1, np.zeros((1, 256), np.int64))
        else:  # With the number of channels a constant, their loop is unrolled.
            _equalize(pixels, out, count, 3, np.zeros((3, 256), np.int64))


@inline_kernel
def _equalize(pixels: np.ndarray, out: np.ndarray, count: int, channels: int, table: np.ndarray) -> None:
    """`table` holds each channel's histogram, and then the level that each level becomes."""
    for pixel in range(count):
        for channel in range(channels):
            table[channel, pixels[np.uint64(pixel * channels + channel)]] += 1
    for channel in range(channels):
        top = 255
        while not table[channel, top]:
            top -= 1
        step = (count - table[channel, top]) // 255
        below = step // 2
        for level in range(256):
            found = table[channel, level]
            table[channel, level] = min(below // step, 255) if step else level
            below += found
    for pixel in range(count):
        for channel in range(channels):
            index = np.uint64(pixel * channels + channel)
            out[index] = table[channel, pixels[index]]


@kernel
def brightness_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out, factor = source[at:], target[to:], f32(amounts[image, 0])
        for index in range(height * width * channels):
            _blend(pixels, out, index, f32(0), factor)


@kernel
def contrast_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out, factor, total = source[at:], target[to:], f32(amounts[image, 0]), np.int64(0)
        for pixel in range(height * width):
            total += np.int32(luma(pixels, pixel) + f32(0.5)) if channels == 3 else np.int32(pixels[pixel])
        mean = f32(np.int64(total / (height * width) + 0.5))
        for index in range(height * width * channels):
            _blend(pixels, out, index, mean, factor)


@kernel
def color_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        pixels, out, factor = source[at:], target[to:], f32(amounts[image, 0])
        if channels == 1:
            copy_bytes(address_of(out), address_of(pixels), height * width)
            continue
        for pixel in range(height * width):
            gray = np.floor(luma(pixels, pixel) + f32(0.5))
            for channel in range(3):
                _blend(pixels, out, 3 * pixel + channel, gray, factor)


@kernel
def sharpness_images(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """The smoothed copy weighs a pixel 5 and its eight neighbours 1. The border stays as it is."""
    for image, (at, to, height, width, channels) in enumerate(plan):
        length, factor = width * channels, f32(amounts[image, 0])
        copy_bytes(address_of(target) + to, address_of(source) + at, height * length)
        left = np.empty(length, np.uint16)  # The sum of three rows.
        middle, right = left[channels:], left[2 * channels :]
        for y in range(1, height - 1):
            above, pixels = source[at + (y - 1) * length :], source[at + y * length :]
            below, inner, out = pixels[length:], pixels[channels:], target[to + y * length + channels :]
            for index in range(length):
                left[index] = above[index] + pixels[index] + below[index]
            for index in range(length - 2 * channels):
                total = np.uint16(left[index] + middle[index] + right[index] + np.uint8(4) * inner[index])
                _blend(inner, out, index, np.floor(f32(total) * f32(1 / 13) + f32(0.5)), factor)


@inline_kernel
def _blend(pixels: np.ndarray, out: np.ndarray, index: int, base: Any, factor: Any) -> None:
    put_floor(out, index, base + factor * (f32(pixels[index]) - base))
