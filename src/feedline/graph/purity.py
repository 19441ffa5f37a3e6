"""Catching randomness that tracing would freeze: one draw, reused for every element."""

import contextlib
import dis
import functools
import inspect
import random
import sysconfig
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from feedline.core.digest import digest
from feedline.core.errors import TraceError
from feedline.core.origin import Origin

T = TypeVar("T")

_RETRACES = 32
_PROBLEM = "np.random or random inside map draws once, while tracing, for all elements alike."
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ADVICE = (
    "Draw afresh for each element:  fl.random.uniform(), fl.random.integers(low, high), fl.random.normal()\n"
    "Or use a NumPy generator:      ds.map_python(lambda example, rng: ..., seed=0)\n"
    "If one fixed draw is meant, make it outside the function."
)


def without_hidden_randomness(fn: Callable[..., Any], trace: Callable[[], T]) -> T:
    """`trace()`, which calls `fn`. Raises a `TraceError` if `fn` draws from `np.random` or `random`.

    The code of `fn`, and of the user's functions that it names, tells where it could draw; a generator's
    state tells whether it did. So neither a branch not taken nor another thread sets this off.
    """
    suspects = [(source, origin, _state(source)) for source, origin in _sources(fn, set())]
    result, drew = _watched(trace)
    for source, origin, before in suspects:
        if before is None or _state(source) != before:
            raise TraceError(_PROBLEM, _ADVICE, origin=origin)
    # A global generator moved, by a way that the code does not show: a library, or else another thread.
    for _ in range(_RETRACES if drew else 0):
        again, drew = _watched(trace)
        if not drew:
            break
        if threading.active_count() == 1 or digest(again) != digest(result):
            raise TraceError(_PROBLEM, f"Something that this function calls makes the draw.\n{_ADVICE}")
    return result


def _watched(trace: Callable[[], T]) -> tuple[T, bool]:
    """`trace()`, and whether a global generator moved meanwhile."""
    before = _state(np.random), _state(random)
    return trace(), (_state(np.random), _state(random)) != before


def _state(source: Any) -> str | None:
    """A generator's state, or None for the maker of a new generator."""
    if isinstance(source, np.random.Generator):
        return repr(source.bit_generator.state)
    if isinstance(source, np.random.RandomState) or source is np.random:
        return repr([np.asarray(part).tolist() for part in source.get_state()])
    if (
        isinstance(source, random.Random) and not isinstance(source, random.SystemRandom)
    ) or source is random:
        return repr(source.getstate())
    return None


def _as_source(value: Any) -> Any:
    """The generator, or maker of generators, that calling `value` would draw from."""
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    if any(value is maker for maker in (*generators, np.random.default_rng, random.SystemRandom)):
        return value
    owner = value.__self__ if inspect.ismethod(value) or inspect.isbuiltin(value) else value
    if isinstance(owner, generators) or owner is np.random or owner is random:
        return owner
    return None


def _sources(fn: Any, seen: set[int]) -> Iterator[tuple[Any, Origin]]:
    """Each source of randomness that the code of `fn` names, with the line."""
    bound: list[Any] = []
    named: dict[str, Any] = {}
    if isinstance(fn, functools.partial):
        fn, bound, named = fn.func, list(fn.args), fn.keywords
    if not inspect.isroutine(fn) and not isinstance(fn, type) and callable(fn):
        fn = fn.__call__
    if inspect.ismethod(fn):
        fn, bound = fn.__func__, [fn.__self__, *bound]
    if not isinstance(fn, FunctionType) or id(fn) in seen or not _is_users(fn):
        return
    seen.add(id(fn))
    parameters = inspect.signature(fn, follow_wrapped=False).parameters
    names = fn.__globals__ | {name: each.default for name, each in parameters.items()}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            names[name] = cell.cell_contents
    for value, line in _mentions(fn.__code__, names | dict(zip(parameters, bound, strict=False)) | named):
        members = list(value.values()) if isinstance(value, dict) else value
        for each in members if isinstance(members, list | tuple) and len(members) < 100 else [value]:
            source = _as_source(each.func if isinstance(each, functools.partial) else each)
            if source is not None:
                yield source, Origin.at(fn.__code__.co_filename, line)
            yield from _sources(each, seen)


def _mentions(code: CodeType, names: dict[str, Any]) -> Iterator[tuple[Any, int]]:
    """The objects that `code` loads by a name, or by a chain of attributes on one."""
    value = None
    for step in dis.get_instructions(code):
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") and value is not None:
            value = _attribute(value, name)
        elif step.opname == "IMPORT_NAME":
            value = {"random": random, "numpy": np, "numpy.random": np.random}.get(name)
        elif step.opname.startswith("STORE_FAST") and value is not None:
            names, value = names | {name: value}, None
        elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
            value = names.get(name)
        else:
            value = None
        if isinstance(step.argval, CodeType):
            yield from _mentions(step.argval, names)
        if value is not None and step.positions and step.positions.lineno:
            yield value, step.positions.lineno


def _attribute(owner: Any, name: str) -> Any:
    """`owner.name`, without running a property or loading a lazy module other than NumPy's."""
    found = inspect.getattr_static(owner, name, None)
    if owner is np or (isinstance(found, FunctionType) and not isinstance(owner, ModuleType)):
        return getattr(owner, name, None)
    return found


def _is_users(fn: FunctionType) -> bool:
    return not fn.__code__.co_filename.startswith(_INSTALLED) and not str(
        fn.__globals__.get("__name__")
    ).startswith("feedline.")
