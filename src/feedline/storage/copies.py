"""Plain local copies of compressed and remote files, which give them random access."""

import atexit
import functools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from feedline.core.errors import DataError, UnavailableError
from feedline.core.storage import cache_folder, drafting, remove_abandoned
from feedline.storage import eviction, faults
from feedline.storage.cache import Lease, crc32, digest, locked
from feedline.storage.content import Stream
from feedline.storage.entry import Entry
from feedline.storage.settings import Settings
from feedline.storage.stores import LocalStore

FOLDER = "copies-v2"  # A copy is just the content, so its folder and its name say the rest.
_NAME = re.compile(r".*-(\d+)-(\d+)-(\d+)-(\w+)\.(whole|partial)")
_PIECE = 1 << 20


@dataclass(frozen=True)
class Copy:
    entry: Entry
    checksum: int
    compression: str | None  # The original's.
    is_whole: bool  # Or else it ends where the original's stream is damaged.
    lease: Lease | None = field(default=None, compare=False)


def _find(paths: Iterable[Path]) -> Copy | None:
    """The copy, unless it is absent or has been written to."""
    for found in map(LocalStore().file, map(str, paths)):
        if found and (name := _NAME.fullmatch(found.path)) and (int(name[1]), int(name[2])) == found[1:3]:
            return Copy(found, int(name[3]), None if name[4] == "plain" else name[4], name[5] == "whole")
    return None


def obtain(entry: Entry, settings: Settings, cancel: threading.Event, *, salvage: bool, verify: bool) -> Copy:
    """The copy, which is made if need be. See `File.plain`."""
    path = _path(entry, settings)
    try:
        with Lease(path), locked(path, cancel):
            present = list(path.parent.glob(f"{path.name}-*"))
            copy = _find(present)
            if not copy or not (copy.is_whole or salvage) or (verify and _has_rotted(copy)):
                for spoiled in present if not copy or copy.is_whole or salvage else ():
                    spoiled.unlink(missing_ok=True)
                copy = _write(entry, settings, cancel, path, salvage)
            return replace(copy, lease=Lease(path))
    except OSError as error:
        raise UnavailableError(
            f"cannot write a local copy in {str(path.parents[1])!r}: {faults.reason(error)}.",
            "Random access to a compressed or remote file needs one. Set FEEDLINE_CACHE to a folder with "
            "room, or stream the files: ds.shuffle(10_000) needs no copy.",
            path=entry.path,
        ) from error


def _path(entry: Entry, settings: Settings) -> Path:
    # With no stamp to tell a changed file by, a copy is good for this run only.
    folder = (entry.stamp != "" and cache_folder(FOLDER)) or _temporary_folder()
    how = settings.compressions, settings.compression, settings.max_decompressed_bytes
    return folder / digest((entry.name, how)) / digest(entry.version)


def _write(entry: Entry, settings: Settings, cancel: threading.Event, path: Path, salvage: bool) -> Copy:
    eviction.evict(eviction.items(path.parent))  # Other versions of the file, unless they are still read.
    eviction.make_room(room := max(entry.size, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path)
    known: dict[str, Any] = {}
    checksum, is_whole = 0, True
    with drafting(path) as temporary, temporary.open("wb") as out:
        try:
            with Stream(entry, settings, known, cancel) as stream:
                for piece in _pieces(stream):
                    out.write(piece)
                    checksum = crc32(piece, checksum)
                    if (room := room - len(piece)) < 0:  # It inflates.
                        eviction.make_room(room := max(out.tell() // 8, -room))
        except DataError as error:
            if not (salvage and error.is_damage):
                error.path = entry.path
                raise
            is_whole = False
        out.flush()
        status, kind = temporary.stat(), known.get("compression")
        facts = f"{status.st_size}-{status.st_mtime_ns}-{checksum}-{kind or 'plain'}"
        name = Path(f"{path}-{facts}.{'whole' if is_whole else 'partial'}")
        # Where locks do not exclude, another may have made the same meanwhile, and be reading it.
        other = _find(path.parent.glob(f"{path.name}-*"))
        if other and (other.checksum, other.is_whole) == (checksum, is_whole):
            return other
        temporary.replace(name)
    return Copy(Entry(str(name), status.st_size, status.st_mtime_ns), checksum, kind, is_whole)


def _has_rotted(copy: Copy) -> bool:
    try:
        with open(copy.entry.path, "rb", buffering=0) as raw:
            return functools.reduce(lambda crc, piece: crc32(piece, crc), _pieces(raw), 0) != copy.checksum
    except OSError:
        return True


def _pieces(file: Stream | BinaryIO) -> Iterator[memoryview]:
    memory = memoryview(bytearray(_PIECE))
    while count := file.readinto(memory):  # type: ignore[union-attr]
        yield memory[:count]


@functools.cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="feedline-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder
