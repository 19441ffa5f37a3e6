"""The kernels that follow a window's plan.

A plan is int64s: the header below, then lines of seven. A line is a kind and three numbers, each an address
and a stride (a number for each row), or 0 and a constant. An `AXIS` line (size, stride, stride in the table)
starts an axis, and its steps follow. The last three axes are an image's: lines, pixels and channels.

Whatever the numbers are, only the source's own values are read: all else is the fill value.
"""

from typing import Any

import numpy as np

from feedline.core.jobs import job_kernel
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import copy_bytes
from feedline.core.simd import fence, read_byte, read_int64, write_int64
from feedline.ops.window.axes import FLIP, SHARE, TAKE
from feedline.ops.window.lookup import FILL_ENTRY, translate
from feedline.ops.window.loops import copy_block

AXIS = 3
# The header. `STATE` is scratch. With a table, the fill is the byte that gives the fill value, if one does.
LINES, RANK, STATE, WIDTH, TABLE, FILL, FILL_STRIDE, _LINE_BYTES = range(0, 64, 8)
# The state: what is worked out for each axis of a row. Positions from `LOW` up to `HIGH` are in the source.
SIZE, LOW, HIGH, STRIDE, TABLE_STRIDE, POSITION, STATE_BYTES = range(0, 56, 8)
# A job. Row `n` is at `SOURCE + UNIT * starts[n]`. Where the address `STARTS` is 0, `starts[n]` is `n`.
PLAN, FIRST_ROW, ROWS, SOURCE, UNIT, STARTS, STARTS_STRIDE, TARGET = range(8)

_ZERO, _ONE = np.int64(0), np.int64(1)  # Numba would compile a kernel anew for each literal that it is given.
SCRATCH_BYTES = 8192  # After the state. A larger image is staged at the end of its own target.
_CACHE_BYTES = 4 << 20  # A larger result would only push the input, and Python, out of the caches.
_SHORT, _LONG = 256, 1 << 16  # Bytes in a line. Only a long one is quicker copied by a call.


@job_kernel
def copy_rows(job: Any) -> bool:
    """Copy some rows to `TARGET`, back to back."""
    plan, target = job[PLAN], job[TARGET]
    state, width, table = read_int64(plan + STATE), read_int64(plan + WIDTH), read_int64(plan + TABLE)
    image = state + (read_int64(plan + RANK) - 3) * STATE_BYTES
    scratch = (image + 3 * STATE_BYTES + 63) & -64
    last = job[FIRST_ROW] + job[ROWS] - 1
    for row in range(job[FIRST_ROW], last + 1):
        source, upcoming = _row(job, row) + _follow_steps(plan, state, row), _row(job, min(row + 1, last))
        fill = read_int64(plan + FILL) + row * read_int64(plan + FILL_STRIDE)
        images, values = _product(state, image), _product(image, image + 3 * STATE_BYTES)
        table_channel = read_int64(image + 2 * STATE_BYTES + TABLE_STRIDE)
        channels = read_int64(image + 2 * STATE_BYTES + SIZE) if table_channel else 1
        for _ in range(images if values else 0):
            at, entries, inside, carry = source, table, _ONE, _ONE
            for axis in range(image - STATE_BYTES, state - 1, -STATE_BYTES):
                position = read_int64(axis + POSITION)
                at += position * read_int64(axis + STRIDE)
                entries += position * read_int64(axis + TABLE_STRIDE)
                inside &= read_int64(axis + LOW) <= position < read_int64(axis + HIGH)
                position += carry
                carry = position == read_int64(axis + SIZE)
                write_int64(axis + POSITION, 0 if carry else position)
            if table:  # The bytes are put in order first, and widened from there.
                staged = scratch if values <= SCRATCH_BYTES else target + values * (width - 1)
                _copy_image(image, staged, at, inside, _ONE, fill, _ZERO, _ONE)
                is_large = job[ROWS] * values * width > _CACHE_BYTES
                bypass = np.int64(is_large and staged == scratch and fill != 0 and target % 64 == 0)
                translate(target, staged, values, channels, width, entries, table_channel, bypass, upcoming)
                if not fill:
                    margin = entries + FILL_ENTRY * width
                    _copy_image(image, target, at, inside, width, margin, table_channel, _ZERO)
            else:
                _copy_image(image, target, at, inside, width, fill, _ZERO, _ONE)
            target += values * width
    fence(target)
    return True


