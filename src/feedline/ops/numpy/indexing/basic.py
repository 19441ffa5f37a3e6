"""`x[index]` with ints, slices, None and `...`. An index that holds an array goes to `gather`."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import dim
from feedline.core.column import Column, DenseColumn, entries
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, GuardError, ShapeError, TraceError
from feedline.core.spec import Spec
from feedline.graph.lengths import scalars_behind
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import TracedDim
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements, keep_guard
from feedline.ops.common.ranges import Ranges
from feedline.ops.numpy.ufuncs import astype
from feedline.ops.window.axes import Axis
from feedline.ops.window.building import move

_FAR = 1 << 62  # Beyond any axis, yet safe to add a length to.
_SCALAR = Spec("int64", ())


class OutOfRangeError(ShapeError, IndexError):
    """An index that no element can have. As in NumPy, it is an `IndexError`."""


@dataclass(frozen=True)
class Position(Op):
    """An index and a length give the position, counted from the start."""

    axis: int

    def infer(self, index: Node, length: Node) -> Spec:
        return _SCALAR

    def compute(self, index: np.ndarray, length: np.ndarray) -> np.ndarray:
        position = _int64(index)
        position = position + length * (position < 0)
        if (wrong := (position < 0) | (position >= length)).any():
            row = int(wrong.argmax())
            problem = f"index {index[row]} is out of range for axis {self.axis}, of length {length[row]}."
            raise GuardError(problem, row=row)
        return position


@dataclass(frozen=True)
class Bounds(Op):
    """A slice and a length give its first position, its size and its step, as `slice.indices` would."""

    open_start: bool
    open_stop: bool

    def infer(self, *numbers: Node) -> tuple[Spec, ...]:
        return (_SCALAR,) * 3

    def run(self, *columns: Column) -> tuple[Column, ...]:
        start, stop, step, length = (_int64(column.dense().values) for column in columns)
        if not step.all():
            raise GuardError("a slice's step cannot be zero.", row=int((step == 0).argmax()))
        back = step < 0

        def clamped(end: np.ndarray) -> np.ndarray:
            return np.minimum(np.maximum(end + length * (end < 0), 0 - back), length - back)

        start = (length - 1) * back if self.open_start else clamped(start)
        stop = np.where(back, -1, length) if self.open_stop else clamped(stop)
        size = np.maximum(-((start - stop) // step), 0)
        return DenseColumn(start), DenseColumn(size), DenseColumn(step)


@dataclass(frozen=True)
class Whole(Op):
    """Passes a slice's first position on, once its size is seen to be the one intended."""

    axis: int | None
    vouches = True

    def infer(self, *numbers: Node) -> Spec:
        return _SCALAR

    def compute(
        self, first: np.ndarray, size: np.ndarray, wanted: np.ndarray, *given: np.ndarray
    ) -> np.ndarray:
        if (wrong := size != wanted).any():
            row = int(wrong.argmax())
            start, stop, length = (each[row] for each in given)
            raise GuardError(
                f"the slice {start}:{stop} leaves axis {self.axis}, of length {length}, "
                f"and so has {size[row]} entries instead of {wanted[row]}.",
                "x[i : i + 8] has the size 8. For a piece that may be shorter, write x[i:][:8].",
                row=row,
            )
        return first


@dataclass(frozen=True)
class Entry(Op):
    """The one row of an `fl.Ragged` that its input, a vector of length 1, holds."""

    takes = "anything"

    def infer(self, x: Node) -> Spec:
        return x.spec.item()

    def run(self, x: Column) -> Column:
        return entries(x)


