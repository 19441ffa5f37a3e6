"""A file's uncompressed bytes, from start to end, wherever and however it is stored."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.formats.tfrecord.records import sniff
from feedline.storage import faults
from feedline.storage.inflate import inflate
from feedline.storage.remote import download
from feedline.storage.stores import File, check_unchanged

_PIECE = 256 << 10


@dataclass(frozen=True)
class Settings:
    """How files are to be read. See `RecordFiles`."""

    compression: str | None
    max_record_bytes: int
    max_decompressed_bytes: int
    local_copy: bool
    storage_options: dict[str, Any]


@dataclass
class Content:
    readinto: Callable[[memoryview], int]  # Fills some of the memory, or none of it at the end.
    size: int = -1  # Unknown, for a compressed file.


class Stopped(Exception):
    """Nobody waits for this file any longer."""


def is_plain_local(file: File, settings: Settings) -> bool:
    """Whether the records can be read from `file` just where they lie."""
    if file.is_remote:
        return False
    with faults.reading(file.path), open(file.path, "rb", buffering=0) as raw:
        return _compression(raw.read(sniff.HEAD), file, settings) is None


@contextlib.contextmanager
def opened(file: File, settings: Settings, stop: threading.Event) -> Iterator[Content]:
    with contextlib.ExitStack() as stack:
        if file.is_remote:

            def stored() -> Iterator[bytes]:
                pieces: Any = download(file, settings.storage_options, stop)
                return stack.enter_context(contextlib.closing(pieces))

            rest, head = stored(), b""
            while len(head) < sniff.HEAD and (piece := next(rest, None)):
                head += piece
            pieces: Iterable[bytes] = itertools.chain([head], rest)
        else:
            with faults.reading(file.path):
                raw = stack.enter_context(open(file.path, "rb", buffering=0))
                head = os.pread(raw.fileno(), sniff.HEAD, 0)
            check_unchanged(file, {})

            def read_plain(memory: memoryview) -> int:
                with faults.reading(file.path):
                    count = raw.readinto(memory)
                check_unchanged(file, {})  # Afterwards, so that no bytes of another version get out.
                return count

            def stored() -> Iterator[bytes]:
                raw.seek(0)
                while count := read_plain(memory := memoryview(bytearray(min(_PIECE, file.size + 1)))):
                    yield memory[:count].tobytes()

            pieces = stored()
        if compression := _compression(head, file, settings):
            pieces = _limited(inflate(pieces, stored, compression), settings.max_decompressed_bytes)
            yield Content(_Filler(pieces, stop))
        else:
            yield Content(_Filler(pieces, stop) if file.is_remote else read_plain, file.size)


def _compression(head: bytes, file: File, settings: Settings) -> str | None:
    found = sniff.compression_of(head)
    if head and settings.compression not in ("auto", found):
        raise faults.at(faults.wrong_compression(settings.compression, found), file.path)
    return found


def _limited(pieces: Iterable[bytes], limit: int) -> Iterator[bytes]:
    room = limit
    for piece in pieces:
        yield piece[:room]
        room -= len(piece)
        if room < 0:
            raise faults.inflates_too_far(limit)


class _Filler:
    """`readinto`, for bytes that come in pieces."""

    def __init__(self, pieces: Iterable[bytes], stop: threading.Event) -> None:
        self.pieces, self.stop = iter(pieces), stop
        self.rest = memoryview(b"")

    def __call__(self, memory: memoryview) -> int:
        while not self.rest:
            if self.stop.is_set():
                raise Stopped
            if (piece := next(self.pieces, None)) is None:
                return 0
            self.rest = memoryview(piece)
        count = min(len(memory), len(self.rest))
        memory[:count], self.rest = self.rest[:count], self.rest[count:]
        return count
