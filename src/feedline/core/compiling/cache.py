"""Machine code on disk: a file for each kernel, signature and CPU, named by all that the code depends on.

A file is checksummed and replaced whole, so nothing rests on locks, which only save work. This is the one
place that leans on how Numba caches. Where that fails in any way, kernels are compiled without a cache.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from feedline.core.compiling import cpus
from feedline.core.sharing import locked
from feedline.core.storage import replacing

_HOLDS_KERNELS = re.compile(rb"import (?:.*kernel|.*intrinsic|.*routine|.*Lanes|numba)|core\.simd")
_IMPORT = re.compile(r"^from (feedline[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_PATIENCE = 60  # Seconds to wait for another process's compiling. That process may have been suspended.


def folder() -> Path:
    """It need not be writable: an image may bring it along."""
    return Path(os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline"), "kernels")


def signature_text(types: Sequence[Any]) -> str:
    """The types of a kernel's arguments, in a form that Numba's `compile` takes back."""
    return re.sub(r"(\w+)\*", r"CPointer(\1)", f"({', '.join(map(repr, types))},)")


class Cache:
    """The stored forms of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._folder, self._name = folder(), f"{function.__module__}.{function.__name__}"
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        self._identity = function.__qualname__, _version(function.__module__), cells

    def serve(self, dispatcher: Any) -> None:
        with contextlib.suppress(AttributeError):
            dispatcher._cache.load_overload = functools.partial(_if_it_works, self._load)
            dispatcher._cache.save_overload = functools.partial(_if_it_works, self._save)

    def has(self, signature: str) -> bool:
        return any(map(os.path.exists, self._paths(signature)))

    @contextlib.contextmanager
    def turn(self, signature: str) -> Iterator[None]:
        """Ranks start together: one compiles, and the others wait and load its result."""
        with locked(self._paths(signature)[0].with_suffix(".lock"), _PATIENCE):
            yield

    def _paths(self, signature: str) -> list[Path]:
        """Where this process would store it, and where `feedline warm` would."""
        name = f"{self._name}.{_digest(self._identity, signature)}.code"
        return [self._folder / f"{cpu.name}-{_digest(cpu)}" / name for cpu in (cpus.own(), cpus.family())]

    def _load(self, signature: Any, context: Any) -> Any:
        from numba.core import compiler, sigutils

        context.refresh()
        for path in self._paths(signature_text(sigutils.normalize_signature(signature)[0])):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        return None

    def _save(self, signature: Any, result: Any) -> None:
        from numba.core import serialize, sigutils

        # Addresses in the code, or a CPU that was set after Numba started, would mislead another process.
        if not result.library.has_dynamic_globals and result.codegen.magic_tuple()[1:] == cpus.own():
            code = serialize.dumps(result._reduce())
            with replacing(self._paths(signature_text(sigutils.normalize_signature(signature)[0]))[0]) as new:
                new.write_bytes(hashlib.sha256(code).digest() + code)


def _if_it_works(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with contextlib.suppress(Exception):  # A full disk, or a Numba whose insides have changed.
        return step(*args, **kwargs)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@functools.cache
def _version(module: str) -> str:
    """A digest of the sources and the settings. Numba itself misses changes in what a kernel calls."""
    import llvmlite
    import numba

    options = [
        getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")
    ]
    releases = [each.__version__ for each in (sys.modules["feedline"], numba, llvmlite, np)]
    found, waiting = set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= _source(name)[1] - found
    return _digest(sys.version, releases, options, list(filter(None, (_source(n)[0] for n in sorted(found)))))


@functools.cache
def _source(module: str) -> tuple[str, set[str]]:
    """A digest of a module's text and the modules that it imports, if it has a part in any kernel."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not _HOLDS_KERNELS.search(text := Path(file).read_bytes()):
        return "", set()
    imports = _IMPORT.findall(text.decode())
    members = {f"{package}.{name}" for package, names in imports for name in re.findall(r"\w+", names)}
    return hashlib.sha256(text).hexdigest(), members | {package for package, _ in imports}
