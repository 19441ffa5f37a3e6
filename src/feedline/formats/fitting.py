"""Giving a column the dtype and the shape that a spec has, and filling its gaps. No value is lost."""

import math
from dataclasses import replace

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, compact, concatenate
from feedline.core.dim import Dim
from feedline.core.errors import GuardError
from feedline.core.spec import Spec, dtype_name
from feedline.core.values import to_column
from feedline.formats.grouping import blaming_owner, known_sizes


def fitted(column: Column, found: Spec, spec: Spec, default: Column | None) -> Column:
    """A column of the spec `found`, as one of the declared `spec`."""
    column = _cast_within(column, spec.dtype)
    if (found.rank, found.levels) == (spec.rank, spec.levels):
        return column
    if found.is_nested or spec.is_nested or min(found.rank, spec.rank) > 1:
        raise GuardError(f"expected {spec}, but the column is {found}.")
    flat = column.packed()
    present = flat.sizes > 0
    if found.is_static or present.all():
        return shaped(flat, spec)
    with blaming_owner(present):  # Its own spec can only show a missing value as an empty list.
        column = shaped(flat.take(np.flatnonzero(present)).packed(), spec)
    return filled(column, present, spec, default)


def shaped(flat: RaggedColumn, spec: Spec) -> Column:
    """Rows that lie back to back, in the shape of `spec`. Its one unknown size follows from their counts."""
    sizes, counts = known_sizes(spec.shape), flat.sizes
    each = math.prod(size for size in sizes if size >= 0)
    if spec.is_nested or sizes.count(-1) > 1:
        raise GuardError(f"expected {spec}, but a flat list of values cannot tell its sizes.")
    if (wrong := counts != each if spec.is_static else counts % max(each, 1) != 0).any():
        row = int(wrong.argmax())
        raise GuardError(f"expected {spec}, but got {counts[row]:,} values.", row=row)
    if spec.is_static:
        return DenseColumn(flat.values.reshape(flat.rows, *sizes), flat.items)
    shapes = np.full((flat.rows, spec.rank), sizes, np.int64)
    shapes[:, sizes.index(-1)] = counts // max(each, 1)
    return RaggedColumn(flat.values, shapes, flat.starts, flat.items)


def filled(column: Column, present: np.ndarray, spec: Spec, default: Column | None) -> Column:
    """The rows of `column` where `present`, and elsewhere the default, an empty list or NaN."""
    if default is None and spec.outer and isinstance(spec.outer[0], Dim):
        default = to_column([[]], spec)
    elif default is None and spec.dtype.kind == "f" and not spec.rank:
        default = DenseColumn(np.full(1, np.nan, spec.dtype))
    elif default is None:
        listed = spec.with_outer([None, *spec.outer[1:]])
        advice = f"To allow that, declare it as '{listed}', or as fl.Feature('{spec}', default=...)."
        raise GuardError(
            f"the value is missing, where {spec} is expected.", advice, row=int(present.argmin())
        )
    return concatenate([column, default]).take(np.where(present, present.cumsum() - 1, column.rows))


def cast(values: np.ndarray, dtype: np.dtype, *, rounding: bool) -> np.ndarray:
    """Flat numbers in another dtype that holds each of them or, with `rounding`, a float near it."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if rounding and dtype.kind in "fc":
            wrong = np.isinf(result) & ~np.isinf(values)
        else:
            wrong = (result.astype(values.dtype) != values) | ((result < 0) != (values < 0))
            wrong &= (values == values) | (result == result)  # NaN stays NaN.
    if wrong.any():
        row = int(wrong.argmax())
        advice = f"Declare it with the dtype {values.dtype}."
        raise GuardError(
            f"the {values.dtype} {values[row]} does not fit {dtype_name(dtype)}.", advice, row=row
        )
    return result


def _cast_within(column: Column, dtype: np.dtype) -> Column:
    if dtype.hasobject or (column.items is None and column.values.dtype == dtype):
        return column
    column = compact(column)
    with blaming_owner(column.sizes):
        if column.items is not None:
            return replace(column, items=_cast_within(column.items, dtype))
        values = cast(column.values.reshape(-1), dtype, rounding=True)
    return replace(column, values=values.reshape(column.values.shape))
