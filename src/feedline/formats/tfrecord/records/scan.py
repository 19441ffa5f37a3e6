"""Cutting one file's bytes into pieces of records, and finding the way past damage."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import DenseColumn, RaggedColumn
from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.simd import read_uint32
from feedline.formats.format import Block
from feedline.formats.tfrecord.records import damage, sniff
from feedline.formats.tfrecord.records.framing import (
    HEADER,
    OVERHEAD,
    find_header,
    first_length,
    length_at,
    mended_length,
    payload_is_whole,
)
from feedline.formats.tfrecord.records.payloads import CHECKED
from feedline.storage import faults
from feedline.storage.content import Stream
from feedline.storage.file import File

WINDOW = 1 << 20
START, LENGTH, CHECKSUM = range(3)  # What `_walk` lists of each payload.
_PLAUSIBLE = 1 << 30  # The longest record to skip unseen, where the file's size cannot vouch for it.


def scan(file: File, place: Any, limit: int, *, check: bool, search: bool) -> Iterator[tuple[Block, Any]]:
    """The pieces of `Format.scan`, with every error among them but for those that are not damage.

    Args:
        file: The file.
        place: An offset. Shortly after damage, a list of that and of `_Scanner.searched`.
        limit: The longest payload to accept.
        check: Verify payloads here, and go on after a damaged record whose length can be trusted.
        search: Go on after any other damage too.
    """
    offset, searched = place if isinstance(place, list) else (place or 0, 0)
    try:
        stream = file.stream(offset)
    except DataError as error:
        if not error.is_damage:
            raise
        yield Block(0), error
        return
    with stream:
        yield from _Scanner(_Window(stream), limit, searched).run(check, search)


class _Window:
    """The bytes at hand, which begin at `offset` in the file."""

    def __init__(self, content: Stream) -> None:
        self.content = content
        self.data = np.empty(0, np.uint8)
        self.offset = content.tell()
        self.ended = False
        self.failure: DataError | None = None  # What ended it early, to be told after the records before.

    def need(self, size: int) -> bool:
        """Have at least `size` bytes at hand, if the file has that many left."""
        while len(self.data) < size and not self.ended:
            # Grow in steps, so that a length which lies costs little more memory than the file has bytes.
            self._extend(len(self.data) + max(WINDOW, min(size - len(self.data), 7 * len(self.data))))
        return len(self.data) >= size

    def skip(self, size: int) -> None:
        while size and self.need(1):
            step = min(size, len(self.data))
            self.data, self.offset, size = self.data[step:], self.offset + step, size - step

    def _extend(self, size: int) -> None:
        filled, count = len(self.data), 0
        if (left := self.content.size - self.offset) >= filled:
            size = min(size, left + 1)  # The byte to spare finds the end.
        try:
            data = buffers.empty(size, np.uint8)
            data[:filled], self.data = self.data, data
            count = self.content.readinto(data.data[filled:])
        except DataError as error:
            self.failure = error
        except MemoryError:
            self.failure = faults.out_of_memory(size)
        self.data, self.ended = self.data[: filled + count], not count


class _Scanner:
    def __init__(self, window: _Window, limit: int, searched: int) -> None:
        self.window, self.limit = window, limit
        self.searched = searched  # No payload before this offset is searched again, so the time is linear.

    def run(self, check: bool, search: bool) -> Iterator[tuple[Block, Any]]:
        window = self.window
        most = WINDOW if window.content.size < 0 else min(WINDOW, window.content.size)
        table = np.empty((3, most // OVERHEAD + 1), np.int64)
        while window.need(HEADER) or len(window.data) or window.failure:
            offset = window.offset
            place = [offset, self.searched] if offset < self.searched else offset
            rows, size = _walk(window.data, table, self.limit, check)
            if rows:
                starts, lengths, checksums = table[:, :rows].copy()
                payloads = RaggedColumn(window.data[:size], lengths[:, None], starts)
                block = Block(rows, size, place, offsets=starts + (offset - HEADER))
                yield block, {"payload": payloads, "checksum": DenseColumn(checksums)}
                window.skip(size)
            elif error := self._fault():
                error.offset = offset
                if not error.is_damage:
                    raise error
                is_passed = check and error is not window.failure
                is_one = is_passed and self._pass_record()
                if is_passed and search and not is_one:
                    self._pass_stretch(offset)
                if window.failure and not window.failure.is_damage:  # The way on may have been misjudged.
                    raise window.failure
                if is_passed and search:
                    error.problem += f" That loses {window.offset - offset:,} bytes."
                yield Block(int(is_one), window.offset - offset, place, offsets=np.array([offset])), error
                if not (is_one or (is_passed and search)):
                    return

    def _fault(self) -> DataError | None:
        """Why no record starts here, or None if it only had to be read in."""
        window = self.window
        length, at_hand = first_length(window.data), len(window.data)
        if length < 0:
            if at_hand < HEADER and window.failure:
                return window.failure
            if window.offset == 0 and (error := self._foreign()):
                return error
            return damage.cut_header(at_hand) if at_hand < HEADER else damage.bad_length()
        size, left = length + OVERHEAD, window.content.size - window.offset
        if length > self.limit:
            return damage.too_long(length, self.limit)
        if size <= at_hand:
            return damage.bad_payload()
        if 0 <= left < size:
            return damage.cut_record(left, size)
        return None if window.need(size) else window.failure or damage.cut_record(len(window.data), size)

    def _foreign(self) -> DataError | None:
        """The error for a file that holds something else, rather than a damaged first record."""
        data = self.window.data
        if mended_length(data) >= 0:
            return None
        error = sniff.foreign(data[: sniff.HEAD].tobytes())
        if error or len(data) < HEADER or find_header(data) >= 0:
            return error
        return damage.not_records(None, "")

    def _pass_record(self) -> bool:
        """Move past a damaged record if its length can be trusted. Returns whether just one was passed."""
        window = self.window
        length = mended_length(window.data)
        size, left, start = length + OVERHEAD, window.content.size - window.offset, window.offset
        # Trust a length where possible: a search could take what a payload holds for records.
        if length < 0 or 0 <= left < size:
            return False
        if length > self.limit:
            window.skip(size if left >= 0 or length < _PLAUSIBLE else 0)
            return window.offset == start + size
        is_followed = self._record_follows(size)
        if is_followed or start < self.searched:
            window.skip(size)
        else:  # The record may have been cut, and others appended to it.
            self.searched = start + size
        return is_followed

    def _pass_stretch(self, start: int) -> None:
        """Unless the damage at `start` is behind already, move to where the next record seems to be."""
        window = self.window
        if window.offset > start:
            return
        window.skip(1)
        while window.need(HEADER):
            if (start := find_header(window.data)) >= 0:
                return window.skip(start)
            window.skip(len(window.data) - HEADER + 1)
        window.skip(len(window.data))

    def _record_follows(self, size: int) -> bool:
        window = self.window
        window.need(size + HEADER)
        return len(window.data) == size or mended_length(window.data[size:]) >= 0


@kernel
def _walk(data: np.ndarray, table: np.ndarray, limit: int, check: bool) -> tuple[int, int]:
    """List the whole records that `data` starts with. Returns how many, and their size."""
    rows = size = 0
    while rows < table.shape[1] and data.size - size >= OVERHEAD:
        at = address_of(data) + size
        length = length_at(at)
        if not 0 <= length <= min(limit, data.size - size - OVERHEAD):
            break
        if check and not payload_is_whole(at, length):
            break
        table[START, rows], table[LENGTH, rows] = size + HEADER, length
        table[CHECKSUM, rows] = read_uint32(at + HEADER + length) + (CHECKED if check else 0)
        rows += 1
        size += length + OVERHEAD
    return rows, size