@implements(operator.getitem, views=True)
def getitem(x: Any, index: Any) -> Tensor:
    x, index = as_tensor(x), index if isinstance(index, tuple) else (index,)
    if names := [entry for entry in index if isinstance(entry, str)]:
        advice = "ds.spec shows what an element is. To keep the names, return a dict from the map before."
        advice += f"\nFor the JSON in a tar's samples: features=['json/{names[0]}', ...]" * x.spec.is_bytes
        raise OutOfRangeError(
            f"cannot look up {names[0]!r} in {x.spec}, which is an array and not a dict.", advice
        )
    if any(map(is_advanced, index)):
        from feedline.ops.numpy.indexing.advanced import advanced_index  # It calls back for its slices.

        return advanced_index(x, index)
    is_view, index = any(entry is Ellipsis for entry in index), spelled_out(index, x.spec)
    if not x.spec.is_nested:
        result = sliced(x, index)
        return result if result.ndim or is_view else result.copy()
    outer = [at for at, entry in enumerate(index) if entry is not None][len(x.spec.outer) - 1] + 1
    head, rest = index[:outer], index[outer:]
    if not any(entry is None or isinstance(entry, slice) for entry in head):
        return getitem(apply(Entry(), sliced(x, [None, *head])), tuple(rest))
    if not all(map(_is_whole, rest)):
        raise TraceError(
            f"cannot index inside several rows of {x.spec}, as they differ in length.",
            "Pad it first, with fl.pad_to(x, shape), or pick one row: x[row, ...]",
        )
    return sliced(x, head)


def spelled_out(index: tuple[Any, ...], spec: Spec) -> list[Any]:
    """`index` with an entry for every axis."""
    gaps = [at for at, entry in enumerate(index) if entry is Ellipsis]
    used = sum(entry is not None for entry in index) - len(gaps)
    if len(gaps) > 1:
        raise OutOfRangeError("an index can hold only one `...`.")
    if used > spec.rank:
        advice = "To reach its bytes, write fl.decode_raw(x, 'uint8')." if spec.is_bytes else ""
        raise OutOfRangeError(
            f"too many indices for {spec}: it has {spec.rank} axes, but got {used}.", advice
        )
    gap = gaps[0] if gaps else len(index)
    return [*index[:gap], *[slice(None)] * (spec.rank - used), *index[gap + 1 :]]


def sliced(x: Tensor, index: list[Any], *, may_be_short: bool = False) -> Tensor:
    axes, hidden, lengths = [], [], enumerate(x.shape)
    for entry in index:
        if entry is None:
            axes.append(Axis(None))
            continue
        at, length = next(lengths)
        if isinstance(entry, slice):
            axes.append(_slice(Axis(at), entry, length, may_be_short))
        else:
            hidden.append(Axis(at).take(_position(_whole_number(entry), length, at, x.spec), 1))
    return move("slice", x, axes, hidden)


def _position(index: Any, length: Any, axis: int, spec: Spec) -> Any:
    if isinstance(index, int):
        needed = index + 1 if index >= 0 else -index
        low, high = dim.bounds(spec.shape[axis])
        if needed > high:
            raise OutOfRangeError(f"index {index} is out of range for axis {axis} of {spec}.")
        if needed <= low:
            return index if index >= 0 else length + index
    return apply(Position(axis), index, length)


def _slice(axis: Axis, entry: slice, length: Any, may_be_short: bool) -> Axis:
    start, stop, step = (
        None if end is None else _whole_number(end) for end in (entry.start, entry.stop, entry.step)
    )
    step = 1 if step is None else step
    if isinstance(step, int) and step == 0:
        raise ArgumentError("a slice's step cannot be zero.")
    if start is None and stop is None and isinstance(step, int) and abs(step) == 1:
        return axis if step == 1 else axis.flip()
    if all(isinstance(number, int | None) for number in (start, stop, step, length)):
        kept = range(length)[start:stop:step]
        return (
            axis
            if kept == range(length)
            else axis.take(kept.start * bool(kept), len(kept), step if len(kept) > 1 else 1)
        )
    ends = [0 if end is None else end for end in (start, stop)]
    first, size, stride = apply(Bounds(start is None, stop is None), *ends, step, length)
    known = _size(start, stop, step, length)
    if size.node.size is None:
        size.node.size = Dim() if known is None or dim.is_unwieldy(known) else known
    if (
        known is None
        and not may_be_short
        and (wanted := _intended_size(start, stop, step, length)) is not None
    ):
        # It runs even if only the slice's shape is used, or that would differ from NumPy's in silence.
        first, size = keep_guard(apply(Whole(axis.source), first, size, wanted, start, stop, length)), wanted
    return axis.take(first, size, step if isinstance(step, int) else stride)


