"""A text file's content as UTF-8, a run of whole records at a time."""

import codecs
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.formats.text.cutting import Grammar, Records, cut
from feedline.storage.file import File

_FIRST, _PIECE = 64 << 10, 1 << 20
_LONGEST = 256 << 20
_OTHERS = {b"\xfd7zXZ": "an xz file", b"PK\3\4": "a zip file or a workbook", b"PAR1\x15": "a Parquet file"}
_NAME_IT = 'Name its encoding, such as encoding="cp1252" or encoding="utf-16".'


class Content:
    """Use it in `with`.

    Attributes:
        data: What has been read and not yet used.
        offset: Where that lies in the content.
    """

    def __init__(self, file: File, encoding: str, start: int = 0) -> None:
        self._stream: Any = file.stream(start)
        if encoding != "utf-8":
            self._stream = io.TextIOWrapper(io.BufferedReader(self._stream), encoding, newline="")
        self.data, self.offset, self.is_ended, self._encoding = np.empty(0, np.uint8), start, False, encoding

    def __enter__(self) -> "Content":
        return self

    def __exit__(self, *error: object) -> None:
        self._stream.close()

    def begin(self) -> None:
        """Read the start of the file, and pass its byte-order mark."""
        while len(self.data) < 6 and not self.is_ended:
            self.more(_FIRST)
        head = self.data[:6].tobytes()
        if kind := next((kind for magic, kind in _OTHERS.items() if head.startswith(magic)), None):
            advice = "Text may be plain, or compressed with gzip, bzip2 or Zstandard."
            raise DataError(f"this is {kind}, and not text.", advice)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:4]:
            raise DataError(f"this file is not UTF-8 text: it starts with {head!r}.", _NAME_IT)
        self.drop(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))

    def more(self, size: int = _PIECE) -> None:
        if len(self.data) > _LONGEST:
            problem = f"a record is longer than the limit of {_LONGEST >> 20} MiB: {shown(self.data)}"
            raise DataError(problem, "Look for a quote that is never closed.", offset=self.offset)
        size = max(size, len(self.data))  # Doubling, so that a long record is not searched too often.
        if self._encoding == "utf-8":
            data = np.empty(len(self.data) + size, np.uint8)
            data[: len(self.data)] = self.data
            data = data[: len(self.data) + self._stream.readinto(data[len(self.data) :])]
        else:
            try:
                data = np.append(self.data, np.frombuffer(self._stream.read(size).encode(), np.uint8))
            except UnicodeError as error:
                problem = f"this file is not {self._encoding} text: {getattr(error, 'reason', error)}."
                raise DataError(problem, _NAME_IT) from None
        self.data, self.is_ended = data, len(data) == len(self.data)

    def drop(self, size: int) -> None:
        self.data, self.offset = self.data[size:], self.offset + int(size)

    def peek(self, grammar: Grammar, count: int) -> Records:
        """The next records: all that have been read whole, and at least `count` unless the file ends."""
        while (records := cut(self.data, grammar)).rows <= count and not self.is_ended:
            self.more(_FIRST)
        return records if self.is_ended else records.take(slice(-1))

    def runs(self, grammar: Grammar, spared: int = 0) -> Iterator[tuple[Records, int]]:
        """Records within `data`, with where the next one starts. The file's last is in the last run.

        Args:
            grammar: What a record is.
            spared: So many at the end of the file are left out.
        """
        while True:
            records = cut(self.data, grammar)
            if (count := records.rows - spared - (not self.is_ended)) > 0:
                end = int(records.starts[count]) if count < records.rows else len(self.data)
                yield records.take(slice(count)), end
            if self.is_ended:
                return
            self.drop(end if count > 0 else 0)
            self.more()


def strings(records: RaggedColumn) -> Any:
    """The records as an Arrow array. Raises for one that is not UTF-8."""
    flat = records.packed()
    buffers = [None, pa.py_buffer(np.append(0, flat.sizes.cumsum())), pa.py_buffer(flat.values)]
    array = pa.Array.from_buffers(pa.large_binary(), flat.rows, buffers)
    try:
        return array.cast(pa.large_string())
    except pa.ArrowInvalid:
        for row, text in enumerate(array.to_pylist()):
            try:
                decoded(text)
            except DataError as error:
                error.row = row
                raise
        raise


def decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeError as error:
        around = text[max(error.start - 20, 0) : error.end + 20]  # type: ignore[attr-defined]
        raise DataError(f"this is not UTF-8 text: {around!r}.", _NAME_IT) from None


def shown(text: Any) -> str:
    """The start of a record or a cell, for a message."""
    start = text[:80] if isinstance(text, str) else bytes(text[:80]).decode(errors="replace")
    return repr(start) + "..." * (len(text) > 80)
