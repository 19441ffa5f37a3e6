"""NumPy's elementwise functions that are not ufuncs: rounding, complex parts, `nan_to_num`, `interp`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ShapeError, TraceError
from feedline.graph.dispatch import replaced, store
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, implements, may_share
from feedline.ops.numpy.ufuncs import Elementwise, elementwise


@dataclass(frozen=True, eq=False)
class Function(Elementwise):
    """A NumPy function of one array, with its other arguments fixed."""

    function: Callable[[np.ndarray], np.ndarray]

    def fill(self, out: np.ndarray, x: np.ndarray) -> None:
        # Flat and contiguous, so that NumPy takes the same loop whatever the layout.
        out.reshape(-1)[:] = self.function(np.ravel(x))


def _apply(function: Callable[..., Any], x: Any, **options: Any) -> Tensor:
    x = as_tensor(x)
    for name, value in options.items():
        if value is not None and as_tensor(value).node.value is None:
            raise TraceError(f"np.{function.__name__} needs a constant for {name}, not a traced value.")
    fixed = functools.partial(function, **replaced(Tensor, Tensor.known, options))
    try:
        dtype = x.dtype if x.spec.is_bytes else fixed(np.zeros(1, x.dtype)).dtype
    except (TypeError, ValueError, OverflowError) as error:
        raise ShapeError(f"np.{function.__name__} cannot take {x.spec}: {error}") from None
    return elementwise(Function(dtype, fixed), x)


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0) -> Tensor:
    return _apply(np.round, a, decimals=arguments.integer("decimals", decimals, None))


@implements(np.nan_to_num, views=True)
def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    finite = _apply(np.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)
    return finite if copy or not finite.ndim else store(x, finite, "nan_to_num")


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    return _apply(np.interp, x, xp=xp, fp=fp, left=left, right=right)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    return _apply(np.digitize, x, bins=bins, right=right)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Tensor:
    return _apply(np.angle, z, deg=deg)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = as_tensor(a), as_tensor(b) * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def _register(function: Callable[..., Any]) -> None:
    def unary(x: Any) -> Tensor:
        x = as_tensor(x)
        if function is np.real and x.dtype.kind != "c":
            return x
        is_part = function in (np.real, np.imag) and x.dtype.kind == "c"
        return may_share(_apply(function, x), *[x] * is_part)

    unary.__name__ = function.__name__
    implements(function, views=True)(unary)


for _function in (np.real, np.imag, np.sinc, np.isposinf, np.isneginf):
    _register(_function)
