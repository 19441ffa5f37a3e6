"""Keeping the cache folder within its limit: what was used longest ago goes first, and nothing in use."""

import collections
import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedline.core import sharing
from feedline.core.errors import ArgumentError
from feedline.core.storage import cache_root
from feedline.storage.threads import ProcessLock

# The folder may be one that the user has other things in, so only names like ours are ever removed.
_FOLDER = re.compile(r"(copies|decoded|index)(-v\d+)?")
_ITEM = re.compile(r"\.?([0-9a-f]{32}|copy(?=\.lock))([.-].*)?")
_SLACK = 16  # The folder is measured again after this fraction of the limit has been written,
_STALE = 60.0  # or after this many seconds, as others write to it too.

_lock = ProcessLock()
_allowed: dict[tuple[Path, str], tuple[int, float]] = {}  # Bytes that may be written unmeasured, until when.


@dataclass
class Item:
    """A copy or an index, with all that belongs to it."""

    path: Path  # Without a suffix.
    files: list[Path] = field(default_factory=list)
    size: int = 0
    used: float = 0.0

    @property
    def is_in_use(self) -> bool:
        owned = [*_inside(self.path.with_suffix(".users")), *(f for f in self.files if f.suffix == ".tmp")]
        return not all(map(sharing.is_abandoned, owned))

    def evict(self) -> bool:
        """Remove it, unless it is in use. A user marks it before taking the lock, and looks for it after."""
        lock, users = self.path.with_suffix(".lock"), self.path.with_suffix(".users")
        if self.is_in_use:
            return False
        with sharing.locked(lock, 0):
            markers = _inside(users)
            if self.is_in_use:
                return False
            for file in [*markers, *self.files, lock]:
                with contextlib.suppress(OSError):
                    file.unlink()
        for folder in (users, self.path.parent):
            with contextlib.suppress(OSError):
                folder.rmdir()
        return not any(file.exists() for file in self.files if file.suffix not in (".lock", ".users"))


def folders() -> list[Path]:
    """Those of copies, decoded data and indexes, whichever release made them."""
    return sorted(each for each in _inside(cache_root()) if _FOLDER.fullmatch(each.name))


def items(folder: Path) -> Iterator[Item]:
    """Those in it, and in the subfolders that hold the versions of one file."""
    named = collections.defaultdict(list)
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if ours := _ITEM.fullmatch(entry.name):
                named[ours[1]].append(entry)
    for name, files in named.items():
        item = Item(folder / name)
        for entry in files:
            if entry.name == name and entry.is_dir(follow_symlinks=False):
                yield from items(folder / name)
                continue
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                item.files.append(Path(entry.path))
                item.size += 0 if entry.name.endswith(".users") else status.st_size
                item.used = max(item.used, status.st_mtime)
        if item.files:
            yield item


def limit(held: int) -> int:
    """`FEEDLINE_CACHE_LIMIT`, or half of the room that the disk would have without the `held` bytes."""
    if not (text := os.environ.get("FEEDLINE_CACHE_LIMIT", "")):
        return (held + shutil.disk_usage(cache_root()).free) // 2
    if not (size := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?\s*", text.upper())):
        raise ArgumentError(f"FEEDLINE_CACHE_LIMIT must be a size, such as 200GB, not {text!r}.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))


def capacity(*, limited: bool = True) -> int:
    """The most that the folder could hold, were all in it evicted. With no folder, that is not known."""
    try:
        held = sum(item.size for folder in folders() for item in items(folder))
        disk = held + shutil.disk_usage(cache_root()).free
        return min(disk, limit(held)) if limited else disk
    except OSError:
        return sys.maxsize


def make_room(size: int) -> None:
    """Call it before writing about `size` bytes to the cache folder, or just after with their lease held."""
    key = cache_root(), os.environ.get("FEEDLINE_CACHE_LIMIT", "")
    with _lock(), contextlib.suppress(OSError):
        allowed, until = _allowed.get(key, (0, 0.0))
        if size > allowed or time.monotonic() > until:
            found = [item for folder in folders() for item in items(folder)]
            held = sum(item.size for item in found)
            room = (most := limit(held)) - held - size
            if room < 0:
                room += evict(sorted(found, key=lambda item: item.used), most // _SLACK - room)
            # If what is in use is over the limit by itself, measuring again at once would find the same.
            allowed = size + (min(room, most // _SLACK) if room >= 0 else -room // _SLACK)
            until = time.monotonic() + _STALE
        _allowed[key] = allowed - size, until


def evict(chosen: Iterable[Item], wanted: float = float("inf")) -> int:
    """Remove these in turn, until `wanted` bytes are freed. Returns how many were."""
    freed = 0
    for item in chosen:
        if freed >= wanted:
            break
        if item.evict():
            freed += item.size
    return freed


def _inside(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.iterdir())
    return []
