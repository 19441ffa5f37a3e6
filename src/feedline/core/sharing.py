"""Sharing a folder with other processes, on any file system.

Locks may be missing, or hold on one host only, so they just save work. What must be left alone has its
owner in its name.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_OWNER = re.compile(r"([0-9a-f]{12})-(\d+)-[0-9a-f]{8}")
_SILENCE = 24 * 3600  # Seconds after which a file of another host's, untouched, is taken to be abandoned.


@contextlib.contextmanager
def locked(path: Path, patience: float, cancel: threading.Event | None = None) -> Iterator[int | None]:
    """A descriptor that holds the lock, or None if it cannot be had. The lock ends with its holders."""
    with contextlib.ExitStack() as opened:
        held, deadline = None, time.monotonic() + patience
        with contextlib.suppress(OSError):  # Nothing is writable, or the file system has no locks.
            path.parent.mkdir(parents=True, exist_ok=True)
            file = opened.enter_context(path.open("ab"))
            while held is None:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held = file.fileno()
                except BlockingIOError:
                    if time.monotonic() >= deadline or (cancel and cancel.is_set()):
                        break
                    time.sleep(0.02)
        yield held


def own_name() -> str:
    """A new name, or part of one, which says that this process owns the file."""
    return f"{host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_abandoned(path: Path) -> bool:
    """Whether the process in the file's name has ended."""
    if (owner := _OWNER.search(path.name)) and owner[1] == host():
        return not is_running(int(owner[2]))
    try:
        return time.time() - path.stat().st_mtime > _SILENCE
    except OSError:
        return True


def host() -> str:
    """The same for processes that see each other's ids."""
    return _host(os.getpid())


@functools.cache
def _host(_process: int) -> str:
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.blake2b(ascii(facts).encode(), digest_size=6).hexdigest()


def is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
