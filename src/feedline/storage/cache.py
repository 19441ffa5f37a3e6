"""Naming, checking, locking and holding on to what is kept about files in the cache folder.

All the files of one item start with its digest. Its `.lock` has the time of its last use, and its `.users`
holds a marker for each use that is still going on.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline.core import sharing
from feedline.storage.threads import NEVER, Stopped

_PATIENCE = 3600.0  # Seconds to wait for another to make an item, before making it too.
_RENEWAL = 600.0  # Seconds between the signs by which other hosts know that a marker still holds.


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def crc32(data: Any, before: int = 0) -> int:
    from isal import isal_zlib

    return isal_zlib.crc32(data, before)


@contextlib.contextmanager
def locked(item: Path, cancel: threading.Event = NEVER) -> Iterator[None]:
    """Be the only one to make `item`. Where locks do not work, all make it, and the last rename wins."""
    with sharing.locked(item.with_suffix(".lock"), _PATIENCE, cancel) as lock:
        try:
            if cancel.is_set():
                raise Stopped
            yield
        finally:
            if lock is not None:  # Or a worker that was forked meanwhile would go on holding it.
                fcntl.flock(lock, fcntl.LOCK_UN)


def touch(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


class Lease:
    """While it lives, or until its `with` block ends, no process evicts `item`."""

    def __init__(self, item: Path) -> None:
        _markers[key := next(_keys)] = os.getpid(), _mark(item.with_suffix(".users"))
        self._end = weakref.finalize(self, _release, key)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._end()

    @staticmethod
    def renew_all() -> None:
        """Call it whenever a leased item is used. A forked worker takes leases of its own here."""
        if _markers and time.monotonic() > _due.get(process := os.getpid(), 0.0):
            _due[process] = time.monotonic() + _RENEWAL
            for key, (owner, marker) in _markers.copy().items():
                if owner == process and marker.exists():
                    touch(marker)
                elif key in _markers:
                    _markers[key] = process, _mark(marker.parent)


# Finalizers run at any moment, so there is no lock: each operation on these is atomic.
_keys = itertools.count()
_markers: dict[int, tuple[int, Path]] = {}
_due: dict[int, float] = {}


def _mark(users: Path) -> Path:
    marker = users / sharing.own_name()
    for _ in range(3):  # The last user to leave removes the folder.
        with contextlib.suppress(OSError):
            users.mkdir(parents=True, exist_ok=True)
            marker.touch()
            break
    return marker


def _release(key: int) -> None:
    owner, marker = _markers.pop(key)
    if owner == os.getpid():
        touch(marker.parent.with_suffix(".lock"))
        with contextlib.suppress(OSError):
            marker.unlink()
            marker.parent.rmdir()