def _size(start: Any, stop: Any, step: Any, length: Any) -> Size | None:
    """A slice's size as an expression, or None where that would depend on a sign or a value."""
    if not isinstance(step, int):
        return None
    ranges, length = Ranges(), length.plain() if isinstance(length, Dim) else length
    ends = []
    for end, default in ((start, 0), (stop, length)) if step > 0 else ((stop, 0), (start, length)):
        value = None if end is None else ranges.value(end)
        if value is None:
            ends.append(default)
        elif ranges.at_most(0, value) or ranges.at_most(value, -1):
            ends.append(value + (0 if ranges.at_most(0, value) else length) + (step < 0))
        else:
            return None
    low, high = ends
    limits: list[Size] = []  # The span is the least of these: each end may be cut off by the axis.
    candidates = (high - low, high, length - low, length)
    for at, limit in enumerate(candidates):
        if not any(ranges.at_most(other, limit) for other in candidates[:at]):
            limits = [other for other in limits if not ranges.at_most(limit, other)] + [limit]
    if not all(map(ranges.is_size, limits)):
        return None
    span = dim.maximum(functools.reduce(dim.minimum, sorted(limits, key=str, reverse=True)), 0)
    return (span + abs(step) - 1) // abs(step)


def _intended_size(start: Any, stop: Any, step: Any, length: Any) -> Any:
    """The size that `x[i : i + 8]` is written to have, as an int or a traced `Dim`."""
    if start is None or stop is None or not isinstance(step, int) or step < 0:
        return None
    ranges = Ranges(may_wrap=False)
    span = -ranges.value(start) + ranges.value(stop)
    if not ranges.is_size(span) or dim.bounds(span)[0] < 0 or _allows_for_short_rows(start, length):
        return None
    if isinstance(span, Dim):
        span = TracedDim(span, astype(stop - start, np.int64))
    return (span + step - 1) // step


def _allows_for_short_rows(start: Any, length: Any) -> bool:
    """A start that is drawn up to `np.maximum(n - 8, 0)` says that a row may have fewer than 8."""
    floors = [
        node
        for node in scalars_behind([as_tensor(start).node])
        if getattr(node.op, "ufunc", None) is np.maximum
    ]
    return isinstance(length, Dim) and as_tensor(length).node in scalars_behind(floors)


def _whole_number(entry: Any) -> Any:
    """An int, or a traced integer scalar."""
    if isinstance(entry, Dim):
        return entry
    if isinstance(entry, Tensor) and entry.node.value is None:
        if entry.ndim == 0 and entry.dtype.kind in "iu":
            return entry
        raise ArgumentError(
            f"an index must be an integer, not {entry.spec}.", "Convert it: x.astype('int64')"
        )
    try:
        return max(-_FAR, min(operator.index(entry), _FAR))
    except TypeError:
        advice = "Divide with // instead of /." if isinstance(entry, float) else ""
        raise ArgumentError(f"an index must be an integer, not {entry!r}.", advice) from None


def is_advanced(entry: Any) -> bool:
    if isinstance(entry, Tensor | np.ndarray | np.generic):
        return entry.ndim > 0 or entry.dtype == bool
    return isinstance(entry, list | tuple | range | bool)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


def _int64(numbers: np.ndarray) -> np.ndarray:
    if numbers.itemsize == 8:
        numbers = np.minimum(numbers, _FAR) if numbers.dtype.kind == "u" else np.maximum(numbers, -_FAR)
    return numbers.astype(np.int64, copy=False)
