"""Ops that compute each value from the values at the same place: the base class, casts and ufuncs."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn, share_items
from feedline.core.errors import GuardError, ShapeError
from feedline.core.spec import BYTES, Spec, as_dtype, dtype_name
from feedline.graph.dispatch import unsupported
from feedline.graph.in_place import Memory
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, check_accepts, holds_traced, implements
from feedline.ops.common.broadcasting import aligned, broadcast, broadcast_shape, flattened

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
# On real numbers these round once or not at all, so every one of NumPy's loops gives the same bits.
_EXACT = {
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.absolute, np.sqrt, np.square,
    np.minimum, np.maximum, np.floor, np.ceil, np.rint, np.trunc, np.sign, np.floor_divide, np.remainder,
}  # fmt: skip


@dataclass(frozen=True)
class Elementwise(Op):
    """Subclasses write `fill`, and are applied with `elementwise`, which settles the broadcasting."""

    dtype: np.dtype  # Of the result.

    def fill(self, out: np.ndarray, *arrays: Any) -> None:
        """Write the result into `out`. The arrays have its rank, and broadcast to its shape."""
        raise NotImplementedError

    def infer(self, *inputs: Node) -> Spec:
        return Spec(self.dtype, broadcast_shape([node.spec for node in inputs]))

    def compute(self, *arrays: np.ndarray) -> np.ndarray:
        shape, operands = aligned(arrays)
        out = buffers.empty(shape, np.int64 if self.dtype == BYTES else self.dtype)
        if out.size:
            with np.errstate(all="ignore"):  # A warning could name neither the record nor the line.
                self.fill(out, *operands)
        return out

    def run(self, *columns: Column) -> Column:
        shared = share_items(columns)
        items = next((column.items for column in shared if column.items is not None), None)
        if all(column.is_uniform for column in shared):
            return DenseColumn(self.compute(*(column.dense().values for column in shared)), items)
        flat = flattened(shared)
        return super().run(*shared) if flat is None else flat.run(self.compute, items)


@dataclass(frozen=True)
class Cast(Elementwise):
    def fill(self, out: np.ndarray, x: np.ndarray) -> None:
        if x.dtype.kind == "c" and out.dtype.kind not in "cb":
            x = x.real
        if x.dtype.kind == "f" and out.dtype == np.uint32:
            x = x.astype(np.int64)  # Out of range, NumPy's vector and scalar loops disagree.
        np.copyto(out, x, "unsafe")


@dataclass(frozen=True)
class IntegerCast(Cast):
    keeps_value = True


@dataclass(frozen=True)
class CheckedCast(IntegerCast):
    """A traced size takes an array's dtype as a Python int does: only if it fits."""

    def fill(self, out: np.ndarray, x: np.ndarray) -> None:
        np.copyto(out, x, "unsafe")
        if (wrong := out != x).any():
            raise GuardError(*_out_of_range(x[wrong][0], self.dtype), row=first_row(wrong))


@dataclass(frozen=True)
class Ufunc(Elementwise):
    ufunc: np.ufunc
    loop: tuple[np.dtype, ...]  # The dtypes that it computes in: inputs, then outputs.
    scalars: tuple[bool, ...]  # Which inputs are constant scalars.
    output: int = 0

    def fill(self, out: np.ndarray, *arrays: np.ndarray) -> None:
        if self.ufunc is np.power and self.dtype.kind == "i" and (negative := arrays[1] < 0).any():
            advice = "Make the base a float first: (1.0 * x) ** y"
            raise GuardError("an integer cannot have a negative power.", advice, row=first_row(negative))
        if self._depends_on_layout:
            arrays = tuple(
                x.flat[0] if scalar else np.ascontiguousarray(np.broadcast_to(x, out.shape), dtype).ravel()
                for x, scalar, dtype in zip(arrays, self.scalars, self.loop, strict=False)
            )
            out = out.reshape(-1)
        outputs = tuple(out if index == self.output else None for index in range(self.ufunc.nout))
        self.ufunc(*arrays, out=outputs, signature=self.loop, casting="unsafe")

    @functools.cached_property
    def _depends_on_layout(self) -> bool:
        """NumPy picks a loop by the strides, and for `exp`, `power` and the like, the last bit differs."""
        kind = self.loop[0].kind
        return self.dtype.kind != "b" and (kind == "c" or (kind == "f" and self.ufunc not in _EXACT))


def elementwise(op: Elementwise, *inputs: Any) -> Tensor:
    """Apply `op` to inputs that must broadcast."""
    name = op.ufunc.__name__ if isinstance(op, Ufunc) else type(op).__name__.lower()
    return apply(op, *broadcast([as_tensor(each) for each in inputs], f"np.{name}"))


def first_row(wrong: np.ndarray) -> int:
    """The first row in which any of these flags is set."""
    return int(wrong.argmax()) // wrong[:1].size


