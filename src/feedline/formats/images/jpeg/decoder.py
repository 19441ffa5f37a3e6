"""Decoding one region of a JPEG.

Every block's bits are walked, so that damage is found wherever the region lies. Only the region's blocks
have their coefficients kept, transformed and coloured.
"""

from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.jobs import Phase, job_kernel
from feedline.core.kernel import inline_kernel
from feedline.core.memory import copy_bytes
from feedline.core.simd import read_int64, write_int16, write_int64
from feedline.formats.images.jpeg import header as field
from feedline.formats.images.jpeg.huffman import BLOCK_BYTES, TABLE_BYTES, build_table, read_block, unstuff
from feedline.formats.images.jpeg.pixels import colour, inverse_dct, upsample

# The parts of the workspace, by their offsets in bytes. After the stream come the planes, and then the lines.
_BLOCK = 0
_PREDICTIONS = _BLOCK + BLOCK_BYTES  # For each component, the first coefficient of its latest block.
_TABLES_USED = _PREDICTIONS + 64  # The address of each component's DC table, and then of its AC table.
_TABLES = _TABLES_USED + 64
_STREAM = _TABLES + 6 * TABLE_BYTES

_MARGIN = 64  # What a plane or a line may have beyond the region's width or height.
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


def phase(headers: np.ndarray, boxes: np.ndarray, channels: int, targets: Any) -> Phase:
    """Make each header a job: to decode a box (top, left, height, width) of the image to a target address."""
    planes = (3 * boxes[:, 2] + 4 * _MARGIN) * (boxes[:, 3] + _MARGIN)
    needed = (headers[:, field.END] - headers[:, field.SCAN] + planes)[headers[:, field.SCAN] != 0]
    work = buffers.empty(_STREAM + BLOCK_BYTES + int(needed.max(initial=0)), np.uint8)
    headers[:, field.TOP : field.CHANNELS] = boxes
    headers[:, field.CHANNELS : field.TARGET] = channels, work.ctypes.data
    headers[:, field.TARGET] = targets
    return Phase(_decode_region, headers, work)


@job_kernel
def _decode_region(job: np.ndarray) -> bool:
    """False if the file is declined. That depends on the file alone, never on the box."""
    if job[field.SCAN] == 0 or not _build_tables(job):
        return False
    # A unit is the blocks of all components that cover the same pixels.
    across, down, channels = job[field.ACROSS], job[field.DOWN], job[field.CHANNELS]
    top, left, height, width = job[field.TOP], job[field.LEFT], job[field.BOX_HEIGHT], job[field.BOX_WIDTH]
    first_row, last_row = _units(top, height, down, job[field.HEIGHT])
    first_column, last_column = _units(left, width, across, job[field.WIDTH])
    stride = (last_column + 1 - first_column) * 8 * across
    plane = (last_row + 1 - first_row) * 8 * down * stride
    planes = job[field.WORK] + _STREAM + BLOCK_BYTES + job[field.END] - job[field.SCAN]
    if not _read_scan(job, (first_row, last_row, first_column, last_column), planes, plane, stride):
        return False

    top, left = top - first_row * 8 * down, left - first_column * 8 * across
    # Past these the planes hold the encoder's padding, or nothing, so the last sample is repeated instead.
    chroma_rows = ((job[field.HEIGHT] + 1) >> 1) - first_row * 8
    chroma_width = min(((job[field.WIDTH] + 1) >> 1) - first_column * 8, stride >> 1)
    line, room = planes + 3 * plane, stride + _MARGIN
    for at in range(room):
        write_int16(line + 2 * at, 0x8080)  # The chroma of a grey file.
    for y in range(top, top + height):
        luma, blue, red = planes + y * stride, line, line + room
        if across == 2:
            near = far = y
            if down == 2:
                near = y >> 1
                far = min(max(near + 2 * (y & 1) - 1, 0), chroma_rows - 1)
            for which in range(2):
                chroma = planes + (which + 1) * plane
                nearer, further = chroma + near * stride, chroma + far * stride
                upsample(nearer, further, chroma_width, down == 2, line + 2 * room, line + which * room)
        elif job[field.COMPONENTS] == 3:
            blue, red = luma + plane, luma + 2 * plane
        colour(luma + left, blue + left, red + left, width, channels, line + 2 * room)
        copy_bytes(job[field.TARGET] + (y - top) * width * channels, line + 2 * room, width * channels)
    return True


