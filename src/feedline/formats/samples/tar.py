"""The members of a tar archive, in order. `tarfile` takes a cut for the end, and is ten times slower."""

import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.storage import faults

UNIT = 512

_ZEROS = bytes(UNIT)
_FILES, _NOT_HERE = b"0\x007", b"12S"  # The latter are links and sparse files.
_LONGEST_NOTE = 1 << 20
_MOST_PADDING = (1 << 20) + 2 * UNIT
_STEP = 16 << 20


class Member(NamedTuple):
    name: str
    data: bytes | None  # Or a view. Empty unless it was wanted. None if its content lies elsewhere.
    start: int  # The offset of its content.
    end: int  # That of what follows it.


class InMemory:
    """As much of a binary file as `Archive` needs. Unlike `io.BytesIO`, it copies nothing."""

    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int) -> None:
        self._rest = self._rest[offset:]

    def read(self, size: int) -> memoryview:
        data, self._rest = self._rest[:size], self._rest[size:]
        return data


class Archive:
    """Reads `source`, which stands at the offset `position` of `size` bytes. It seeks if it is `seekable`."""

    def __init__(self, source: Any, position: int = 0, size: int = -1) -> None:
        self.source, self.position, self.size = source, position, size
        self._seeks, self._is_cut = source.seekable(), False
        self._header = b""  # One that has been read, and is yet to be used.

    @property
    def next_header(self) -> int:
        return self.position - len(self._header)

    def members(self, is_wanted: Callable[[str], bool], stop: int | None = None) -> Iterator[Member]:
        """The files, up to the offset `stop` or else to the end marker."""
        notes: dict[bytes, bytes] = {}
        while stop is None or self.position < stop:
            header, self._header = self._header or bytes(self._read(UNIT)), b""
            if (size := _size(header)) is None:
                return self._check_end(header)
            if (kind := header[156]) in b"xL":
                note = bytes(self._content(size, size <= _LONGEST_NOTE))
                notes |= self._notes(note) if kind == ord("x") else {b"path": note.rstrip(b"\0")}
                if note.startswith(b"\0") or b"\0" in notes.get(b"path", b""):  # Notes have no checksum.
                    raise self._bad_note()
                continue
            if kind == ord("K"):
                self._content(size, False)
                continue
            path = notes.get(b"GNU.sparse.name") or notes.get(b"path") or _path(header)
            name = path.decode(errors="surrogateescape")
            is_elsewhere = kind in _NOT_HERE or b"GNU.sparse.name" in notes or b"GNU.sparse.size" in notes
            size, notes = 0 if kind in b"123456" else int(notes.get(b"size", size)), {}
            start, data = self.position, self._content(size, kind in _FILES and is_wanted(name))
            if kind in _FILES or is_elsewhere:
                yield Member(name, None if is_elsewhere else data, start, self.position)

    def recover(self, before: float) -> bool:
        """After damage, move on to the next header. Returns whether there is one `before` that offset."""
        try:
            while not self._header and not self._is_cut and self.position < before:
                self._header = b"" if _size(header := self._read(UNIT)) is None else header
        except DataError as error:
            if not error.is_damage:
                raise
        return bool(self._header)

    def _read(self, size: int) -> bytes:
        data = self.source.read(size)
        if len(data) < size:
            raise self._cut(bytes(data[:UNIT]))
        self.position += size
        return data

    def _content(self, size: int, is_wanted: bool) -> bytes:
        padded = size + -size % UNIT
        if 0 <= self.size < self.position + padded:
            raise self._cut()
        if is_wanted and size <= _STEP:
            data = self._read(size)
            self._read(padded - size)
            return data
        if self._seeks and not is_wanted:
            self.source.seek(padded, os.SEEK_CUR)
            self.position += padded
            return b""
        # In steps, so that memory follows what is there and not what a header claims.
        parts = (self._read(min(_STEP, size - done)) for done in range(0, size, _STEP))
        data = b"".join(part for part in parts if is_wanted)
        self._read(padded - size)
        return data

    def _notes(self, text: bytes) -> dict[bytes, bytes]:
        """Those of a pax header, whose lines are `LENGTH KEY=VALUE`."""
        notes, at = {}, 0
        while at < len(text) and text[at]:
            digits = text[at : at + 12].partition(b" ")[0]
            line = text[at : (at := at + int(digits))] if digits.isdigit() else b""
            key, equals, value = line[len(digits) + 1 : -1].partition(b"=")
            is_number = value.isdigit() and len(value) < 20
            if not equals or not line.endswith(b"\n") or (key == b"size" and not is_number):
                raise self._bad_note()
            notes[key] = value
        return notes

    def _check_end(self, header: bytes) -> None:
        at = self.position - UNIT
        if header != _ZEROS:
            problem = (
                "a member's header is damaged." if at else "this is not a tar archive, or it is damaged."
            )
            raise DataError(problem, faults.RECOVER, offset=at)
        while (header := bytes(self.source.read(UNIT))) and not header.strip(b"\0"):
            self.position += UNIT
        if header:
            self.position += UNIT
            self._header = header if len(header) == UNIT and _size(header) is not None else b""
            problem = (
                "more follows the archive's end: part of it is zeroed, or several were joined with `cat`."
            )
            raise DataError(problem, f"{faults.RECOVER} Join archives with `tar -A`.", offset=at)
        if self.position - at > _MOST_PADDING:
            problem = f"the last {self.position - at:,} bytes are zeros, as an unfinished copy leaves them."
            raise DataError(problem, faults.RECOVER, offset=at)

    def _bad_note(self) -> DataError:
        return DataError("an extended header is damaged.", faults.RECOVER, offset=self.position)

    def _cut(self, rest: bytes = b"") -> DataError:
        self._is_cut = True
        is_other = rest and not self.position and b"\0" not in rest
        problem = (
            "this is not a tar archive." if is_other else "the archive is cut short: it has no end marker."
        )
        return DataError(problem, faults.RECOVER, offset=self.position)


def _size(header: bytes) -> int | None:
    """That of the member's content, or None if this is no header."""
    try:
        checksum = int(header[148:156].partition(b"\0")[0], 8)
        digits = header[124:136]
        size = int.from_bytes(digits[1:]) if digits[0] == 0x80 else int(digits.strip(b"\0 ") or b"0", 8)
    except ValueError:
        return None
    # The low half of Adler-32 is a sum of bytes, and far quicker than `sum`. The checksum counts as spaces.
    total = zlib.adler32(header[156:], zlib.adler32(header[:148], 8 * ord(" "))) & 0xFFFF
    return size if total == checksum % 65521 and size >= 0 else None


def _path(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    has_folder = header[345] and header[257:263] == b"ustar\0"
    return header[345:500].partition(b"\0")[0] + b"/" + name if has_folder else name
