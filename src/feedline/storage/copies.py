"""Plain local copies of compressed and remote files, which give them random access."""

import atexit
import functools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from feedline.core.errors import DataError, UnavailableError
from feedline.core.storage import cache_folder, replacing
from feedline.storage import faults
from feedline.storage.cache import crc32, digest, locked
from feedline.storage.content import Stream
from feedline.storage.settings import Settings
from feedline.storage.stores import Entry, LocalStore

_FOLDER = "copies-v2"  # A copy is just the content, so its folder and its name say the rest.
_NAME = re.compile(r".*-(\d+)-(\d+)-(\d+)-(\w+)\.(whole|partial)")
_PIECE = 1 << 20


class Copy(NamedTuple):
    entry: Entry
    checksum: int
    compression: str | None  # The original's.
    is_whole: bool  # Or else it ends where the original's stream is damaged.


def _find(path: Path) -> Copy | None:
    """The copy, unless it is absent or has been written to."""
    for found in map(LocalStore().file, map(str, path.parent.glob(f"{path.name}-*"))):
        if found and (name := _NAME.fullmatch(found.path)) and (int(name[1]), int(name[2])) == found[1:3]:
            return Copy(found, int(name[3]), None if name[4] == "plain" else name[4], name[5] == "whole")
    return None


def obtain(entry: Entry, settings: Settings, cancel: threading.Event, *, salvage: bool, verify: bool) -> Copy:
    """The copy, which is made if need be. See `File.plain`."""

    def usable() -> Copy | None:
        copy = _find(path)
        return copy if copy and (copy.is_whole or salvage) and not (verify and _has_rotted(copy)) else None

    path = _path(entry, settings)
    try:
        if not (copy := usable()):
            path.parent.mkdir(exist_ok=True)
            with locked(path.with_name("copy"), cancel):
                copy = usable() or _write(entry, settings, cancel, path, salvage)
    except OSError as error:
        raise UnavailableError(
            f"cannot write a local copy in {str(path.parents[1])!r}: {faults.reason(error)}.",
            "Random access to a compressed or remote file needs one. Set FEEDLINE_CACHE to a folder with "
            "room, or stream the files: ds.shuffle(10_000) needs no copy.",
            path=entry.path,
        ) from error
    return copy


def _path(entry: Entry, settings: Settings) -> Path:
    # With no stamp to tell a changed file by, a copy is good for this run only.
    folder = (entry.stamp != "" and cache_folder(_FOLDER)) or _temporary_folder()
    how = settings.compressions, settings.compression, settings.max_decompressed_bytes
    return folder / digest((entry.path, how)) / digest(tuple(entry))


def _write(entry: Entry, settings: Settings, cancel: threading.Event, path: Path, salvage: bool) -> Copy:
    for outdated in path.parent.iterdir():
        if outdated.suffix != ".lock":
            outdated.unlink(missing_ok=True)
    known: dict[str, Any] = {}
    checksum, is_whole = 0, True
    with replacing(path) as temporary, temporary.open("wb") as out:
        try:
            with Stream(entry, settings, known, cancel) as stream:
                for piece in _pieces(stream):
                    out.write(piece)
                    checksum = crc32(piece, checksum)
        except DataError as error:
            if not (salvage and error.is_damage):
                error.path = entry.path
                raise
            is_whole = False
    status, kind = path.stat(), known.get("compression")
    facts = f"{status.st_size}-{status.st_mtime_ns}-{checksum}-{kind or 'plain'}"
    name = path.replace(f"{path}-{facts}.{'whole' if is_whole else 'partial'}")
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
