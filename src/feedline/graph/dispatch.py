"""From a call of a NumPy function to its traced form."""

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core.errors import FeedlineError, ShapeError, TraceError

# Filled by `ops`, through `trace.implements`. The keys are NumPy's functions and ufuncs, `operator.getitem`
# and `setitem`, methods of `np.ndarray` and `np.ufunc`, and `np.ufunc` itself, for `fn(ufunc, *inputs)`.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# Filled by `ops.numpy.table`: NumPy itself, run on the rows. It gets the calls that the above do not take.
BY_NUMPY: dict[Any, Callable[..., Any]] = {}

ESCAPE = "Or run any Python on real arrays: fl.call(fn, x, spec='float32[n, 3]'), or ds.map_python(fn)"
_CALL = ESCAPE.replace("Or run any Python", "Run it")
STAND_IN = "import feedline.numpy as np"
_ACCUMULATING = {np.sum, np.prod, np.mean, np.cumsum, np.cumprod, np.ufunc.reduce, np.ufunc.accumulate}


class NotTracedError(TraceError):
    """A function, or a way to call it, that has no traced form."""


def unsupported(what: str, advice: str = "") -> TraceError:
    return NotTracedError(f"{what} is not traced inside map.", f"{advice}\n{ESCAPE}" if advice else _CALL)


def name_of(function: Any, owner: Any = None) -> str:
    """`owner` is its first argument, in case it is a method."""
    if function.__name__ == "__getitem__":
        return "an index of np.r_, np.c_, np.mgrid or np.ogrid"
    if kind := getattr(function, "__objclass__", None):
        return f"{name_of(owner) if kind is np.ufunc else 'x'}.{function.__name__}"
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def dispatch(function: Any, args: Any, kwargs: dict[str, Any], name: str = "") -> Any:
    """`function(*args, **kwargs)`, traced."""
    name = name or name_of(function, *args[:1])
    out: Any = kwargs.get("out")
    if "out" in kwargs:
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if function in _ACCUMULATING and args and hasattr(out, "dtype") and out.dtype.kind in "fc":
        kwargs = _accumulating_in(out.dtype, args[isinstance(args[0], np.ufunc) :], kwargs)
    refusal = None
    for form in filter(None, (IMPLEMENTATIONS.get(function), BY_NUMPY.get(function))):
        try:
            result = _call(name, form, args, kwargs)
        except TraceError as error:
            refusal = refusal or error
        else:
            return result if out is None else store(out, result, name)
    raise refusal or unsupported(name)


def dispatch_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    name, outs = f"np.{ufunc.__name__}", kwargs.pop("out", None) or (None,) * ufunc.nout
    if method != "__call__":
        return dispatch(
            getattr(np.ufunc, method), (ufunc, *inputs), kwargs | {"out": outs[0]}, f"{name}.{method}"
        )
    where, casting = kwargs.pop("where", True), kwargs.pop("casting", "same_kind")
    has_own = ufunc in IMPLEMENTATIONS or ufunc in BY_NUMPY
    function, args = (ufunc, inputs) if has_own else (np.ufunc, (ufunc, *inputs))
    results = dispatch(function, args, kwargs, name)
    finished = []
    for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True):
        if out is not None:
            result = store(out, result, name, casting, where)
        elif where is not True:  # NumPy leaves the others unset.
            result = IMPLEMENTATIONS[np.where](where, result, np.zeros((), result.dtype))
        finished.append(result)
    return tuple(finished) if ufunc.nout > 1 else finished[0]


def store(out: Any, result: Any, name: str, casting: Any = "same_kind", where: Any = True) -> Any:
    """What `out=` does."""
    check_cast(result, writable(out), name, casting)
    out[...] = result if where is True else IMPLEMENTATIONS[np.where](where, result.astype(out.dtype), out)
    return out


def check_cast(result: Any, out: Any, name: str, casting: Any = "same_kind") -> None:
    if not np.can_cast(result.dtype, out.dtype, casting):
        problem = f"an in-place {name.removeprefix('np.')} cannot store {result.dtype} in {out.spec}."
        raise ShapeError(problem, "Convert it first: x = x.astype('float32')")


def writable(array: Any) -> Any:
    """An array that is to be written to must be traced too."""
    if isinstance(array, np.ndarray | list):
        raise TraceError(
            "a traced result cannot be written into an array of plain NumPy.",
            f"Make that array inside the function, after: {STAND_IN}\nOr write x = x + y, not x += y.",
        )
    return array


def instances(kind: Any, values: Any) -> Iterator[Any]:
    """Those of `kind` among `values`, and in the lists, tuples, slices and dicts among them."""
    if isinstance(values, kind):
        yield values
    elif isinstance(values, slice):
        yield from instances(kind, (values.start, values.stop, values.step))
    elif isinstance(values, dict):
        yield from instances(kind, tuple(values.values()))
    elif isinstance(values, list | tuple) and not is_plain(values):
        for each in values:
            yield from instances(kind, each)


def replaced(kind: Any, change: Callable[[Any], Any], values: Any) -> Any:
    """`values`, with `change` applied to each of its `instances`."""
    if isinstance(values, kind):
        return change(values)
    if isinstance(values, slice):
        return slice(*replaced(kind, change, (values.start, values.stop, values.step)))
    if isinstance(values, dict):
        if type(values) is not dict and not list(instances(kind, values)):  # Such as a `Counter`.
            return copy.copy(values)
        return {key: replaced(kind, change, each) for key, each in values.items()}
    if isinstance(values, list | tuple):
        changed = values if is_plain(values) else [replaced(kind, change, each) for each in values]
        return getattr(values, "_make", list if isinstance(values, list) else tuple)(changed)
    return values


def is_plain(values: Any) -> bool:
    """Whether a list holds Python's scalars alone. It is quick, as vocabularies are long."""
    return set(map(type, values)) <= {str, bytes, int, float}


def _accumulating_in(dtype: np.dtype, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A sum into a wider `out` is taken in that dtype, unless another is given."""
    is_wider = len(args) < 3 and np.can_cast(getattr(args[0], "dtype", dtype), dtype)
    return {"dtype": dtype} | kwargs if is_wider else kwargs


def _call(name: str, form: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A traced form may take fewer arguments than NumPy's."""
    try:
        return form(*args, **kwargs)
    except TypeError as error:
        if isinstance(error, FeedlineError):
            raise
        try:
            inspect.signature(form).bind(*args, **kwargs)
        except TypeError as refusal:
            raise unsupported(f"this call of {name}", f"The traced form says: {refusal}.") from None
        raise
