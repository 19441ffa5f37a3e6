"""Files that are written in pieces, and appear together or not at all."""

import contextlib
import struct
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedline.core.errors import DataError, FeedlineError
from feedline.core.text import printable
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.sidecar import Sidecar

_HEADERS = {None: b"", "gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\xff", "zlib": b"\x78\x9c"}
_LAST_BLOCK = b"\x03\x00"


class WriteError(FeedlineError, OSError):
    """A file that could not be written, as on a full disk."""


def deflated(records: np.ndarray) -> bytes:
    """A piece of a compressed stream. Pieces are independent, so any thread can make any of them."""
    from isal import isal_zlib

    compressor = isal_zlib.compressobj(wbits=-15)
    return compressor.compress(records.data) + compressor.flush(isal_zlib.Z_FULL_FLUSH)


class Shards:
    """The files of one dataset. They stay hidden until `publish`, and leaving the context removes the rest.

    None is held open, so there can be more of them than file descriptors.
    """

    def __init__(self, path: str, count: int, compression: str | None) -> None:
        self.path, self.compression = path, compression
        self.paths = [Path(each) for each in sidecar.shard_paths(path, count)]
        token = uuid.uuid4().hex[:8]
        self.hidden = [each.with_name(f".{each.name}.{token}.tmp") for each in self.paths]
        self.checksums = [int(compression == "zlib")] * count
        self.sizes = [0] * count  # Before compression.

    def __enter__(self) -> "Shards":
        with self._explaining():
            self.paths[0].parent.mkdir(parents=True, exist_ok=True)
            self.hidden[0].touch()  # Fail now, not after the first batch.
        return self

    def __exit__(self, *_: object) -> None:
        for hidden in self.hidden:
            hidden.unlink(missing_ok=True)

    def append(self, shard: int, records: np.ndarray, compressed: bytes | None) -> None:
        if self.compression:
            from isal import isal_zlib

            checksum = isal_zlib.crc32 if self.compression == "gzip" else isal_zlib.adler32
            self.checksums[shard] = checksum(records.data, self.checksums[shard])
        self._write(shard, records.data if compressed is None else compressed)
        self.sizes[shard] += records.size

    def publish(self, metadata: Sidecar) -> None:
        """Put the files in place of any that were written here before.

        Several renames are not one atomic step. So the sidecar says "incomplete" meanwhile, and for
        readers that ignore it, the old shards go first: a set with a gap is never taken for a whole one.
        """
        with self._explaining():
            for shard in range(len(self.paths)):
                self._write(shard, self._trailer(shard))
            shards = [sidecar.fingerprint(each) for each in self.hidden]
            outdated = self._written_before() | set(self.paths)
            replace(metadata, shards=shards, complete=False).save(self.path)
            for path in sorted(outdated):
                path.unlink(missing_ok=True)
            for hidden, path in zip(self.hidden, self.paths, strict=True):
                hidden.replace(path)
            replace(metadata, shards=shards).save(self.path)

    def _written_before(self) -> set[Path]:
        """The shards of an earlier write under this name, unless something else has replaced them."""
        try:
            before = Sidecar.load(self.path)
        except DataError:
            return set()
        shards = before.shards if before else []
        paths = zip(map(Path, sidecar.shard_paths(self.path, len(shards))), shards, strict=True)
        return {p for p, shard in paths if p.is_file() and sidecar.fingerprint(p) == shard}

    def _write(self, shard: int, data: bytes | memoryview) -> None:
        with self._explaining(), self.hidden[shard].open("ab") as file:
            file.write(b"" if self.sizes[shard] else _HEADERS[self.compression])
            file.write(data)

    def _trailer(self, shard: int) -> bytes:
        if self.compression == "gzip":
            return _LAST_BLOCK + struct.pack("<II", self.checksums[shard], self.sizes[shard] & 0xFFFFFFFF)
        return _LAST_BLOCK + struct.pack(">I", self.checksums[shard]) if self.compression else b""

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except WriteError:
            raise
        except OSError as error:
            failure = WriteError(
                f"cannot write {printable(self.path)}: {error.strerror or error}.",
                "Make room on the disk, or choose a folder that can be written to, and write it again.",
            )
            failure.errno = error.errno
            raise failure from error
