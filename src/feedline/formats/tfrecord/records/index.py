"""The offset index: where each record of a set of files ends. docs/faults.md describes its format."""

import collections
import contextlib
import io
import random
import struct
import threading
import zlib
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np

from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.simd import read_uint32
from feedline.core.storage import cache_folder, replacing
from feedline.formats.tfrecord.records.cache import digest, locked
from feedline.formats.tfrecord.records.content import Settings, Stopped
from feedline.formats.tfrecord.records.copies import plain_local
from feedline.formats.tfrecord.records.framing import HEADER, OVERHEAD, length_at
from feedline.formats.tfrecord.records.scan import scan
from feedline.storage import faults, libc
from feedline.storage.machine import call
from feedline.storage.stores import File, check_unchanged

# An entry is the offset of a record's end, above some bits of its payload's checksum. Those bits tell
# a record from another of the same length that has taken its place.
MARK_BITS = 20
MARK = (1 << MARK_BITS) - 1

_MAGIC, _VERSION = b"FLINDEX\0", 1
# Magic, version, whether no file needs a copy, the files' digest, how many files, the CRC-32 of each table.
_HEAD = struct.Struct("<8sII32sQII")
_LOADED = 16 << 20  # Up to this size an index is read and verified at once. A larger one is mapped.
_THREADS = 8
# Processes that start together share the work in groups of at least this many files, and bytes.
_GROUP_FILES, _GROUP_BYTES = 2 * _THREADS, 1 << 30
_READ = 256 << 10
_HOP = 8 << 10  # After a record this long, reading only the next header is cheaper than reading on.


@dataclass
class Index:
    firsts: np.ndarray  # int64[files + 1]: the number of each file's first record, then the total.
    entries: np.ndarray  # int64[records]
    is_plain_local: bool
    checksum: int  # Of the entries.

    def is_intact(self) -> bool:
        return _crc32(self.entries) == self.checksum

    def of_file(self, number: int) -> np.ndarray:
        return self.entries[self.firsts[number] : self.firsts[number + 1]]

    @classmethod
    def parse(cls, data: np.ndarray, key: str) -> "Index | None":
        """The index in these bytes, unless it is damaged, of another version, or for other files."""
        data.flags.writeable = False
        if data.size < _HEAD.size or data.size % 8:
            return None
        magic, version, plain, found, files, firsts_crc, entries_crc = _HEAD.unpack_from(data.data)
        firsts, entries = np.split(data[_HEAD.size :].view(np.int64), [min(files + 1, data.size)])
        if (magic, version, found) != (_MAGIC, _VERSION, key.encode()) or len(firsts) != files + 1:
            return None
        if zlib.crc32(firsts.data, plain) != firsts_crc or firsts[-1] != len(entries):
            return None
        index = cls(firsts, entries, bool(plain), entries_crc)
        return index if data.size > _LOADED or index.is_intact() else None


def cached(files: Sequence[File], settings: Settings) -> Index | None:
    """The index of `files`, if the cache has a current one."""
    path = _path(files)
    with contextlib.suppress(OSError, ValueError):
        if path and path.stat().st_size > _LOADED:
            return Index.parse(np.asarray(np.memmap(path, np.uint8, "r")), _key(files, settings))
        if path:
            return Index.parse(np.fromfile(path, np.uint8), _key(files, settings))
    return None


def load_or_build(files: Sequence[File], settings: Settings, *, distrust: bool = False) -> Index:
    """The index of `files`. With `distrust`, a cached one is verified however large it is."""

    def usable() -> Index | None:
        index = cached(files, settings)
        return index if index and (not distrust or index.is_intact()) else None

    if index := usable():
        return index
    if path := _path(files):
        groups = _groups(files)
        _help_with(groups, settings, usable)
        with locked(path), contextlib.suppress(OSError):  # On a full disk, it is kept in memory.
            if not (index := usable()):
                for abandoned in path.parent.glob(f".{path.name}.*.tmp"):
                    abandoned.unlink()
                with replacing(path) as temporary, temporary.open("wb") as out:
                    _write(out, files, settings, groups)
                index = cached(files, settings)
            for group in groups:
                forget(group)
    if not index:
        _write(memory := io.BytesIO(), files, settings, [])
        index = Index.parse(np.frombuffer(memory.getbuffer(), np.uint8), _key(files, settings))
    assert index
    return index


def forget(files: Sequence[File]) -> None:
    if path := _path(files):
        with contextlib.suppress(OSError):
            path.unlink()


def _groups(files: Sequence[File]) -> list[list[File]]:
    """Runs of files that each get an index of their own first. None, if there would be just one."""
    groups: list[list[File]] = []
    size = 0
    for file in files:
        if not groups or (len(groups[-1]) >= _GROUP_FILES and size >= _GROUP_BYTES):
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    return groups if len(groups) > 1 else []


