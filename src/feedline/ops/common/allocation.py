"""Room for results whose sizes come from the data, within a limit that only a bad record reaches."""

import math

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import GuardError

MAX_ROW_VALUES = 1 << 33


def allocated(shapes: np.ndarray, dtype: np.dtype, items: Column | None = None) -> Column:
    """A column with rows of these shapes, back to back and not yet written."""
    if math.prod(shapes.max(axis=0).tolist()) > MAX_ROW_VALUES:
        check_counts(shapes.clip(1).prod(axis=1, dtype=np.float64), shapes)
    if shapes.tobytes() == shapes[0].tobytes() * len(shapes):
        return DenseColumn(buffers.empty((len(shapes), *shapes[0].tolist()), dtype), items)
    sizes = shapes.prod(axis=1)
    ends = sizes.cumsum()
    return RaggedColumn(buffers.empty(ends[-1], dtype), shapes, ends - sizes, items)


def check_counts(counts: np.ndarray, shapes: np.ndarray | None = None) -> None:
    """Refuse a row of more values than the limit. The error gives its shape, or else its length."""
    if counts.max() > MAX_ROW_VALUES:
        row = int((counts > MAX_ROW_VALUES).argmax())
        size = f"a length of {counts[row]:,.0f}" if shapes is None else f"the shape {shapes[row].tolist()}"
        problem = f"{size} is beyond the limit of {MAX_ROW_VALUES:,} values."
        raise GuardError(problem, "Check the features that it is read from.", row=row)
