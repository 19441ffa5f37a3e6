"""What traced tensors and traced sizes share: NumPy's dispatch, and Python's operators."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core.errors import TraceError, public
from feedline.graph.dispatch import ESCAPE, NotTracedError, dispatch, dispatch_ufunc, instances, replaced

BINARY = {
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


class Operand:
    __slots__ = ()
    weak: bool  # Like a Python number, it takes the dtype of the array that it meets.

    if TYPE_CHECKING:  # The operators are attached at the end of this file.

        def _operate(self, other: Any = None) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _operate
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _operate
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __neg__ = __abs__ = __invert__ = _operate
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _operate

    def as_number(self) -> Any:
        """The same scalar, standing for a Python number."""
        raise NotImplementedError

    def known(self) -> Any:
        """Its real value, if that is known while tracing. Otherwise None."""
        return None

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return dispatch_ufunc(ufunc, method, inputs, kwargs)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            return dispatch(function, args, kwargs)
        except NotTracedError:
            if any(each.known() is None for each in instances(Operand, (args, kwargs))):
                raise
        args, kwargs = replaced(Operand, lambda each: each.known(), (args, kwargs))
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self!r} has no attribute {name!r}")


def as_key() -> TraceError:
    """No key would ever equal a traced value, so `x in {1, 2}` and `table.get(x, 0)` would be wrong."""
    return TraceError(
        "a set or a dict needs the value of a traced key, but map runs before any record is read.",
        "Test for members: np.isin(x, [1, 2])\n"
        f"Look up a table:  fl.take(table, index), fl.lookup(x, vocabulary)\n{ESCAPE}",
    )


def python_operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    """Between Python's numbers, an operator gives a Python number. NumPy's functions never do."""

    @public
    def method(self: Operand, *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        weak = all(type(x) in (bool, int, float, complex) or getattr(x, "weak", False) for x in operands)
        options = _as_python(ufunc, operands) if weak else {}
        result = self.__array_ufunc__(ufunc, "__call__", *operands, **options)
        # `np.prod(x.shape)` is not handed over. It comes here, from NumPy's own loop over objects.
        if not weak or sys._getframe(2).f_globals.get("__name__", "").startswith("numpy."):
            return result
        return tuple(map(_as_number, result)) if isinstance(result, tuple) else _as_number(result)

    return method


def _as_python(ufunc: np.ufunc, operands: tuple[Any, ...]) -> dict[str, Any]:
    """The dtype, where Python's arithmetic is not NumPy's: `True + True` is 2, and `2 ** -1` is 0.5."""
    if ufunc is np.power and type(operands[1]) is int and operands[1] < 0 and _kind(operands[0]) in "bi":
        return {"dtype": np.float64}
    keeps_bools = ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, *_COMPARISONS.values())
    counts = not keeps_bools and ufunc is not np.divide and all(_kind(x) == "b" for x in operands)
    return {"dtype": np.int64} if counts else {}


def _as_number(value: Any) -> Any:
    if isinstance(value, Operand):
        return value.as_number()
    return value.item() if hasattr(value, "item") else value


def _kind(number: Any) -> str:
    number = getattr(number, "tensor", number)
    return np.dtype(getattr(number, "dtype", type(number))).kind


for _name, _ufunc in (BINARY | _COMPARISONS | _UNARY).items():
    setattr(Operand, f"__{_name}__", python_operator(_ufunc))
for _name, _ufunc in BINARY.items():
    setattr(Operand, f"__r{_name}__", python_operator(_ufunc, reflected=True))
