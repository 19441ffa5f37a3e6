"""Sizes inside `map`. Each is a `Dim` for the shape rules and, at once, a value for each element."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, GuardError, ShapeError, TraceError, public
from feedline.core.origin import in_library
from feedline.core.spec import VARIES, Spec
from feedline.graph.lengths import Length, lengths
from feedline.graph.node import Input, Node
from feedline.graph.op import Op
from feedline.graph.operand import Operand, as_key
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, current, implements, is_tracing, view

__all__ = ["CheckSize", "Expect", "Length", "TracedDim", "as_dim", "as_size", "expect"]

SYMBOLIC: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.negative: operator.neg,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod,
    np.minimum: dim.minimum, np.maximum: dim.maximum,
}  # fmt: skip


class TracedDim(Operand, Dim):
    """An entry of a traced tensor's `shape`. It does arithmetic as a Python int does, if it is `weak`."""

    __slots__ = ("tensor", "weak")

    def __init__(self, size: Dim, tensor: Tensor, weak: bool = True) -> None:
        self.terms, self.weak = size.terms, weak
        self.tensor = Tensor(tensor.node, weak)
        if is_tracing():
            current().sizes.setdefault(self.plain(), tensor.node)

    def as_number(self) -> "TracedDim":
        return TracedDim(self, self.tensor)

    def plain(self) -> Dim:
        size = Dim.__add__(self, 0)
        assert isinstance(size, Dim)
        return size

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        sizes = [each.plain() if isinstance(each, Dim) else each for each in inputs]
        if method == "__call__" and not kwargs and all(map(_is_exact, sizes)):
            if ufunc in (np.equal, np.not_equal):
                known = dim.equal(*sizes) if is_tracing() else sizes[0] == sizes[1]
                if known is not None:
                    return known == (ufunc is np.equal)
            elif ufunc in SYMBOLIC:
                size = SYMBOLIC[ufunc](*sizes)
                if not (isinstance(size, Dim) and is_tracing()):
                    return size if isinstance(size, Dim) else np.int64(size)
                value = ufunc(*(as_tensor(each) for each in inputs))
                return value if dim.is_unwieldy(size) else TracedDim(size, value, weak=False)
        elif ufunc in (np.equal, np.not_equal) and any(size is None for size in sizes):
            return ufunc is np.not_equal
        return Operand.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def __int__(self) -> int:
        raise TraceError(
            f"int(x) needs the value of the size {self}, but map runs before any record is read.",
            "Leave it out: a size works as an int does, in arithmetic, slices and shapes.",
        )

    def __format__(self, form: str) -> str:
        """In the user's text, its name must not pass for its value."""
        is_users = is_tracing() and not in_library(sys._getframe(1))
        return f"TracedDim({self!r})" if is_users else repr(self)

    def __round__(self, ndigits: int = 0) -> Any:
        return self if ndigits >= 0 else round(self.tensor, ndigits)

    def __floor__(self) -> "TracedDim":
        return self.as_number()

    __ceil__ = __trunc__ = __floor__

    def __copy__(self, memo: Any = None) -> "TracedDim":
        return self

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        """A NumPy integer has an array's methods."""
        has_it = not name.startswith("_") and hasattr(np.ndarray, name) and not self.weak
        return getattr(self.tensor, name) if has_it else super().__getattr__(name)

    def __hash__(self) -> int:
        if is_tracing() and not in_library(sys._getframe(1)):
            raise as_key()
        return Dim.__hash__(self)


@dataclass(frozen=True)
class CheckSize(Op):
    name: str
    minimum: int

    def infer(self, size: Node) -> Spec:
        return Spec("int64", ())

    def run(self, size: Column) -> Column:
        values = np.ascontiguousarray(size.dense().values, np.int64)
        if values.min() < self.minimum:
            row = int((values < self.minimum).argmax())
            raise GuardError(f"{self.name} must be at least {self.minimum}, not {values[row]}.", row=row)
        return DenseColumn(values)


@dataclass(frozen=True)
class Expect(Op):
    """Passes its first input on, once the sizes of its `axes` are seen to equal the other inputs."""

    axes: tuple[int, ...]
    purpose: str
    takes = "anything"

    def infer(self, x: Node, *sizes: Node) -> Spec:
        shape = list(x.spec.outer)
        for axis, size in zip(self.axes, sizes, strict=True):
            assert size.size is not None
            merged = dim.unify(shape[axis], size.size)
            if merged is None:
                raise ShapeError(
                    f"{self.purpose}: axis {axis} of {x.spec} is {shape[axis]}, not {size.size}."
                )
            shape[axis] = merged
        return x.spec.with_outer(shape)

    def run(self, x: Column, *sizes: Column) -> Column:
        shapes = x.shapes
        wanted = np.column_stack([size.dense().values for size in sizes])
        wrong = shapes[:, self.axes] != wanted
        if wrong.any():
            row, at = np.argwhere(wrong)[0].tolist()
            found, axis = shapes[row].tolist(), self.axes[at]
            problem = (
                f"{self.purpose}: axis {axis} of the shape {found} is {found[axis]}, not {wanted[row, at]}."
            )
            raise GuardError(problem, row=row)
        return x


