"""Reductions, and the statistics that are made of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import GuardError, ShapeError
from feedline.core.spec import Spec, as_dtype
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor, unsupported
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.along import OnLastAxes, column_of, many_axes, one_axis, plain_layout
from feedline.ops.elementwise import astype

_LONG_ROW = 8192  # From here on, a call for each row costs next to nothing.
_WIDE = 16
_IF_EMPTY = "Give it a value for that case: x.max(initial=0). Or drop such elements with ds.filter."


@dataclass(frozen=True)
class Reduce(OnLastAxes):
    ufunc: np.ufunc
    axes: tuple[int, ...]  # In order, and counted from the end.
    keepdims: bool
    dtype: np.dtype
    initial: Any = None

    @property
    def core(self) -> int:
        return -self.axes[0]

    def infer(self, x: Node) -> Spec:
        if self._start is None and any(x.spec.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"{x.spec} is empty, and has no {self.ufunc.__name__}.", _IF_EMPTY)
        return Spec(self.dtype, _reduced(x.spec.shape, self.axes, self.keepdims))

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self._start is None and not all(x.shape[axis] for axis in self.axes):
            raise GuardError(f"an empty array has no {self.ufunc.__name__}.", _IF_EMPTY, row=0)
        options = {} if self.initial is None else {"initial": self.initial}
        with np.errstate(all="ignore"):
            return self.ufunc.reduce(plain_layout(x), self.axes, self.dtype, None, self.keepdims, **options)

    def run_ragged(self, x: Column) -> Column:
        """Reductions over the leading axes, when no others vary."""
        shapes, count = x.shapes, len(self.axes)
        trail, counts = shapes[0, count:], shapes[:, :count].prod(axis=1)
        leading = self.axes == tuple(range(-shapes.shape[1], count - shapes.shape[1]))
        if not leading or (shapes[:, count:] != trail).any() or not 0 < x.sizes.max() < _LONG_ROW * _WIDE:
            return Op.run(self, x)
        width, rounds = int(trail.prod()), self.dtype.kind in "fc" and self.ufunc in (np.add, np.multiply)
        if (self._start is None and not counts.all()) or counts.max() > _LONG_ROW or self.dtype.kind == "c":
            return Op.run(self, x)
        flat = x.packed()
        with np.errstate(all="ignore"):
            if width == 1 or (width < _WIDE and not rounds):
                out = self._by_segment(flat, counts, width)
            elif counts.max() <= x.rows:
                out = self._by_step(flat, counts, width)
            else:
                return Op.run(self, x)
        shape = _reduced(shapes[0].tolist(), self.axes, self.keepdims)
        return column_of(out.reshape(-1), np.full((x.rows, len(shape)), shape, np.int64))

    @property
    def _start(self) -> Any:
        return self.ufunc.identity if self.initial is None else self.initial

    def _by_segment(self, flat: RaggedColumn, counts: np.ndarray, width: int) -> np.ndarray:
        values, starts = flat.values.reshape(-1, width), counts.cumsum() - counts
        if self._start is not None:  # It serves empty rows, and gives floats the order that `reduce` has.
            values = np.insert(values.astype(self.dtype, copy=False), starts, self._start, axis=0)
            starts = starts + np.arange(flat.rows)
        return self.ufunc.reduceat(values, starts, 0, self.dtype)

    def _by_step(self, flat: RaggedColumn, counts: np.ndarray, width: int) -> np.ndarray:
        """All rows' first entries, then their second ones, and so on: NumPy's order for an outer axis."""
        values, starts = flat.values.reshape(-1, width), counts.cumsum() - counts
        out = values[starts] if self._start is None else np.full((flat.rows, width), self._start, self.dtype)
        for step in range(counts.max()):
            rows = np.flatnonzero(counts > step)
            out[rows] = self.ufunc(out[rows], values[starts[rows] + step], dtype=self.dtype, casting="unsafe")
        return out


@dataclass(frozen=True)
class ArgExtreme(OnLastAxes):
    function: Callable[..., np.ndarray]
    axis: int  # Counted from the end.
    keepdims: bool

    @property
    def core(self) -> int:
        return -self.axis

    def infer(self, x: Node) -> Spec:
        if x.spec.shape[self.axis] == 0:
            raise ShapeError(f"{x.spec} is empty, and has no {self.function.__name__}.")
        return Spec("int64", _reduced(x.spec.shape, (self.axis,), self.keepdims))

    def compute(self, x: np.ndarray) -> np.ndarray:
        if not x.shape[self.axis]:
            advice = "Drop such elements with ds.filter, or branch on x.shape with fl.cond."
            raise GuardError(f"an empty array has no {self.function.__name__}.", advice, row=0)
        return self.function(x, self.axis, keepdims=self.keepdims)


def reduce(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any = None) -> Tensor:
    x = as_tensor(a)
    axes = tuple(each - x.ndim for each in many_axes(axis, x.spec))
    dtype = as_dtype(ufunc.reduce(np.zeros(1, x.dtype)[:, None]).dtype if dtype is None else dtype)
    if initial is not None:
        initial = np.array(arguments.scalar("initial", initial)).astype(dtype)[()]
    if dtype.kind in "fc" or x.dtype.kind in "fc":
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
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = astype(x, _float_for(as_tensor(x)))
    count = len(many_axes(axis, x.spec))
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
        return apply(ArgExtreme(function, one_axis(axis, x.spec) - x.ndim, keepdims), x)
    found = apply(ArgExtreme(function, -1, False), x.flatten())
    return found.reshape((1,) * x.ndim) if keepdims else found


def _count(x: Tensor, axis: Any) -> Tensor:
    return astype(math.prod(x.shape[each] for each in many_axes(axis, x.spec)), np.int64)


def _float_for(x: Tensor) -> np.dtype:
    return np.dtype(np.float64) if x.dtype.kind in "biu" else x.dtype


def _reduced(shape: Any, axes: tuple[int, ...], keepdims: bool) -> list[Any]:
    sizes = enumerate(shape, -len(shape))
    return [1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes]
