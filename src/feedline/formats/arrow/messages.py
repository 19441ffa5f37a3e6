"""The framing of Arrow's IPC files, which pyarrow does not tell without reading the data.

Its metadata is in FlatBuffers: a table starts with the way to a list of where its fields lie.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.file import File

MAGIC = b"ARROW1"
_GOES_ON = b"\xff" * 4
_BATCH = 3  # The kind of message.
_BLOCK = np.dtype([("offset", "<i8"), ("header", "<i4"), ("padding", "<i4"), ("body", "<i8")])


class Header(NamedTuple):
    """What precedes the data of a record batch."""

    rows: int
    size: int  # Of the data.
    gaps: list[bool]  # For each node of each column.
    is_compressed: bool


class Footer(NamedTuple):
    start: int
    tail: bytes  # From its start to the end of the file.
    batches: np.ndarray  # Where each lies, as `_BLOCK`.


def is_stream(file: File) -> bool:
    """Whether it is a stream, and not a file with a footer."""
    if (head := file.read(0, 8)).startswith((MAGIC, _GOES_ON)):
        return not head.startswith(MAGIC)
    if not head:
        raise cut_short()
    raise DataError(f"this is not an Arrow file: it starts with {file.read(0, 24)!r}.")


def footer_of(file: File) -> Footer:
    with file.open() as opened:
        end = opened.seek(max(opened.seek(0, 2) - 10, 0))
        if not (tail := opened.read()).endswith(MAGIC) or (size := int.from_bytes(tail[:4], "little")) > end:
            raise cut_short()
        opened.seek(end - size)
        footer = opened.read(size)
    return Footer(end - size, footer + tail, _vector(footer, _field(footer, _target(footer, 0), 3), _BLOCK))


def listed(file: File, most: int | None = None) -> list[Header]:
    """The first headers of a file with a footer, or all."""
    footer, headers = footer_of(file), []
    with file.open(ranges := footer.batches[["offset", "header"]][:most].tolist()) as opened:
        for start, size in ranges:
            opened.seek(start)
            data = opened.read(size)
            kind, header = _message(data[8 if data.startswith(_GOES_ON) else 4 :])
            if kind != _BATCH:
                raise _unreadable()
            headers.append(header)
    end = max((at + head + body for at, head, _, body in footer.batches.tolist()), default=8)
    if most is None and 0 < end < footer.start - 8 and next(streamed(file, end), None):  # One is not listed.
        raise _unreadable()
    return headers


def streamed(file: File, at: int = 0) -> Iterator[Header]:
    """The headers of a stream, as far as it goes. Each costs a read, and the data none."""
    ahead = 1024
    while (data := file.read(at, 8 + ahead)).startswith(_GOES_ON) and (size := _number(data, 4, "<i")) > 0:
        kind, header = _message(data[8:] + file.read(at + len(data), 8 + size - len(data)))
        if kind == _BATCH:
            yield header
        at, ahead = at + 8 + size + max(header.size, 0), size


def cut_short() -> DataError:
    return DataError("the file is cut short: Arrow's mark of its end is missing.", faults.RECOVER)


def _unreadable() -> DataError:
    return DataError("the file is damaged, or cut short: its metadata cannot be read.", faults.RECOVER)


def _message(data: bytes) -> tuple[int, Header]:
    message = _target(data, 0)
    kind, size = _number(data, _field(data, message, 1), "B"), _number(data, _field(data, message, 3), "<q")
    if kind != _BATCH:
        return kind, Header(0, size, [], False)
    batch = _target(data, _field(data, message, 2) or 0)
    counts = _vector(data, _field(data, batch, 1), np.dtype([("rows", "<i8"), ("missing", "<i8")]))
    rows = _number(data, _field(data, batch, 0), "<q")
    is_consistent = (
        rows == counts["rows"][0] if len(counts) else not size
    )  # The first column counts them too.
    if rows < 0 or not is_consistent:
        raise _unreadable()
    return kind, Header(rows, size, (counts["missing"] > 0).tolist(), bool(_field(data, batch, 3)))


def _number(data: bytes, at: int | None, form: str) -> int:
    """A field that is left out is 0."""
    if at is not None and not 0 <= at <= len(data) - struct.calcsize(form):
        raise _unreadable()
    return 0 if at is None else struct.unpack_from(form, data, at)[0]


def _target(data: bytes, at: int) -> int:
    return at + _number(data, at, "<I")


def _field(data: bytes, table: int, number: int) -> int | None:
    places = table - _number(data, table, "<i")
    is_listed = 4 + 2 * number < _number(data, places, "<H")
    offset = _number(data, places + 4 + 2 * number, "<H") if is_listed else 0
    return table + offset if offset else None


def _vector(data: bytes, at: int | None, dtype: np.dtype) -> np.ndarray:
    if at is None:
        return np.empty(0, dtype)
    count = _number(data, start := _target(data, at), "<I")
    _number(data, start + count * dtype.itemsize, "<I")  # Its last bytes are there.
    return np.frombuffer(data, dtype, count, start + 4)
