"""Downloading a file: several ranges at once, each going on where a broken connection left off."""

import collections
import concurrent.futures
import threading
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.entry import Entry
from feedline.storage.remote import remote_store
from feedline.storage.remote.attempts import Attempts
from feedline.storage.threads import ALLOWANCE, Stopped, started

_FIRST = 1 << 20  # Small, so that the first records come soon, and a sample costs little.
_SMALLEST, _LARGEST = 256 << 10, 8 << 20

Options = Mapping[str, Any]


def request_size(ahead: int) -> int:
    """For a reader that may hold `ahead` bytes: one range can be used while others are on their way."""
    return min(max(ahead // 4, min(ahead // 2, _FIRST), _SMALLEST), _LARGEST)


def fetched(
    file: Entry, options: Options, cancel: threading.Event, start: int, stop: int | None
) -> Iterator[bytes]:
    """The file's bytes from `start` to `stop`, in pieces, with one request if nothing goes wrong."""
    store, attempts = remote_store(file.url, options), Attempts(file.url, options, cancel)
    while start != stop:
        attempts.wait(start)
        with attempts, store.connected():
            for piece in store.fetch(file, start, stop):
                if (start := start + len(piece)) > (stop or start):
                    raise faults.changed(file.path, "the server sent more than was asked for")
                if piece:
                    attempts.progressed()
                    yield piece
            if start < min(stop or 0, file.size):
                raise ConnectionError("the connection closed early")
            return


def download(
    file: Entry, options: Options, cancel: threading.Event, start: int = 0, stop: int | None = None
) -> Generator[bytes, None, None]:
    """The same, fetched ahead: by twice what has been taken so far, and by no more than the allowance."""
    if file.size >= 0:
        stop = file.size if stop is None else min(stop, file.size)
    if stop is not None and start >= stop:
        return
    if stop is None or not file.has_ranges:
        yield from fetched(file, options, cancel, start, stop)
        return
    is_parallel, abandoned = remote_store(file.url, options).is_parallel, threading.Event()
    pending: collections.deque[tuple[int, concurrent.futures.Future[Any]]] = collections.deque()
    taken = asked = start
    try:
        while taken < stop:
            ahead = min(max(2 * (taken - start), _FIRST), max(ALLOWANCE.get()(), _SMALLEST))
            size = request_size(ahead) if taken > start and is_parallel else min(ahead, 2 * _LARGEST)
            if not pending and (taken == start or not is_parallel):
                yield from fetched(file, options, cancel, taken, asked := min(taken + size, stop))
                taken = asked
                continue
            while asked < stop and (not pending or asked + size <= taken + ahead):
                pieces = fetched(file, options, abandoned, asked, asked := min(asked + size, stop))
                pending.append((asked, started(_gathered, pieces)))
            taken, future = pending.popleft()
            while not concurrent.futures.wait([future], 0.1).done:
                if cancel.is_set():
                    raise Stopped
            some, failure = future.result()
            while some:
                yield some.popleft()
            if failure:
                raise failure
    finally:
        abandoned.set()


def _gathered(pieces: Iterator[bytes]) -> tuple[collections.deque[bytes], DataError | None]:
    """What came before a failure is of use too."""
    some: collections.deque[bytes] = collections.deque()
    try:
        some.extend(pieces)
    except DataError as error:
        return some, error
    return some, None
