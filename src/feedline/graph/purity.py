"""Catching randomness that tracing would freeze: one draw, reused for every element."""

import dis
import functools
import gc
import inspect
import itertools
import os
import pickle
import random
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from feedline.core.errors import TraceError
from feedline.core.functions.installed import is_installed
from feedline.core.origin import Origin, in_library

T = TypeVar("T")

_RETRACES = 32
_REACH = 2000  # How many objects are looked at behind each name.
_PROBLEM = "np.random or random inside map draws once, while tracing, for all elements alike."
_ADVICE = (
    "Draw afresh for each element:  fl.random.uniform(), fl.random.integers(low, high), fl.random.normal()\n"
    "Or use a NumPy generator:      ds.map_python(lambda example, rng: ..., seed=0)\n"
    "If one fixed draw is meant, make it outside the function."
)
_UNWATCHED = ("feedline.graph.trace", "importlib._bootstrap", "_frozen_importlib")  # And all that they call.
_GENERATORS = ("random", "secrets", "uuid")  # Modules that draw for their callers.
_CONTAINERS = ("builtins", "collections", "functools", "itertools", "_thread")


def without_hidden_randomness(trace: Callable[[], T], outline: Callable[[T], str]) -> T:
    """`trace()`, which calls the user's function. Raises a `TraceError` if that draws from a generator.

    The code that runs tells where it could draw; a generator's state tells whether it did. A draw that
    may be another thread's, or a library's own business, counts if it changes the `outline` of the result.
    """
    result, watch = _watched(trace)
    for _ in range(_RETRACES if watch.drew else 0):
        again, watch = _watched(trace)
        if not watch.drew:
            break
        if (watch.drew_globally and threading.active_count() == 1) or outline(again) != outline(result):
            raise TraceError(_PROBLEM, f"Something that this function calls makes the draw.\n{_ADVICE}")
    return result


def is_users(frame: FrameType) -> bool:
    return not is_installed(frame.f_code.co_filename) and not in_library(frame)


class _Watch:
    """A profile function, which notes the generators that each function names or is given."""

    def __init__(self) -> None:
        self.drew = self.drew_globally = False
        self.blamed: Origin | None = None
        self._globals = _global_states()
        self._suspects: dict[tuple[int, bool], tuple[Any, Any, Origin | None]] = {}
        self._seen: dict[tuple[CodeType, int], Any] = {}
        self._unwatched: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, value: Any) -> None:
        if self._unwatched:
            if frame is self._unwatched and event == "return":
                self._unwatched = None
        elif event == "call":
            if frame.f_globals.get("__name__") in _UNWATCHED:
                self._unwatched = frame
            elif is_users(frame) or (not in_library(frame) and _draws() & set(frame.f_code.co_names)):
                for named, line in _mentions(frame.f_code, ChainMap(frame.f_locals, frame.f_globals)):
                    self._look(named, frame, line)
        elif event == "return" and frame.f_back and is_users(frame.f_back):
            self._look(value, frame.f_back, frame.f_back.f_lineno)
        elif event == "c_call" and value is os.urandom:  # A new generator with no seed, or the system's own.
            self.drew, self.blamed = True, self.blamed or _users_line(frame, frame.f_lineno)

    def finish(self) -> None:
        self.drew_globally = _global_states() != self._globals
        moved = [origin for source, state, origin in self._suspects.values() if _state(source) != state]
        self.drew |= self.drew_globally or bool(moved)
        self.blamed = self.blamed or next(filter(None, moved), None)

    def _look(self, root: Any, frame: FrameType, line: int) -> None:
        code, found = frame.f_code, [root]
        for value in itertools.islice(found, _REACH):
            if (code, id(value)) in self._seen:
                continue
            self._seen[code, id(value)] = value
            if _is_generator(value):
                origin = _users_line(frame, line)
                if (key := (id(value), origin is None)) not in self._suspects:
                    self._suspects[key] = value, _state(value), origin
            elif not isinstance(value, ModuleType | FunctionType | FrameType) and not _is_ours(value):
                found += _inside(value, code)[:_REACH]


