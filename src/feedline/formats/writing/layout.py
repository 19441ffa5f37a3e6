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
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.formats.example import wire
from feedline.formats.example.encoder import Entry
from feedline.formats.example.field import Field
from feedline.formats.schema import check_shape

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
        usual = tuple(size if isinstance(size, int) else -1 for size in spec.outer)
        is_implied = not spec.is_nested and (-1 not in usual or (usual.count(-1) == 1 and 0 not in usual))
        return cls(key, spec, usual if is_implied else None, shaped=not is_implied, is_list=is_list)

    @property
    def is_plain(self) -> bool:
        """Whether a field alone reads it back exactly."""
        dtype = self.spec.dtype
        return not (self.shaped and not self.is_list) and dtype.kind != "c" and dtype not in ("f8", "u8")

    @property
    def reader(self) -> "Field | Layout":
        if not self.is_plain:
            return self
        may_lack = (self.optional or self.is_list) and isinstance(self.spec.shape[0], Dim)
        return Field(self.key, self.spec, to_column([[]], self.spec) if may_lack else None, self.is_list)

    def split(self, column: Column) -> dict[str, Entry]:
        """What to store, by key."""
        if self.is_list:
            return {self.key: self._steps(column)}
        extras = {}
        bounds = np.arange(column.rows + 1)  # Where each record's rows begin, at the current level.
        for depth, (key, level) in enumerate(self._levels.items()):
            column = entries(column) if depth else column
            if self.shaped:
                shapes, given = column.shapes, np.diff(bounds)
                if self.usual is not None:
                    given = ((shapes != self.usual) & (np.array(self.usual) >= 0)).any(axis=1)
                    shapes = shapes[given]
                extras[key] = Entry(
                    RaggedColumn.of(shapes.reshape(-1), given * len(level.outer)), sparse=True
                )
            bounds = np.append(0, column.sizes.cumsum())[bounds]
        packed, counts = column.packed(), np.diff(bounds)
        if packed.values.dtype.kind == "c":
            packed.values, counts = packed.values.view(packed.values.real.dtype), 2 * counts
        if self._is_double:
            extras[f"{self.key}#bits"] = Entry(
                RaggedColumn.of(packed.values.view(np.int64), counts), sparse=True
            )
        return {self.key: Entry(_stored(packed, counts), sparse=self.optional), **extras}

    def _steps(self, column: Column) -> Entry:
        try:
            check_shape(self.spec, is_list=True)
            if not self.is_plain:
                raise ArgumentError(f"one cannot hold {self.spec.dtype} exactly.")
        except ArgumentError as error:
            advice = (
                "Give it steps of one shape, or an fl.Ragged, of float32, bytes or integers that fit int64."
            )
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
        dtype, shapes = self.spec.dtype, Spec("int64[?]")
        flat = Spec(_LISTS[wire.kind_of(dtype)] if dtype.kind in "fc" or dtype == "u8" else dtype, [None])
        lists = {f"{self.key}#bits": shapes} if self._is_double else {self.key: flat}
        lists |= dict.fromkeys(self._levels, shapes)
        return [Field(key, spec, to_column([[]], spec)) for key, spec in lists.items()]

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


def _stored(packed: RaggedColumn, counts: np.ndarray) -> RaggedColumn:
    """The values in their kind of list, with so many to a row."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = packed.values.astype(_LISTS[wire.kind_of(packed.values.dtype)], copy=False)
    return RaggedColumn.of(values, counts, packed.items)
