"""`@kernel`: Python that Numba compiles on first use, and that runs without the GIL.

The whole policy is here. Numba is imported when the first kernel is called. Machine code is cached
for each CPU and version of the sources, under a file lock, and not at all where nothing is writable.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from feedline.core.errors import FeedlineError
from feedline.core.storage import cache_folder

_HOLDS_KERNELS = re.compile(rb"import (?:.*kernel|.*intrinsic|.*routine|.*Lanes|numba)|core\.simd")
_IMPORT = re.compile(r"^from (feedline[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class Kernel:
    """A function to compile. Python and other kernels both call it by name."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options
        self._built: Any = None

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    @property
    def compiled(self) -> Any:
        if self._built is None:
            with _compiler_lock():
                self._built = self._built or self._build()
        return self._built

    @property
    def _numba_type_(self) -> Any:
        """How Numba sees this object when another kernel names it."""
        return self.compiled._numba_type_

    def _build(self) -> Any:
        import numba

        dispatcher = numba.njit(
            self.function, error_model="numpy", **{"no_cfunc_wrapper": True, **self.options}
        )
        if folder := cache_folder("kernels", _version(self.function.__module__)):
            _cache_in(folder, dispatcher)
        return dispatcher

    def __reduce__(self) -> str:
        return self.function.__qualname__


class Inline(Kernel):
    """A part of other kernels. Leaving out its entry from Python saves much of the time to compile it."""

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__name__} can only be called from a kernel")


class Intrinsic(Inline):
    """LLVM instructions that kernels can call, in the form that `numba.extending.intrinsic` takes."""

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        definition = self.compiled
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(definition)

    def _build(self) -> Any:
        from numba.extending import intrinsic

        return intrinsic(self.function)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function`. It releases the GIL, so give it a whole column of work."""
    return Kernel(function, nogil=True)


def brief_kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function`, whose few microseconds of work cost less than taking the GIL back would."""
    return Kernel(function)


def inline_kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function` into the kernels that call it. It cannot allocate, so it counts no references."""
    return Inline(function, forceinline=True, _nrt=False, no_cpython_wrapper=True)


def intrinsic(definition: Callable[..., Any]) -> Kernel:
    return Intrinsic(definition)


@functools.cache
def cpu_features() -> frozenset[str]:
    """The instruction sets that kernels are compiled for, by LLVM's names, such as `sse4.2`."""
    from numba.core.registry import cpu_target

    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


@functools.cache
def _compiler_lock() -> Any:
    """Numba's own lock. A fork waits for it, or the child would find it held by a thread that is gone."""
    import filelock  # noqa: F401  Its own hooks for a fork must be registered before ours.
    from numba import config
    from numba.core.compiler_lock import global_compiler_lock as lock

    if config.DISABLE_JIT:
        raise FeedlineError("feedline's kernels cannot run uncompiled.", "Unset NUMBA_DISABLE_JIT.")
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _cache_in(folder: Path, dispatcher: Any) -> None:
    import filelock
    from numba import config

    # Numba takes the folder from its global settings when caching is turned on, and keeps it.
    before, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        config.CACHE_DIR = before
    compile_or_load, cache = dispatcher.compile, dispatcher._cache
    load, save = cache.load_overload, cache.save_overload
    lock_file = folder / f"{dispatcher.py_func.__module__}.{dispatcher.__name__}.lock"

    def compile_once(signature: Any) -> Any:
        # Ranks start together: one compiles, and the others wait and load its result.
        with _compiler_lock(), contextlib.ExitStack() as held:
            with contextlib.suppress(OSError, NotImplementedError):
                held.enter_context(filelock.FileLock(lock_file))  # A kept one would not survive a fork.
            return compile_or_load(signature)

    def load_if_whole(*args: Any) -> Any:
        try:
            return load(*args)
        except Exception:  # A damaged entry can fail in any way. Emptying the index recompiles it.
            with contextlib.suppress(OSError):
                cache.flush()

    dispatcher.compile = compile_once
    cache.load_overload = load_if_whole
    cache.save_overload = functools.partial(_if_there_is_room, save)


def _if_there_is_room(save: Callable[..., None], *args: Any) -> None:
    with contextlib.suppress(OSError):
        save(*args)


@functools.cache
def _version(module: str) -> str:
    """A digest of all that machine code depends on. Numba itself misses changes in what a kernel calls."""
    import numba

    options = [
        getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")
    ]
    settings = (numba.__version__, sys.version, options, sorted(cpu_features()))
    digest = hashlib.sha256(repr(settings).encode())
    found, waiting = set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= _source(name)[1] - found
    for name in sorted(found):
        digest.update(_source(name)[0])
    return digest.hexdigest()[:20]


@functools.cache
def _source(module: str) -> tuple[bytes, set[str]]:
    """A module's text and the modules that it imports, if it has a part in any kernel."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not _HOLDS_KERNELS.search(text := Path(file).read_bytes()):
        return b"", set()
    imports = _IMPORT.findall(text.decode())
    members = {f"{package}.{name}" for package, names in imports for name in re.findall(r"\w+", names)}
    return text, members | {package for package, _ in imports}
