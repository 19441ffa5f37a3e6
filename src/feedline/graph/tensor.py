"""The stand-in for an array inside `map`. It speaks NumPy's protocols, and hands each call to an op."""

import inspect
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from feedline.core.dim import Dim, Size
from feedline.core.errors import FeedlineError, ShapeError, TraceError, public
from feedline.core.spec import Spec
from feedline.graph.node import Node

# Filled by `ops`, through `trace.implements`. The keys are NumPy's functions and ufuncs, and three more:
# `operator.getitem`; `np.ndarray.astype`; and `np.ufunc`, for `fn(ufunc, *inputs)` on all other ufuncs.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}

_ESCAPE = "Or run plain Python on real arrays: ds.map_python(fn)"
_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
    "divmod": np.divmod,
}  # fmt: skip
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


class NoLengthError(TraceError, TypeError):
    """A scalar was looped over. NumPy raises a `TypeError`, which is what `np.iterable` looks for."""


class Operand:
    """What traced tensors and traced sizes share: NumPy's dispatch, and Python's operators."""

    __slots__ = ()

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise unsupported(f"np.{ufunc.__name__}.{method}")
        if "out" in kwargs:
            raise TraceError(
                "a traced result cannot be written into an array.", "Write x = x + y, not x += y."
            )
        if ufunc in IMPLEMENTATIONS:
            return _call(ufunc, IMPLEMENTATIONS[ufunc], inputs, kwargs)
        return _call(ufunc, IMPLEMENTATIONS[np.ufunc], (ufunc, *inputs), kwargs)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in IMPLEMENTATIONS:
            raise unsupported(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}")
        return _call(function, IMPLEMENTATIONS[function], args, kwargs)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self!r} has no attribute {name!r}")


class Tensor(Operand):
    """One element's array, known by its spec alone."""

    __slots__ = ("node", "weak")

    def __init__(self, node: Node, weak: bool = False) -> None:
        self.node = node
        self.weak = weak  # Like a Python number, it takes the dtype of the array that it meets.

    if TYPE_CHECKING:  # The operators are attached at the end of this file.

        def _operate(self, other: Any = None) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _operate
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _operate
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __neg__ = __abs__ = __invert__ = _operate
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _operate

    @property
    def spec(self) -> Spec:
        return self.node.spec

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

    @public
    def reshape(self, *shape: Any) -> "Tensor":
        return IMPLEMENTATIONS[np.reshape](self, _one_tuple(shape))

    @public
    def transpose(self, *axes: Any) -> "Tensor":
        return IMPLEMENTATIONS[np.transpose](self, None if axes in ((), (None,)) else _one_tuple(axes))

    @public
    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        return IMPLEMENTATIONS[np.ndarray.astype](self, dtype)

    def flatten(self) -> "Tensor":
        return self.reshape(-1)

    def copy(self, order: str = "C") -> "Tensor":
        return self

    def __copy__(self) -> "Tensor":
        return self

    def __deepcopy__(self, memo: Any) -> "Tensor":
        return self

    @public
    def __round__(self, ndigits: int | None = None) -> "Tensor":
        rounded = IMPLEMENTATIONS[np.round](self, ndigits or 0)
        return rounded.astype("int64") if ndigits is None else rounded

    @public
    def __getitem__(self, index: Any) -> "Tensor":
        return IMPLEMENTATIONS[operator.getitem](self, index)

    @public
    def __getattr__(self, name: str) -> Any:
        """Methods such as `x.sum(axis)` are NumPy's functions of the same name."""
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in ("conj", "conjugate"):
            return lambda: np.conjugate(self)
        if name in ("item", "tolist", "tobytes", "numpy", "decode"):
            self._needs_value(f"x.{name}()", "Keep it as a tensor: ops take traced scalars too.")
        if name.startswith("_") or not hasattr(np.ndarray, name):
            return super().__getattr__(name)
        if name in ("sort", "resize", "fill", "put") or getattr(np, name, None) not in IMPLEMENTATIONS:
            raise unsupported(f"the method x.{name}()", "Write x = np.sort(x)." if name == "sort" else "")
        return lambda *args, **kwargs: self.__array_function__(getattr(np, name), (), (self, *args), kwargs)

    @public
    def __len__(self) -> int:
        if not self.ndim:
            raise _no_length(self)
        if isinstance(self.spec.shape[0], Dim):
            raise TraceError(
                f"len(x), or a loop over x, needs the length of {self.spec}, which only a record can tell.",
                f"Write x.shape[0], which works in arithmetic, slices and reshapes.\n{_ESCAPE}",
            )
        return self.spec.shape[0]

    @public
    def __iter__(self) -> Iterator["Tensor"]:
        return iter([self[index] for index in range(len(self))])

    @public
    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        advice = f"Build a new one: x = np.where(mask, value, x)\n{_ESCAPE}"
        raise TraceError(f"cannot assign into a traced {self.spec}.", advice)

    @public
    def __bool__(self) -> bool:
        advice = (
            "Choose between values:    np.where(condition, a, b), np.minimum(a, b)\n"
            "Choose between branches:  fl.cond(condition, lambda: a, lambda: b)\n"
            "Join conditions:          a & b, a | b, ~a"
        )
        return bool(self._needs_value("`if`, `and`, `or`, `not`, min() or max()", advice))

    @public
    def __index__(self) -> int:
        advice = (
            "Look up a table:  fl.take(table, index)\n"
            "Make an array:    fl.full(shape, value), fl.arange(n)\n"
            "Change the dtype: x.astype('int64')"
        )
        return operator.index(
            self._needs_value("int(x), range(x), or an index or size in plain NumPy", advice)
        )

    @public
    def __float__(self) -> float:
        return float(self._needs_value("float(x)", "Change the dtype: x.astype('float32')"))

    @public
    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        advice = (
            "Change the dtype: x.astype('float32')\n"
            "Join values:      np.stack([a, b])\n"
            "Look up a table:  fl.take(table, index)"
        )
        return np.array(self._needs_value("np.asarray(x), np.array(x) or table[x]", advice), dtype)

    def _needs_value(self, use: str, advice: str) -> Any:
        if self.node.value is None:
            problem = (
                f"{use} needs the value of a traced {self.spec}, but map runs before any record is read."
            )
            raise TraceError(problem, f"{advice}\n{_ESCAPE}")
        return self.node.value

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"Tensor({self.spec})"