@implements(np.ndarray.astype, np.astype, views=True)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Tensor:
    x, dtype = as_tensor(x), as_dtype(dtype)
    if x.dtype == dtype and not (copy or x.weak):
        return x
    if x.dtype == dtype:
        return Tensor(Memory(x.node, x.place.is_contiguous))
    if dtype == BYTES:
        raise unsupported(f"converting {x.spec} to text")
    whole = x.dtype.kind in "iu" and dtype.kind in "iu"
    return Tensor(Memory(apply((IntegerCast if whole else Cast)(dtype), x).node, x.place.is_contiguous))


@implements(np.ufunc)
def call_ufunc(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    if ufunc.signature:
        raise unsupported(f"np.{ufunc.__name__}")
    tensors = [Tensor(x.node) if x.dtype == bool else x for x in map(as_tensor, inputs)]
    if ufunc in COMPARISONS and all(x.dtype.kind in "iu" for x in tensors):
        # Python ints compare by value, whether or not the other side's dtype holds them.
        tensors = [x if all(_holds(y.dtype, x) for y in tensors) else Tensor(x.node) for x in tensors]
    loop = _loop(ufunc, tensors, None if dtype is None else as_dtype(dtype))
    tensors = [converted(x, dtype) if x.weak else x for x, dtype in zip(tensors, loop, strict=False)]
    scalars = tuple(x.node.value is not None and not x.ndim for x in tensors)
    results = [
        elementwise(Ufunc(dtype, ufunc, loop, scalars, output), *tensors)
        for output, dtype in enumerate(loop[ufunc.nin :])
    ]
    return results[0] if ufunc.nout == 1 else tuple(results)


@implements(np.result_type)
def result_type(*values: Any) -> np.dtype:
    kinds = [
        (_python_type(x)() if x.weak else x.dtype) if isinstance(x, Tensor) else x
        for x in (as_tensor(x) if hasattr(x, "tensor") else x for x in values)
    ]
    return np.result_type(*kinds)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return as_tensor(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def promoted(name: str, *values: Any) -> list[Tensor]:
    """`values` in the one dtype that NumPy would join them in."""
    tensors = [as_tensor(each) for each in values]
    if len({x.spec.is_bytes for x in tensors}) > 1:
        specs = " and ".join(dict.fromkeys(str(x.spec) for x in tensors))
        raise ShapeError(f"{name} cannot mix byte strings and numbers: {specs}.")
    dtype = result_type(*tensors)
    return [converted(x, dtype) for x in tensors]


def converted(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` in `dtype`. A Python int that the dtype cannot hold is an error, as it is in NumPy."""
    if x.weak and dtype.kind in "iu" and x.node.value is not None and not np.isfinite(x.node.value):
        problem = f"{dtype_name(dtype)} cannot hold {x.node.value}."
        raise ShapeError(problem, "Convert the array first: x = x.astype('float32')")
    if not (x.weak and x.dtype.kind in "iu" and dtype.kind in "iu") or x.dtype == dtype:
        return astype(x, dtype)
    if x.node.value is not None and not _holds(dtype, x):
        raise ShapeError(*_out_of_range(x.node.value, dtype))
    return apply(CheckedCast(dtype), x)


def listed_in(value: Any, dtype: np.dtype) -> Tensor:
    """As `as_tensor`, but the traced entries of a list are each `converted`, and so checked."""
    if isinstance(value, list | tuple) and holds_traced(value) and dtype != BYTES:
        return as_tensor([converted(listed_in(each, dtype), dtype) for each in value])
    return as_tensor(value)


def _loop(ufunc: np.ufunc, tensors: list[Tensor], dtype: np.dtype | None) -> tuple[np.dtype, ...]:
    for x in tensors:
        check_accepts(Ufunc, x.spec)
    all_weak = all(x.weak for x in tensors) and dtype is None
    given = tuple(_python_type(x) if x.weak and not all_weak else x.dtype for x in tensors)
    try:
        wanted = (None,) * ufunc.nin + (dtype,) * ufunc.nout
        return ufunc.resolve_dtypes(given + (None,) * ufunc.nout, signature=wanted)
    except TypeError:
        specs = " and ".join(str(x.spec) for x in tensors)
        wider = "int32" if any(x.dtype.kind in "fb" for x in tensors) else "int64"
        advice = f"Convert first, as in x.astype('{wider}'). For masks, write a & b, a | b, a ^ b and ~a."
        raise ShapeError(f"np.{ufunc.__name__} is not defined for {specs}.", advice) from None


def _python_type(x: Tensor) -> type:
    return {"b": bool, "f": float, "c": complex}.get(x.dtype.kind, int)


def _holds(dtype: np.dtype, x: Tensor) -> bool:
    """Whether `x` is a constant scalar within the range of an integer dtype."""
    value = x.node.value
    return value is not None and not x.ndim and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max


def _out_of_range(value: Any, dtype: np.dtype) -> tuple[str, str]:
    limits, wider = np.iinfo(dtype), "int32" if dtype.itemsize < 4 else "int64"
    return (
        f"{value} is out of range for {dtype_name(dtype)}, which holds {limits.min} to {limits.max}.",
        f"A Python int takes the dtype of the array that it meets. Widen that first: x.astype('{wider}')",
    )