@inline_kernel
def _row(job: Any, row: int) -> int:
    start = read_int64(job[STARTS] + row * job[STARTS_STRIDE]) if job[STARTS] else row
    return job[SOURCE] + job[UNIT] * start


@inline_kernel
def _follow_steps(plan: int, state: int, row: int) -> int:
    """Fill in `state`, and give the offset of the window's first corner, which may lie in the padding."""
    axis = state - STATE_BYTES
    offset = before = size = low = high = stride = 0
    for line in range(plan + _LINE_BYTES, plan + _LINE_BYTES * read_int64(plan + LINES), _LINE_BYTES):
        kind = read_int64(line)
        if kind == AXIS:
            axis, before = axis + STATE_BYTES, offset
            size, stride = _number(line + 8, row), _number(line + 24, row)
            low, high = 0, size
            write_int64(axis + TABLE_STRIDE, _number(line + 40, row))
            write_int64(axis + POSITION, 0)
        elif kind == TAKE:
            start, size, step = _number(line + 8, row), _number(line + 24, row), _number(line + 40, row)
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
            flags, stride_or_flag = read_int64(line + 8), read_int64(line + 16)
            if read_byte(flags + row * stride_or_flag) if flags else stride_or_flag:
                offset, stride, low, high = offset + (size - 1) * stride, -stride, size - high, size - low
        elif kind == SHARE:
            offset = before
        write_int64(axis + SIZE, size)
        write_int64(axis + LOW, low)
        write_int64(axis + HIGH, high)
        write_int64(axis + STRIDE, stride)
    return offset


@kernel
def _copy_image(
    image: int, target: int, source: int, inside: int, width: int, fill: int, fill_channel: int, body: int
) -> None:
    """Write the last three axes: their margins if there is a `fill`, and the source's part if `body`."""
    lines, top, bottom, down = _axis(image)
    pixels, left, right, along = _axis(image + STATE_BYTES)
    channels, first, last, across = _axis(image + 2 * STATE_BYTES)
    pixel = channels * width
    line = pixels * pixel
    if not inside or left == right or last - first < channels:
        top = bottom = lines
    # Margins beside short lines cost more one by one than filling all, and then writing over the middle.
    fill_all = body and line < _SHORT and lines > 1 and right - left < pixels
    for part in range(0 if fill else 4, 4 + body):  # Above, left, right, below, and the body.
        if part == 0:
            y, x, height, count = 0, 0, 1, (lines if fill_all else top) * pixels
        elif part == 3:
            y, x, height, count = bottom, 0, 1, (lines - bottom) * pixels
        else:
            y, height, x = top, bottom - top, 0 if part == 1 else right if part == 2 else left
            count = (left if part == 1 else pixels if part == 2 else right) - x
        if height == 0 or count == 0 or (fill_all and 0 < part < 4):
            continue
        to, each, size = target + y * line + x * pixel, channels, width
        at, y_step, x_step, c_step = fill, 0, 0, fill_channel
        if part == 4:
            at, y_step, x_step, c_step = source + y * down + x * along, down, along, across
        if x_step == channels * c_step:  # The channels are just more pixels.
            x_step, count, each = c_step, count * channels, 1
        if each == 1 and x_step == width:  # And they are just bytes.
            x_step, count, size = 1, count * width, 1
            if count == y_step == line:
                count, height = count * height, 1
            if count >= _LONG or (height == 1 and count < 64):
                for index in range(height):
                    copy_bytes(to + index * line, at + index * y_step, count)
                continue
        copy_block(to, line, at, y_step, x_step, c_step, height, count, each, size)


@inline_kernel
def _axis(axis: int) -> tuple[int, int, int, int]:
    return read_int64(axis + SIZE), read_int64(axis + LOW), read_int64(axis + HIGH), read_int64(axis + STRIDE)


@inline_kernel
def _product(first_axis: int, end: int) -> int:
    product = 1
    for axis in range(first_axis, end, STATE_BYTES):
        product *= read_int64(axis + SIZE)
    return product


@inline_kernel
def _number(at: int, row: int) -> int:
    address, stride = read_int64(at), read_int64(at + 8)
    return read_int64(address + row * stride) if address else stride
