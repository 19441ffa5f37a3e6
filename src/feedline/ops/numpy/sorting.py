"""Ops that follow the order of one axis: running totals, differences, sorting and searching."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec, as_dtype, kind_of
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.common.along import AlongAxis, padded_vectors
from feedline.ops.common.checks import as_axis
from feedline.ops.numpy.creation import arange
from feedline.ops.numpy.indexing.advanced import flatnonzero
from feedline.ops.numpy.joining import append, concatenate
from feedline.ops.numpy.mathematical import Function
from feedline.ops.numpy.ufuncs import astype, elementwise, promoted


@dataclass(frozen=True)
class Ordered(AlongAxis):
    """An op that keeps the shape, and whose results stay the same if the largest value is appended."""

    def infer(self, x: Node) -> Spec:
        return x.spec

    def run_ragged(self, x: Column) -> Column:
        if (found := padded_vectors(x, largest=True)) is None:
            return Op.run(self, x)
        values, valid = found
        return RaggedColumn.of(self.compute(values)[valid], x.shapes)


@dataclass(frozen=True)
class Accumulate(Ordered):
    ufunc: np.ufunc

    def compute(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.ufunc.accumulate(x, self.axis, x.dtype)


@dataclass(frozen=True)
class Sort(Ordered):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.sort(x, self.axis)


@dataclass(frozen=True)
class ArgSort(Ordered):
    """Always stable: how NumPy's quick sort orders ties depends on the CPU."""

    def infer(self, x: Node) -> Spec:
        return Spec("int64", x.spec.shape)

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self.axis != -1 or x.dtype.kind != "f" or x.itemsize < 4:
            return np.argsort(x, self.axis, stable=True)
        # Floats seldom tie, and without ties the quick sort gives the same.
        order, values = np.argsort(x), np.sort(x)
        tied = ~(values[..., :-1] < values[..., 1:]).all(axis=-1)
        order[tied] = np.argsort(x[tied], stable=True)
        return order


@dataclass(frozen=True)
class SearchSorted(Op):
    """A binary search in each row's own array, with all rows in step."""

    right: bool

    def infer(self, ordered: Node, values: Node) -> Spec:
        return Spec("int64", values.spec.shape)

    def compute(self, ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
        wanted, size = values.reshape(len(values), -1), ordered.shape[1]
        found = np.zeros(wanted.shape, np.int64)
        for bit in reversed(range(size.bit_length())):
            trial = np.minimum(found + (1 << bit), size)
            last = np.take_along_axis(ordered, trial - 1, 1)
            np.copyto(found, trial, where=~_before(wanted, last) if self.right else _before(last, wanted))
        return found.reshape(values.shape)


@implements(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return _accumulate(np.add, a, axis, dtype)


@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return _accumulate(np.multiply, a, axis, dtype)


@implements(np.diff, views=True)
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x, n = as_tensor(a), arguments.integer("n", n)
    axis = as_axis(axis, x.spec)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [as_tensor(each) for each in (prepend, x, append) if each is not None]
        x = concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, axis = _along(a, axis)
    return apply(Sort(axis), x)


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    x, axis = _along(a, axis)
    return apply(ArgSort(axis), x)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Tensor:
    side = arguments.choice("side", side, ("left", "right"))
    ordered, values = promoted("np.searchsorted", a, Tensor(as_tensor(v).node))
    if ordered.ndim != 1:
        raise ShapeError(f"np.searchsorted searches an array of rank 1, not {ordered.spec}.")
    if ordered.node.value is None:
        return apply(SearchSorted(side == "right"), ordered, values)
    search: Any = functools.partial(np.searchsorted, ordered.node.value, side=side)
    return elementwise(Function(np.dtype(np.int64), search), values)


@implements(np.unique)
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    x = as_tensor(ar)
    ordered = sort(x, None)
    places = arange(ordered.shape[0])
    starts = flatnonzero((places == 0) | _before(ordered[places - 1], ordered))
    results = [ordered[starts]]
    if return_index:
        results.append(argsort(x, None)[starts])
    if return_inverse:
        results.append(searchsorted(results[0], x))
    if return_counts:
        results.append(append(starts, ordered.shape[0])[arange(starts.shape[0]) + 1] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _accumulate(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any) -> Tensor:
    x, axis = _along(a, axis)
    dtype = ufunc.accumulate(np.zeros(1, x.dtype)).dtype if dtype is None else as_dtype(dtype)
    return apply(Accumulate(axis, ufunc), astype(x, dtype))


def _along(a: Any, axis: Any) -> tuple[Tensor, int]:
    """The array and its axis from the end. With no axis, NumPy flattens."""
    x = as_tensor(a)
    return (x.flatten(), -1) if axis is None else (x, as_axis(axis, x.spec) - x.ndim)


def _before(a: Any, b: Any) -> Any:
    """`a < b` in the order of sorting, in which NaN comes last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if kind_of(a.dtype) == "f" else a < b
