"""Indexing with integer arrays and masks, and the functions that pick or repeat entries."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements, traced
from feedline.ops.common.allocation import check_counts
from feedline.ops.common.broadcasting import broadcast
from feedline.ops.common.checks import as_axis
from feedline.ops.numpy.creation import arange, full
from feedline.ops.numpy.indexing.primitives import FlatNonzero, Take, out_of_range
from feedline.ops.numpy.joining import stack, with_rank
from feedline.ops.numpy.ufuncs import Elementwise, astype, elementwise, first_row

_ALL = slice(None)


@dataclass(frozen=True)
class FromStart(Elementwise):
    """An index that is checked against its axis, and no longer negative."""

    def fill(self, out: np.ndarray, index: np.ndarray, size: np.ndarray) -> None:
        np.add(index, size * (index < 0), out=out)
        if (wrong := (out < 0) | (out >= size)).any():
            index, size = (np.broadcast_to(each, out.shape)[wrong][0] for each in (index, size))
            raise out_of_range(int(index), int(size), first_row(wrong))


@dataclass(frozen=True)
class Repeated(Op):
    """Each place, as many times as its count says."""

    def infer(self, counts: Node) -> Spec:
        return Spec("int64", [Dim(feature=counts.feature)])

    def run(self, counts: Column) -> Column:
        flat = counts.packed()
        if (negative := flat.values < 0).any():
            row = int(flat.starts.searchsorted(negative.argmax(), "right")) - 1
            raise GuardError(f"repeats must be at least 0, not {flat.values[negative][0]}.", row=row)
        rows = np.arange(flat.rows).repeat(flat.sizes)
        totals = np.bincount(rows, flat.values, flat.rows)  # As floats, which cannot wrap around.
        check_counts(totals)
        places = np.arange(flat.values.size) - flat.starts[rows]
        return RaggedColumn.of(places.repeat(flat.values), totals.astype(np.int64))


@traced
def take(table: Any, indices: Any, axis: Any = 0) -> Any:
    """`table[indices]`, also for a NumPy array or a list, which cannot be indexed by a traced tensor.

    Args:
        table: Numbers or byte strings, constant or traced.
        indices: Integers of any rank. A negative one counts from the end; one out of range is an error.
        axis: The axis of `table` that the indices take the place of.
    """
    x, picks = as_tensor(table), _integers(indices)
    axis = as_axis(axis, x.spec)
    return apply(Take(axis, x.spec.is_nested and len(x.spec.outer) == 1 and not picks.ndim), x, picks)


def advanced_index(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, where `index` holds integer arrays or masks, and perhaps slices, ints, None and `...`."""
    entries = [_entry(each) for each in (index if isinstance(index, tuple) else (index,))]
    advanced = [place for place, each in enumerate(entries) if isinstance(each, Tensor)]
    together = advanced[-1] - advanced[0] < len(advanced)
    basic: list[Any] = []
    picks: list[tuple[int, Tensor]] = []  # Each array, with the first axis that it indexes.
    for each in _without_ellipsis(entries, x):
        if isinstance(each, Tensor):
            picks.append((len(basic), each))
            basic += [_ALL] * _span(each) or [None]
        else:
            basic.append(each)
    if any(each is not _ALL for each in basic):
        x = x[tuple(basic)]
    axes = [axis + step for axis, pick in picks for step in range(max(_span(pick), 1))]
    for axis, pick in picks:
        if pick.dtype == bool:
            x = expect(x, [None] * axis + list(pick.shape), f"the mask {pick.spec} does not fit {x.spec}")
    flat = _flat_index(x, picks)
    first = axes[0] if together else 0
    if not together:  # NumPy then puts the indexed axes first.
        x = x.transpose(*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    if len(axes) > 1:
        shape, stop = x.shape, first + len(axes)
        x = x.reshape(*shape[:first], math.prod(shape[first:stop]), *shape[stop:])
    return Tensor(take(x, flat, first).node)  # NumPy's result may have any layout.


@implements(np.take)
def numpy_take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Tensor:
    x, picks = as_tensor(a), _integers(indices)
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.spec))
    if arguments.choice("mode", mode, ("raise", "wrap", "clip")) != "raise":
        picks = picks % x.shape[axis] if mode == "wrap" else picks.clip(0, x.shape[axis] - 1)
    return take(x, picks, axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    x, picks = as_tensor(arr), _integers(indices)
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.spec))
    if picks.ndim != x.ndim:
        raise ShapeError(f"np.take_along_axis needs indices of the rank of {x.spec}, not {picks.spec}.")
    grid = [arange(size)[(_ALL, *[None] * (x.ndim - 1 - each))] for each, size in enumerate(x.shape)]
    return advanced_index(x, (*grid[:axis], picks, *grid[axis + 1 :]))