def _help_with(groups: list[list[File]], settings: Settings, whole: Callable[[], Index | None]) -> None:
    """Index the groups that nobody has yet, in an order of this process's own, so that few collide."""
    for group in random.SystemRandom().sample(groups, len(groups)):
        if (path := _path(group)) and not path.exists():
            if whole():
                return
            load_or_build(group, settings)


def _joined(groups: list[list[File]], settings: Settings) -> Generator[tuple[np.ndarray, bool], None, None]:
    for group in groups:
        index = load_or_build(group, settings, distrust=True)
        yield from ((index.of_file(number), index.is_plain_local) for number in range(len(group)))


def _path(files: Sequence[File]) -> Path | None:
    """Named by the paths alone, so that a new index replaces a stale one."""
    folder = cache_folder("index") if all(file.stamp != "" for file in files) else None
    return folder and folder / f"{digest([file.path for file in files])}.index"


def _key(files: Sequence[File], settings: Settings) -> str:
    return digest(([tuple(file) for file in files], settings.compression, settings.max_decompressed_bytes))


def _crc32(entries: np.ndarray, before: int = 0) -> int:
    from isal import isal_zlib

    return isal_zlib.crc32(entries.data, before)


def _write(out: BinaryIO, files: Sequence[File], settings: Settings, groups: list[list[File]]) -> None:
    firsts, checksum, plain = np.zeros(len(files) + 1, np.int64), 0, True
    out.seek(_HEAD.size + firsts.nbytes)
    with contextlib.closing(_joined(groups, settings) if groups else _walk_all(files, settings)) as walked:
        for number, (entries, in_place) in enumerate(walked):
            out.write(entries.data)
            firsts[number + 1] = firsts[number] + len(entries)
            checksum, plain = _crc32(entries, checksum), plain and in_place
    out.seek(0)
    key = _key(files, settings).encode()
    out.write(_HEAD.pack(_MAGIC, _VERSION, plain, key, len(files), zlib.crc32(firsts.data, plain), checksum))
    out.write(firsts.data)


def _walk_all(files: Sequence[File], settings: Settings) -> Generator[tuple[np.ndarray, bool], None, None]:
    """Each file's entries, and whether it is read in place. A few files are walked at once."""
    stop = threading.Event()

    def one(file: File) -> tuple[np.ndarray, bool]:
        local = plain_local(file, settings, stop)
        return walk(local, file.path, settings, stop), local is file

    pool = ThreadPoolExecutor(_THREADS, "feedline-index")
    pending: collections.deque[Future[tuple[np.ndarray, bool]]] = collections.deque()
    try:
        for file in files:
            pending.append(pool.submit(one, file))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def walk(file: File, name: str, settings: Settings, stop: threading.Event) -> np.ndarray:
    """The entries of a plain local file, which errors call `name`."""
    parts, offset = [np.empty(0, np.int64)], 0
    window = np.empty(min(_READ, file.size), np.uint8)
    with faults.reading(name), open(file.path, "rb", buffering=0) as raw:
        while offset < file.size:
            if stop.is_set():
                raise Stopped
            entries = np.empty(min(file.size // OVERHEAD, 1 << 18), np.int64)
            pread, limit = libc.functions()[libc.PREAD], settings.max_record_bytes
            count, offset = _walk(pread, raw.fileno(), offset, file.size, limit, window, entries)
            if not count:
                _raise_first_damage(file, name, settings, stop)
            parts.append(entries[:count].copy())
    check_unchanged(file, {})
    return np.concatenate(parts)


def _raise_first_damage(file: File, name: str, settings: Settings, stop: threading.Event) -> NoReturn:
    """Payloads are checked too: a record that was cut shows as a bad header where it should have ended."""
    for block in scan(file, replace(settings, compression=None), stop, [name]):
        if isinstance(block, DataError):
            raise block
        block.read(np.arange(block.rows))
    raise faults.changed(name, "it was written to while it was indexed")


@kernel
def _walk(
    pread: int, descriptor: int, offset: int, size: int, limit: int, window: np.ndarray, entries: np.ndarray
) -> tuple[int, int]:
    """List records from `offset` on, until a fault or for a short while. Returns how many, and their end."""
    base = address_of(window)
    low = high = count = reads = 0  # The window holds the file's bytes from `low` to `high`.
    while count < entries.size and size - offset >= OVERHEAD and reads < 256:
        if offset + HEADER > high:
            low, high = offset, offset + call(pread, descriptor, base, min(window.size, 4096), offset, 0, 0)
            if offset + HEADER > high:
                break
        length = length_at(base + offset - low)
        end = offset + length + OVERHEAD
        if not 0 <= length <= limit or end > size:
            break
        if end > high:
            low, wanted = end - 4, min(window.size, OVERHEAD if length >= _HOP else _READ)
            high = low + call(pread, descriptor, base, wanted, low, 0, 0)
            reads += 1
            if end > high:
                break
        entries[count] = end << MARK_BITS | read_uint32(base + end - 4 - low) & MARK
        count += 1
        offset = end
    return count, offset
