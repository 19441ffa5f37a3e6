"""Joining arrays, and splitting them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers, dim
from feedline.core.column import Column, RaggedColumn, copy_runs
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.common.along import OnLastAxes, copy_value, runs_of
from feedline.ops.common.checks import as_axis
from feedline.ops.numpy.arranging import moveaxis
from feedline.ops.numpy.ufuncs import astype, promoted


@dataclass(frozen=True)
class Join(OnLastAxes):
    axis: int  # Of the result, counted from the end.
    stacks: bool  # Whether that axis is a new one.
    takes = "bytes"

    @property
    def core(self) -> int:
        return -self.axis - self.stacks

    def infer(self, *parts: Node) -> Spec:
        shape = list(parts[0].spec.shape)
        if self.stacks:
            shape.insert(len(shape) - self.core, len(parts))
        else:
            shape[self.axis] = sum(part.spec.shape[self.axis] for part in parts)
        return Spec(parts[0].spec.dtype, shape)

    def compute(self, *parts: np.ndarray) -> np.ndarray:
        first = parts[0]
        if self.axis == -1 and (self.stacks or all(part.shape[-1] == 1 for part in parts)):
            out = buffers.empty((*first.shape[: first.ndim - self.core], len(parts)), first.dtype)
            flat = [part.reshape(-1) for part in parts]
            sources = np.array([(part.ctypes.data, part.strides[0]) for part in flat], np.int64)
            _interleave(out.reshape(-1).view(np.uint8), sources, first.size, first.itemsize)
            return out
        if self.stacks:
            parts = tuple(part[(..., None, *[slice(None)] * self.core)] for part in parts)
        shape = list(parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return np.concatenate(parts, self.axis, out=buffers.empty(tuple(shape), first.dtype))

    def run_ragged(self, *columns: Column) -> Column:
        """On the first axis, each part of a row is one run of values."""
        parts = [runs_of(column) for column in columns]
        if self.core < parts[0].shapes.shape[1]:
            return Op.run(self, *columns)
        if self.stacks:
            shapes = np.insert(parts[0].shapes, 0, len(parts), axis=1)
        else:
            shapes = parts[0].shapes.copy()
            shapes[:, 0] = sum(part.shapes[:, 0] for part in parts)
        values = buffers.empty(shapes.prod(axis=1).sum(), parts[0].values.dtype)
        joined = RaggedColumn.of(values, shapes, parts[0].items)
        to = joined.starts
        for part in parts:
            copy_runs(values, to, part.values, part.starts, part.sizes)
            to = to + part.sizes
        return joined


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    if axis is None:
        arrays, axis = [as_tensor(each).flatten() for each in arrays], 0
    return _join("np.concatenate", arrays, axis, dtype, stacks=False)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    return _join("np.stack", arrays, axis, dtype, stacks=True)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    parts = [with_rank(each, 1) for each in tup]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Tensor:
    return concatenate([with_rank(each, 2) for each in tup], dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Tensor:
    parts = [with_rank(each, 2) for each in tup]
    return concatenate([part if part.ndim > 2 else part[..., None] for part in parts], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    parts = [with_rank(each, 1) for each in tup]
    return concatenate([part if part.ndim > 1 else part[:, None] for part in parts], 1)


@implements(np.split, views=True)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    x = as_tensor(ary)
    if np.iterable(indices_or_sections):
        return array_split(x, indices_or_sections, axis)
    axis, count = as_axis(axis, x.spec), arguments.integer("sections", indices_or_sections, 1)
    before, size = (slice(None),) * axis, x.shape[axis] // count
    x = expect(x, [None] * axis + [size * count], f"cannot split {x.spec} into {count} equal parts")
    parts = x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    return [parts[(*before, index)] for index in range(count)]


@implements(np.array_split, views=True)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    x, cuts = as_tensor(ary), indices_or_sections
    axis = as_axis(axis, x.spec)
    if not np.iterable(cuts):
        size, count = x.shape[axis], arguments.integer("sections", cuts, 1)
        cuts = [size // count * index + np.minimum(size % count, index) for index in range(1, count)]
    return [x[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None])]


@implements(np.hsplit, views=True)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, int(as_tensor(ary).ndim > 1))


@implements(np.vsplit, views=True)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    as_axis(1, as_tensor(ary).spec)
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit, views=True)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack, views=True)
def unstack(x: Any, *, axis: Any = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


def with_rank(value: Any, rank: int) -> Tensor:
    """`value` with axes of 1 in front, up to `rank`."""
    x = as_tensor(value)
    return x[(None,) * (rank - x.ndim)] if x.ndim < rank else x


def _join(name: str, arrays: Any, axis: Any, dtype: Any, *, stacks: bool) -> Tensor:
    given = [Tensor(as_tensor(each).node) for each in arrays]
    if not given:
        raise ArgumentError(f"{name} needs at least one array.")
    parts = promoted(name, *given) if dtype is None else [astype(each, dtype) for each in given]
    purpose = f"{name} cannot join {' and '.join(dict.fromkeys(str(each.spec) for each in given))}"
    rank = parts[0].ndim
    if any(part.ndim != rank for part in parts):
        raise ShapeError(f"{purpose}: their ranks differ.", "Add an axis where one is missing: x[None]")
    if not (rank or stacks):
        raise ShapeError(f"{purpose}: scalars have no axis to join on.", "Write np.stack([a, b]).")
    axis = as_axis(axis, parts[0].spec, added=stacks)
    if not any(part.spec.is_nested for part in parts):
        shape = [_common(parts, each, purpose) if stacks or each != axis else None for each in range(rank)]
        parts = [expect(part, shape, purpose) for part in parts]
    return apply(Join(axis - rank - stacks, stacks), *parts)


def _common(parts: list[Tensor], axis: int, purpose: str) -> Any:
    """The most telling of the parts' sizes on `axis`."""
    best = parts[0]
    for part in parts[1:]:
        ours, theirs = best.spec.shape[axis], part.spec.shape[axis]
        if (merged := dim.unify(ours, theirs)) is None:
            advice = "Give them one size first: fl.pad_to(x, shape)"
            raise ShapeError(f"{purpose}: the sizes {ours} and {theirs} meet on axis {axis}.", advice)
        best = best if merged == ours else part
    return best.shape[axis]


@kernel
def _interleave(out: np.ndarray, sources: np.ndarray, count: int, width: int) -> None:
    """`out[i, part]` is value `i` of each source, which is an address and a stride."""
    step = sources.shape[0] * width
    for first in range(0, count, 64):  # A block of the result stays in the cache until it is full.
        for part in range(sources.shape[0]):
            to, at, stride = address_of(out) + part * width, sources[part, 0], sources[part, 1]
            for index in range(first, min(first + 64, count)):
                copy_value(to + index * step, at + index * stride, width)