@implements(np.ndarray.compress)
def compress(x: Tensor, condition: Any, axis: Any = None) -> Any:
    return np.compress(condition, x, axis)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Tensor:
    return apply(FlatNonzero(), astype(a, bool))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Tensor, ...]:
    x = as_tensor(a)
    if not x.ndim:
        raise ShapeError(f"np.nonzero needs an array, not the scalar {x.spec}.")
    rest = flatnonzero(x)
    places: list[Tensor] = []
    for size in x.shape[:0:-1]:
        rest, places = rest // size, [rest % size, *places]
    return (rest, *places)


@implements(np.argwhere, views=True)
def argwhere(a: Any) -> Tensor:
    return Tensor(stack(nonzero(a), axis=1).node)  # NumPy's is transposed.


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    shifts, axes = (list(each) if np.iterable(each) else [each] for each in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"np.roll was given {len(shifts)} shifts for {len(axes)} axes.")
    for index in range(max(len(shifts), len(axes))):
        along, by = as_axis(axes[index % len(axes)], x.spec), _integers(shifts[index % len(shifts)], "shift")
        size = x.shape[along]
        x = take(x, arange(size) - by % size, along)  # The negative indices wrap around.
    return x


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    counts = [as_dim(each, "reps") for each in (reps if np.iterable(reps) else [reps])]
    x = with_rank(A, len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        if isinstance(count, Dim) or count != 1:
            x = take(x, arange(x.shape[axis] * count) % x.shape[axis], axis)
    return x


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(axis, x.spec))
    if not as_tensor(repeats).ndim:
        count = as_dim(repeats, "repeats")
        return take(x, arange(x.shape[axis] * count) // count, axis)
    return take(x, apply(Repeated(), full(x.shape[axis], _integers(repeats, "repeats"))), axis)


def _integers(value: Any, name: str = "indices") -> Tensor:
    x = as_tensor(np.empty(0, np.int64) if isinstance(value, list) and not value else value)
    if x.dtype.kind not in "iu":
        advice = "Write x[mask], or np.flatnonzero(mask)." if x.dtype == bool else ""
        raise ArgumentError(f"{name} must be integers, not {x.spec}.", advice or "Convert: x.astype('int64')")
    return astype(x, np.int64)


def _entry(each: Any) -> Any:
    """Beside an array, an int is an array index too."""
    if isinstance(each, slice):
        return _ALL if each.start is each.stop is each.step is None else each
    if each is None or each is ...:
        return each
    return as_tensor(each) if as_tensor(each).dtype == bool else _integers(each)


def _span(entry: Any) -> int:
    """How many of the array's axes an entry of an index uses up."""
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype == bool else 1
    return int(isinstance(entry, slice))


def _without_ellipsis(entries: list[Any], x: Tensor) -> list[Any]:
    spare = x.ndim - sum(map(_span, entries))
    if spare < 0:
        raise ShapeError(f"{x.spec} has rank {x.ndim}, but is indexed on {x.ndim - spare} axes.")
    if sum(each is ... for each in entries) > 1:
        raise ShapeError("an index can hold only one ellipsis (...).")
    return [part for each in entries for part in ([_ALL] * spare if each is ... else [each])]


def _flat_index(x: Tensor, picks: list[tuple[int, Tensor]]) -> Tensor:
    """One index into the indexed axes, once they are merged."""
    indices = [flatnonzero(pick) if pick.dtype == bool else pick for _, pick in picks]
    if len(picks) == 1:
        return indices[0]
    flat = None
    for (axis, pick), index in zip(picks, broadcast(indices, "indexing"), strict=True):
        size = math.prod(x.shape[axis : axis + max(_span(pick), 1)])
        index = elementwise(FromStart(index.dtype), index, size)
        flat = index if flat is None else flat * size + index
    assert flat is not None
    return flat
