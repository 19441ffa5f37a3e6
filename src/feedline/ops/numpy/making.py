"""NumPy's ways to make an array. Most of these are reached only through `feedline.numpy`."""

import functools
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.dim import Dim
from feedline.core.errors import ShapeError
from feedline.core.spec import as_dtype
from feedline.graph.dispatch import dispatch, instances, replaced, unsupported
from feedline.graph.in_place import Memory, View
from feedline.graph.sizes import TracedDim, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, holds_traced, implements, keep_guard, may_share, traced
from feedline.ops.numpy import creation
from feedline.ops.numpy.arranging import broadcast_arrays
from feedline.ops.numpy.indexing.advanced import flatnonzero
from feedline.ops.numpy.joining import concatenate, with_rank
from feedline.ops.numpy.ufuncs import astype, converted, listed_in, result_type
from feedline.ops.raw import decode_raw


def adopted(result: Any, args: Any) -> Any:
    """The arrays of numbers that a NumPy function made of these real arguments, as traced constants."""

    def constant(array: np.ndarray) -> Any:
        is_numbers = array.dtype.char in "?bBhHiIlLqQefdFD" or array.dtype.name == "bfloat16"
        if type(array) is not np.ndarray or not is_numbers:
            return array
        memory = Memory(as_tensor(array).node, array.flags.c_contiguous)
        if any(np.may_share_memory(array, each) for each in instances(np.ndarray, args)):
            # In NumPy, a write would reach the array outside, and so the next element.
            return Tensor(View(memory, lambda base: base, None, memory.is_contiguous))
        return Tensor(memory)

    return replaced(np.ndarray, constant, result)


def stacked(value: Any) -> Any:
    """A list that holds traced values as one tensor, and anything else as it is."""
    return as_tensor(value) if isinstance(value, list | tuple) and holds_traced(value) else value


def boxed(result: Any) -> Any:
    """What has no axes as an array all the same: unlike a scalar, it is changed in place."""
    if not isinstance(result, Tensor) or result.ndim or isinstance(result.place, View):
        return result
    return Tensor(View(Memory(result.node), lambda base: base, lambda base, values: values, True))


@functools.partial(traced, views=True)
def scalar_type(value: Any, dtype: np.dtype) -> Any:
    """`np.float32(value)` and the like."""
    if isinstance(value, Tensor) and value.ndim and value.dtype == dtype:
        return value
    x = converted(listed_in(value, as_dtype(dtype)), as_dtype(dtype))
    return TracedDim(value, x, weak=False) if isinstance(value, Dim) and dtype == np.int64 else x


@implements(np.array, views=True)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Tensor:
    x = as_tensor(object) if dtype is None else listed_in(object, as_dtype(dtype))
    wanted = x.dtype if dtype is None else as_dtype(dtype)
    if x.weak or wanted != x.dtype:
        x = converted(x, wanted).copy(order or "K")
    elif copy:
        x = x.copy(order or "K")
    elif order == "F" or (order == "C" and not x.place.is_contiguous):
        x = may_share(x.copy(order), x)
    return with_rank(x, ndmin)


@implements(np.asarray, np.asanyarray, views=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Tensor:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, views=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, views=True)
def asfortranarray(a: Any, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy, views=True)
def copy(a: Any, order: str = "K") -> Tensor:
    return array(a, order=order)


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return creation.full(shape, 0, float if dtype is None else dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None) -> Tensor:
    return creation.full(shape, 1, float if dtype is None else dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return creation.full(shape, fill_value, dtype)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    numbers = [as_tensor(each) for each in (start, stop, step) if each is not None]
    if holds_traced(step) or any(x.dtype.kind not in "iu" or x.dtype == np.uint64 for x in numbers):
        raise unsupported("this call of np.arange")
    if stop is None and isinstance(start, Tensor):  # NumPy takes a negative length for 0.
        start = start if start.node.size is not None else np.maximum(astype(start, np.int64), 0)
    return creation.arange(start, stop, step, dtype)


@implements(np.fromfunction, views=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*dispatch(np.indices, (shape, dtype), {}), **kwargs)


@implements(np.frombuffer)
def frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Tensor:
    x, width = as_tensor(buffer), np.dtype(dtype).itemsize
    if x.spec != "bytes[]":
        raise unsupported(f"np.frombuffer of {x.spec}", "To read numbers as another dtype: x.view(dtype)")
    is_little = np.dtype(dtype).byteorder != ">"
    if not holds_traced((count, offset)) and arguments.integer("count", count, None) < 0 and not offset:
        return decode_raw(x, dtype, little_endian=is_little)
    raw = decode_raw(x, "uint8")[offset:]
    if holds_traced(count) or count >= 0:
        raw = raw[: count * width].reshape(count * width)
    return raw.reshape(-1, width)[:, :: 1 if is_little else -1].reshape(-1).view(as_dtype(dtype))


@implements(np.meshgrid, views=True)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    axes = list(range(len(xi)))
    if arguments.choice("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        _along(Tensor(as_tensor(x).place).reshape(-1), axis, len(xi))
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in (grids if sparse else broadcast_arrays(*grids)))


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[Tensor, ...]:
    x, purpose = as_tensor(arr), "np.diag_indices_from needs two or more axes of one size"
    if x.ndim < 2:
        raise ShapeError(f"{purpose}, not {x.spec}.")
    keep_guard(expect(x, x.shape[:1] * x.ndim, purpose))
    return (arange(x.shape[0]),) * x.ndim


@implements(np.ix_, views=True)
def ix_(*args: Any) -> tuple[Tensor, ...]:
    vectors = [as_tensor(each) for each in args]
    if wrong := [x.spec for x in vectors if x.ndim != 1]:
        raise ShapeError(f"np.ix_ takes vectors, not {wrong[0]}.")
    return tuple(
        _along(flatnonzero(x) if x.dtype == bool else x, at, len(args)) for at, x in enumerate(vectors)
    )


@implements(type(np.r_).__getitem__)
def joined(kind: Any, key: Any) -> Tensor:
    """`np.r_[key]` or `np.c_[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    if isinstance(items[0], str):
        raise unsupported(f"np.r_ with the directive {items[0]!r}", "Write np.concatenate or np.stack.")
    parts = [as_tensor(_spanned(each) if isinstance(each, slice) else each) for each in items]
    dtype = result_type(*parts)
    parts = [with_rank(converted(x, dtype), 1) for x in parts]
    return concatenate([x[:, None] if x.ndim < kind.ndmin else x for x in parts], kind.axis)


def _spanned(span: slice) -> Any:
    start, step = (default if end is None else end for end, default in ((span.start, 0), (span.step, 1)))
    if isinstance(step, complex):
        return dispatch(np.linspace, (start, span.stop, int(abs(step))), {})
    return dispatch(np.arange, (start, span.stop, step), {})


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector[tuple(slice(None) if at == axis else None for at in range(rank))]
