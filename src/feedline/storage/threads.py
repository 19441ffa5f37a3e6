"""Waiting for several files at once, and giving up on them."""

import collections
import contextvars
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

S = TypeVar("S")
T = TypeVar("T")

NEVER = threading.Event()
# The bytes of a remote file that this thread may have fetched, or on their way, before it uses them.
ALLOWANCE: contextvars.ContextVar[Callable[[], int]] = contextvars.ContextVar(
    "ahead", default=lambda: 16 << 20
)


class Stopped(Exception):
    """Nobody waits for this file any longer."""


def side_by_side(
    work: Callable[[S, threading.Event], T], items: Iterable[S], threads: int = 8
) -> Generator[T, None, None]:
    """`work(item, cancel)` for each item in turn, a few ahead. Closing the generator cancels those."""
    cancel = threading.Event()
    pool = ThreadPoolExecutor(threads, "feedline-files")
    pending: collections.deque[Future[T]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item, cancel))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)


def started(work: Callable[..., T], *args: Any) -> Future[T]:
    """`work(*args)` on a thread of its own. Unlike a pool's, it does not keep Python from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="feedline-range", daemon=True).start()
    return future


class ProcessLock:
    """Called, it gives this process's lock. A forked child must not wait on one that its parent held."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
