"""How a leaf of any dtype and shape is stored in an Example's three kinds of list.

Its values lie flat under its own key, where any reader expects them. What that loses goes under more keys:

- `KEY#bits`: the exact bits of 64-bit floats, as integers.
- `KEY#shape`: the shape, in the records where it is not the usual one.
- `KEY#shape1` and on: the shapes of the rows at each level of an `fl.Ragged`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.core.column import Column, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.formats.grouping import departures, known_sizes, totals
from feedline.formats.tfrecord.declaration import check_shape
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.encoder import Entry
from feedline.formats.tfrecord.example.field import BITS, Composite, Field

_LISTS = {wire.BYTES: np.dtype(object), wire.FLOATS: np.dtype("float32"), wire.INTS: np.dtype("int64")}


@dataclass(frozen=True, eq=False)
class Layout:
    """One leaf's way into records and back."""

    key: str
    spec: Spec
    usual: tuple[int, ...] | None  # The shape that goes without saying. A -1 follows from the count.
    shaped: bool = False  # Whether any record has another.
    optional: bool = False  # Whether the key is left out where it has no values.
    is_list: bool = False  # Whether it is a feature list, with a step for each entry of its first axis.

    @classmethod
    def of(cls, key: str, spec: Spec, is_list: bool = False) -> "Layout":
        usual = known_sizes(spec.outer)
        is_implied = not spec.is_nested and (-1 not in usual or (usual.count(-1) == 1 and 0 not in usual))
        return cls(key, spec, usual if is_implied else None, shaped=not is_implied, is_list=is_list)

    @property
    def reader(self) -> Field | Composite:
        """The quickest way to read it back: most leaves are just a field."""
        if self.spec.dtype.kind == "c" or (self.shaped and not self.is_list):
            return self
        may_lack = (self.optional or self.is_list) and isinstance(self.spec.shape[0], Dim)
        default = to_column([[]], self.spec) if may_lack else None
        return Field(self.key, self.spec, default, self.is_list).exactly()

    def split(self, column: Column) -> dict[str, Entry]:
        """What to store, by key."""
        if self.is_list:
            return {self.key: self._steps(column)}
        extras = {}
        # Each record's rows at this level, and in the end its values.
        counts = np.ones(column.rows, np.int64)
        for depth, (key, level) in enumerate(self._levels.items()):
            column = entries(column) if depth else column
            if self.shaped:
                shapes, given = column.shapes, counts
                if self.usual is not None:
                    given = departures(shapes, self.usual).any(axis=1)
                    shapes = shapes[given]
                extras[key] = Entry(
                    RaggedColumn.of(shapes.reshape(-1), given * len(level.outer)), sparse=True
                )
            counts = totals(column.sizes, counts)
        packed = column.packed()
        if packed.values.dtype.kind == "c":
            packed.values, counts = packed.values.view(packed.values.real.dtype), 2 * counts
        if self._is_double:
            extras[self.key + BITS] = Entry(
                RaggedColumn.of(packed.values.view(np.int64), counts), sparse=True
            )
        return {self.key: Entry(_stored(packed, counts), sparse=self.optional), **extras}

    def _steps(self, column: Column) -> Entry:
        try:
            check_shape(self.spec, is_list=True)
            if self._is_double:
                raise ArgumentError(f"one cannot hold {self.spec.dtype} exactly.")
        except ArgumentError as error:
            advice = "Give it steps of one shape, or an fl.Ragged, of float32, bytes or integers."
            raise ArgumentError(
                f"cannot write {self.key!r} as a feature list: {error.problem}", advice
            ) from None
        steps = column.shapes[:, 0]
        packed = (entries(column) if self.spec.is_nested else column).packed()
        counts = packed.sizes if self.spec.is_nested else np.repeat(packed.shapes[:, 1:].prod(axis=1), steps)
        return Entry(_stored(packed, counts), steps, self.optional)

    @cached_property
    def parts(self) -> list[Field]:
        """The values and then the shapes."""
        dtype = np.dtype("f4") if self.spec.dtype.kind == "c" else self.spec.dtype
        values = Field.flat(self.key + BITS, "int64") if self._is_double else Field.flat(self.key, dtype)
        return [values, *(Field.flat(key, "int64") for key in self._levels)]

    def assemble(self, parts: Sequence[Column]) -> Column:
        flat, dtype = parts[0].packed(), self.spec.dtype
        lanes = 2 if dtype.kind == "c" else 1
        self._expect(flat.sizes % lanes == 0)
        values, counts = flat.values, flat.sizes // lanes
        values = values if self.spec.is_bytes else values.view(dtype)
        rows, levels = np.ones(flat.rows, np.int64), []
        for level, part in zip(self._levels.values(), parts[1:], strict=True):
            shapes = self._shapes(level, part.packed(), rows, counts)
            wrong = departures(shapes, level.outer).any(axis=1) | (shapes.prod(1, float) > 2**40)
            self._expect(totals(wrong, rows) == 0)
            levels.append(shapes)
            rows = totals(shapes.prod(axis=1), rows)
        self._expect(rows == counts)
        column = RaggedColumn.of(values, levels.pop(), flat.items)
        for shapes in reversed(levels):
            column = RaggedColumn.of(np.arange(column.rows), shapes, column)
        return column.dense() if self.spec.is_static and not self.spec.is_nested and column.rows else column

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
            problem = f"feature {self.key!r} is expected to be {self.spec}, but has another shape here."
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


def _stored(packed: RaggedColumn, counts: np.ndarray) -> RaggedColumn:
    """The values in their kind of list, with so many to a row."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = packed.values.astype(_LISTS[wire.kind_of(packed.values.dtype)], copy=False)
    return RaggedColumn.of(values, counts, packed.items)
