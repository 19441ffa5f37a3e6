"""Decoding one region of a JPEG.

Every block's bits are walked, so that damage is found wherever the region lies. Only the region's blocks
have their coefficients kept, transformed and coloured.
"""

import numpy as np

from feedline.core import buffers
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.core.simd import read_byte, read_int64, write_int16, write_int64
from feedline.formats.images.jpeg.header import (
    AC_CODES,
    ACROSS,
    COMPONENTS,
    DC_CODES,
    DOWN,
    END,
    HEIGHT,
    QUANTISERS,
    RESTART,
    SCAN,
    WIDTH,
)
from feedline.formats.images.jpeg.huffman import (
    BLOCK_BYTES,
    TABLE_BYTES,
    ZIGZAG,
    build_table,
    read_block,
    unstuff,
)
from feedline.formats.images.jpeg.pixels import colour, inverse_dct, upsample

# The parts of the workspace, by their offsets in bytes. After them come the stream, the planes and the lines.
_BLOCK = 0
_QUANTISERS = 192
_PREDICTIONS = _QUANTISERS + 3 * 128  # For each component, the first coefficient of its latest block.
_TABLES_USED = _PREDICTIONS + 3 * 8  # The addresses of each component's DC table, then of its AC table.
_TABLES = 704
_STREAM = _TABLES + 6 * TABLE_BYTES

_MARGIN = 64  # What a plane or a line may have beyond the region's width or height.
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_ZIGZAG = np.array(ZIGZAG)


def workspace(headers: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Memory enough to decode the box of any one of these files."""
    planes = (3 * boxes[:, 2] + 4 * _MARGIN) * (boxes[:, 3] + _MARGIN)
    needed = (headers[:, END] - headers[:, SCAN] + planes)[headers[:, SCAN] != 0]
    return buffers.empty(_STREAM + BLOCK_BYTES + int(needed.max(initial=0)), np.uint8)


@kernel
def decode_region(header: np.ndarray, box: np.ndarray, channels: int, work: np.ndarray, target: int) -> bool:
    """Write the pixels of `box` (top, left, height, width), which lies in the image, to the address `target`.

    Returns:
        False if the file is declined. That depends on the file alone, never on the box.
    """
    base = address_of(work)
    if not header[SCAN] or not _prepare(header, base):
        return False
    # A unit is the blocks of all components that cover the same pixels. Upsampling needs a margin of chroma.
    across, down = header[ACROSS], header[DOWN]
    top, left, height, width = box[0], box[1], box[2], box[3]
    first_row, last_row = _units(top, height, down, header[HEIGHT])
    first_column, last_column = _units(left, width, across, header[WIDTH])
    stride = (last_column + 1 - first_column) * 8 * across
    plane = (last_row + 1 - first_row) * 8 * down * stride
    planes = base + _STREAM + BLOCK_BYTES + header[END] - header[SCAN]
    if not _read_scan(header, (first_row, last_row, first_column, last_column), base, planes, plane, stride):
        return False

    top, left = top - first_row * 8 * down, left - first_column * 8 * across
    # Past these the planes hold the encoder's padding, or nothing, so the last sample is repeated instead.
    chroma_rows = (header[HEIGHT] + down - 1) // down - first_row * 8
    chroma_width = min((header[WIDTH] + 1) // 2 - first_column * 8, stride // 2)
    line, room = planes + 3 * plane, stride + _MARGIN
    for y in range(top, top + height):
        luma, blue, red = planes + y * stride, line, line + room
        if header[COMPONENTS] == 1:
            for at in range(0, 2 * room if y == top else 0, 2):
                write_int16(line + at, 0x8080)
        elif across == 1:
            blue, red = luma + plane, luma + 2 * plane
        else:
            near = y // down
            far = min(max(near + (y % 2 * 2 - 1) * (down - 1), 0), chroma_rows - 1)
            for which in range(2):
                chroma = planes + (which + 1) * plane
                nearer, further = chroma + near * stride, chroma + far * stride
                upsample(nearer, further, chroma_width, down == 2, line + 2 * room, line + which * room)
        colour(luma + left, blue + left, red + left, width, channels, line + 2 * room)
        copy_bytes(target + (y - top) * width * channels, line + 2 * room, width * channels)
    return True


@inline_kernel
def _units(start: int, count: int, blocks: int, size: int) -> tuple[int, int]:
    """Along one axis, the first and last unit that `count` pixels from `start` depend on."""
    margin = blocks - 1
    return max(start - margin, 0) // (8 * blocks), (min(start + count + margin, size) - 1) // (8 * blocks)


@inline_kernel
def _prepare(header: np.ndarray, base: int) -> bool:
    """Unpack each component's tables into the workspace."""
    for at in range(64):
        write_int16(base + _BLOCK + 2 * at, 0)
    for component in range(header[COMPONENTS]):
        for at in range(64):
            quantiser = read_byte(header[QUANTISERS + component] + at)
            write_int16(base + _QUANTISERS + 128 * component + 2 * _ZIGZAG[at], quantiser)
        for slot in (component, component + 3):
            codes, table = header[DC_CODES + slot], base + _TABLES + slot * TABLE_BYTES
            if component and codes == header[DC_CODES + slot - 1]:
                table = read_int64(base + _TABLES_USED + 8 * (slot - 1))
            elif not build_table(codes, DC_CODES + slot >= AC_CODES, table):
                return False
            write_int64(base + _TABLES_USED + 8 * slot, table)
    return True


@inline_kernel
def _read_scan(
    header: np.ndarray, units: tuple[int, ...], base: int, planes: int, plane: int, stride: int
) -> bool:
    """Walk the scan, and write the samples of `units` to the planes. False unless it is whole and sound."""
    first_row, last_row, first_column, last_column = units
    across, down = header[ACROSS], header[DOWN]
    lumas, blocks = across * down, across * down + header[COMPONENTS] - 1
    source, stream = header[SCAN], base + _STREAM
    at = size = marker = restarts = remaining = 0
    for row in range((header[HEIGHT] - 1) // (8 * down) + 1):
        for column in range((header[WIDTH] - 1) // (8 * across) + 1):
            if remaining == 0:
                if restarts and marker != _FIRST_RESTART + (restarts - 1) % 8:
                    return False
                size, marker, source = unstuff(source, header[END], stream)
                at, restarts, remaining = 0, restarts + 1, header[RESTART] or -1
                for component in range(3):
                    write_int64(base + _PREDICTIONS + 8 * component, 0)
            remaining -= 1
            wanted = first_row <= row <= last_row and first_column <= column <= last_column
            corner = 8 * ((row - first_row) * stride), 8 * (column - first_column)
            for number in range(blocks):
                component = max(number + 1 - lumas, 0)
                tables, prediction = base + _TABLES_USED + 8 * component, base + _PREDICTIONS + 8 * component
                dc, ac = read_int64(tables), read_int64(tables + 24)
                at, change, damaged = read_block(stream, at, dc, ac, base + _BLOCK if wanted else 0)
                if damaged or at > 8 * size:
                    return False
                write_int64(prediction, read_int64(prediction) + change)
                if wanted:
                    write_int16(base + _BLOCK, read_int64(prediction))
                    place = component * plane + corner[0] + corner[1]
                    if component == 0:
                        place = (
                            corner[0] * down + corner[1] * across + 8 * (number // 2 * stride + number % 2)
                        )
                    inverse_dct(base + _BLOCK, base + _QUANTISERS + 128 * component, planes + place, stride)
    return marker == _END_OF_IMAGE