@inline_kernel
def _units(start: int, count: int, blocks: int, size: int) -> tuple[int, int]:
    """Along one axis, the first and last unit that `count` pixels from `start` depend on."""
    margin = blocks - 1  # Upsampling looks at a neighbour.
    return max(start - margin, 0) >> (2 + blocks), (min(start + count + margin, size) - 1) >> (2 + blocks)


@inline_kernel
def _build_tables(job: np.ndarray) -> bool:
    base = job[field.WORK]
    for slot in range(6):
        codes, table = job[field.DC_CODES + slot], base + _TABLES + slot * TABLE_BYTES
        if slot != 0 and codes == job[field.DC_CODES + slot - 1]:
            table = read_int64(base + _TABLES_USED + 8 * (slot - 1))
        elif codes != 0 and not build_table(codes, slot >= 3, table):
            return False
        write_int64(base + _TABLES_USED + 8 * slot, table)
    return True


@inline_kernel
def _read_scan(job: np.ndarray, units: tuple[int, ...], planes: int, plane: int, stride: int) -> bool:
    """Walk the scan, and write the samples of `units` to the planes. False unless it is whole and sound."""
    first_row, last_row, first_column, last_column = units
    across, down, base, source = job[field.ACROSS], job[field.DOWN], job[field.WORK], job[field.SCAN]
    lumas, block, stream = across * down, base + _BLOCK, base + _STREAM
    at = size = marker = restarts = remaining = int(
        np.int64(0)
    )  # A literal would compile `read_block` twice.
    for place in range(16):
        write_int64(block + 8 * place, 0)
    for row in range(((job[field.HEIGHT] - 1) >> (2 + down)) + 1):
        for column in range(((job[field.WIDTH] - 1) >> (2 + across)) + 1):
            if remaining == 0:  # With no restart markers, it counts down from 0 and never gets here again.
                if restarts != 0 and marker != _FIRST_RESTART + ((restarts - 1) & 7):
                    return False
                if at + 8 <= 8 * size:  # Bytes are left over, so some were lost or misread before them.
                    return False
                size, marker, source = unstuff(source, job[field.END], stream)
                at, restarts, remaining = 0, restarts + 1, job[field.RESTART]
                for component in range(3):
                    write_int64(base + _PREDICTIONS + 8 * component, 0)
            remaining -= 1
            wanted = first_row <= row <= last_row and first_column <= column <= last_column
            y, x = 8 * (row - first_row), 8 * (column - first_column)
            for number in range(lumas + job[field.COMPONENTS] - 1):
                component = max(number + 1 - lumas, 0)
                tables, prediction = base + _TABLES_USED + 8 * component, base + _PREDICTIONS + 8 * component
                dc, ac = read_int64(tables), read_int64(tables + 24)
                at, change, damaged = read_block(stream, at, dc, ac, block, wanted)
                if damaged or at > 8 * size:
                    job[field.DAMAGED] = damaged and at + 16 <= 8 * size  # Otherwise the data just ran out.
                    return False
                write_int64(prediction, read_int64(prediction) + change)
                if wanted:
                    write_int16(block, read_int64(prediction))
                    place = component * plane + y * stride + x
                    if component == 0:
                        place = (y * down + 8 * (number >> 1)) * stride + x * across + 8 * (number & 1)
                    inverse_dct(block, job[field.QUANTISERS + component], planes + place, stride)
    return marker == _END_OF_IMAGE
