"""Holding what a format gives to the spec that it promised."""

import abc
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
from feedline.core.values import empty_column, to_column
from feedline.formats.fitting import filled, fitted
from feedline.formats.format import Columns
from feedline.formats.grouping import blaming_owner, known_sizes
from feedline.formats.selection import Leaf


class Foreign(abc.ABC):
    """A column in a library's own form, such as Arrow's, which knows how to become a leaf's."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, rows: slice) -> "Foreign": ...

    @abc.abstractmethod
    def column(self, leaf: Leaf) -> Column:
        """In the leaf's dtype and rank, with its gaps filled. An error has the row."""


class Wanted:
    """Some columns: the leaf that each is for, by its number in a chunk."""

    def __init__(self, leaves: Mapping[int, Leaf]) -> None:
        for leaf in leaves.values():
            leaf.check_usable()
        self.leaves = leaves
        self.keys = list(dict.fromkeys(leaf.key for leaf in leaves.values() if leaf.found))
        self._shapes = {number: known_sizes(leaf.spec.outer) for number, leaf in leaves.items()}

    def pick(self, given: Columns, rows: int | None = None) -> tuple[dict[int, Any], int]:
        """These columns as they were given, and their length, which must be `rows` if that is known."""
        if not isinstance(given, Mapping):
            raise TypeError(f"a format must give a dict of columns, not a {type(given).__name__}.")
        picked = {}
        for number, leaf in self.leaves.items():
            if not leaf.found or (values := _named(given, leaf)) is None:
                continue
            if isinstance(values, DenseColumn | RaggedColumn):
                length = values.rows
            elif isinstance(values, Sized) and not isinstance(values, bytes | str) and np.iterable(values):
                length = len(values)
            else:
                raise TypeError(f"the column {leaf.key!r} must be an array or a list of rows.")
            if length != (rows := length if rows is None else rows):
                problem = f"the column has {length:,} rows, where {rows:,} are expected."
                raise DataError(problem, feature=leaf.key)
            picked[number] = values
        return {number: picked.get(number, _Absent(rows or 0)) for number in self.leaves}, rows or 0

    def checked(self, picked: Mapping[int, Any], rows: slice | None = None) -> dict[int, Column]:
        """The columns, or some rows of them. An error has the row, if it is about just one."""
        columns, unchecked = {}, {}
        for number, values in picked.items():
            leaf = self.leaves[number]
            is_column = isinstance(values, DenseColumn | RaggedColumn)
            if rows:
                values = values.take(rows) if is_column else values[rows]
            try:
                columns[number] = column = _column(values, leaf)
            except DataError as error:
                error.feature = leaf.key
                raise
            is_trusted = not leaf.is_declared and (is_column or isinstance(values, Foreign))
            if not _surely_fits(column, self._shapes[number], is_trusted):
                unchecked[leaf.key] = number
        if unchecked:
            numbers = [unchecked[name] for name in sorted(unchecked)]
            specs = {key: self.leaves[number].spec for key, number in unchecked.items()}
            check_sizes({leaf: columns[number] for leaf, number in enumerate(numbers)}, specs)
        return columns

    def none(self) -> dict[int, Column]:
        """The columns of no rows."""
        return {number: empty_column(leaf.spec) for number, leaf in self.leaves.items()}


class _Absent(Foreign):
    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: slice) -> "_Absent":
        return _Absent(len(range(self.rows)[rows]))

    def column(self, leaf: Leaf) -> Column:
        return filled(empty_column(leaf.spec), np.zeros(self.rows, bool), leaf.spec, leaf.default)


def _named(given: Columns, leaf: Leaf) -> Any:
    if leaf.key in given:
        return given[leaf.key]
    try:
        return functools.reduce(operator.getitem, leaf.key.split("/"), given)
    except (KeyError, TypeError, IndexError):
        if leaf.default is None:
            raise DataError("the file has no such column.", feature=leaf.key) from None


def _column(values: Any, leaf: Leaf) -> Column:
    found = leaf.found or leaf.spec
    if isinstance(values, Foreign):
        return values.column(leaf)
    if isinstance(values, DenseColumn | RaggedColumn):
        column = values
    elif type(values) in (np.ndarray, np.memmap) and values.dtype.kind in "biufc" and not found.is_nested:
        # The format may keep the array, so it is not handed on as the caller's own.
        column = DenseColumn(read_only(np.require(values, values.dtype.newbyteorder("="), ["A", "E"])))
    elif len(known := [value for value in values if value is not None]) == len(values):
        column = to_column(known, found)
    else:
        with blaming_owner(present := np.array([value is not None for value in values])):
            column = _column(known, leaf)
        return filled(column, present, leaf.spec, leaf.default)
    _check_kind(column, found)
    return fitted(column, found, leaf.spec, leaf.default) if leaf.is_declared else column


def _check_kind(column: Column, spec: Spec) -> None:
    """Raise if the dtype or the rank is wrong."""
    values, is_dense = column.values, isinstance(column, DenseColumn)
    rank = values.ndim - 1 if is_dense else column.shapes.shape[1]
    has_items = spec.is_bytes or spec.is_nested
    if (
        rank != len(spec.outer)
        or has_items != (column.items is not None)
        or not (has_items or values.dtype == spec.dtype)
    ):
        sizes = values.shape[1:] if is_dense else ["?"] * rank
        dtype = dtype_name(values.dtype) if column.items is None else "bytes"
        raise GuardError(f"expected {spec}, but the column is {dtype}[{', '.join(map(str, sizes))}].")


def _surely_fits(column: Column, shape: tuple[int, ...], is_trusted: bool) -> bool:
    """Whether no row need be looked at. A trusted column is known to agree with those that share a size."""
    is_static = isinstance(column, DenseColumn) and column.values.shape[1:] == shape
    return is_static or (is_trusted and shape.count(-1) == len(shape))
