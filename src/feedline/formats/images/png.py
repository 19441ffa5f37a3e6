"""What Pillow leaves undone in a PNG: checking its chunks, and keeping all 16 bits."""

import zlib

import numpy as np

from feedline.formats.images.pillow import opened

DEPTH, COLOUR_TYPE = 24, 25  # Where the header has them.


def check_chunks(data: bytes) -> None:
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
