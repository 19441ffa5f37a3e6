"""The JPEGs that the kernels decline: simplejpeg tells of damage, and Pillow reads what that will not."""

import re

import numpy as np

from feedline.formats.images.pillow import converted, opened

# What libjpeg says when it would make pixels up.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic) code|instead of RST|progression", re.I)
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_NEXT_PART = re.compile(rb"\xff[\xd0-\xd7\xda]")  # A restart, or another scan.
_EARLY_END = re.compile(rb"\xff\xd9(?!\xff\xd8)")  # Tables may come first, as a file of their own.
_SEQUENTIAL = {0xC0, 0xC1, 0xC9}
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, b"\xff\xd9"


def decode(data: bytes, channels: int) -> np.ndarray:
    import simplejpeg
    from PIL import Image

    image = opened("JPEG", data)
    header, coded = _tidy_header(data), data[image.fp.tell() :]
    if (end := coded.find(_END_OF_IMAGE)) < 0:
        raise ValueError("it is cut short: the end marker is missing")
    before_end = coded[:end].rstrip(b"\xff")
    try:
        pixels = simplejpeg.decode_jpeg(header + coded, strict=True)
    except ValueError as error:
        if left := _LEFT_OVER.search(str(error)):
            # Cameras pad the end of a file. But one of several parts may be the remains of two.
            is_padding = not _NEXT_PART.search(before_end) or len(set(before_end[-int(left[1]) :])) == 1
            if left[2] != "d9" or not is_padding:
                raise
        elif _LOST_PIXELS.search(str(error)):
            raise
        # It may have stopped before it saw the rest. If the data is whole, more of it changes nothing.
        longer = header + before_end + bytes(range(1, 128)) + coded[end:]
        if opened("JPEG", longer).tobytes() != image.tobytes():
            raise ValueError("it is cut short") from None
        return converted(image, channels)
    if image.mode == "CMYK":  # The two round the inks differently.
        return converted(image, channels)
    return pixels if channels == 3 else converted(Image.fromarray(pixels), channels)


def _tidy_header(data: bytes) -> bytes:
    """All before the coded data, without its harmless quirks: libjpeg reports only its first complaint."""
    header, markers, at = bytearray(data[:2]), set(), 2
    while _START_OF_SCAN not in markers and (found := _SEGMENT.search(data, at)):
        if _EARLY_END.search(data, at, found.start()):
            raise ValueError("an end marker lies within its header")
        at = found.end() + max(int.from_bytes(data[found.end() : found.end() + 2]), 2)
        segment = bytearray(data[found.start() : at])
        markers.add(segment[1])
        if segment[4:9] == b"JFIF\0":
            segment[9:10] = b"\1"  # The major version.
        elif segment[1] == _START_OF_SCAN and markers & _SEQUENTIAL:
            segment[-3:] = 0, 63, 0  # The range of coefficients, which some phones leave as zeros.
        header += segment
    return bytes(header)
