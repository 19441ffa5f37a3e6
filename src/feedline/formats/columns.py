"""Holding what a format gives to the spec that it promised."""

import functools
import operator
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from feedline.core.check import check_sizes
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import DataError, GuardError
from feedline.core.memory import read_only
from feedline.core.spec import Spec, dtype_name
from feedline.core.values import to_column
from feedline.formats.format import Columns
from feedline.formats.grouping import known_sizes


class Wanted:
    """Some columns: the name and spec of each, by its number in a chunk."""

    def __init__(self, specs: Mapping[int, tuple[str, Spec]]) -> None:
        self.specs = specs
        self.names = {number: name for number, (name, _) in specs.items()}
        self._shapes = {number: known_sizes(spec.outer) for number, (_, spec) in specs.items()}

    def pick(self, given: Columns, rows: int | None = None) -> tuple[dict[int, Any], int]:
        """These columns as they were given, and their length, which must be `rows` if that is known."""
        if not isinstance(given, Mapping):
            raise TypeError(f"a format must give a dict of columns, not a {type(given).__name__}.")
        picked = {}
        for number, name in self.names.items():
            picked[number] = values = given[name] if name in given else _nested(given, name)
            if isinstance(values, DenseColumn | RaggedColumn):
                length = values.rows
            elif isinstance(values, Sized) and not isinstance(values, bytes | str) and np.iterable(values):
                length = len(values)
            else:
                raise TypeError(f"the column {name!r} must be an array or a list of rows.")
            if length != (rows := length if rows is None else rows):
                raise DataError(f"the column has {length:,} rows, where {rows:,} are expected.", feature=name)
        return picked, rows or 0

    def checked(self, picked: Mapping[int, Any], rows: slice | None = None) -> dict[int, Column]:
        """The columns, or some rows of them. An error has the row, if it is about just one."""
        columns, unchecked = {}, {}
        for number, values in picked.items():
            name, spec = self.specs[number]
            is_column = isinstance(values, DenseColumn | RaggedColumn)
            if rows:
                values = values.take(rows) if is_column else values[rows]
            try:
                columns[number] = column = values if is_column else _column(values, spec)
                if not self._surely_fits(column, spec, self._shapes[number]) or not is_column:
                    unchecked[name] = number
            except DataError as error:
                error.feature = name
                raise
        if unchecked:
            leaves = [unchecked[name] for name in sorted(unchecked)]
            specs = dict(self.specs[number] for number in leaves)
            check_sizes({leaf: columns[number] for leaf, number in enumerate(leaves)}, specs)
        return columns

    @staticmethod
    def _surely_fits(column: Column, spec: Spec, shape: tuple[int, ...]) -> bool:
        """Whether no row need be looked at. Raises if the dtype or the rank is wrong."""
        values, is_dense = column.values, isinstance(column, DenseColumn)
        rank = values.ndim - 1 if is_dense else column.shapes.shape[1]
        has_items = spec.is_bytes or spec.is_nested
        if rank != len(shape) or (column.items is None if has_items else _differs(column, spec.dtype)):
            sizes = values.shape[1:] if is_dense else ["?"] * rank
            dtype = dtype_name(values.dtype) if column.items is None else "bytes"
            raise GuardError(f"expected {spec}, but the column is {dtype}[{', '.join(map(str, sizes))}].")
        return (is_dense and values.shape[1:] == shape) or shape.count(-1) == rank


def _differs(column: Column, dtype: np.dtype) -> bool:
    return column.items is not None or column.values.dtype != dtype


def _nested(given: Columns, name: str) -> Any:
    try:
        return functools.reduce(operator.getitem, name.split("/"), given)
    except (KeyError, TypeError, IndexError):
        raise DataError("the file has no such column.", feature=name) from None


def _column(values: Any, spec: Spec) -> Column:
    if type(values) in (np.ndarray, np.memmap) and values.dtype.kind in "biufc" and not spec.is_nested:
        # The format may keep the array, so it is not handed on as the caller's own.
        return DenseColumn(read_only(np.require(values, values.dtype.newbyteorder("="), ["A", "E"])))
    return to_column(list(values), spec)
