"""The kernels that follow a window's plan.

A plan is `int64[n, 7]`. Its first line is the header below. Each other line is a kind and three numbers,
each an address and a stride (a number for each row), or 0 and a constant. An `AXIS` line (size, stride,
stride in the table) starts an axis, and its steps follow. The last three axes are lines, pixels and channels.

Whatever the numbers are, only the source's own values are read: all else is the fill value.
"""

import numpy as np

from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes, prefetch
from feedline.core.simd import read_byte, read_int64
from feedline.ops.window.axes import FLIP, SHARE, TAKE
from feedline.ops.window.loops import copy_block

AXIS = 3
WIDTH, TABLE, FILL, FILL_STRIDE, RANK = range(5)  # The header: `TABLE` and `FILL` are addresses.
FILL_ENTRY = 256  # In each channel's table, the fill value follows the entries.
# What is worked out for each axis of a row. Positions from `LOW` up to `HIGH` are in the source.
SIZE, LOW, HIGH, STRIDE, TABLE_STRIDE, POSITION = range(6)


@kernel
def copy_rows(
    plan: np.ndarray, state: np.ndarray, rows: int, source: int, starts: int, starts_stride: int, unit: int,
    target: int,
) -> None:  # fmt: skip
    """Copy all rows, back to back. Each starts at `source + unit * start`; without `starts`, at its number."""
    for row in range(rows):
        start = read_int64(starts + row * starts_stride) if starts else row
        if starts and row + 1 < rows:
            prefetch(source + unit * read_int64(starts + (row + 1) * starts_stride))
        target = copy_row(plan, state, row, source + unit * start, target)


@inline_kernel
def copy_row(plan: np.ndarray, state: np.ndarray, row: int, source: int, target: int) -> int:
    """Copy one row between two addresses, and give the address where it ends. `state` is scratch."""
    source += _follow_steps(plan, state, row)
    line = plan[0, RANK] - 3
    planes = 1
    for axis in range(line):
        planes *= state[axis, SIZE]
    plane_bytes = state[line, SIZE] * state[line + 1, SIZE] * state[line + 2, SIZE] * plan[0, WIDTH]
    fill = plan[0, FILL] + row * plan[0, FILL_STRIDE]
    for _ in range(planes if plane_bytes else 0):
        at, table, inside = source, plan[0, TABLE], True
        for axis in range(line):
            position = state[axis, POSITION]
            at += position * state[axis, STRIDE]
            table += position * state[axis, TABLE_STRIDE]
            inside &= state[axis, LOW] <= position < state[axis, HIGH]
        _copy_plane(
            address_of(state) + line * state.strides[0], target, at, inside, plan[0, WIDTH], table, fill
        )
        target += plane_bytes
        for axis in range(line - 1, -1, -1):
            state[axis, POSITION] += 1
            if state[axis, POSITION] < state[axis, SIZE]:
                break
            state[axis, POSITION] = 0
    return target


@inline_kernel
def _follow_steps(plan: np.ndarray, state: np.ndarray, row: int) -> int:
    """Fill in `state`, and give the offset of the window's first corner, which may lie in the padding."""
    axis = -1
    offset = before = size = low = high = stride = 0
    for line in range(1, len(plan)):
        kind = plan[line, 0]
        if kind == AXIS:
            axis, before = axis + 1, offset
            size, stride = (
                _number(plan[line, 1], plan[line, 2], row),
                _number(plan[line, 3], plan[line, 4], row),
            )
            low, high = 0, size
            state[axis, TABLE_STRIDE], state[axis, POSITION] = plan[line, 6], 0
        elif kind == TAKE:
            start, size = (
                _number(plan[line, 1], plan[line, 2], row),
                _number(plan[line, 3], plan[line, 4], row),
            )
            step = _number(plan[line, 5], plan[line, 6], row)
            offset, stride = offset + start * stride, stride * step
            if step == 1:
                low, high = low - start, high - start
            elif step > 0:
                low, high = -((start - low) // step), -((start - high) // step)
            elif step < 0:
                low, high = (high - start) // step + 1, (low - start) // step + 1
            else:
                low, high = 0, size if low <= start < high else 0
            low = min(max(low, 0), size)
            high = min(max(high, low), size)
        elif kind == FLIP:
            if read_byte(plan[line, 1] + row * plan[line, 2]) if plan[line, 1] else plan[line, 2]:
                offset, stride, low, high = offset + (size - 1) * stride, -stride, size - high, size - low
        elif kind == SHARE:
            offset = before
        state[axis, SIZE], state[axis, LOW], state[axis, HIGH], state[axis, STRIDE] = size, low, high, stride
    return offset


@kernel
def _copy_plane(
    state: int, target: int, source: int, inside: bool, width: int, table: int, fill: int
) -> None:
    """Copy the last three axes, whose `state` is at that address: the source's part, and the four margins."""
    lines, top, bottom, down = _axis(state, 0)
    pixels, left, right, along = _axis(state, 1)
    channels, first, last, across = _axis(state, 2)
    table_channel = read_int64(state + 8 * (2 * (POSITION + 1) + TABLE_STRIDE))
    pixel = channels * width
    line = pixels * pixel
    if not inside or left == right or last - first < channels:
        top = bottom = lines
    for part in range(5):
        if part == 0 or part == 4:  # Whole lines are one run.
            y, x, height, count = bottom if part else 0, 0, 1, (lines - bottom if part else top) * pixels
        else:
            y, x, height = top, 0 if part == 1 else left if part == 2 else right, bottom - top
            count = (left if part == 1 else right if part == 2 else pixels) - x
        if height == 0 or count == 0:
            continue
        to, at = target + y * line + x * pixel, source + y * down + x * along
        y_step, x_step, c_step, each, lookup = down, along, across, channels, table
        if part != 2:
            at = table + FILL_ENTRY * width if table else fill
            y_step, x_step, c_step, lookup = 0, 0, table_channel, 0
        elif table == 0 and along == pixel and (across == width or channels == 1):
            for index in range(height):
                copy_bytes(to + index * line, at + index * down, count * pixel)
            continue
        if x_step == channels * c_step and table_channel == 0 and (part == 2 or count > 8):
            x_step, count, each = c_step, count * channels, 1  # The channels are just more pixels.
        copy_block(
            to,
            line,
            each * width,
            at,
            y_step,
            x_step,
            c_step,
            height,
            count,
            each,
            width,
            lookup,
            table_channel,
        )


@inline_kernel
def _axis(state: int, axis: int) -> tuple[int, int, int, int]:
    at = state + 8 * axis * (POSITION + 1)
    return (
        read_int64(at + 8 * SIZE),
        read_int64(at + 8 * LOW),
        read_int64(at + 8 * HIGH),
        read_int64(at + 8 * STRIDE),
    )


@inline_kernel
def _number(address: int, stride: int, row: int) -> int:
    return read_int64(address + row * stride) if address else stride
