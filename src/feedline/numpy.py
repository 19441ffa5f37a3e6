"""`import feedline.numpy as np`: all of NumPy's names, for real and traced arrays alike.

NumPy hands a call over only when the array that it works on is traced. Here a traced value counts anywhere:
as a size, as an index or in a list. And an array that is made inside `map` is traced, so it can be written
to. Outside `map`, each name does what NumPy's does.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy

from feedline.core.errors import public
from feedline.core.ragged import String
from feedline.core.spec import as_dtype
from feedline.graph.dispatch import BY_NUMPY, IMPLEMENTATIONS, dispatch, dispatch_ufunc
from feedline.graph.in_place import View
from feedline.graph.tensor import Tensor
from feedline.graph.trace import holds_traced, is_tracing, note_call
from feedline.ops.numpy import making

__all__ = numpy.__all__

_MAKERS = {
    numpy.array, numpy.asarray, numpy.asanyarray, numpy.ascontiguousarray, numpy.copy, numpy.zeros,
    numpy.ones, numpy.empty, numpy.full, numpy.zeros_like, numpy.ones_like, numpy.empty_like, numpy.full_like,
    numpy.arange, numpy.linspace, numpy.logspace, numpy.geomspace, numpy.eye, numpy.identity, numpy.tri,
    numpy.diag, numpy.indices, numpy.tile, numpy.repeat, numpy.stack, numpy.concatenate, numpy.hstack,
    numpy.vstack, numpy.hanning, numpy.hamming, numpy.blackman, numpy.bartlett, numpy.kaiser,
    type(numpy.r_).__getitem__, type(numpy.mgrid).__getitem__,
}  # fmt: skip
# What NumPy leaves in these is chance, and a traced function gives the same each time.
_CLEARED: dict[Any, Any] = {numpy.empty: numpy.zeros, numpy.empty_like: numpy.zeros_like}


def _function(function: Any) -> Callable[..., Any]:
    @public
    @functools.wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if function is numpy.frombuffer and args and isinstance(args[0], String):
            args = (bytes(args[0]), *args[1:])
        if any(type(each) is str and each == "bfloat16" for each in (*args, *kwargs.values())):
            as_dtype("bfloat16")  # NumPy knows the name only from then on.
        if not is_tracing():
            return function(*args, **kwargs)
        if holds_traced((args, kwargs)):
            result = dispatch(function, args, kwargs)
        else:
            result = _CLEARED.get(function, function)(*args, **kwargs)
            if function in _MAKERS:
                note_call(function.__name__, *args, *sorted(kwargs.items()))
                result = making.adopted(result, args)
        return making.boxed(result) if function in _MAKERS else result

    return stand_in


class _Ufunc:
    """A ufunc that also finds the traced values in a list."""

    def __init__(self, ufunc: numpy.ufunc, method: str = "__call__") -> None:
        self.__wrapped__, self._ufunc, self._method = getattr(ufunc, method), ufunc, method

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            count = self._ufunc.nin if self._method in ("__call__", "outer") else 1
            args = (*map(making.stacked, args[:count]), *args[count:])
            if self._method == "at" and holds_traced(args):  # NumPy does not look into a tuple of indices.
                return dispatch_ufunc(self._ufunc, "at", args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        is_method = name in ("reduce", "accumulate", "reduceat", "outer", "at")
        return _Ufunc(self._ufunc, name) if is_method else getattr(self._ufunc, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ufunc, (self._ufunc, self._method)

    def __repr__(self) -> str:
        return repr(self._ufunc if self._method == "__call__" else self.__wrapped__)


class _ScalarType(type):
    """`np.float32` and its kin, which are dtypes, and also convert a traced value."""

    dtype: numpy.dtype

    @public
    def __call__(cls, *args: Any) -> Any:
        return making.scalar_type(args[0], cls.dtype) if holds_traced(args) else cls.dtype.type(*args)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.dtype.type)

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, cls.dtype.type)

    def __eq__(cls, other: object) -> bool:
        return (
            other is cls or other is cls.dtype.type or (isinstance(other, numpy.dtype) and other == cls.dtype)
        )

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)


class _ArrayType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        if isinstance(value, Tensor):
            return bool(value.ndim) or isinstance(value.place, View)
        return isinstance(value, numpy.ndarray)


class _Array(numpy.ndarray, metaclass=_ArrayType):
    """`np.ndarray` inside `map`, so that `isinstance` takes the branch that it would on real arrays."""


class _Indexed:
    """`np.r_`, `np.c_`, `np.mgrid` and `np.ogrid`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return _function(type(self._original).__getitem__)(self._original, key)


def _stand_in(module: types.ModuleType, name: str) -> Any:
    if name.startswith("__") and name not in module.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(module, name)
    if value is numpy.linalg or value is numpy.fft:
        inner = types.ModuleType(f"{__name__}.{name}")
        vars(inner).update({each: _stand_in(value, each) for each in value.__all__})
        return inner
    if isinstance(value, numpy.ufunc):
        return _Ufunc(value)
    if name in ("r_", "c_", "mgrid", "ogrid"):
        return _Indexed(value)
    if isinstance(value, type) and value in numpy.sctypeDict.values() and numpy.dtype(value).kind in "biufc":
        if name != value.__name__:  # `np.intp` is `np.int64`.
            return __getattr__(value.__name__)
        return _ScalarType(name, (), {"dtype": numpy.dtype(value)})
    if not callable(value) or not (value in IMPLEMENTATIONS or value in BY_NUMPY) or isinstance(value, type):
        return value
    function = _function(value)
    function.__module__ = __name__  # It is pickled by name.
    function.__qualname__ = f"{module.__name__}.{name}".removeprefix("numpy.")
    return function


@functools.cache
def _named(name: str) -> Any:
    return _stand_in(numpy, name)


def __getattr__(name: str) -> Any:
    return _Array if name == "ndarray" and is_tracing() else _named(name)


def __dir__() -> list[str]:
    return dir(numpy)
