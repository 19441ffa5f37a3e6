"""An index as the cache folder holds it: an array of int64, some JSON, and a footer. See docs/formats.md."""

import contextlib
import json
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.core.memory import read_only
from feedline.core.storage import cache_folder, replacing
from feedline.storage import eviction
from feedline.storage.cache import Lease, crc32, touch

_MAGIC, _VERSION = b"FLINDEX\0", 2
FOLDER = f"index-v{_VERSION}"
# The sizes and CRC-32s of the entries and of the JSON, the digest of what is indexed, the version, the magic.
_FOOT = struct.Struct("<QQII32sI8s")
_LOADED = 16 << 20  # Up to this size entries are read and verified at once. More are mapped.


class Stored(NamedTuple):
    facts: Any
    entries: np.ndarray
    checksum: int  # Of the entries.
    lease: Lease | None = None  # If they are mapped.

    def is_intact(self) -> bool:
        return crc32(self.entries.data) == self.checksum


def folder() -> Path | None:
    return cache_folder(FOLDER)


def load(path: Path, key: str | None, *, entries: bool = True, distrust: bool = False) -> Stored | None:
    """The index, unless it is absent, damaged or not that of `key`. `distrust` verifies it however large."""
    with contextlib.suppress(OSError, ValueError, struct.error), open(path, "rb") as file:
        end = file.seek(-_FOOT.size, os.SEEK_END)
        size, length, checksum, text_checksum, own_key, *label = _FOOT.unpack(file.read())
        if label != [_VERSION, _MAGIC] or (key and own_key != key.encode()) or size + length != end:
            return None
        file.seek(size)
        if crc32(text := file.read(length)) != text_checksum:
            return None
        touch(path)
        if not entries:
            return Stored(json.loads(text), np.empty(0, np.int64), 0)
        file.seek(0)
        if size > _LOADED:
            data = np.asarray(np.memmap(file, np.int64, "r", shape=size // 8))
        else:
            data = np.fromfile(file, np.int64, size // 8)
        stored = Stored(json.loads(text), read_only(data), checksum, Lease(path) if size > _LOADED else None)
        return stored if (size > _LOADED and not distrust) or stored.is_intact() else None
    return None


def save(path: Path, key: str, parts: Iterable[np.ndarray], facts: Callable[[], Any]) -> bool:
    """Write the entries in `parts`, and then `facts()`. Returns False if that failed, as on a full disk."""
    with contextlib.suppress(OSError), replacing(path) as temporary, temporary.open("wb") as out:
        checksum = 0
        for part in parts:
            out.write(part.data)
            checksum = crc32(part.data, checksum)
        size, text = out.tell(), json.dumps(facts(), separators=(",", ":")).encode()
        out.write(text + _FOOT.pack(size, len(text), checksum, crc32(text), key.encode(), _VERSION, _MAGIC))
        eviction.make_room(out.tell())
        out.flush()
        return True
    return False


def forget(path: Path | None) -> None:
    if path:
        with contextlib.suppress(OSError):
            path.unlink()
