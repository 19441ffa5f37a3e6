"""The stand-in for an array inside `map`. It speaks NumPy's protocols, and hands each call to an op."""

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, ShapeError, TraceError, public
from feedline.core.memory import read_only
from feedline.core.origin import in_library
from feedline.core.spec import Spec
from feedline.graph.dispatch import (
    BY_NUMPY,
    ESCAPE,
    IMPLEMENTATIONS,
    STAND_IN,
    check_cast,
    dispatch,
    unsupported,
)
from feedline.graph.in_place import Memory, Place, View
from feedline.graph.node import Node
from feedline.graph.operand import BINARY, Operand, as_key, python_operator

_ADVICE = {
    "bool": "Choose between values:    np.where(condition, a, b), np.minimum(a, b)\n"
    "Choose between branches:  fl.cond(condition, lambda: a, lambda: b)\n"
    "Join conditions:          a & b, a | b, ~a\n"
    f"Count up to a size:       fl.arange(n), or np.arange(n) after: {STAND_IN}",
    "index": f"Make an array:     np.zeros(shape), np.arange(n) and the like work after: {STAND_IN}\n"
    "                   or fl.full(shape, value), fl.arange(n)\n"
    "Look up a table:   fl.take(table, index)\n"
    "Choose a function: fl.switch(index, [lambda: a, lambda: b])",
    "array": "Make or fill an array: np.array([a, b]), np.arange(n), np.float32(x) and c[:2] = x\n"
    f"                       work after: {STAND_IN}\n"
    "                       and, for a c that is made some other way, c = np.array(c)\n"
    "Look up a table:       fl.take(table, index)",
    "text": "Keep the bytes: ==, x.lower(), x.endswith(b'.jpg'), fl.lookup and fl.hash_bucket take them.",
    "argument": "Choose among its values: fl.switch(axis, [lambda k=k: x.sum(axis=k) for k in range(3)])",
}


class NoLengthError(TraceError, TypeError):
    """A scalar was looped over. NumPy raises a `TypeError`, which is what `np.iterable` looks for."""


