"""A column as flat streams of numbers, and back.

Each level of a leaf is its rows' shapes, unless they are static, and then its values or the next level.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.spec import Spec

VARIES = -1
_STRING = Spec("uint8[?]")


class Stream(NamedTuple):
    dtype: np.dtype
    count: int  # type: ignore[assignment]  # Of the numbers in a row, or `VARIES`.


def layout(spec: Spec, each: int = 1) -> list[Stream]:
    """The streams of a leaf, of which a row has `each`."""
    outer: Any = spec.outer
    shapes = [] if is_static(spec) else [Stream(np.dtype(np.int64), max(each * len(outer), VARIES))]
    count = VARIES if shapes or each == VARIES else each * math.prod(outer)
    return shapes + (layout(item, count) if (item := _item(spec)) else [Stream(spec.dtype, count)])


def flattened(
    column: Column, spec: Spec, edges: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The streams of a `compact` column, each with the rows' edges in it: where each begins, and the end."""
    edges = np.arange(column.rows + 1) if edges is None else edges
    outer: Any = spec.outer
    if is_static(spec):
        edges = edges * math.prod(outer)
    else:
        yield np.ascontiguousarray(column.shapes, np.int64).reshape(-1), edges * len(outer)
        edges = np.append(0, column.sizes.cumsum())[edges]
    if (item := _item(spec)) and column.items:  # The values just count up, so only the items are kept.
        yield from flattened(column.items, item, edges)
    else:
        yield np.ascontiguousarray(column.values, spec.dtype).reshape(-1), edges


def assembled(streams: Iterator[np.ndarray], spec: Spec, rows: int) -> Column:
    """The inverse of `flattened`. It takes as many streams as it needs."""
    outer: Any = spec.outer
    shapes = None if is_static(spec) else next(streams).reshape(rows, len(outer))
    if item := _item(spec):
        values = np.arange(rows * math.prod(outer) if shapes is None else shapes.prod(axis=1).sum())
    else:
        values = next(streams)
    items = assembled(streams, item, len(values)) if item else None
    if shapes is None:
        return DenseColumn(values.reshape(rows, *outer), items)
    return RaggedColumn.of(values, shapes, items)


def is_static(spec: Spec) -> bool:
    return all(isinstance(size, int) for size in spec.outer)


def _item(spec: Spec) -> Spec | None:
    return spec.item() if spec.is_nested else _STRING if spec.is_bytes else None
