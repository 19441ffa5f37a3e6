"""`@kernel`: Python that Numba compiles on first use, and that runs without the GIL.

Numba is imported when the first kernel is called. Machine code is cached, and while a process waits for
one kernel, others compile those that it is likely to need next: see `core/compiling/`.
"""

import contextlib
import functools
import gc
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from feedline.core.compiling import cpus, workers
from feedline.core.compiling.cache import Cache, signature_text
from feedline.core.errors import FeedlineError
from feedline.core.progress import waiting

_compiling: list["Kernel"] = []  # The outermost kernel that holds the compiler's lock, if one does.


class Kernel:
    """A function to compile. Python and other kernels both call it by name."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.options = options
        self._built: Any = None
        self._signatures: set[str] = set()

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
        cache = Cache(self.function)
        cache.serve(dispatcher)
        dispatcher.compile = functools.partial(self._compile, dispatcher.compile, cache)
        return dispatcher

    def _compile(self, compile_or_load: Callable[[Any], Any], cache: Cache, types: Any) -> Any:
        signature = types if isinstance(types, str) else signature_text(getattr(types, "args", types))
        with _compiler_lock():
            if signature in self._signatures:  # Numba asks again at each call from another kernel.
                return compile_or_load(types)
            self._signatures.add(signature)
            if _compiling:  # It is a part of another, which is all that the user waits for.
                with cache.turn(signature):
                    return compile_or_load(types)
            workers.used.append(f"{self.function.__module__}:{self.function.__name__} {signature}")
            with contextlib.ExitStack() as stack:
                _compiling.append(self)
                stack.callback(_compiling.pop)
                if not cache.has(signature):
                    stack.enter_context(waiting(f"compiling {self.function.__name__}, once for this machine"))
                    workers.guess_ahead()
                    stack.enter_context(cache.turn(signature))
                    stack.enter_context(_without_collections())
                return compile_or_load(types)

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


def cpu_features() -> frozenset[str]:
    """The instruction sets that a kernel may count on, by LLVM's names, such as `sse4.2`.

    They are those of the CPU's whole family, so that all its members can run the same code.
    """
    return cpus.family().has


@functools.cache
def _compiler_lock() -> Any:
    """Numba's own lock. A fork waits for it, or the child would find it held by a thread that is gone."""
    from numba import config

    if config.DISABLE_JIT:
        raise FeedlineError("feedline's kernels cannot run uncompiled.", "Unset NUMBA_DISABLE_JIT.")
    try:
        from numba.core.compiler_lock import global_compiler_lock as lock
    except ImportError:
        lock = threading.RLock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """The compiler makes millions of objects, and each collection walks all that the program has."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
