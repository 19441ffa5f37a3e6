"""Cutting one file's bytes into blocks of records, and finding the way past damage."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from feedline.core import buffers
from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.formats.tfrecord.records import damage, sniff
from feedline.formats.tfrecord.records.block import ADDRESS, FILE, LENGTH, OFFSET, RECORD, Block
from feedline.formats.tfrecord.records.content import Content, Settings, Stopped, opened
from feedline.formats.tfrecord.records.framing import (
    HEADER,
    OVERHEAD,
    find_header,
    first_length,
    length_at,
    mended_length,
    payload_is_whole,
)
from feedline.storage import faults
from feedline.storage.stores import File

WINDOW = 1 << 20
_PLAUSIBLE = 1 << 30  # The longest record to skip unseen, where the file's size cannot vouch for it.


def scan(
    file: File,
    settings: Settings,
    stop: threading.Event,
    paths: Sequence[str],
    number: int = 0,
    *,
    past_damage: bool = False,
) -> Iterator[Block | DataError]:
    """The records of `file`, which goes by the name `paths[number]`, and its damage where that lies.

    The first damage ends the scan, unless `past_damage`. Then payloads are checked here too, so that
    the blocks hold only whole records.
    """
    try:
        with opened(file, settings, stop) as content:
            scanner = _Scanner(_Window(content, stop), paths, number, settings.max_record_bytes)
            yield from scanner.run(past_damage)
    except DataError as error:
        yield faults.at(error, paths[number])


class _Window:
    """The bytes at hand, which begin at `offset` in the file."""

    def __init__(self, content: Content, stop: threading.Event) -> None:
        self.content, self.stop = content, stop
        self.data = np.empty(0, np.uint8)
        self.offset = 0
        self.ended = False
        self.failure: DataError | None = None  # What ended it early, to be told after the records before.

    def need(self, size: int) -> bool:
        """Have at least `size` bytes at hand, if the file has that many left."""
        if self.stop.is_set():
            raise Stopped
        while len(self.data) < size and not self.ended:
            # Grow in steps, so that a length which lies costs little more memory than the file has bytes.
            self._extend(len(self.data) + max(WINDOW, min(size - len(self.data), 7 * len(self.data))))
        return len(self.data) >= size

    def skip(self, size: int) -> None:
        while size and self.need(1):
            step = min(size, len(self.data))
            self.data, self.offset, size = self.data[step:], self.offset + step, size - step

    def _extend(self, size: int) -> None:
        filled = len(self.data)
        if (left := self.content.size - self.offset) >= filled:
            size = min(size, left + 1)  # The byte to spare finds the end.
        try:
            data = buffers.empty(size, np.uint8)
            data[:filled], self.data = self.data, data
            while filled < size and (count := self.content.readinto(data.data[filled:])):
                filled += count
        except DataError as error:
            self.failure = error
        except MemoryError as error:
            self.failure = faults.out_of_memory(size, error)
        self.data, self.ended = self.data[:filled], filled < size


class _Scanner:
    def __init__(self, window: _Window, paths: Sequence[str], number: int, limit: int) -> None:
        self.window, self.paths, self.number, self.limit = window, paths, number, limit
        self.record = 0
        self.searched = 0  # No payload before this offset is searched again, which keeps the time linear.

    def run(self, past_damage: bool) -> Iterator[Block | DataError]:
        window = self.window
        table = np.empty((WINDOW // OVERHEAD, ADDRESS + 1), np.int64)
        while window.need(HEADER) or len(window.data):
            place = self.number, self.record, window.offset
            rows, size = _walk(window.data, table, *place, self.limit, past_damage)
            if rows:
                yield Block(self.paths, table[:rows].copy(), (window.data[:size],))
                self.record += rows
                window.skip(size)
            elif error := self._fault():
                faults.at(error, self.paths[self.number], self.record, window.offset)
                if error is window.failure or not past_damage:
                    yield error
                    return
                self._pass_damage()
                error.problem += f" That loses {window.offset - place[2]:,} bytes."
                self.record += 1
                yield error
        if window.failure:
            yield faults.at(window.failure, self.paths[self.number], self.record, window.offset)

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

    def _pass_damage(self) -> None:
        """Move to where the next record seems to start."""
        window = self.window
        length = mended_length(window.data)
        size, left = length + OVERHEAD, window.content.size - window.offset
        # Trust a length where possible: a search could take what a payload holds for records.
        if length >= 0 and not 0 <= left < size:
            if length > self.limit:
                if left >= 0 or length < _PLAUSIBLE:
                    return window.skip(size)
            elif window.offset < self.searched or self._record_follows(size):
                return window.skip(size)
            else:  # The record may have been cut, and others appended to it.
                self.searched = window.offset + size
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
def _walk(
    data: np.ndarray, table: np.ndarray, file: int, record: int, offset: int, limit: int, check: bool
) -> tuple[int, int]:
    """List the whole records that `data` starts with. Returns how many, and their size."""
    rows = size = 0
    while rows < len(table) and data.size - size >= OVERHEAD:
        at = address_of(data) + size
        length = length_at(at)
        if not 0 <= length <= min(limit, data.size - size - OVERHEAD):
            break
        if check and not payload_is_whole(at, length):
            break
        table[rows, FILE], table[rows, RECORD], table[rows, OFFSET] = file, record + rows, offset + size
        table[rows, LENGTH], table[rows, ADDRESS] = length, at
        rows += 1
        size += length + OVERHEAD
    return rows, size
