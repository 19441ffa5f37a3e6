"""Compiling in other processes, as Numba does one thing at a time in each. The results meet in the cache."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor

from feedline.core import host
from feedline.core.compiling import cache, catalog
from feedline.core.sharing import locked

_MOST = 8  # More would wait for the longest kernel anyway.
_MEMORY_EACH = 1 << 30  # Bytes that the job must have for each process. It takes a quarter of that.

used: list[str] = []  # The catalog's entries for the kernels that this process has needed, in order.
_is_worker = False


def count() -> int:
    return max(1, min(host.cores(), host.memory() // _MEMORY_EACH, _MOST))


def command(function: str, *args: object, first: str = "pass") -> list[str]:
    """Calls a function of this module in a plain interpreter, which does not run the user's script again."""
    path = [*map(str, sys.path)]
    code = f"import os, sys; {first}; sys.path[:] = {path!r}; from {__name__} import {function}"
    return [sys.executable, "-c", f"{code}; {function}(*sys.argv[1:])", *map(str, args)]


def guess_ahead() -> None:
    """While this process compiles the last kernel `used`, have others compile those that may come next."""
    if _is_worker or count() < 2 or not (likely := catalog.likely_after(used[-1], set(used))):
        return
    with locked(cache.folder() / "workers.lock", 0) as lock, contextlib.suppress(OSError):
        if lock is not None and (missing := [each for each in likely if _is_missing(each)]):
            # They inherit the lock, so that ranks start one team in all, and are nobody's children to reap.
            subprocess.run(
                command("serve_ahead", os.getpid(), count(), *missing, first="os.fork() and os._exit(0)"),
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                pass_fds=[lock], process_group=0, check=False,
            )  # fmt: skip


def serve_ahead(program: str, processes: str, *entries: str) -> None:
    """Ends with the work, or with the program that it is for."""
    with _compiling(entries, int(processes)):
        threading.Thread(target=_end_with, args=[int(program)], daemon=True).start()


def serve_all(processes: str) -> None:
    """Prints a line for each entry of the catalog, once it is in the cache."""
    with _compiling(list(catalog.entries()), int(processes)) as results:
        for entry, result in zip(catalog.entries(), results, strict=True):
            result.result()
            print("stored" if not _is_missing(entry) else "lost", flush=True)


@contextlib.contextmanager
def _compiling(entries: Sequence[str], processes: int) -> Iterator[list[Future[None]]]:
    global _is_worker
    import numba

    _is_worker = True
    numba.njit("(int64,)")(lambda x: x)  # Numba loads its own parts now, once for all the forks.
    with ProcessPoolExecutor(min(processes, len(entries)), multiprocessing.get_context("fork")) as pool:
        yield [pool.submit(_compile, entry) for entry in entries]


def _compile(entry: str) -> None:
    kernel, signature = catalog.resolve(entry)
    if kernel:
        kernel.compiled.compile(signature)


def _is_missing(entry: str) -> bool:
    kernel, signature = catalog.resolve(entry)
    return kernel is not None and not cache.Cache(kernel.function).has(signature)


def _end_with(program: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            os.kill(program, 0)
            time.sleep(0.02)
    os.killpg(0, signal.SIGKILL)
