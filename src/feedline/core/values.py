"""The way from users' values (arrays, lists, strings, `fl.Ragged`) to specs and columns."""

import reprlib
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, concatenate, stack
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError
from feedline.core.ragged import Ragged
from feedline.core.spec import BYTES, Spec, as_dtype, dtype_name


def as_value(value: Any) -> np.ndarray | Ragged:
    """`value` as an array of a supported dtype, or as a `Ragged` if its rows differ. Text is `object`."""
    if isinstance(value, Ragged):
        return value
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    try:
        # NumPy's own string dtypes would drop trailing zero bytes.
        array = np.array(value, dtype=object) if _holds_text(value) else np.asarray(value)
    except ValueError:
        return Ragged(value)
    if (
        array.dtype.kind in "SUT"
    ):  # From the value itself, or NumPy would spell out the numbers among the text.
        array = np.array(value, dtype=object)
    if array.dtype != BYTES:
        return array.astype(as_dtype(array.dtype), copy=False)
    if all(isinstance(each, bytes | str) for each in array.flat):
        return array
    if array.ndim and all(isinstance(each, list | np.ndarray | Ragged) for each in array.flat):
        return Ragged(array.tolist())
    raise ArgumentError(
        f"{reprlib.repr(value)} is not an array.", "A leaf is made of numbers, booleans, bytes or strings."
    )


def spec_of(value: Any) -> Spec:
    value = as_value(value)
    return value.spec if isinstance(value, Ragged) else Spec(value.dtype, value.shape)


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
    merged.dtype = np.result_type(*{spec.dtype for spec in typed})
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
        column.items = strings_column(column.values.reshape(-1).tolist())
        column.values = np.arange(column.values.size).reshape(column.values.shape)
    return column


def rows_column(value: np.ndarray | Ragged) -> Column:
    """The column whose rows are those of `value`. Numbers are not copied."""
    if isinstance(value, Ragged):
        return value.column
    if value.dtype != BYTES:
        return DenseColumn(value)
    return DenseColumn(np.arange(value.size).reshape(value.shape), strings_column(value.reshape(-1).tolist()))


def strings_column(strings: Sequence[bytes | str]) -> RaggedColumn:
    """The bytes of each string (UTF-8 for text), as a column of `uint8[?]`."""
    encoded = [each.encode() if isinstance(each, str) else each for each in strings]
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
            if isinstance(value, Ragged) and _is_like(value.row_spec, inner):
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
        array = as_value(value)
    except ArgumentError as error:
        raise GuardError(f"expected {spec}, but {error.problem}", error.advice, row=row) from None
    if isinstance(array, Ragged) or array.ndim != spec.rank:
        raise GuardError(f"expected {spec}, but got {spec_of(array)}.", row=row)
    if array.dtype == spec.dtype:
        return array
    # Python's numbers have no dtype, and take any that holds them. An array's dtype has to match.
    if not hasattr(value, "dtype") and BYTES not in (array.dtype, spec.dtype):
        kinds = array.dtype.kind + spec.dtype.kind
        if kinds in ("ff", "if", "fc", "cc") or (
            kinds[0] in "iu" and (array.astype(spec.dtype) == array).all()
        ):
            return array.astype(spec.dtype)
    advice = f"Convert it to {dtype_name(spec.dtype)}, or declare the spec that it has."
    raise GuardError(f"expected {spec}, but got {spec_of(array)}.", advice, row=row)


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


def _holds_text(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, bytes | str)
