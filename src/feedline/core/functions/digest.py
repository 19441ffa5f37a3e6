"""A digest of anything that a result may depend on: values, functions, and all that those refer to.

It is the same in every process for the same inputs. When in doubt it differs, which only costs time.
"""

import contextlib
import copyreg
import dataclasses
import functools
import gc
import hashlib
import importlib
import inspect
import logging
import modulefinder
import os
import re
import stat
import struct
import sys
import threading
import weakref
from collections import ChainMap
from collections.abc import Iterator, MappingView, MutableMapping
from io import BytesIO, IOBase, StringIO
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError
from feedline.core.functions.bytecode import codes_in, names_in
from feedline.core.functions.installed import is_installed
from feedline.core.origin import Origin

_ENVIRONMENT = {"environ", "environb", "getenv", "getenvb", "expandvars"}
_BOOKKEEPING = {
    "__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "_abc_impl", "__slotnames__",
}  # fmt: skip
_IMMATERIAL = (
    Origin,
    logging.Logger,
    type(threading.Lock()),
    type(threading.RLock()),
    threading.local,
    type(os.environ),  # Most of it differs from rank to rank. See `_variables`.
)


class Survey(NamedTuple):
    digest: str
    memos: list[Any]  # The user's functions under `functools.cache`, whose results the digest cannot see.
    keepers: list[CodeType]  # The user's code that has somewhere to keep a value from one call to the next.


def digest(root: Any) -> str:
    """Raises `ArgumentError` if `root` reaches an object that cannot be looked into."""
    return survey(root).digest


def survey(root: Any) -> Survey:
    met: list[Any] = []
    found = _digest(root, {}, met)
    if looked_up := _looked_up(met):
        found = _digest([found, looked_up], {}, met)
    if variables := _variables(met):
        found = _digest([found, variables], {}, [])
    memos = [each for each in met if isinstance(each, functools._lru_cache_wrapper)]
    memos = [each for each in memos if _is_users(inspect.unwrap(each))]
    keepers = [*map(inspect.unwrap, memos), *filter(_has_state, filter(_is_users, met))]
    return Survey(found, memos, [each.__code__ for each in keepers])


def _digest(root: Any, seen: MutableMapping[int, tuple[int, Any]], met: list[Any]) -> str:
    """`seen` numbers the objects so far. Holding each keeps its id from being reused.

    The strings and the callables are added to `met`.
    """
    hashed = hashlib.sha256()
    stack = [root]
    while stack:
        if isinstance(value := stack.pop(), str) or callable(value):
            met.append(value)
        if isinstance(value, str | bytes | int | float | complex | None):
            hashed.update(f"{value!r};".encode(errors="backslashreplace"))
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            hashed.update(f"{value.dtype}{value.shape};".encode())
            hashed.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif id(value) in seen:
            hashed.update(f"again {seen[id(value)][0]};".encode())
        else:
            if not isinstance(value, tuple):  # Whether equal tuples are one object is up to the interpreter.
                seen[id(value)] = len(seen), value
            if isinstance(value, set | frozenset):  # Its order is chance, so no member sees another's marks.
                parts = sorted(_digest(each, ChainMap({}, seen), met) for each in value)
            else:
                parts = list(_parts(value))
            hashed.update(f"{type(value).__qualname__}({len(parts)});".encode())
            stack += reversed(parts)
    return hashed.hexdigest()


def _looked_up(met: list[Any]) -> list[Any]:
    """What the user's code may reach without naming it: `globals()[name]`, `eval(text)` and `sys.argv`."""
    found: list[Any] = []
    for function in filter(_is_users, met):
        names = set(names_in(function.__code__))
        if "argv" in names:
            found.append(sys.argv[1:])
        if names & {"globals", "eval", "exec"}:
            words = {word for each in met if isinstance(each, str) for word in re.findall(r"\w+", each)}
            found += _named(function.__globals__, words - names, set())
    return found


def _variables(met: list[Any]) -> list[tuple[str, str]]:
    """The environment variables that the user's code may read: those that it names, in whole or in part."""
    codes = [code for each in met if _is_users(each) for code in codes_in(each.__code__)]
    readers = [code for code in codes if _ENVIRONMENT & {*code.co_names, *code.co_freevars}]
    if not readers:
        return []
    texts = [each for code in readers for each in code.co_consts if isinstance(each, str)]
    parts = tuple(word for text in texts for word in re.findall(r"\w{3,}", text))
    names = {each for each in met if isinstance(each, str)} - {"_"}  # The shell sets that to the command.
    return sorted(
        (name, value)
        for name, value in os.environ.items()
        if name in names or name.startswith(parts) or name.endswith(parts)
    )


def _has_state(function: FunctionType) -> bool:
    """Whether it is a method, or names something that can be filled in."""
    names = set(names_in(function.__code__))
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    values += [*map(_cell, function.__closure__ or ()), *(function.__defaults__ or ())]
    fixed = (str, bytes, int, float, tuple, os.PathLike, ModuleType, np.ndarray)
    is_method = function.__code__.co_varnames[:1] in (("self",), ("cls",))
    return is_method or not all(isinstance(each, fixed) or callable(each) for each in values)


