"""A file's uncompressed bytes in order, wherever and however it is stored."""

import contextlib
import io
import itertools
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.compression import HEAD, compression_of, decompressed
from feedline.storage.entry import Entry
from feedline.storage.remote.download import download
from feedline.storage.settings import Settings
from feedline.storage.stores import check_unchanged
from feedline.storage.threads import Stopped

_PIECE = 256 << 10


class Stream(io.RawIOBase):
    """A binary file that is read forwards. Close it, or use it in `with`.

    `read(n)` is short only at the end, or before an error, which the next call raises. `readinto` also
    stops at the horizon: the offset past which nothing is expected to be wanted, and so is not fetched ahead.

    Attributes:
        size: Of the whole content, or -1 if that is not known.
    """

    def __init__(
        self,
        entry: Entry,
        settings: Settings,
        known: dict[str, Any],
        cancel: threading.Event,
        start: int = 0,
        horizon: int | None = None,
    ) -> None:
        """`known` holds the file's "compression", once it has been found."""
        self._stack = contextlib.ExitStack()
        self._entry, self._options, self._cancel = entry, settings.storage_options, cancel
        self._position, self._horizon = start, horizon or 0
        self._rest, self._pieces = memoryview(b""), None
        self._failure: DataError | None = None
        if entry.is_remote and "compression" in known:
            stored = self._stored(0)
        elif entry.is_remote:  # The first bytes tell, and save a request.
            stored, head = self._stored(0), b""
            while len(head) < HEAD and (piece := next(stored, None)):
                head += piece
            known["compression"], stored = compression_of(head, settings), itertools.chain([head], stored)
        else:
            with faults.reading(entry.path):
                self._raw = self._stack.enter_context(open(entry.path, "rb", buffering=0))  # noqa: SIM115
                if "compression" not in known or start >= entry.size:
                    head = os.pread(self._raw.fileno(), HEAD, 0)
                    check_unchanged(entry)
                    known["compression"] = compression_of(head, settings)
                self._raw.seek(start)
            stored = self._stored(0) if known["compression"] else iter(())
        self.size = -1 if known["compression"] else entry.size
        if kind := known["compression"]:
            limit = settings.max_decompressed_bytes
            content = decompressed(stored, lambda: self._stored(0), kind, entry.size, limit)
            self._pieces = self._dropping(content, start)
        elif entry.is_remote:
            self._pieces = self._stored(start) if start else stored

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(_PIECE), b""))
        memory = memoryview(bytearray(size))
        return memory[: self._fill(memory)].tobytes()

    def readinto(self, memory: Any) -> int:
        left = self._horizon - self._position
        return self._fill(memoryview(memory).cast("B")[: left if left > 0 else None])

    def close(self) -> None:
        self._stack.close()
        super().close()

    def _fill(self, memory: memoryview) -> int:
        filled = 0
        if self._pieces is None:  # Where a local file ends is known without asking.
            memory = memory[: max(self.size - self._position, 0)]
        try:
            while filled < len(memory) and not self._failure and (count := self._some(memory[filled:])):
                filled += count
        except DataError as error:
            self._failure, error.path = error, self._entry.path
        if self._failure and not filled:
            raise self._failure
        self._position += filled
        return filled

    def _some(self, memory: memoryview) -> int:
        if self._cancel.is_set():
            raise Stopped
        if self._pieces is None:
            return self._read_local(memory)
        while not self._rest:
            if (piece := next(self._pieces, None)) is None:
                return 0
            self._rest = memoryview(piece)
        count = min(len(memory), len(self._rest))
        memory[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def _read_local(self, memory: memoryview) -> int:
        try:
            count = self._raw.readinto(memory)
        except OSError as error:
            raise faults.unreadable(self._entry.path, error) from error
        check_unchanged(self._entry)  # Afterwards, so that no bytes of another version get out.
        return count

    def _stored(self, start: int) -> Iterator[bytes]:
        pieces = self._downloaded(start) if self._entry.is_remote else self._from_disk(start)
        return self._stack.enter_context(contextlib.closing(pieces))

    def _from_disk(self, start: int) -> Generator[bytes, None, None]:
        self._raw.seek(start)
        while count := self._read_local(memory := memoryview(bytearray(min(_PIECE, self._entry.size + 1)))):
            yield memory[:count].tobytes()

    def _downloaded(self, start: int) -> Generator[bytes, None, None]:
        entry, options = self._entry, self._options
        if start < self._horizon:
            yield from download(entry, options, self._cancel, start, self._horizon)
        yield from download(entry, options, self._cancel, max(start, self._horizon))

    def _dropping(self, pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
        for piece in pieces:
            if self._cancel.is_set():
                raise Stopped
            yield piece[size:]
            size = max(size - len(piece), 0)
