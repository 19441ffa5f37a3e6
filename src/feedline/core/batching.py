"""Between a column of elements and a column of batches. Neither way copies rows that lie in order."""

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn


def group(column: Column, counts: np.ndarray) -> Column:
    """One row for each run of `counts[i]` consecutive rows. All rows have one shape."""
    values = column.dense().values
    if counts.tobytes() == counts[:1].tobytes() * len(counts):  # All are equal, which bytes tell quickest.
        return DenseColumn(values.reshape(len(counts), counts[0], *values.shape[1:]), column.items)
    shapes = np.full((len(counts), values.ndim), values.shape)
    shapes[:, 0] = counts
    return RaggedColumn.of(np.ascontiguousarray(values).reshape(-1), shapes, column.items)


def ungroup(column: Column) -> Column:
    """One row for each entry along the rows' first axis."""
    if isinstance(column, DenseColumn):
        rows, length, *inner = column.values.shape
        return DenseColumn(column.values.reshape(rows * length, *inner), column.items)
    flat = column.packed().values
    if column.shapes.shape[1] == 1:
        return DenseColumn(flat, column.items)
    return RaggedColumn.of(flat, column.shapes[:, 1:].repeat(column.shapes[:, 0], axis=0), column.items)
