"""Naming and locking what is kept about record files in the cache folder."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path

from feedline.formats.tfrecord.records.content import Stopped


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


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