def _watched(trace: Callable[[], T]) -> tuple[T, _Watch]:
    watch, profiler = _Watch(), sys.getprofile()
    sys.setprofile(watch)
    try:
        result = trace()
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        getattr(profiler, "enable", lambda: None)()  # That of `cProfile` is no function.
    watch.finish()
    if watch.blamed:
        raise TraceError(_PROBLEM, _ADVICE, origin=watch.blamed)
    return result, watch


def _users_line(frame: Any, line: int) -> Origin | None:
    while frame.f_globals.get("__name__") in _GENERATORS:
        frame, line = frame.f_back, frame.f_back.f_lineno
    return Origin.at(frame.f_code.co_filename, line) if is_users(frame) else None


def _inside(value: Any, code: CodeType) -> list[Any]:
    """What `code` can reach through `value`: a container's members, and the attributes that it names."""
    is_container = any(kind.__module__ in _CONTAINERS for kind in type(value).__mro__[:-1])
    if is_container and not isinstance(value, type):
        members = gc.get_referents(value)[:_REACH]
        return [each for each in members if type(each) not in (int, float, str, bytes)]
    return [each for name in code.co_names if (each := _attribute(value, name)) is not None]


def _is_ours(value: Any) -> bool:
    return str(type(value).__module__).startswith("feedline.")


def _is_generator(value: Any) -> bool:
    torchs = getattr(sys.modules.get("torch"), "Generator", random.Random)
    kinds = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random, torchs)
    return value is np.random or value is random or issubclass(type(value), kinds)


def _global_states() -> list[Any]:
    torchs = getattr(sys.modules.get("torch"), "default_generator", None)
    return [_state(source) for source in (np.random, random, torchs) if source is not None]


def _state(source: Any) -> Any:
    """In a form that can be compared."""
    if source is random:
        return random.getstate()
    if isinstance(source, random.Random):  # It may be half made, or be the system's, which has no state.
        return super(random.Random, source).getstate(), vars(source).get("gauss_next")
    if isinstance(source, np.random.Generator | np.random.BitGenerator):
        return pickle.dumps(source.bit_generator if isinstance(source, np.random.Generator) else source)
    state = source.get_state()
    return pickle.dumps(state.numpy() if hasattr(state, "numpy") else state)


@functools.cache
def _draws() -> set[str]:
    """The names of the generators' methods."""
    kinds = (np.random.Generator, np.random.RandomState, random.Random)
    return {name for kind in kinds for name in dir(kind) if not name.startswith("_")}


@functools.lru_cache(256)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _mentions(code: CodeType, names: Mapping[str, Any]) -> Iterator[tuple[Any, int]]:
    """The objects that `code` loads by a name, or by a chain of attributes on one."""
    value, names = None, ChainMap({}, names)  # type: ignore[arg-type]
    for step in _steps(code):
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") and value is not None:
            value = _attribute(value, name)
        elif step.opname == "IMPORT_NAME":
            value = {"random": random, "numpy": np, "numpy.random": np.random}.get(name)
        elif step.opname.startswith("STORE_FAST") and value is not None:
            names[name], value = value, None
        elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST")):
            value = names.get(name)
        else:
            value = None
        if value is not None and step.positions and step.positions.lineno:
            yield value, step.positions.lineno


def _attribute(owner: Any, name: str) -> Any:
    """`owner.name`, without running a property or loading a lazy module other than NumPy's."""
    if name == "random" and isinstance(owner, ModuleType) and owner.__name__ in ("numpy", "feedline.numpy"):
        return np.random
    found = inspect.getattr_static(owner, name, None)
    if inspect.ismemberdescriptor(found) and not isinstance(owner, type):  # A slot.
        return getattr(owner, name, None)
    return found
