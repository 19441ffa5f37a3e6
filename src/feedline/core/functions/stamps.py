"""Stamps: short texts that change when a file, or a folder's list of names, does."""

import functools
import hashlib
import os
import stat
from collections.abc import Iterable
from posix import stat as _status  # `os.stat` may be wrapped, by `core.watching`.
from typing import TypeAlias

from feedline.core.functions.installed import is_installed
from feedline.core.storage import cache_root

# By path, as it was written: a relative one is sought anew from wherever the program runs. That of a listing
# ends with a slash.
Notes: TypeAlias = dict[str, str]

_BY_CONTENT = "="
_SYSTEM = ("/proc/", "/sys/", os.path.join(os.path.dirname(os.path.dirname(__file__)), ""))


def is_input(path: str) -> bool:
    """Libraries count by their versions, and feedline's own folders and the system's state not at all."""
    path = os.path.join(os.path.abspath(path), "")
    return not (
        path.startswith((*_SYSTEM, _own_folder(os.environ.get("FEEDLINE_CACHE")))) or is_installed(path)
    )


def stamp(path: str) -> str:
    try:
        if path.endswith("/"):
            return _hashed(os.fsencode(name) + b"/" for name in sorted(os.listdir(path)))
        status = _status(path)
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else "no file"


def size_of(found: str) -> int | None:
    """The size in a stamp, if it is that of a file, by its time."""
    return int(size) if (size := found.partition(" ")[0]).isdecimal() and " " in found else None


def by_content(path: str) -> str:
    """A stamp that is the same for each host's copy of a file, and when it is written anew."""
    try:
        with open(path, "rb") as file:
            return _BY_CONTENT + _hashed(iter(lambda: file.read(1 << 20), b""))
    except OSError:
        return "absent"


def stamp_like(found: str, path: str) -> str:
    """The path's stamp now, of the same kind as the one that was `found`."""
    now = stamp(path)
    return by_content(path) if found.startswith(_BY_CONTENT) and size_of(now) is not None else now


def _hashed(parts: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:32]


@functools.lru_cache(1)
def _own_folder(setting: str | None) -> str:
    return os.path.join(cache_root().absolute(), "")
