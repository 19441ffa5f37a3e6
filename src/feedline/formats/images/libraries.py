"""Measuring and decoding one image of any kind, with Pillow or simplejpeg."""

import struct
from typing import Any

import numpy as np

from feedline.core.errors import DataError
from feedline.formats.images import png
from feedline.formats.images.jpeg import fallback
from feedline.formats.images.pillow import converted, opened, reading

BITS, PHOTOMETRIC, _ORIENTATION = 258, 262, 274  # TIFF's tags.
_AS_MASK = "If it holds class numbers, write fl.image.decode_mask(x)."
_AS_PICTURE = "For its brightness, write fl.image.to_grayscale(fl.image.decode(x))."


def measure(data: bytes) -> tuple[int, int]:
    """The height and width that the header declares. No memory is taken for the pixels."""
    with reading(data) as kind:
        if kind == "PNG":
            return png.size(data)
        if kind in ("WebP", "GIF"):  # Pillow would set a canvas aside.
            return _webp_size(data) if kind == "WebP" else _gif_size(data)
        width, height = opened(kind, data).size
        return height, width


def orientation(data: bytes) -> int:
    """The EXIF orientation that `decode` has left undone, from 1 (upright) to 8."""
    with reading(data) as kind:
        found = 1 if kind == "TIFF" else opened(kind, data).getexif().get(_ORIENTATION)
        return found if found in range(1, 9) else 1


def decode(data: bytes, shape: tuple[int, int, int], dtype: Any, *, spare_masks: bool) -> np.ndarray:
    """The pixels, in the measured shape. With `spare_masks`, what may be class numbers is refused."""
    channels, dtype = shape[2], np.dtype(dtype)
    with reading(data) as kind:
        if kind == "JPEG":
            pixels = fallback.decode(data, channels)
        elif (deep := deep_samples(kind, data, image := checked(kind, data))) is not None:
            if spare_masks and dtype == np.uint8:
                _refuse_deep_mask(deep, channels)
            pixels = _in_channels(deep, channels, image.info.get("transparency"))
        else:
            _refuse_lost_bits(kind, data, image, dtype)
            if spare_masks and channels == 1 and image.mode in ("P", "PA"):
                _refuse_colour_palette(image)
            pixels = converted(image, channels)
        pixels = as_measured(pixels, shape)
    if pixels.dtype == dtype:
        return pixels
    return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels * np.uint16(257)


def checked(kind: str, data: bytes) -> Any:
    """Pillow's image."""
    return png.loaded(data) if kind == "PNG" else opened(kind, data)


def deep_samples(kind: str, data: bytes, image: Any) -> np.ndarray | None:
    """`uint16[height, width, stored channels]`, if that is what the file holds."""
    if kind == "PNG":
        return png.deep_samples(data) if data[png.DEPTH] == 16 else None
    return np.asarray(image, np.uint16)[..., None] if image.mode.startswith("I;16") else None


def as_measured(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] != shape[:2]:
        raise ValueError("its headers disagree about its size")
    return pixels.reshape(shape)


def _refuse_colour_palette(image: Any) -> None:
    if np.ptp(converted(image, 3), axis=2).any():
        raise DataError(
            "channels=1 is ambiguous for this image, whose pixels are numbers into a palette of colours.",
            f"{_AS_MASK}\n{_AS_PICTURE}",
        )


def _refuse_deep_mask(samples: np.ndarray, channels: int) -> None:
    if samples.shape[2] < 3 and (channels == 1 or 0 < samples[..., 0].max() < 256):
        raise DataError(
            "this grey image has 16 bits, and uint8 would make 0 of every number below 256.",
            f"{_AS_MASK}\nFor its brightness or depth, write fl.image.decode(x, channels=1, dtype='uint16').",
        )


def _refuse_lost_bits(kind: str, data: bytes, image: Any, dtype: Any) -> None:
    """Pillow clips wide numbers to a byte, and gives 8 bits of deeper colours."""
    if image.mode in ("I", "F"):
        raise DataError(
            f"this {kind} holds floats, or signed or 32-bit integers, rather than pixels.",
            "Read integers with fl.image.decode_mask(x), and floats with Pillow in ds.map_python(fn).",
        )
    is_deep_avif = kind == "AVIF" and data[data.find(b"av1C") + 6] & 0x40
    if dtype == np.uint16 and (is_deep_avif or (kind == "TIFF" and max(image.tag_v2.get(BITS, [1])) > 8)):
        raise DataError(
            f"Pillow reads only the highest 8 bits of this {kind}'s colours.",
            "Decode it as uint8, or save it as a PNG of 16 bits.",
        )


def _in_channels(samples: np.ndarray, channels: int, transparent: Any) -> np.ndarray:
    """Grey, RGB or RGBA, in uint16."""
    colours, alpha = np.split(samples, [1 if samples.shape[2] < 3 else 3], axis=2)
    if channels == 1 and colours.shape[2] == 3:
        return ((colours @ np.array([19595, 38470, 7471]) + 0x8000) >> 16).astype(np.uint16)
    pixels = np.full((*samples.shape[:2], channels), 0xFFFF, np.uint16)
    pixels[..., :3] = colours
    if channels == 4 and alpha.size:
        pixels[..., 3:] = alpha
    elif channels == 4 and transparent is not None:
        pixels[(colours == transparent).all(axis=2), 3] = 0
    return pixels


def _webp_size(data: bytes) -> tuple[int, int]:
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[27:30], "little") + 1, int.from_bytes(data[24:27], "little") + 1
    if data[12:16] == b"VP8L":
        (sides,) = struct.unpack_from("<I", data, 21)
        return (sides >> 14 & 0x3FFF) + 1, (sides & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return height & 0x3FFF, width & 0x3FFF


def _gif_size(data: bytes) -> tuple[int, int]:
    """The screen, grown to hold the first frame."""
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at = 13 + (6 << (flags & 7) if flags & 0x80 else 0)  # Past the palette.
    while at < len(data) and data[at] != ord(","):
        if data[at] == ord("!"):  # An extension: a label, and then blocks up to an empty one.
            at += 2
            while at < len(data) and data[at]:
                at += 1 + data[at]
        at += 1
    if at + 9 > len(data):
        raise ValueError("it ends before its first frame")
    left, top, frame_width, frame_height = struct.unpack_from("<4H", data, at + 1)
    return max(height, top + frame_height), max(width, left + frame_width)
