"""What Pillow leaves undone in a PNG, or does slowly: its checksums, all 16 bits, and masks."""

import struct
import zlib
from typing import Any

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.formats.images.pillow import opened

DEPTH, COLOUR_TYPE, _INTERLACE = 24, 25, 28  # Where the header has them.
_GREY, _PALETTE = 0, 3
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # In a pixel, by colour type.
# The passes of an interlaced file: the first row and column, and the steps down and across.
_ADAM7 = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
_SUB, _UP, _AVERAGE, _PAETH = range(1, 5)


def size(data: bytes) -> tuple[int, int]:
    """The height and width."""
    if data[12:16] != b"IHDR" or zlib.crc32(data[12:29]) != int.from_bytes(data[29:33]):
        raise ValueError("it does not start with a whole header")
    width, height = struct.unpack_from(">II", data, 16)
    if not height * width:
        raise ValueError("it has no pixels")
    return height, width


def _pixel_chunks(data: bytes) -> list[memoryview]:
    """The chunks that hold the pixels, once all are checked. Pillow does not check those."""
    at, name, view, chunks = 8, b"", memoryview(data), []
    while name != b"IEND":
        stop = at + 8 + int.from_bytes(data[at : at + 4])
        if stop + 4 > len(data):
            raise ValueError("it is cut short")
        name = data[at + 4 : at + 8]
        if zlib.crc32(view[at + 4 : stop]) != int.from_bytes(data[stop : stop + 4]):
            raise ValueError(f"the checksum of its {name!r} chunk is wrong")
        chunks += [view[at + 8 : stop]] * (name == b"IDAT")
        at = stop + 4
    return chunks


def read_numbers(data: bytes, out: np.ndarray) -> bool:
    """Fill `out` from the usual kind of mask: grey or a palette, of up to 8 bits. False for any other."""
    bits = data[DEPTH]
    if bits not in (1, 2, 4, 8) or data[COLOUR_TYPE] not in (_GREY, _PALETTE) or any(data[26:29]):
        return False
    return _unfilter(np.frombuffer(bytearray(_lines(data)), np.uint8).reshape(len(out), -1), bits, out)


def loaded(data: bytes) -> Any:
    """Pillow's image. It leaves blank the lines that a file lacks, so a blank last one is looked into."""
    _pixel_chunks(data)
    image = opened("PNG", data)
    if data[_INTERLACE] or data[DEPTH] == 16 or not _last_line(image).any():
        _lines(data)
    return image


def _last_line(image: Any) -> np.ndarray:
    from PIL import Image

    box = 0, image.height - 1, image.width, image.height  # `crop` would apply Pillow's own limit on pixels.
    return np.asarray(image.transform((image.width, 1), Image.Transform.EXTENT, box))


def _lines(data: bytes) -> bytes:
    """All that the header calls for, inflated."""
    from isal import isal_zlib

    (height, width), bits = size(data), data[DEPTH] * _SAMPLES[data[COLOUR_TYPE]]
    passes = _ADAM7 if data[_INTERLACE] else [(0, 0, 1, 1)]
    sides = [(len(range(y, height, down)), len(range(x, width, across))) for y, x, down, across in passes]
    count = sum(rows * (1 + (columns * bits + 7) // 8) for rows, columns in sides if columns)
    if len(lines := isal_zlib.decompressobj().decompress(b"".join(_pixel_chunks(data)), count)) < count:
        raise ValueError("it has fewer pixels than its header declares")
    return lines


@kernel
def _unfilter(lines: np.ndarray, bits: int, out: np.ndarray) -> bool:
    """A line's first byte says which neighbours its others are the differences from."""
    above = np.zeros(lines.shape[1] - 1, np.uint8)
    for y in range(len(lines)):
        kind, line, numbers = lines[y, 0], lines[y, 1:], out[y]
        if kind > _PAETH:
            return False
        if kind == _UP:
            for x in range(len(line)):
                line[x] += above[x]
        elif kind:
            left = corner = np.int64(0)
            for x in range(len(line)):
                up = np.int64(above[x])
                guess = (
                    left
                    if kind == _SUB
                    else (left + up) >> 1
                    if kind == _AVERAGE
                    else _paeth(left, up, corner)
                )
                left, corner = (line[x] + guess) & 255, up
                line[x] = left
        if bits == 8:
            for x in range(len(numbers)):
                numbers[x] = line[x]
        else:
            for x in range(len(numbers)):
                numbers[x] = line[np.uint64(x * bits >> 3)] >> (8 - bits - (x * bits & 7)) & ((1 << bits) - 1)
        above = line
    return True


@inline_kernel
def _paeth(left: int, up: int, corner: int) -> int:
    if left == corner:  # Nearly always, in a mask. As a branch, it lets the CPU run ahead.
        return up
    to_left, to_up, to_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
    return left if to_left <= min(to_up, to_corner) else up if to_up <= to_corner else corner


def deep_samples(data: bytes) -> np.ndarray:
    """`uint16[height, width, stored channels]`. Pillow gives one byte of colours, so it is asked twice."""

    def unpacked(layout: str) -> np.ndarray:
        image = opened("PNG", data)
        image.tile = [tile._replace(args=layout) for tile in image.tile]
        return np.asarray(image)

    image = opened("PNG", data)
    layout = image.tile[0].args
    if layout == "I;16B":
        return np.asarray(image, np.uint16)[..., None]
    if layout == "LA;16B":
        return unpacked("RGBA").view(">u2").astype(np.uint16)
    return unpacked(layout).astype(np.uint16) << 8 | unpacked(layout.replace("16B", "16L"))
