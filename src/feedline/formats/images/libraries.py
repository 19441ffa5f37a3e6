"""Decoding one image with Pillow or simplejpeg, and refusing the damage that they would let through."""

import contextlib
import functools
import importlib
import io
import re
import struct
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.errors import DataError

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SKIP = 'To drop such records and go on, pass on_error="skip" to the source.'
# What libjpeg says when it would make pixels up. Its other warnings are also given for harmless quirks.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic) code|instead of RST|progression", re.I)
# Past the header, bytes left over before another scan or restart mean that the decoder has lost its place.
_LOST_PLACE = re.compile("extraneous bytes before marker 0x(d[0-7]|c4|da)")
_END_OF_IMAGE = b"\xff\xd9"
_ORIENTATION = 0x0112


def measure(data: bytes) -> tuple[int, int]:
    """The height and width that the header declares. No memory is taken for the pixels."""
    with _reading(data) as kind:
        if kind in ("WebP", "GIF"):  # Pillow would set a canvas aside.
            return _webp_size(data) if kind == "WebP" else _gif_size(data)
        width, height = _open(kind, data).size
        return height, width


def orientation(data: bytes) -> int:
    """The EXIF orientation, from 1 (upright) to 8."""
    with _reading(data) as kind:
        found = _open(kind, data).getexif().get(_ORIENTATION)
        return found if found in range(1, 9) else 1


def decode(data: bytes, shape: tuple[int, int, int]) -> np.ndarray:
    """The pixels, in the shape that was measured: uint16 for a PNG of 16 bits, and otherwise uint8."""
    with _reading(data) as kind:
        if kind == "PNG":
            _check_chunks(data)
        if kind == "PNG" and data[24] == 16:
            pixels = _deep_png(data, shape[2])
        elif kind == "JPEG":
            pixels = _jpeg(data, shape[2])
        else:
            pixels = _converted(_open(kind, data), shape[2])
        if pixels.shape[:2] != shape[:2]:
            raise ValueError("its headers disagree about its size")
        return pixels.reshape(shape)


def damaged(kind: str, reason: str, row: int | None = None) -> DataError:
    problem = f"cannot decode the image: the {kind} is damaged, or of an unsupported kind ({reason})."
    return DataError(problem, _SKIP, row=row)


@contextlib.contextmanager
def _reading(data: bytes) -> Iterator[str]:
    """The kind of image that `data` is. Whatever a library raises about it becomes a `DataError`."""
    kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    if kind is None:
        found = f"its {len(data):,} bytes start with {data[:12]!r}" if data else "it is empty"
        raise DataError(
            f"cannot decode the image: it is not a JPEG, PNG, WebP, GIF or BMP file ({found}).",
            f"If it holds raw pixels, write fl.decode_raw(x, 'uint8').reshape(height, width, 3).\n{_SKIP}",
        )
    try:
        yield kind
    except MemoryError:
        raise
    except Exception as error:  # Pillow raises nearly every kind.
        from PIL import Image

        if isinstance(error, Image.DecompressionBombError):  # Its GIF and WebP readers check for themselves.
            problem = f"cannot decode the image: this {kind} has more pixels than Pillow's own limit allows."
            raise DataError(problem, "Raise PIL.Image.MAX_IMAGE_PIXELS, or set it to None.") from None
        raise damaged(kind, str(error).rstrip(".") or type(error).__name__) from None


def _open(kind: str, data: bytes) -> Any:
    """Like `Image.open`, without its global limit on pixels, and with the reason if it fails."""
    return _reader(kind)(io.BytesIO(data))