def _is_users(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    package = str(value.__globals__.get("__name__")).partition(".")[0]
    is_library = package == "feedline" or package in sys.stdlib_module_names
    return not (is_library or is_installed(value.__code__.co_filename))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, BytesIO | StringIO):
        yield None if value.closed else value.getvalue()
    elif isinstance(value, IOBase):
        yield from _input_stamp(value)
    elif isinstance(value, np.lib.npyio.NpzFile):
        yield value.zip
    elif isinstance(value, np.ufunc):  # One from `np.frompyfunc` holds the user's function.
        yield from (value.__name__, *filter(callable, gc.get_referents(value)), np.__version__)
    elif isinstance(value, struct.Struct):
        yield value.format
    elif isinstance(value, weakref.ref):
        yield value()
    elif isinstance(value, _IMMATERIAL):
        return
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        # Its pickle has an address.
        values = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        yield from (str(value.dtype), tuple(value.shape), values)
    elif isinstance(value, Dim):
        yield str(value)
    elif type(value) in (list, tuple) or isinstance(value, MappingView):
        yield from value
    elif type(value) in (dict, MappingProxyType):
        yield from value.items()
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, ModuleType | type | FunctionType):
        yield from _definition(value)
    elif isinstance(value, staticmethod | classmethod | property):
        yield value.fget if isinstance(value, property) else value.__func__
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif _only_wraps(value):
        yield value.__wrapped__  # Such as what `functools.cache` or Numba makes of a function.
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("feedline."):
        yield from (getattr(value, each.name) for each in dataclasses.fields(value) if each.name != "serial")
    else:
        yield from _pickled_form(value)


def _input_stamp(file: IOBase) -> Iterator[int]:
    """Nothing hears of the reads from a file that is open already. One that is written to is a log."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed, or has no descriptor.
        if not file.writable() and stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            yield from (status.st_size, status.st_mtime_ns)


def _only_wraps(value: Any) -> bool:
    """Whether it is a library's wrapper of a function. A partial, or the user's own, has values too."""
    if not callable(value) or "__wrapped__" not in getattr(value, "__dict__", ()):
        return False
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    ours = type(value).__module__.startswith("feedline.")
    return (ours or is_installed(str(file))) and not isinstance(value, functools.partial)


def _definition(value: Any) -> Iterator[Any]:
    """A library's function, class or module by its name and version, and the user's by what is in it."""
    if isinstance(value, FunctionType):  # `functools.wraps` may have given it another's `__module__`.
        module = sys.modules.get(value.__globals__.get("__name__", ""))
    else:
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    package = sys.modules.get(getattr(module, "__name__", "").partition(".")[0])
    file = (
        value.__code__.co_filename if isinstance(value, FunctionType) else getattr(module, "__file__", None)
    )
    built_in = getattr(module, "__name__", None) in sys.stdlib_module_names
    installed = built_in or is_installed(str(file)) or getattr(package, "__name__", "") == "feedline"
    if installed:
        yield getattr(module, "__name__", None), getattr(value, "__qualname__", None)
        yield str(vars(package).get("__version__")) if package else None
    if isinstance(value, FunctionType):
        yield from (_cell(cell) for cell in value.__closure__ or ())
        yield value.__code__
        if not installed:
            yield from (value.__defaults__, value.__kwdefaults__, vars(value))
            names = set(names_in(value.__code__))
            yield from _named(value.__globals__, names, set())
            for each in (*map(_cell, value.__closure__ or ()), *_imported(value)):
                if isinstance(each, ModuleType):
                    yield from _named({"": each}, names | {""}, set())
    elif isinstance(value, type) and not installed:
        yield value.__bases__
        yield from ((name, each) for name, each in vars(value).items() if not _is_bookkeeping(name, each))
    elif not installed and file:
        yield Path(file).read_bytes()


def _named(namespace: dict[str, Any], names: set[str], entered: set[int]) -> Iterator[Any]:
    """What `names` mean in `namespace`, and as attributes of the user's modules found there."""
    for name in sorted(names & namespace.keys()):
        value = namespace[name]
        yield name, value
        own = isinstance(value, ModuleType) and hasattr(value, "__file__")
        own = own and not is_installed(str(value.__file__))
        if own and not value.__name__.startswith("feedline") and id(value) not in entered:
            yield from _named(vars(value), names, entered | {id(value)})


def _imported(function: FunctionType) -> Iterator[ModuleType]:
    """The modules that it imports as it runs."""
    for code in codes_in(function.__code__):
        for kind, arguments in modulefinder.ModuleFinder().scan_opcodes(code):
            if kind != "store":
                level, members, name = cast(Any, (0, *arguments))[-3:]
                with contextlib.suppress(ImportError):  # An optional one.
                    yield importlib.__import__(name, function.__globals__, None, members or (), level)


def _cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return None


def _is_bookkeeping(name: str, value: Any) -> bool:
    """What Python adds to a class by itself."""
    generated = name in _BOOKKEEPING or name.startswith(("__dataclass", "__annot", "__orig", "__param"))
    return generated or (inspect.isdatadescriptor(value) and not isinstance(value, property))


def _pickled_form(value: Any) -> Iterator[Any]:
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        form = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception as error:
        raise ArgumentError(
            f"a disk cache cannot tell when a {type(value).__name__} that the pipeline refers to changes: "
            f"{error}",
            "Create that object inside the function, or cache in memory: ds.cache()",
        ) from None
    if isinstance(form, str):  # It is pickled by its name.
        yield form
    else:
        yield from (list(each) if isinstance(each, Iterator) else each for each in form)
