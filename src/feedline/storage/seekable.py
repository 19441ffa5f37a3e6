"""A file's stored bytes as a seekable binary file, whose wanted ranges are fetched ahead."""

import bisect
import collections
import io
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from feedline.storage.remote.download import request_size
from feedline.storage.threads import ALLOWANCE, started

_AT_ONCE = 16  # Requests.
_GAP = 32  # Two ranges are one request if the gap between them is at most this fraction of the second.


@dataclass
class _Part:
    start: int
    stop: int
    unread: int  # Of its wanted bytes. It is dropped at none.
    data: Future[bytes] | None = None


class Seekable(io.RawIOBase):
    """A binary file for libraries. It holds nothing open, and belongs to one thread at a time.

    Attributes:
        tail: The file's last bytes, for a caller that has them already. They are not fetched again.
    """

    tail = b""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, *, is_remote: bool) -> None:
        self._fetch, self._size, self._is_remote = fetch, size, is_remote
        self._position, self._allowance = 0, ALLOWANCE.get()()
        self.want(())

    def want(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Say which `(start, size)` will be read next, so that a remote file's are fetched side by side."""
        parts: list[_Part] = []
        most = request_size(self._allowance)
        for first, size in sorted(ranges) if self._is_remote else ():
            end = min(first + size, self._size)
            for start in range(max(first, parts[-1].stop if parts else 0), end, most):
                stop = min(start + most, end)
                if (
                    parts
                    and (start - parts[-1].stop) * _GAP <= stop - start
                    and stop - parts[-1].start <= most
                ):
                    parts[-1].stop, parts[-1].unread = stop, parts[-1].unread + stop - start
                else:
                    parts.append(_Part(start, stop, stop - start))
        self._parts, self._waiting, self._held = parts, collections.deque(parts), 0
        self._coming: list[Future[bytes]] = []
        self._fetch_ahead()

    def close(self) -> None:
        self.want(())
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < stop and (part := self._some(self._position, stop)):
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def readinto(self, memory: Any) -> int:
        view = memoryview(memory).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise io.UnsupportedOperation(f"cannot seek to {position}")  # zipfile expects an OSError.
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _some(self, start: int, stop: int) -> bytes:
        if start >= (known := self._size - len(self.tail)):
            return self.tail[start - known : stop - known]
        after = bisect.bisect(self._parts, start, key=lambda part: part.start)
        if not after or start >= (part := self._parts[after - 1]).stop or part.unread <= 0:
            following = self._parts[after].start if after < len(self._parts) else stop
            return self._fetch(start, min(stop, following) - start)
        data = (part.data or self._start(part)).result()[start - part.start : stop - part.start]
        part.unread -= len(data)
        if part.unread <= 0:
            part.data, self._held = None, self._held - (part.stop - part.start)
        self._fetch_ahead()
        return data

    def _fetch_ahead(self) -> None:
        self._coming = [each for each in self._coming if not each.done()]
        while self._waiting and self._held < self._allowance and len(self._coming) < _AT_ONCE:
            if (part := self._waiting.popleft()).unread > 0 and not part.data:
                self._coming.append(self._start(part))

    def _start(self, part: _Part) -> Future[bytes]:
        self._held += part.stop - part.start
        part.data = started(self._fetch, part.start, part.stop - part.start)
        return part.data