def unsupported(what: str, advice: str = "") -> TraceError:
    advice = (
        advice or "Write it with the traced functions that the manual lists, such as np.where and fl.take."
    )
    return TraceError(f"{what} is not traced inside map.", f"{advice}\n{_ESCAPE}")


def _call(function: Any, traced: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the traced form of a NumPy function, which may take fewer arguments than NumPy's."""
    try:
        return traced(*args, **kwargs)
    except TypeError as error:
        if isinstance(error, FeedlineError):
            raise
        try:
            inspect.signature(traced).bind(*args, **kwargs)
        except TypeError as refusal:
            raise unsupported(
                f"this call of np.{function.__name__}", f"The traced form says: {refusal}."
            ) from None
        raise


def _no_length(scalar: Tensor) -> TraceError:
    advice = "Its length in bytes is fl.decode_raw(x, 'uint8').shape[0]." if scalar.spec.is_bytes else ""
    return NoLengthError(
        f"a traced {scalar.spec} is a scalar, and has no length to take or loop over.", advice
    )


def _one_tuple(values: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return (
        values[0]
        if len(values) == 1 and getattr(values[0], "ndim", isinstance(values[0], tuple | list))
        else values
    )


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    @public
    def method(self: Operand, *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        result = self.__array_ufunc__(ufunc, "__call__", *operands)
        weak = all(
            type(x) in (int, float) or isinstance(x, Dim) or getattr(x, "weak", False) for x in operands
        )
        return (
            Tensor(result.node, weak=True)
            if weak and isinstance(result, Tensor) and result.dtype != bool
            else result
        )

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    @public
    def method(self: Tensor, other: Any) -> Tensor:
        result = _operator(ufunc)(self, other)
        if not self.ndim:
            return result
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            problem = f"an in-place {ufunc.__name__} cannot store {result.dtype} in {self.spec}."
            raise ShapeError(problem, "Convert it first: x = x.astype('float32')")
        return result.astype(self.dtype)

    return method


for _name, _ufunc in (_BINARY | _COMPARISONS | _UNARY).items():
    setattr(Operand, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _BINARY.items():
    setattr(Operand, f"__r{_name}__", _operator(_ufunc, reflected=True))
    if _ufunc.nout == 1:
        setattr(Tensor, f"__i{_name}__", _in_place(_ufunc))
