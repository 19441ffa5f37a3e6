"""NumPy's reductions, and the statistics that are made of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.spec import Spec, as_dtype, kind_of
from feedline.graph.dispatch import unsupported
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, check_accepts, implements
from feedline.ops.common.checks import as_axes, as_axis
from feedline.ops.common.reducers import ArgExtreme, Reduce
from feedline.ops.numpy.ufuncs import astype, converted


def reduce(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any = None) -> Tensor:
    x = as_tensor(a)
    check_accepts(Reduce, x.spec)
    axes = tuple(each - x.ndim for each in _axes(axis, x.spec))
    dtype = as_dtype(ufunc.reduce(np.zeros(1, x.dtype)[:, None]).dtype if dtype is None else dtype)
    if initial is not None:
        initial = np.array(converted(as_tensor(arguments.scalar("initial", initial)), dtype))[()]
    if kind_of(dtype) in "fc" or kind_of(x.dtype) in "fc":
        x = astype(x, dtype)  # Left to `reduce`, a cast would split the sum at its buffer's edges.
    if not axes:
        x, axes, keepdims = x[..., None], (-1,), False
    return apply(Reduce(ufunc, axes, arguments.flag("keepdims", keepdims), dtype, initial), x)


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reduce(np.add, a, axis, dtype, keepdims)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reduce(np.multiply, a, axis, dtype, keepdims)


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    return reduce(np.minimum, a, axis, None, keepdims, initial)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
    return reduce(np.maximum, a, axis, None, keepdims, initial)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reduce(np.logical_or, astype(a, bool), axis, bool, keepdims)


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reduce(np.logical_and, astype(a, bool), axis, bool, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return sum(astype(a, bool), axis, keepdims=keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    x = as_tensor(a)
    result = _float_for(x) if dtype is None else as_dtype(dtype)
    total = sum(x, axis, np.float32 if dtype is None and result == np.float16 else result, keepdims=keepdims)
    return astype(total / _count(x, axis), result)


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    x = as_tensor(a)
    centred = x - mean(x, axis, _float_for(x) if dtype is None else dtype, keepdims=True)
    squares = centred.real**2 + centred.imag**2 if x.dtype.kind == "c" else centred * centred
    total = sum(squares, axis, dtype, keepdims=keepdims)
    return astype(total / np.maximum(_count(x, axis) - arguments.number("ddof", ddof), 0), total.dtype)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_tensor(x)
    x = x if x.dtype.kind in "fc" else astype(x, np.float64)
    count = len(_axes(axis, x.spec))
    if ord is None or (ord, count) in ((2, 1), ("fro", 2)):
        squares = (np.conjugate(x) * x).real if x.dtype.kind == "c" else x * x
        return np.sqrt(sum(squares, axis, keepdims=keepdims))
    if count != 1 or ord not in (1, np.inf):
        raise unsupported(f"np.linalg.norm with ord={ord!r} over {count} axes")
    return (
        sum(abs(x), axis, keepdims=keepdims) if ord == 1 else max(abs(x), axis, keepdims=keepdims, initial=0)
    )


@implements(np.argmax)
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _arg_extreme(np.argmax, as_tensor(a), axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _arg_extreme(np.argmin, as_tensor(a), axis, keepdims)


def _arg_extreme(function: Callable[..., Any], x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    keepdims = arguments.flag("keepdims", keepdims)
    if axis is not None:
        return apply(ArgExtreme(as_axis(axis, x.spec) - x.ndim, function, keepdims), x)
    found = apply(ArgExtreme(-1, function, False), x.flatten())
    return found.reshape((1,) * x.ndim) if keepdims else found


def _count(x: Tensor, axis: Any) -> Tensor:
    return astype(math.prod(x.shape[each] for each in _axes(axis, x.spec)), np.int64)


def _float_for(x: Tensor) -> np.dtype:
    return np.dtype(np.float64) if x.dtype.kind in "biu" else x.dtype


def _axes(axis: Any, spec: Spec) -> list[int]:
    """The axes to reduce, in order. None stands for all."""
    return list(range(spec.rank)) if axis is None else sorted(as_axes(axis, spec))
