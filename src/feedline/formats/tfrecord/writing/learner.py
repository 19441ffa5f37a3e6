"""From one feature's Python values to columns, learning its spec on the way."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, nest
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.values import common_spec, spec_of, strings_column, to_column
from feedline.formats.grouping import departures
from feedline.formats.tfrecord.layout import Layout

_ADVICE = (
    "Give it one dtype and rank in every element: np.asarray(value, dtype), or fl.Ragged(value) for rows "
    "that may differ in length."
)


class Learner:
    """The first batch that has values settles the dtype and rank. Later ones can only make sizes unknown."""

    def __init__(self, key: str, is_list: bool) -> None:
        self.layout = Layout.of(key, Spec("bytes[?]"), is_list)  # What fits all the values seen.
        self.spec: Spec | None = None  # Of a value that is not None.
        self.was_empty = False

    def add(self, values: Sequence[Any]) -> Column | None:
        """The values as a column of `layout`, or None while they have all been None or `[]`."""
        present, types = np.arange(rows := len(values)), set(map(type, values))
        if type(None) in types:
            present = np.flatnonzero([value is not None for value in values])
            values = [value for value in values if value is not None]
        optional = self.layout.optional or len(values) < rows
        if self.spec is None and all(type(value) is list and not value for value in values):
            self.layout, self.was_empty = replace(self.layout, optional=optional), True
            return None
        try:
            spec, column = self._column(values, types - {type(None)})
        except (ArgumentError, DataError) as error:
            problem, row = f"cannot write {self.layout.key!r}: {error.problem}", getattr(error, "row", 0) or 0
            raise DataError(problem, _ADVICE, feature=self.layout.key, row=int(present[row])) from None
        self._learn(spec, column.shapes, optional)
        return _with_gaps(column, present, rows, self.layout) if optional else column

    def _column(self, values: Sequence[Any], types: set[type]) -> tuple[Spec, Column]:
        quick = _plain_column(values, types) if values else None
        spec = self.spec or (quick[0] if quick else _spec_of_all(values))
        if quick and (quick[0].dtype, quick[0].rank, ()) == (spec.dtype, spec.rank, spec.levels):
            return spec, quick[1]
        return spec, to_column([_widened(value, spec) for value in values], spec)

    def _learn(self, spec: Spec, shapes: np.ndarray, optional: bool) -> None:
        layout = self.layout
        if self.spec is None:
            first = shapes[0].tolist()
            self.spec = spec.with_outer(first)
            layout = Layout.of(
                layout.key, spec.with_outer([None, *first[1:]] if first else []), layout.is_list
            )
        differs = departures(shapes, self.spec.outer).any(axis=0)
        sizes = zip(self.spec.outer, differs, strict=True)
        spec = self.spec = self.spec.with_outer(Dim() if loose else size for size, loose in sizes)
        if optional or self.was_empty:  # It comes back as a list, which is empty where there was nothing.
            spec = spec.with_outer([None, *spec.outer[1:]])
        usual = (-1,) if spec.rank and layout.usual == () else layout.usual
        shaped = layout.shaped or bool(differs[1:].any())
        self.layout = replace(layout, spec=spec, usual=usual, shaped=shaped, optional=optional)


def _with_gaps(column: Column, present: np.ndarray, rows: int, layout: Layout) -> RaggedColumn:
    """A column with these rows at `present`, and empty ones between."""
    flat, rank = column.packed(), len(layout.spec.outer)
    shapes = np.full((rows, rank), (0, *(layout.usual or (0,) * rank)[1:]), np.int64)
    shapes[present] = flat.shapes if flat.shapes.shape[1] else 1
    return RaggedColumn.of(flat.values, shapes, flat.items)


def _plain_column(values: Sequence[Any], types: set[type]) -> tuple[Spec, Column] | None:
    """The usual cases, with no Python for each value: strings, or numbers or arrays of one type."""
    if types <= {bytes, str}:
        return Spec("bytes[]"), nest(strings_column(values))
    if types == {list}:
        items = list(itertools.chain.from_iterable(values))
        flat = _plain_column(items, set(map(type, items))) if items else None
        if flat is None or flat[0].rank:
            return None
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return flat[0].with_outer([None]), RaggedColumn.of(flat[1].values, lengths, flat[1].items)
    if types == {np.ndarray}:
        return _array_column(values) if values[0].dtype.kind in "biufc" else None
    if len(types) > 1 or not issubclass(kind := next(iter(types)), int | float | np.number | np.bool_):
        return None
    dtype = np.dtype(kind)
    try:
        return (
            (Spec(dtype, []), DenseColumn(np.fromiter(values, dtype, len(values))))
            if dtype.kind in "biufc"
            else None
        )
    except OverflowError:
        return None


def _array_column(arrays: Sequence[np.ndarray]) -> tuple[Spec, Column] | None:
    first = arrays[0]
    try:  # This also checks that they agree in dtype, and in all but their first size.
        joined = np.concatenate(arrays, casting="no")
    except (TypeError, ValueError):
        return None
    shapes = np.full((len(arrays), first.ndim), first.shape, np.int64)
    shapes[:, 0] = np.fromiter(map(len, arrays), np.int64, len(arrays))
    spec = Spec(first.dtype, [None] * first.ndim)
    return spec, RaggedColumn.of(joined.astype(spec.dtype, copy=False).reshape(-1), shapes)


def _spec_of_all(values: Sequence[Any]) -> Spec:
    """The spec that fits the values, or else that of the first, so that the odd one is named later."""
    typed = [value for value in values if type(value) is not list or value]
    try:
        spec = common_spec(values)
    except ArgumentError:
        return spec_of(typed[0])
    if spec.dtype.kind == "f" and all(spec_of(value).dtype.kind in "iu" for value in typed):
        return Spec("uint64", spec.shape)  # NumPy would round a mix of signed and unsigned to floats.
    return spec


def _widened(value: Any, spec: Spec) -> Any:
    """An array in `spec`'s dtype, if that changes none of its values."""
    if (
        isinstance(value, np.ndarray | np.generic)
        and not spec.is_bytes
        and np.can_cast(value.dtype, spec.dtype)
    ):
        wide = value.astype(spec.dtype)
        return wide if value.dtype.kind not in "iu" or (wide.astype(value.dtype) == value).all() else value
    return value
