"""Telling a file that has changed from a server that only describes it differently.

Mirrors have ETags of their own, and some servers give the present time as `Last-Modified`. Where that may be
the reason for a new description, the file's bytes decide.
"""

import functools
import re
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from feedline.storage import faults, urls
from feedline.storage.entry import Entry
from feedline.storage.remote.attempts import http_time

SAMPLE = 512  # Bytes that are remembered of a file's start, and of what was fetched last.
_ASKINGS = 20  # A server that gives one answer this often has no mirrors behind it.

_mirrored: set[str] = set()  # The hosts that have proved to have some.


class Answer(NamedTuple):
    """What a response's headers say."""

    size: int  # Of the whole file, or -1.
    start: int  # The offset of the body in it.
    has_ranges: bool
    is_encoded: bool
    etag: str
    modified: float | None
    date: float | None
    source: str  # Where any redirects led.

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], url: str, asked: int) -> "Answer":
        span = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", headers.get("Content-Range", ""))
        is_part = status in (206, 416)
        is_encoded = headers.get("Content-Encoding", "") not in ("", "identity")
        if not is_part:
            size = headers.get("Content-Length", "")
        elif span:
            size = span[2]
        else:  # Only an empty file has no first byte.
            size = "0" if status == 416 and not asked else ""
        return cls(
            int(size) if size.isdecimal() and not is_encoded else -1,
            int((span and span[1]) or asked) if is_part else 0,
            is_part,
            is_encoded,
            headers.get("ETag", "").removeprefix("W/"),
            http_time(headers.get("Last-Modified")),
            http_time(headers.get("Date")),
            urls.bare(url),
        )

    @property
    def label(self) -> str:
        return self.etag or str(self.modified or "")

    @property
    def is_undated(self) -> bool:
        """Whether it has no label but, perhaps, the present time."""
        return not self.etag and (not self.modified or self.modified >= (self.date or self.modified) - 1)


Sample = Callable[[int, int], tuple[Answer, bytes]]  # Fetches a range anew, on a connection of its own.


class Witness:
    """What this process has seen of one version of a file."""

    def __init__(self, file: Entry) -> None:
        self._file, (self._first, self._head) = file, file.notes
        self._labels = {self._first.label}
        self._latest: tuple[int, bytes] | None = None

    @staticmethod
    def first(answer: Answer, head: bytes) -> tuple[str, tuple[Answer, int]]:
        """An entry's stamp and notes."""
        return answer.label and f"{answer.label} {zlib.crc32(head)}", (answer, zlib.crc32(head))

    def saw(self, start: int, piece: bytes) -> None:
        if self._file.has_ranges:
            self._latest = start + max(len(piece) - SAMPLE, 0), piece[-SAMPLE:]

    def vouch(self, answer: Answer, sample: Sample) -> None:
        """Raise unless `answer`, whose size is right, is about this version."""
        if answer.label in self._labels and not answer.is_undated:
            return
        at, seen = self._latest or (0, b"")
        if (
            zlib.crc32(sample(0, SAMPLE)[1]) != self._head
            or (seen and sample(at, at + len(seen))[1] != seen)
            or not (answer.label in self._labels or self._is_explained(answer, sample))
        ):
            raise faults.replaced(self._file.path)
        self._labels.add(answer.label)

    def _is_explained(self, answer: Answer, sample: Sample) -> bool:
        """Whether something other than a change accounts for a new label."""
        first, host = self._first, urls.root(self._file.url)[2]
        is_older = answer.modified and first.date and answer.modified < first.date - 1
        if is_older or answer.source != first.source or (first.is_undated and answer.is_undated):
            return True
        if host not in _mirrored and any(sample(0, 1)[0].label != answer.label for _ in range(_ASKINGS)):
            _mirrored.add(host)
        return host in _mirrored


witness_of = functools.lru_cache(1 << 14)(Witness)
