"""Making arrays whose sizes may be traced: `full`, `arange`, and the `*_like` functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError
from feedline.core.spec import Spec, as_dtype
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements, traced
from feedline.ops.common.allocation import check_counts
from feedline.ops.numpy.logic import where
from feedline.ops.numpy.ufuncs import astype, converted


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, 2 and so on. All rows are views of one run of numbers."""

    def infer(self, size: Node) -> Spec:
        return Spec("int64", [size.size])

    def run(self, size: Column) -> Column:
        sizes = size.dense().values
        check_counts(sizes)
        numbers = np.arange(sizes.max())
        if sizes.min() == numbers.size:
            return DenseColumn(np.broadcast_to(numbers, (size.rows, numbers.size)))
        return RaggedColumn(numbers, sizes[:, None].copy(), np.zeros(size.rows, np.int64))


@traced
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """An array filled with one value, as `np.full` makes, but the sizes and the value may be traced.

    Args:
        shape: A size or a tuple of them: ints, entries of `x.shape`, or traced integer scalars.
        fill_value: A number, a byte string, or an array that broadcasts to `shape`.
        dtype: By default, that of `fill_value`.
    """
    value = as_tensor(fill_value)
    value = converted(value, value.dtype if dtype is None else as_dtype(dtype))
    return np.broadcast_to(value, tuple(shape) if np.iterable(shape) else (shape,))


@traced
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Evenly spaced values, as `np.arange` makes, but the ends may be traced integers.

    `fl.arange(x.shape[0])` has the very length of `x`, so the two are known to fit together.

    Args:
        start: The first value or, given alone, the length.
        stop: The end, which is left out.
        step: A constant other than zero.
        dtype: By default `int64`, or `float64` if an argument is a float.
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if arguments.number("step", step) == 0:
        raise ArgumentError("step must not be zero.")
    if not any(isinstance(end, Tensor | Dim) for end in (start, stop)):
        ends = arguments.scalar("start", start), arguments.scalar("stop", stop)
        values = as_tensor(np.arange(*ends, step))
    else:
        step = arguments.integer("step, when an end is traced,", step, None)
        start, stop = _end("start", start), _end("stop", stop)
        if isinstance(start, int) and (start, step) == (0, 1) and isinstance(stop, Tensor):
            values = apply(Iota(), as_size(stop, "the length"))  # It keeps the name of its feature.
        else:
            span = stop - start if step > 0 else start - stop
            values = apply(Iota(), as_size(np.maximum((span + abs(step) - 1) // abs(step), 0)))
            values = values if step == 1 else values * step
            values = values if isinstance(start, int) and not start else values + start
    return values if dtype is None else astype(values, dtype)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    x = as_tensor(a)
    return full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, zero_for(as_tensor(a)) if dtype is None else 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Tensor:
    x = as_tensor(m)
    return where(_diagonals(x) <= k, x, zero_for(x))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Tensor:
    x = as_tensor(m)
    return where(_diagonals(x) >= k, x, zero_for(x))


def zero_for(x: Tensor) -> Any:
    return b"" if x.spec.is_bytes else np.zeros((), x.dtype)


def _diagonals(x: Tensor) -> Tensor:
    """The number of the diagonal that each place lies on. A vector stands for a square of its copies."""
    if not x.ndim:
        raise ArgumentError(f"a scalar, {x.spec}, has no triangle.")
    return arange(x.shape[-1]) - arange(x.shape[-min(x.ndim, 2)])[:, None]


def _end(name: str, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value if isinstance(value, Dim) else arguments.integer(name, value, None)
    if value.ndim or value.dtype.kind not in "iu":
        advice = "Scale whole numbers instead: fl.arange(n) * step + start"
        raise ArgumentError(f"a traced {name} must be an integer scalar (rank 0), not {value.spec}.", advice)
    return astype(value, np.int64)
