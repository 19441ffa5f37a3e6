"""Padding groups of rows to one shape, through any number of ragged levels."""

import functools
from dataclasses import replace

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, share_items
from feedline.core.errors import GuardError
from feedline.core.kernel import brief_kernel
from feedline.core.spec import Spec
from feedline.ops.common.allocation import allocated
from feedline.ops.window.axes import Axis, Ref
from feedline.ops.window.op import Window

LONGEST = -1


def padded(
    column: Column, spec: Spec, group_rows: np.ndarray, wanted: np.ndarray, fill: Column, advice: str | None
) -> Column:
    """One dense row for each group of consecutive rows.

    Args:
        column: The rows.
        spec: The spec of one of them.
        group_rows: How many each group has.
        wanted: `int64[groups, spec.rank]`: the sizes to pad each group to, or `LONGEST`.
        fill: A scalar for each group.
        advice: What to say of a row that is too long. With None, it is cut.
    """
    if not spec.is_nested:
        return _padded_level(column, spec, group_rows, wanted, fill, advice, 0)
    owners = np.arange(column.rows)  # For each row at this level, the row of `column` that it is part of.
    shapes, counts = group_rows[:, None], group_rows
    try:
        while spec.is_nested:
            rank, items = len(spec.outer), column.items
            assert items is not None
            numbers = replace(column, items=None)
            absent = DenseColumn(np.full(len(counts), -1))
            level = _padded_level(
                numbers, spec, counts, wanted[:, :rank], absent, advice, shapes.shape[1] - 1
            )
            each = level.shapes[:, 1:].prod(axis=1)
            owners, shapes = (
                owners.repeat(each.repeat(counts)),
                np.column_stack([shapes, level.shapes[:, 1:]]),
            )
            column, counts = _rows_or_empty(items.ragged(), level.values.reshape(-1)), counts * each
            spec, wanted = spec.item(), wanted[:, rank:]
        level = _padded_level(column, spec, counts, wanted, fill, advice, shapes.shape[1] - 1)
    except GuardError as error:
        error.row = int(owners[error.row])
        raise
    result = RaggedColumn.of(
        level.values.reshape(-1), np.column_stack([shapes, level.shapes[:, 1:]]), level.items
    )
    return result.dense() if result.is_uniform else result


def _padded_level(
    column: Column, spec: Spec, group_rows: np.ndarray, wanted: np.ndarray, fill: Column, advice: str | None,
    first_axis: int,
) -> Column:  # fmt: skip
    """Pad the outer axes of `spec` alone."""
    rank, found = len(spec.outer), np.require(column.shapes, requirements=["C", "W"])
    shapes, targets = np.empty((len(group_rows), 1 + rank), np.int64), np.empty((column.rows, rank), np.int64)
    shapes[:, 0], shapes[:, 1:] = group_rows, wanted
    known = np.array([size if isinstance(size, int) else 0 for size in spec.outer], np.int64)
    row = _settle(found, known, shapes, targets)
    if row >= 0 and advice is not None:
        axis = int((found[row] > targets[row]).argmax())
        problem = (
            f"cannot pad axis {first_axis + axis} to {targets[row, axis]:,}: it is {found[row, axis]:,} long."
        )
        raise GuardError(problem, advice, row=row)
    column, fill = share_items([column, fill])
    try:
        out = allocated(shapes, column.values.dtype, column.items)
    except GuardError as error:
        error.row = int(group_rows[: error.row].sum())
        raise
    if out.values.size:
        fills = fill.dense().values
        fills = fills.repeat(group_rows) if fills.strides[0] else fills  # Any row of a constant will do.
        _window(rank).write(out.values, [column, DenseColumn(fills), *map(DenseColumn, targets.T)])
    return out


@functools.cache
def _window(rank: int) -> Window:
    axes = tuple(Axis(axis).take(0, Ref(2 + axis), pads=True) for axis in range(rank))
    return Window(Spec("uint8", [None] * rank), axes, fill=Ref(1))


@brief_kernel
def _settle(found: np.ndarray, known: np.ndarray, shapes: np.ndarray, targets: np.ndarray) -> int:
    """Replace `LONGEST` in the groups' `shapes`, and give each row its own. Returns a row too long, or -1."""
    first, too_long = 0, len(found)
    for group in range(len(shapes)):
        end = min(first + shapes[group, 0], len(found))
        for axis in range(len(known)):
            size = shapes[group, 1 + axis]
            if size == LONGEST:
                size = known[axis]
                for row in range(first, end):
                    size = max(size, found[row, axis])
            shapes[group, 1 + axis] = size
            for row in range(first, end):
                targets[row, axis] = size
                if found[row, axis] > size:
                    too_long = min(too_long, row)
        first += shapes[group, 0]
    if first != len(found):
        raise ValueError("the groups do not add up to the rows")
    return too_long if too_long < len(found) else -1


def _rows_or_empty(items: RaggedColumn, numbers: np.ndarray) -> RaggedColumn:
    """Those rows of `items`, where -1 is a row with nothing in it."""
    shapes = np.concatenate([items.shapes, np.zeros((1, items.shapes.shape[1]), np.int64)])
    return RaggedColumn(items.values, shapes[numbers], np.append(items.starts, 0)[numbers], items.items)
