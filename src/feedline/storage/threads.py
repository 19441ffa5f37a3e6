"""Waiting for several files at once, and giving up on them."""

import collections
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

NEVER = threading.Event()
_THREADS = 8


class Stopped(Exception):
    """Nobody waits for this file any longer."""


def side_by_side(work: Callable[[S, threading.Event], T], items: Iterable[S]) -> Generator[T, None, None]:
    """`work(item, cancel)` for each item in turn, a few ahead. Closing the generator cancels those."""
    cancel = threading.Event()
    pool = ThreadPoolExecutor(_THREADS, "feedline-files")
    pending: collections.deque[Future[T]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item, cancel))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)


class ProcessLock:
    """Called, it gives this process's lock. A forked child must not wait on one that its parent held."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
