"""The spec that users' values have, and fitting them to a spec, as a column."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.core.arrays import as_array, converted
from feedline.core.column import Column, DenseColumn, RaggedColumn, concatenate, stack
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError
from feedline.core.spec import BYTES, Spec, dtype_name


class Fitted:
    """Rows that are a column already, as those of an `fl.Ragged` are."""

    column: Column
    row_spec: Spec


def spec_of(value: Any) -> Spec:
    if isinstance(value, Fitted):
        return value.row_spec.nested_in(value.column.rows)
    array = as_array(value)
    return common_spec(value).nested_in(len(value)) if array is None else Spec(array.dtype, array.shape)


def common_spec(values: Sequence[Any]) -> Spec:
    """The narrowest spec that fits all of `values`, which must agree in rank."""
    if _one_kind(values):
        by_axis = [{value.shape[axis] for value in values} for axis in range(values[0].ndim)]
        return Spec(values[0].dtype, [found.pop() if len(found) == 1 else Dim() for found in by_axis])
    specs = [spec_of(value) for value in values] or [Spec("float64[?]")]
    # An empty list has no dtype of its own, though NumPy says float64.
    typed = [spec for spec, value in zip(specs, values, strict=False) if not _is_empty_list(value)] or specs
    first = max(typed, key=lambda spec: len(spec.levels))
    for spec in typed:
        if spec.rank != first.rank or spec.is_bytes != first.is_bytes:
            raise ArgumentError(f"values of {first} and {spec} do not belong together.")
    shapes = [spec.shape + (0,) * (first.rank - spec.rank) for spec in specs]
    sizes = [{shape[axis] for shape in shapes} for axis in range(len(first.outer))]
    merged = first.with_outer(found.pop() if len(found) == 1 else Dim() for found in sizes)
    dtypes = {spec.dtype for spec in typed}
    merged.dtype = np.result_type(*dtypes)
    if merged.dtype.kind == "f" and all(dtype.kind in "iu" for dtype in dtypes):  # It would round them.
        merged.dtype = np.dtype(np.uint64)
    return merged


def to_column(values: Sequence[Any], spec: Spec) -> Column:
    """A column with one row for each value, in `spec`'s dtype. Sizes are left for the caller to check.

    Raises:
        GuardError: With the row, if a value has another rank, or a dtype that would not convert safely.
    """
    if not len(values):
        return empty_column(spec)
    if spec.is_nested:
        return _nested_column(values, spec)
    fit = _one_kind(values) == (spec.dtype, spec.rank)
    column = stack(values if fit else [_fitted(value, spec, row) for row, value in enumerate(values)])
    if spec.is_bytes:
        try:
            column.items = strings_column(column.values.reshape(-1).tolist())
        except GuardError as error:
            error.row = int(column.sizes.cumsum().searchsorted(error.row or 0, "right"))
            raise
        column.values = np.arange(column.values.size).reshape(column.values.shape)
    return column


def strings_column(strings: Sequence[bytes | str]) -> RaggedColumn:
    """The bytes of each string (UTF-8 for text), as a column of `uint8[?]`."""
    try:
        encoded = [each.encode() if isinstance(each, str) else each for each in strings]
    except UnicodeEncodeError as error:  # Such as half of an emoji, from JSON.
        problem = f"the text has no UTF-8: it holds the lone surrogate {error.object[error.start]!a}."
        advice = "Replace such characters: text.encode(errors='replace')"
        raise GuardError(problem, advice, row=list(strings).index(error.object)) from None
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return RaggedColumn.of(np.frombuffer(bytearray().join(encoded), np.uint8), lengths)


def empty_column(spec: Spec) -> Column:
    shape = (0, *(0 if isinstance(size, Dim) else size for size in spec.outer))
    if spec.is_nested or spec.is_bytes:
        items = empty_column(spec.item()) if spec.is_nested else strings_column([])
        return DenseColumn(np.empty(shape, np.int64), items)
    return DenseColumn(np.empty(shape, spec.dtype))


def _nested_column(values: Sequence[Any], spec: Spec) -> Column:
    inner = spec.with_outer(spec.outer[1:])
    parts = []
    for row, value in enumerate(values):
        try:
            if isinstance(value, bytes | str) or not np.iterable(value):
                raise GuardError(f"expected {spec}, but got {spec_of(value)}.")
            if isinstance(value, Fitted) and _is_like(value.row_spec, inner):
                parts.append(value.column)
            else:
                parts.append(to_column(list(value), inner))
        except GuardError as error:
            error.row = row
            raise
    joined, lengths = concatenate(parts), np.array([part.rows for part in parts])
    if len(spec.outer) == 1:
        return RaggedColumn.of(np.arange(joined.rows), lengths, joined)
    numbers = np.split(joined.dense().values, lengths.cumsum()[:-1])
    return stack(numbers, joined.items)


def _fitted(value: Any, spec: Spec, row: int) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype == spec.dtype != BYTES and value.ndim == spec.rank:
        return value
    if _is_empty_list(value) and spec.rank:
        return np.empty((0, *(0 if isinstance(size, Dim) else size for size in spec.shape[1:])), spec.dtype)
    try:
        array = None if isinstance(value, Fitted) else as_array(value)
        if array is None or array.ndim != spec.rank:
            advice = ""
        elif array.dtype == spec.dtype:
            return array
        # Python's numbers have no dtype, and take any that holds them. An array's dtype has to match.
        elif not hasattr(value, "dtype") and (cast := converted(array, spec.dtype)) is not None:
            return cast
        else:
            advice = f"Convert it to {dtype_name(spec.dtype)}, or declare the spec that it has."
        found = spec_of(value)
    except ArgumentError as error:
        raise GuardError(f"expected {spec}, but {error.problem}", error.advice, row=row) from None
    raise GuardError(f"expected {spec}, but got {found}.", advice, row=row)


def _one_kind(values: Sequence[Any]) -> tuple[np.dtype, int] | None:
    """The dtype and rank that `values` share, if all are plain arrays of numbers: the usual, quick case."""
    if set(map(type, values)) != {np.ndarray}:
        return None
    first, *others = set(map(attrgetter("dtype", "ndim"), values))
    return first if first[0].kind in "biufc" and not others else None


def _is_like(found: Spec, wanted: Spec) -> bool:
    return (found.dtype, found.rank, found.levels) == (wanted.dtype, wanted.rank, wanted.levels)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value
