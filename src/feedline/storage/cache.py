"""Naming, checking and locking what is kept about files in the cache folder."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline.storage.threads import Stopped


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def crc32(data: Any, before: int = 0) -> int:
    from isal import isal_zlib

    return isal_zlib.crc32(data, before)


@contextlib.contextmanager
def locked(path: Path, stop: threading.Event | None = None) -> Iterator[None]:
    """Be the only one to make `path`. Where locks do not work, all make it, and the last rename wins."""
    import filelock

    lock = filelock.FileLock(path.with_suffix(".lock"))
    with contextlib.suppress(OSError, NotImplementedError):
        while not lock.is_locked:
            if stop and stop.is_set():
                raise Stopped
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=0.25)
    try:
        yield
    finally:
        lock.release()
