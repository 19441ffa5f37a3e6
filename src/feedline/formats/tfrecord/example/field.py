"""One key of a record, and how its flat list of values becomes the declared shape and dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from feedline.core.column import Column
from feedline.core.dim import Dim
from feedline.core.errors import DataError
from feedline.core.spec import Spec, dtype_name
from feedline.core.text import counted
from feedline.core.values import to_column
from feedline.formats.grouping import known_sizes, owner
from feedline.formats.tfrecord.example import wire

BITS = "#bits"  # Added to a key, it names the exact bits of float64 values, stored as integers.


@dataclass(frozen=True, eq=False)
class Field:
    key: str
    spec: Spec
    default: Column | None = None  # One row, for the records that lack the key.
    is_list: bool = False  # Whether it is a feature list. The first axis of `spec` is then its steps.

    @classmethod
    def flat(cls, key: str, dtype: np.dtype | str) -> "Field":
        """A list of any length, which is empty where it is absent."""
        spec = Spec(dtype, [None])
        return cls(key, spec, to_column([[]], spec))

    def exactly(self) -> "Field | Composite":
        """This field, read with the exact bits that our writer stores beside a float64."""
        if self.spec.dtype != np.float64 or self.is_list:
            return self
        return Doubles(self.spec, [self, Field.flat(self.key + BITS, "int64")])

    @cached_property
    def kind(self) -> int:
        return wire.kind_of(self.spec.dtype)

    @cached_property
    def width(self) -> int | None:
        """How many values every record has, if that is known and they are in one list."""
        return math.prod(known_sizes(self.spec.shape)) if self.spec.is_static and not self.is_list else None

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
        # By convention a uint64 is stored as the int64 with the same bits.
        if not np.can_cast(stored.dtype, values.dtype) and values.dtype != np.uint64:
            changed = values != stored if self.kind == wire.INTS else (values != stored) & ~np.isnan(stored)
            if changed.any():
                index = int(changed.argmax())
                row = owner(column.sizes, index)
                advice = f"Declare it as {stored.dtype}, and convert it in a map with .astype(...)."
                raise self.mismatch(f"{values.dtype} cannot hold its value {stored.flat[index]}", row, advice)
        return replace(column, values=values)


@runtime_checkable
class Composite(Protocol):
    """A feature that takes more than one list of values to store, such as one with a shape of its own."""

    @property
    def spec(self) -> Spec: ...

    @property
    def parts(self) -> Sequence[Field]: ...

    def assemble(self, parts: Sequence[Column]) -> Column:
        """Its column, from those of its parts. Raises a `DataError` with the row if they disagree."""


@dataclass(frozen=True, eq=False)
class Doubles:
    """A float64 feature: a rounded float list and, in the records that have them, its exact bits."""

    spec: Spec
    parts: Sequence[Field]

    def assemble(self, parts: Sequence[Column]) -> Column:
        rounded, bits = parts[0], parts[1].packed()
        if not bits.values.size:
            return rounded
        column, given = rounded.packed(), bits.sizes > 0
        if (wrong := given & (bits.sizes != column.sizes)).any():
            raise self.parts[0].mismatch(f"its {BITS} have another length", int(wrong.argmax()))
        column.values[np.repeat(given, column.sizes)] = bits.values.view(np.float64)
        return column.dense() if self.spec.is_static else column
