"""Claims about sizes and axes: proved when the pipeline is built where they can be, and otherwise guarded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.column import Column
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError, TraceError
from feedline.core.spec import VARIES, Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import TracedDim, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, keep_guard, traced


@dataclass(frozen=True)
class AtMost(Op):
    """Passes its first input on, once its second is seen to be at most its third."""

    problem: str  # A format, for the inputs after the first.
    advice: str

    def infer(self, value: Node, *numbers: Node) -> Spec:
        return value.spec

    def run(self, value: Column, *columns: Column) -> Column:
        numbers = [column.dense().values for column in columns]
        if (wrong := numbers[0] > numbers[1]).any():
            row = int(wrong.argmax())
            raise GuardError(self.problem.format(*(each[row] for each in numbers)), self.advice, row=row)
        return value


def given_at_most(value: Any, numbers: Sequence[Any], problem: str, advice: str = "") -> Any:
    """The size `value`, on condition that `numbers[0] <= numbers[1]`. All are ints or traced `Dim`s.

    `problem` is formatted with `numbers`. A traced result is a scalar whose node knows its size.
    """
    small, large, *_ = plain = [plain_size(number) for number in numbers]
    low, high = dim.bounds(large - small)
    if high < 0:
        raise ShapeError(problem.format(*plain), advice)
    if low >= 0:
        return value
    checked = apply(AtMost(problem, advice), value, *numbers)
    checked.node.size = plain_size(value)
    return TracedDim(checked.node.size, checked) if isinstance(value, Dim) else checked


def plain_size(size: Any) -> Any:
    """What the shape rules know of an int, a traced `Dim`, or a traced scalar that is a size."""
    return size.plain() if isinstance(size, Dim) else size.node.size if isinstance(size, Tensor) else size


def as_sequence(name: str, values: Any) -> list[Any]:
    """The entries of a shape or the like, which may be one value, or a traced vector of known length."""
    if isinstance(values, str | bytes):
        raise ArgumentError(f"{name} must be a tuple of sizes, not {values!r}.")
    many = isinstance(values, tuple | list | range) or (
        isinstance(values, Tensor | np.ndarray) and values.ndim
    )
    return list(values) if many else [values]


def as_axis(axis: Any, spec: Spec, added: int = 0) -> int:
    """`axis` of `spec`, with `added` more axes, counted from 0."""
    axis, rank = arguments.integer("axis", axis, None), spec.rank + added
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for {spec}, which has rank {spec.rank}.")
    if spec.is_nested and axis % rank >= len(spec.outer) + added:
        raise TraceError(
            f"axis {axis} of {spec} differs from row to row.", "Pad it first: fl.pad_to(x, shape)"
        )
    return axis % rank


def as_axes(axes: Any, spec: Spec, added: int = 0) -> list[int]:
    """One axis or several, as distinct numbers from 0."""
    found = [as_axis(axis, spec, added) for axis in as_sequence("axes", axes)]
    if len(set(found)) < len(found):
        raise ShapeError(f"{axes} names an axis of {spec} twice.")
    return found


@traced
def ensure_shape(x: Any, shape: Any) -> Any:
    """`x`, known from here on to have `shape`. Every element is checked, even if the result is not used.

    Args:
        x: An array.
        shape: For each axis an int, a traced size, or None for any size.

    Raises:
        ShapeError: If no element can have that shape; while iterating, for the first that does not.
    """
    x, sizes = as_tensor(x), as_sequence("shape", shape)
    sizes = [None if size is VARIES else size for size in sizes]
    shown = ", ".join("?" if size is None else str(size) for size in map(plain_size, sizes))
    if len(sizes) != x.ndim:
        raise ShapeError(
            f"ensure_shape: {x.spec} has rank {x.ndim}, but the shape [{shown}] has rank {len(sizes)}.",
            "Give a size, or None, for each axis. To change the rank, use x.reshape(...).",
        )
    if any(isinstance(size, int) and size == -1 for size in sizes):
        raise ArgumentError("ensure_shape: a size cannot be -1.", "Write None for an axis of any size.")
    outer = len(x.spec.outer)
    ragged = zip(sizes[outer:], x.spec.shape[outer:], strict=True)
    if any(size not in (None, known) for size, known in ragged):
        raise ShapeError(
            f"ensure_shape cannot give the ragged axes of {x.spec} the shape [{shown}].",
            "Make it dense: fl.pad_to(x, shape)",
        )
    checked = expect(x, sizes[:outer], f"ensure_shape expects [{shown}]")
    return checked if checked is x else keep_guard(checked)