@functools.cache
def _reader(kind: str) -> type:
    """Pillow's class for a kind of file, deaf to `LOAD_TRUNCATED_IMAGES`.

    Many training scripts set that, and Pillow then leaves the rest of a damaged image blank. Clearing it
    would change their other threads, so this class runs Pillow's own `load` on a copy of its globals.
    """
    from PIL import ImageFile

    name, load = "WebP" if kind == "WebP" else kind.title(), ImageFile.ImageFile.load
    plugin = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    settings = vars(ImageFile) | {"LOAD_TRUNCATED_IMAGES": False}
    strict_load = types.FunctionType(load.__code__, settings, "load", load.__defaults__, load.__closure__)
    return type(plugin.__name__, (plugin, type("Strict", (ImageFile.ImageFile,), {"load": strict_load})), {})


def _converted(image: Any, channels: int) -> np.ndarray:
    if channels != 4:
        image.load()
        image.info.pop("transparency", None)  # It is dropped either way, but Pillow would warn.
    return np.asarray(image if image.mode == _MODES[channels] else image.convert(_MODES[channels]))


def _jpeg(data: bytes, channels: int) -> np.ndarray:
    """simplejpeg tells of damage where Pillow is silent, and Pillow reads what simplejpeg will not."""
    import simplejpeg
    from PIL import Image

    image = _open("JPEG", data)
    end = data.find(_END_OF_IMAGE, image.fp.tell())
    if end < 0:
        raise ValueError("it is cut short: the end marker is missing")
    try:
        pixels = simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)) or (_LOST_PLACE.search(str(error)) and _has_clean_header(data)):
            raise
        # That stopped it before it saw the rest. If the data is whole, more of it changes nothing.
        longer = data[:end].rstrip(b"\xff") + bytes(range(1, 128)) + data[end:]
        if _open("JPEG", longer).tobytes() != image.tobytes():
            raise ValueError("it is cut short") from None
        return _converted(image, channels)
    if image.mode == "CMYK":  # The two round the inks differently.
        return _converted(image, channels)
    return pixels if channels == 3 else _converted(Image.fromarray(pixels), channels)


def _has_clean_header(data: bytes) -> bool:
    import simplejpeg

    try:
        return bool(simplejpeg.decode_jpeg_header(data))
    except ValueError:
        return False


def _check_chunks(data: bytes) -> None:
    """Pillow does not check the chunks that hold the pixels."""
    at, name, view = 8, b"", memoryview(data)
    if data[12:16] != b"IHDR":
        raise ValueError("its first chunk is not the header")
    while name != b"IEND":
        stop = at + 8 + int.from_bytes(data[at : at + 4])
        if stop + 4 > len(data):
            raise ValueError("it is cut short")
        name = data[at + 4 : at + 8]
        if zlib.crc32(view[at + 4 : stop]) != int.from_bytes(data[stop : stop + 4]):
            raise ValueError(f"the checksum of its {name!r} chunk is wrong")
        at = stop + 4


def _deep_png(data: bytes, channels: int) -> np.ndarray:
    """All 16 bits. Pillow keeps only the high byte of colours, so it is asked again for the other byte."""

    def unpacked(layout: str) -> np.ndarray:
        image = _open("PNG", data)
        image.tile = [tile._replace(args=layout) for tile in image.tile]
        return np.asarray(image)

    image = _open("PNG", data)
    layout = image.tile[0].args
    if layout == "I;16B":
        stored = np.asarray(image, np.uint16)[..., None]
    elif layout == "LA;16B":
        stored = unpacked("RGBA").view(">u2").astype(np.uint16)
    else:
        stored = unpacked(layout).astype(np.uint16) << 8 | unpacked(layout.replace("16B", "16L"))
    colours, alpha = np.split(stored, [1 if stored.shape[2] < 3 else 3], axis=2)
    if channels == 1 and colours.shape[2] == 3:
        return ((colours @ np.array([19595, 38470, 7471]) + 0x8000) >> 16).astype(np.uint16)
    pixels = np.full((*stored.shape[:2], channels), 0xFFFF, np.uint16)
    pixels[..., :3] = colours
    if channels == 4 and alpha.size:
        pixels[..., 3:] = alpha
    elif channels == 4 and "transparency" in image.info:
        pixels[(colours == image.info["transparency"]).all(axis=2), 3] = 0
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