class Tensor(Operand):
    """One element's array, known by its spec alone. Like an array, it can be written to, and have views."""

    __slots__ = ("place", "weak")

    def __init__(self, node: Node | Place, weak: bool = False) -> None:
        self.place: Place = Memory(node) if isinstance(node, Node) else node
        self.weak = weak

    @property
    def node(self) -> Node:
        """Its values, as they are now."""
        return self.place.read()

    @property
    def spec(self) -> Spec:
        return self.place.node.spec

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return self.spec.rank

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, and `Dim`s that also work as values. Shape rules read `spec.shape` instead."""
        return IMPLEMENTATIONS[np.shape](self)

    @property
    def size(self) -> Size:
        return IMPLEMENTATIONS[np.size](self)

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def as_number(self) -> "Tensor":
        return Tensor(self.node, weak=True)

    def known(self) -> Any:
        value = self.node.value
        return None if value is None else value.item() if self.weak else read_only(value)[()]

    @public
    def reshape(self, *shape: Any, **order: str) -> "Tensor":
        return IMPLEMENTATIONS[np.reshape](self, _one_tuple(shape), **order)

    @public
    def transpose(self, *axes: Any) -> "Tensor":
        return IMPLEMENTATIONS[np.transpose](self, None if not axes or axes[0] is None else _one_tuple(axes))

    @public
    def astype(self, dtype: Any, copy: bool = True, *, casting: Any = "unsafe") -> "Tensor":
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise ArgumentError(f"cannot cast {self.spec} to {np.dtype(dtype)} by the rule {casting!r}.")
        result = IMPLEMENTATIONS[np.ndarray.astype](self, dtype)
        return result if copy or self.weak or result.dtype != self.dtype else self

    def flatten(self, order: str = "C") -> "Tensor":
        return (self.reshape(-1) if order == "C" else self.reshape(-1, order=order)).copy()

    def copy(self, order: str = "C") -> "Tensor":
        return Tensor(
            Memory(self.node, order == "C" or (order != "F" and self.place.is_contiguous)), self.weak
        )

    def __copy__(self) -> "Tensor":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Tensor":
        return self.copy("K")

    @public
    def __getitem__(self, index: Any) -> "Tensor":
        return IMPLEMENTATIONS[operator.getitem](self, index)

    @public
    def __setitem__(self, index: Any, value: Any) -> None:
        IMPLEMENTATIONS[operator.setitem](self, index, value)

    @public
    def __getattr__(self, name: str) -> Any:
        """Methods such as `x.sum(axis)` are NumPy's functions of the same name, but for a few."""
        if name in ("real", "imag", "mT"):
            return dispatch(np.matrix_transpose if name == "mT" else getattr(np, name), (self,), {})
        if name in ("itemsize", "nbytes") and not self.spec.is_bytes:
            return self.dtype.itemsize * (self.size if name == "nbytes" else 1)
        if name in ("conj", "conjugate"):
            return lambda: np.conjugate(self) if self.dtype.kind == "c" else self
        if name == "item" and in_library(sys._getframe(2)):
            return self._value("an axis, or an option like it,", _ADVICE["argument"]).item
        if name in ("item", "tolist") and self.node.value is None:
            return public(self._item if name == "item" else self._list)
        if name in ("item", "tolist", "numpy"):
            return getattr(self._value(f"x.{name}()", "Leave it out: ops take traced values too."), name)
        if self.spec.is_bytes and hasattr(bytes, name) and not name.startswith("_"):
            if self.ndim or getattr(bytes, name) not in BY_NUMPY:
                raise unsupported(f"x.{name}() of {self.spec}", _ADVICE["text"])
            return public(lambda *args, **kwargs: dispatch(getattr(bytes, name), (self, *args), kwargs))
        if name.startswith("_") or not hasattr(np.ndarray, name):
            return super().__getattr__(name)
        own = getattr(np.ndarray, name)
        has_own = own in IMPLEMENTATIONS or own in BY_NUMPY
        function = own if has_own else None if name == "resize" else getattr(np, name, None)
        if function is None:
            raise unsupported(f"x.{name}")
        if not callable(own):
            return dispatch(function, (self,), {}, f"x.{name}")
        return public(lambda *args, **kwargs: dispatch(function, (self, *args), kwargs, f"np.{name}"))

    @public
    def __len__(self) -> int:
        if not self.ndim:
            advice = (
                "Its length in bytes is fl.text.length(x)."
                if self.spec.is_bytes
                else "torch.tensor(x) asks for one. Inside map, keep to NumPy, and end with ds.to_torch()."
            )
            problem = f"a traced {self.spec} is a scalar, and has no length to take or loop over."
            raise NoLengthError(problem, advice)
        if isinstance(self.spec.shape[0], Dim):
            raise TraceError(
                f"len(x), or a loop over x, needs the length of {self.spec}, which only a record can tell.",
                "Write x.shape[0], which works in arithmetic, slices and reshapes.\n"
                f"Instead of a loop, take all rows at once: x[:, 2] - x[:, 0]\n{ESCAPE}",
            )
        return self.spec.shape[0]

    @public
    def __iter__(self) -> Iterator["Tensor"]:
        node, entries = self.node, [self[index] for index in range(len(self))]
        return (each if self.node is node else self[index] for index, each in enumerate(entries))

    @public
    def __round__(self, ndigits: int | None = None) -> "Tensor":
        rounded = IMPLEMENTATIONS[np.round](self, ndigits or 0)
        if ndigits is None:
            return Tensor(rounded.astype("int64").node, weak=not self.ndim)
        return Tensor(rounded.node, self.weak)

    def __floor__(self) -> "Tensor":
        return self._whole(np.floor)

    def __ceil__(self) -> "Tensor":
        return self._whole(np.ceil)

    def __trunc__(self) -> "Tensor":
        return self._whole(np.trunc)

    @public
    def __bool__(self) -> bool:
        return bool(self._value("`if`, `and`, `or`, `not`, min(), max() or np.arange(n)", _ADVICE["bool"]))

    @public
    def __index__(self) -> int:
        return operator.index(self._value("range(x), or an index or size in plain NumPy,", _ADVICE["index"]))

    @public
    def __int__(self) -> int:
        advice = f"Write math.trunc(x), or x.astype('int64'). If NumPy made the call: {STAND_IN}"
        return int(self._value("int(x)", advice))

    @public
    def __float__(self) -> float:
        advice = "Change the dtype with x.astype('float32'), and write np.sqrt(x) for math.sqrt(x)."
        return float(self._value("float(x), or a function of `math`,", advice))

    @public
    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._value("np.asarray(x), table[x] or another library", _ADVICE["array"]), dtype)

    @public
    def __hash__(self) -> int:
        if self.node.value is None:
            raise as_key()
        return hash(self.node.value[()])

    def __repr__(self) -> str:
        return f"Tensor({self.spec})"

    def __format__(self, form: str) -> str:
        return repr(self) if self.node.value is None else format(self.node.value, form)

    def _item(self) -> "Tensor":
        scalar = self.reshape(())
        if self.dtype.kind in "bO" or self.dtype == np.uint64:
            return Tensor(scalar.node, weak=not self.spec.is_bytes)
        return scalar.astype({"i": int, "u": int, "c": complex}.get(self.dtype.kind, float)).as_number()

    def _list(self) -> Any:
        return [each._list() for each in self] if self.ndim else self._item()

    def _whole(self, rounding: np.ufunc) -> "Tensor":
        return Tensor(rounding(self).astype("int64").node, weak=not self.ndim)

    def _value(self, use: str, advice: str) -> Any:
        if self.node.value is None:
            problem = (
                f"{use} needs the value of a traced {self.spec}, but map runs before any record is read."
            )
            raise TraceError(problem, f"{advice}\n{ESCAPE}")
        return self.node.value


def _one_tuple(values: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return (
        values[0]
        if len(values) == 1 and getattr(values[0], "ndim", isinstance(values[0], tuple | list))
        else values
    )


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    operate = python_operator(ufunc)

    @public
    def method(self: Tensor, other: Any) -> Tensor:
        result = operate(self, other)
        if not self.ndim and not isinstance(self.place, View):  # NumPy's scalars never change.
            return result
        check_cast(result, self, ufunc.__name__)
        old, new = self.spec.shape, result.spec.shape
        if len(old) != len(new) or any(a == 1 != b for a, b in zip(old, new, strict=True)):
            problem = f"an in-place {ufunc.__name__} cannot store {result.spec} in {self.spec}."
            raise ShapeError(problem, "Write x = x + y, not x += y.")
        self.place.write(result.astype(self.dtype).node)
        return self

    return method


for _name, _ufunc in BINARY.items():
    if _ufunc.nout == 1:
        setattr(Tensor, f"__i{_name}__", _in_place(_ufunc))