def as_size(value: Any, name: str = "a size", minimum: int = 0) -> Tensor:
    """An int, a traced `Dim` or a traced integer scalar, as an op's size input: `node.size` is set."""
    if not isinstance(value, Tensor | Dim):
        return as_tensor(np.int64(arguments.integer(name, value, minimum)))
    tensor = as_tensor(value)
    if tensor.ndim or tensor.dtype.kind not in "iu":
        advice = "Convert it: x.astype('int64')" if tensor.dtype.kind == "f" and not tensor.ndim else ""
        raise ArgumentError(f"{name} must be an integer scalar (rank 0), not {tensor.spec}.", advice)
    if tensor.node.value is not None:
        return as_size(tensor.node.value, name, minimum)
    size = value.plain() if isinstance(value, Dim) else _size_named(tensor.node)
    checked = apply(CheckSize(name if "?" in str(size) else f"{name} ({size})", minimum), tensor)
    checked.node.size = size
    if isinstance(size, Dim):
        current().sizes.setdefault(size, checked.node)
    return checked


def as_dim(value: Any, name: str = "a size") -> Any:
    """The same kinds of value as an int or a traced `Dim`, whose arithmetic the shape rules can follow."""
    tensor = as_size(value, name)
    return TracedDim(tensor.node.size, tensor) if isinstance(tensor.node.size, Dim) else tensor.node.size


def expect(x: Tensor, shape: Sequence[Any], purpose: str) -> Tensor:
    """`x`, known to have `shape` (None for any size) on its leading axes.

    A provable clash is a `ShapeError` now, and anything undecided a guard on each element. Both
    messages start with `purpose`, such as "cannot add int64[n] and int64[3]".
    """
    sizes = {axis: as_size(size) for axis, size in enumerate(shape) if size is not None}
    open_axes = tuple(axis for axis, size in sizes.items() if size.node.size != x.spec.shape[axis])
    if not open_axes:
        return x
    wanted = (sizes[axis] for axis in open_axes)
    return view(Expect(open_axes, purpose), x, *wanted, put=lambda base, values: values, is_contiguous=True)


@implements(np.shape)
def shape(x: Any) -> tuple[Any, ...]:
    x = as_tensor(x)
    known = lengths(x.place.node)
    traced = [
        TracedDim(size, Tensor(known[size])) if isinstance(size, Dim) else size for size in x.spec.outer
    ]
    return (*traced, *x.spec.shape[len(traced) :])


@implements(np.size)
def size(x: Any, axis: int | None = None) -> Any:
    sizes = shape(x) if axis is None else [shape(x)[axis]]
    if any(each is VARIES for each in sizes):
        raise TraceError(
            f"{x.spec} has no one size, as its rows differ.", "Pad it first: fl.pad_to(x, shape)"
        )
    return math.prod(sizes)


@implements(np.ndim)
def ndim(x: Any) -> int:
    return as_tensor(x).ndim


@implements(np.isscalar)
def isscalar(x: Any) -> bool:
    return isinstance(x, Operand) and not as_tensor(x).ndim


def _is_exact(value: Any) -> bool:
    """Whether arithmetic with a size is that of whole numbers. In a narrow dtype, it wraps around."""
    return isinstance(value, int | Dim) or (isinstance(value, np.signedinteger) and value.itemsize >= 4)


def _size_named(node: Node) -> Size:
    """The `Dim` that a scalar stands for: the same one each time, named after the feature it is read from."""
    if node.size is None:
        source = node
        while len(source.inputs) == 1 and source.op.keeps_value:
            source = source.inputs[0]
        feature = source.feature if isinstance(source.op, Input) else None
        name = "?" if feature is None else feature.rpartition("/")[2]
        if source.size is None:
            source.size = Dim(name if name.isidentifier() else "?", feature=feature)
        # A narrower dtype may wrap around, and is then another size by the same name.
        exact = np.can_cast(source.spec.dtype, node.spec.dtype)
        node.size = source.size if exact else Dim(str(source.size), feature=feature)
    return node.size
