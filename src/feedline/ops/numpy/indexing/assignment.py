"""Writing into an array: `x[index] = values`, `np.add.at`, and the functions that are made of those."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.column import Column, copy_runs, share_items
from feedline.core.errors import ArgumentError, GuardError, ShapeError, TraceError
from feedline.core.spec import Spec
from feedline.graph.dispatch import store, writable
from feedline.graph.in_place import View
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import Expect, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.common.allocation import allocated
from feedline.ops.common.along import runs_of
from feedline.ops.common.checks import as_axis, plain_size
from feedline.ops.numpy.arranging import broadcast_to, dense_tensor
from feedline.ops.numpy.creation import arange
from feedline.ops.numpy.indexing.advanced import flatnonzero, numpy_take, take_along_axis
from feedline.ops.numpy.indexing.basic import is_advanced, sliced, spelled_out
from feedline.ops.numpy.logic import where
from feedline.ops.numpy.ufuncs import astype, call_ufunc, converted, listed_in


@dataclass(frozen=True)
class Put(Op):
    """Its inputs are an array, places in it (counted through all its axes), and a value for each."""

    ufunc: np.ufunc | None = None  # Combines each value with what is there, instead of replacing that.
    takes = "bytes"

    def infer(self, x: Node, places: Node, values: Node) -> Spec:
        return x.spec

    def run(self, *columns: Column) -> Column:
        x, places, values = share_items(columns)
        out, source, sizes = allocated(x.shapes, x.values.dtype, x.items), runs_of(x), x.sizes
        flat, starts, picks = out.values.reshape(-1), sizes.cumsum() - sizes, places.packed()
        copy_runs(flat, starts, source.values, source.starts, sizes)
        index, given = picks.values + starts.repeat(picks.sizes), values.packed().values
        if self.ufunc is None:
            flat[index] = given
            return out
        try:
            with np.errstate(all="ignore"):
                self.ufunc.at(flat, index, *[given][: self.ufunc.nin - 1])
        except ValueError as error:
            raise GuardError(f"np.{self.ufunc.__name__}.at: {error}") from None
        return out


@implements(operator.setitem)
def setitem(x: Any, index: Any, value: Any) -> None:
    x, index = _target(x), index if isinstance(index, tuple) else (index,)
    value = _storable(value, x)
    if not any(map(is_advanced, index)):
        window = sliced(x, spelled_out(index, x.spec), may_be_short=True)
        spread = _spread(value, window.shape).node
        # `Paste` compares the shapes itself, and can then read a crop where it lies.
        is_checked = isinstance(spread.op, Expect) and window is not x
        window.place.write(spread.inputs[0] if is_checked else spread)
        return
    mask = as_tensor(index[0]) if len(index) == 1 and is_advanced(index[0]) else None
    if mask is not None and mask.dtype == bool and value.ndim <= x.ndim - mask.ndim:
        fitted = expect(x, mask.shape, f"the mask {mask.spec} does not fit {x.spec}")
        value = _spread(value, fitted.shape[mask.ndim :]) if value.ndim else value
        x.place.write(where(mask[(..., *[None] * (x.ndim - mask.ndim))], value, fitted).node)
    else:
        _put(x, _places(x)[index], value)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    x, value = _target(a), Tensor(as_tensor(0 if b is None else b).node)
    if (ufunc.nin, ufunc.nout) != (1 + (b is not None), 1):
        raise ArgumentError(
            f"np.{ufunc.__name__}.at takes an array, indices{' and values' * (ufunc.nin > 1)}."
        )
    call_ufunc(ufunc, *[np.ones((), each.dtype) for each in (x, value)][: ufunc.nin])  # It checks the dtypes.
    _put(x, _places(x)[indices], value, ufunc)


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x = _target(arr)
    _put(x, take_along_axis(_places(x), indices, axis), _storable(values, x))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    x = _target(a)
    places = numpy_take(_places(x), ind, mode=mode).reshape(-1)
    _put(x, places, _cycled(_storable(v, x), arange(places.size)))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    x, places = _target(arr), _masked(arr, mask)
    _put(x, places, _cycled(_storable(vals, x), arange(places.size)))


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    x, places = _target(a), _masked(a, mask)
    _put(x, places, _cycled(_storable(values, x), places))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    x, value = _target(dst), as_tensor(src)
    value = converted(value, np.result_type(x, value)) if value.weak else value
    store(x, value, "copyto", casting, where)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    x = _target(a)
    if x.ndim < 2:
        raise ShapeError(f"np.fill_diagonal needs at least two axes, not {x.spec}.")
    if x.ndim > 2:
        x = expect(x, x.shape[:1] * x.ndim, "np.fill_diagonal needs axes of one size")
    steps = arange(np.minimum(*x.shape[:2]))
    x[(steps,) * x.ndim] = _cycled(_storable(val, x), steps)


@implements(np.ndarray.fill)
def fill(x: Tensor, value: Any) -> None:
    x[...] = value


@implements(np.ndarray.sort)
def sort_in_place(x: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    x[...] = np.sort(x, as_axis(axis, x.spec))


@implements(np.ndarray.partition)
def partition_in_place(x: Tensor, kth: Any, axis: Any = -1) -> None:
    x[...] = np.partition(x, kth, as_axis(axis, x.spec))


def _target(array: Any) -> Tensor:
    x = dense_tensor("assignment", writable(array))
    if not x.ndim and not isinstance(x.place, View):
        raise TraceError(f"cannot assign into {x.spec}, which is a scalar.", "Write x = value.")
    return x


def _storable(value: Any, x: Tensor) -> Tensor:
    """As in NumPy, values take the array's dtype, unless they are Python ints that it cannot hold."""
    value = dense_tensor("assignment", listed_in(value, x.dtype))
    if value.spec.is_bytes != x.spec.is_bytes:
        raise ShapeError(f"cannot assign {value.spec} into {x.spec}.")
    return converted(value, x.dtype)


def _spread(value: Tensor, shape: Any) -> Tensor:
    while value.ndim > len(shape) and value.spec.shape[0] == 1:
        value = value[0]
    purpose = f"cannot assign {value.spec} to places of the shape {[*map(plain_size, shape)]}"
    return broadcast_to(value, shape, purpose=purpose)


def _places(x: Tensor) -> Tensor:
    """Indexing this tells where the same index leads in `x`."""
    return arange(x.size).reshape(x.shape)


def _put(x: Tensor, places: Tensor, values: Tensor, ufunc: np.ufunc | None = None) -> None:
    x.place.write(apply(Put(ufunc), x, places, _spread(values, places.shape)).node)


def _masked(x: Tensor, mask: Any) -> Tensor:
    return flatnonzero(expect(astype(mask, bool).reshape(-1), [x.size], "the mask does not fit the array"))


def _cycled(values: Tensor, steps: Tensor) -> Tensor:
    return numpy_take(values, steps, mode="wrap") if values.ndim else values
