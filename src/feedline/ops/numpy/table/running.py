"""The op that runs a function of NumPy's own on each element, or on a whole column where that is the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.check import check_sizes
from feedline.core.column import Column, DenseColumn, concatenate
from feedline.core.errors import LESS_MEMORY, GuardError, UnavailableError
from feedline.core.memory import read_only
from feedline.core.ragged import to_values
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.graph.node import Node
from feedline.graph.op import Op, row_groups
from feedline.ops.common.along import plain_layout
from feedline.ops.common.calls import Call


@dataclass(frozen=True, eq=False)
class ByNumpy(Op):
    name: str
    call: Call
    given: tuple[Spec, ...]
    weak: tuple[bool, ...]  # Which inputs stand for Python's numbers.
    results: tuple[Spec, ...]
    on_column: Call | None = None  # The same call, for inputs with a leading axis of rows.
    rows_axis: int = 0  # Where that axis is in its results.
    takes = "bytes"

    def infer(self, *inputs: Node) -> tuple[Spec, ...]:
        return self.results

    def run(self, *columns: Column) -> tuple[Column, ...]:
        with np.errstate(all="ignore"):
            results = self._by_column(columns) or self._by_row(columns)
        try:
            check_sizes(dict(enumerate([*columns, *results])), (*self.given, *self.results))
        except (
            GuardError
        ) as error:  # NumPy stretched an unknown size of 1, or gave an empty input its own way.
            raise GuardError(f"{self.name} {error.problem}", row=error.row) from None
        return results

    def _by_column(self, columns: Sequence[Column]) -> tuple[Column, ...] | None:
        if self.on_column is None or not all(column.sizes.all() for column in columns):
            return None
        try:
            if all(column.is_uniform for column in columns):
                return self._at_once(self.on_column, columns)
            groups = row_groups(np.column_stack([column.shapes for column in columns]))
            if 2 * len(groups) > columns[0].rows:
                return None
            parts = [self._at_once(self.on_column, [each.take(rows) for each in columns]) for rows in groups]
        except ValueError:  # Taking the rows in turn tells which is at fault.
            return None
        order = np.concatenate(groups).argsort()
        return tuple(concatenate(each).take(order) for each in zip(*parts, strict=True))

    def _at_once(self, call: Call, columns: Sequence[Column]) -> tuple[Column, ...]:
        results = leaves_of(call([read_only(plain_layout(column.dense().values)) for column in columns]))
        return tuple(
            DenseColumn(np.moveaxis(each, self.rows_axis, 0).astype(spec.dtype, copy=False))
            for each, spec in zip(results, self.results, strict=True)
        )

    def _by_row(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        results = []
        for row, values in enumerate(zip(*map(_rows, columns, self.given, self.weak), strict=True)):
            try:
                results.append(leaves_of(self.call(values)))
            except MemoryError as error:
                raise UnavailableError(
                    f"{self.name} ran out of memory: {error}", LESS_MEMORY, row=row
                ) from None
            except (ValueError, IndexError, TypeError, ArithmeticError) as error:
                raise GuardError(f"{self.name}: {error}", row=row) from None
        return tuple(map(self._column, zip(*results, strict=True), self.results))

    def _column(self, values: Sequence[Any], spec: Spec) -> Column:
        arrays = list(values) if spec.is_bytes else list(map(np.asarray, values))
        for row, array in enumerate([] if spec.is_bytes else arrays):
            # For empty input, NumPy often gives a NaN or zeros in another dtype than its usual one.
            if array.dtype != spec.dtype and np.array_equal(cast := array.astype(spec.dtype), array, True):
                arrays[row] = cast
        try:
            return to_column(arrays, spec)
        except GuardError as error:
            raise GuardError(f"{self.name} {error.problem}", row=error.row) from None


def leaves_of(result: Any) -> list[Any]:
    return tree.leaves(result) if isinstance(result, tuple) else [result]


def _rows(column: Column, spec: Spec, weak: bool) -> Sequence[Any]:
    if isinstance(column, DenseColumn):
        column = DenseColumn(plain_layout(column.values), column.items)
    rows = to_values(column.read_only(), spec)
    return [each.item() for each in rows] if weak or (spec.is_bytes and not spec.rank) else rows
