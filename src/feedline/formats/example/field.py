"""One key of a record, and how its flat list of values becomes the declared shape and dtype."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import DataError
from feedline.core.spec import Spec, dtype_name
from feedline.core.text import counted
from feedline.formats.example import wire
from feedline.formats.grouping import owner


@dataclass(frozen=True, eq=False)
class Field:
    key: str
    spec: Spec
    default: Column | None = None  # One row, for the records that lack the key.
    is_list: bool = False  # Whether it is a feature list. The first axis of `spec` is then its steps.

    @cached_property
    def kind(self) -> int:
        return wire.kind_of(self.spec.dtype)

    @cached_property
    def width(self) -> int | None:
        """How many values every record has, if that is known and they are in one list."""
        return math.prod(self.spec.shape) if self.spec.is_static and not self.is_list else None  # type: ignore[return-value]

    @cached_property
    def needs_conversion(self) -> bool:
        return dtype_name(self.spec.dtype) != wire.KIND_NAMES[self.kind]

    def mismatch(self, found: str, row: int, advice: str = "") -> DataError:
        problem = f"feature {self.key!r} is expected to be {self.spec}, but {found}."
        return DataError(problem, advice, feature=self.key, row=row)

    def shapes(self, counts: np.ndarray, shape: tuple[int | Dim, ...], holder: str) -> np.ndarray:
        """The shapes of rows with so many values. `shape` has at most one unknown size."""
        unknown = [axis for axis, size in enumerate(shape) if isinstance(size, Dim)]
        if len(shape) == len(unknown) == 1:
            return counts[:, None]
        shapes = np.full((len(counts), len(shape)), [1 if isinstance(s, Dim) else s for s in shape], np.int64)
        unit = math.prod(size for size in shape if isinstance(size, int))
        if unknown:
            shapes[:, unknown[0]] = counts // max(unit, 1)
        wrong = np.flatnonzero(counts != (shapes[:, unknown[0]] * unit if unknown else unit))
        if wrong.size:
            need = f"a multiple of {unit:,}" if unknown else f"{unit:,}"
            raise self.mismatch(
                f"{holder} has {counted(counts[wrong[0]], 'value')}, not {need}", int(wrong[0])
            )
        return shapes

    def converted(self, column: Column) -> Column:
        """`column`, whose values lie back to back, in the declared dtype. None of them may change."""
        stored = column.values
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(self.spec.dtype)
        if not np.can_cast(stored.dtype, values.dtype):
            changed = values != stored if self.kind == wire.INTS else (values != stored) & ~np.isnan(stored)
            if changed.any():
                index = int(changed.argmax())
                row = owner(column.sizes, index)
                advice = f"Declare it as {stored.dtype}, and convert it in a map with .astype(...)."
                raise self.mismatch(f"{values.dtype} cannot hold its value {stored.flat[index]}", row, advice)
        return (
            DenseColumn(values)
            if isinstance(column, DenseColumn)
            else RaggedColumn(values, column.shapes, column.starts)
        )
