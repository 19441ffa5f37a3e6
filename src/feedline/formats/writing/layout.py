"""How a leaf of any dtype and shape is stored in an Example's three kinds of list.

Its values lie flat under its own key, where any reader expects them. What that loses goes under more keys:

- `KEY#bits`: the exact bits of 64-bit floats, as integers.
- `KEY#shape`: the shape, in the records where it is not the usual one.
- `KEY#shape1` and on: the shapes of the rows at each level of an `fl.Ragged`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.column import Column, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.formats.example import wire
from feedline.formats.example.field import Field

_LISTS = {wire.BYTES: np.dtype(object), wire.FLOATS: np.dtype("float32"), wire.INTS: np.dtype("int64")}


@dataclass(frozen=True, eq=False)
class Layout:
    """One leaf's way into records and back."""

    key: str
    spec: Spec
    usual: tuple[int, ...] | None  # The shape that goes without saying. A -1 follows from the count.
    shaped: bool = True  # Whether any record may have another.

    @classmethod
    def of(cls, key: str, spec: Spec) -> "Layout":
        usual = tuple(size if isinstance(size, int) else -1 for size in spec.outer)
        is_implied = not spec.is_nested and (-1 not in usual or (usual.count(-1) == 1 and 0 not in usual))
        return cls(key, spec, usual if is_implied else None, not is_implied)

    @property
    def reader(self) -> "Field | Layout":
        """The quickest way to read it: most leaves are just a field."""
        dtype = self.spec.dtype
        return (
            self
            if self.shaped or self._is_double or dtype.kind == "c" or dtype == "u8"
            else Field(self.key, self.spec)
        )

    def split(self, column: Column) -> dict[str, RaggedColumn]:
        """The lists to store, by key. Their values lie back to back."""
        lists = {}
        bounds = np.arange(column.rows + 1)  # Where each record's rows begin, at the current level.
        for depth, (key, level) in enumerate(self._levels.items()):
            column = entries(column) if depth else column
            shapes, given = column.shapes, np.diff(bounds)
            if self.shaped and self.usual is not None:
                given = ((shapes != self.usual) & (np.array(self.usual) >= 0)).any(axis=1)
                shapes = shapes[given]
            if self.shaped:
                lists[key] = RaggedColumn.of(shapes.reshape(-1), given * len(level.outer))
            bounds = np.append(0, column.sizes.cumsum())[bounds]
        packed, counts = column.packed(), np.diff(bounds)
        values = packed.values
        if values.dtype.kind == "c":
            values, counts = values.view(values.real.dtype), 2 * counts
        if self._is_double:
            lists[f"{self.key}#bits"] = RaggedColumn.of(values.view(np.int64), counts)
        if not self.spec.is_bytes:
            with np.errstate(over="ignore", invalid="ignore"):
                values = values.astype(_LISTS[wire.kind_of(values.dtype)], copy=False)
        return {self.key: RaggedColumn.of(values, counts, packed.items), **lists}

    @cached_property
    def parts(self) -> list[Field]:
        """The values and then the shapes. Last, what is stored only for other readers."""
        dtype, shapes = self.spec.dtype, Spec("int64[?]")
        flat = Spec(_LISTS[wire.kind_of(dtype)] if dtype.kind in "fc" or dtype == "u8" else dtype, [None])
        values = Field(f"{self.key}#bits", Spec("int64[?]")) if self._is_double else Field(self.key, flat)
        rounded = [Field(self.key, flat)] if self._is_double else []
        return [values, *(Field(key, shapes, to_column([[]], shapes)) for key in self._levels), *rounded]

    def assemble(self, parts: Sequence[Column]) -> Column:
        flat, dtype = parts[0].packed(), self.spec.dtype
        lanes = 2 if dtype.kind == "c" else 1
        self._expect(flat.sizes % lanes == 0)
        values, counts = flat.values, flat.sizes // lanes
        if not self.spec.is_bytes:
            values = values.astype(dtype) if dtype == "f2" else values.view(dtype)
        bounds, levels = np.arange(flat.rows + 1), []
        for level, part in zip(self._levels.values(), parts[1:], strict=False):
            shapes = self._shapes(level, part.packed(), np.diff(bounds), counts)
            known = np.array([-1 if isinstance(size, Dim) else size for size in level.outer], np.int64)
            fits = (
                (shapes >= 0) & ((shapes == known) | (known < 0)) & (shapes.prod(1, float) < 2**40)[:, None]
            )
            self._expect(np.diff(np.append(0, (~fits).any(axis=1).cumsum())[bounds]) == 0)
            levels.append(shapes)
            bounds = np.append(0, shapes.prod(axis=1).cumsum())[bounds]
        self._expect(np.diff(bounds) == counts)
        column = RaggedColumn.of(values, levels.pop(), flat.items)
        for shapes in reversed(levels):
            column = RaggedColumn.of(np.arange(column.rows), shapes, column)
        return column.dense() if self.spec.is_static and not self.spec.is_nested and column.rows else column

    def holds_as(self, spec: Spec) -> "Layout | None":
        """This layout under a spec that a user declared, if that has the dtype and rank that were written."""
        same = (spec.dtype, spec.rank, spec.levels) == (self.spec.dtype, self.spec.rank, self.spec.levels)
        return replace(self, spec=spec) if same else None

    def _shapes(self, level: Spec, given: RaggedColumn, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The shapes at one level, where each record has so many `rows` there and `counts` values in all."""
        rank = len(level.outer)
        if self.usual is None:
            self._expect(given.sizes == rows * rank)
            return given.values.reshape(int(rows.sum()), rank)
        self._expect((given.sizes == 0) | (given.sizes == rank))
        usual, stated = np.array(self.usual, np.int64), given.sizes > 0
        shapes = np.where(usual < 0, counts[:, None] // max(abs(math.prod(self.usual)), 1), usual)
        shapes[stated] = given.values.reshape(int(stated.sum()), rank)
        return shapes

    def _expect(self, good: np.ndarray) -> None:
        if not good.all():
            problem = f"feature {self.key!r} is expected to be {self.spec}, but this record's values have another shape."
            raise DataError(problem, feature=self.key, row=int(good.argmin()))

    @property
    def _is_double(self) -> bool:
        return self.spec.dtype in (np.float64, np.complex128)

    @cached_property
    def _levels(self) -> dict[str, Spec]:
        """The key of the shapes at each level of nesting, and the spec of a row there."""
        levels = [self.spec]
        while levels[-1].is_nested:
            levels.append(levels[-1].item())
        return {f"{self.key}#shape{depth or ''}": level for depth, level in enumerate(levels)}
