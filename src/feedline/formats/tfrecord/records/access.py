"""Reading records by number, and finding out why one is not as the index says."""

import os
import threading
import time
from collections.abc import Sequence

import numpy as np

from feedline.core import buffers
from feedline.core.chunk import Chunk, Places
from feedline.core.column import DenseColumn, RaggedColumn
from feedline.core.errors import DataError, UnavailableError
from feedline.formats.reading.index import Index, Joined
from feedline.formats.reading.table import MARK, ends
from feedline.formats.tfrecord.records import damage, nearby, walk
from feedline.formats.tfrecord.records.framing import OVERHEAD, is_whole
from feedline.formats.tfrecord.records.gather import FILE, GROUP, gather, locate
from feedline.formats.tfrecord.records.handles import PATH, Handles
from feedline.formats.tfrecord.records.payloads import CHECKED
from feedline.storage import faults, libc, mappings
from feedline.storage.file import File
from feedline.storage.threads import NEVER, ProcessLock, side_by_side

# An open file keeps giving its old records after it is replaced, so a few paths are looked at now and then.
_WATCH_SECONDS = 0.1
_WATCH_FILES = 8
_MOST_MENDS = 4  # For one record.
_CHECKED = np.int64(CHECKED).tobytes()  # One value stands for every row's checksum.


class RandomAccess:
    def __init__(self, index: Index, paths: Sequence[str], limit: int) -> None:
        self.index, self.files, self.paths, self.limit = index, index.files, paths, limit
        self.joined = index.joined(True)
        self.handles = self._new_handles()
        self._nonempty = int(np.count_nonzero(np.diff(self.joined.firsts)))
        self._vouched: set[int] = set()  # The files whose index and copy have been found to be right.
        self._local = [file for file in self.files if not file.stored.is_remote]
        self._watched, self._watched_at = 0, time.monotonic()
        self._lock = ProcessLock()

    def read(self, numbers: np.ndarray) -> Chunk:
        numbers = np.require(numbers, np.int64, ["C", "W"])
        self._watch()
        if self.handles.record_bytes < nearby.SMALL_RECORD and nearby.is_scattered(numbers):
            roughly, back = nearby.nearby_first(numbers, len(self.joined.entries))
            if isinstance(found := self._fetch(self.joined, self.handles, roughly), Chunk):
                return found.take(back)
        mends: list[int] = []
        while True:  # In the order given, so that the earliest damage is the one that is raised.
            joined, handles = self.joined, self.handles
            if isinstance(found := self._fetch(joined, handles, numbers), Chunk):
                return found
            row, number, record, offset = found
            try:
                with self._lock():
                    if joined is self.joined and handles is self.handles:  # Or another thread has mended it.
                        mends.append(row)
                        self._mend(number, record, offset, is_hopeless=mends.count(row) > _MOST_MENDS)
            except DataError as error:
                faults.at(error, self.paths[number], record, offset).row = row
                raise

    def _fetch(self, joined: Joined, handles: Handles, numbers: np.ndarray) -> Chunk | list[int]:
        """The records, or else the first row that is not as the index says, and its place."""
        places = np.empty((len(numbers), 3), np.int64)
        lengths, starts, marks = (np.empty(len(numbers), np.int64) for _ in range(3))
        size, row = locate(numbers, joined.firsts, joined.entries, self.limit, places, lengths, starts, marks)
        if row < 0:
            if len(handles.files) < self._nonempty:
                self._attach(handles, places[:, FILE])
            frames, spans = buffers.empty(size, np.uint8), np.empty((GROUP + 1, 2), np.int64)
            how = libc.functions(), os.getpid(), handles.maps and mappings.are_guarded()
            row = gather(*how, handles.table, places, lengths, marks, spans, frames)
        if row >= 0:
            return [row, *places[row].tolist()]
        checksums = DenseColumn(np.ndarray(len(numbers), np.int64, _CHECKED, strides=(0,)))
        columns = RaggedColumn(frames, lengths[:, None], starts), checksums
        return Chunk(dict(enumerate(columns)), Places(self.paths, places))

    def _new_handles(self) -> Handles:
        lasts = self.joined.firsts[1:][np.diff(self.joined.firsts) > 0] - 1
        if self.joined.is_plain_local:
            return Handles(len(self.files), sum(file.size for file in self.files), len(self.joined.entries))
        return Handles(len(self.files), int(ends(self.joined.entries[lasts]).sum()), len(self.joined.entries))

    def _attach(self, handles: Handles, numbers: np.ndarray) -> None:
        def attach(number: int, cancel: threading.Event) -> None:
            file = self.files[number]
            file.check_unchanged()
            local = file if self.joined.is_plain_local else file.serving(cancel).plain(salvage=True)
            with self._lock():
                if number not in handles.files:
                    handles.attach(number, local.stored)

        missing = np.unique(numbers[handles.table[numbers, PATH] == 0]).tolist()
        if self.joined.is_plain_local or len(missing) < 2:
            for number in missing:
                attach(number, NEVER)
        else:
            list(side_by_side(attach, missing))

    def _watch(self) -> None:
        if (now := time.monotonic()) - self._watched_at > _WATCH_SECONDS:
            self._watched_at = now
            for _ in range(min(_WATCH_FILES, len(self._local))):
                self._watched += 1
                self._local[self._watched % len(self._local)].check_unchanged()

    def _mend(self, number: int, record: int, offset: int, *, is_hopeless: bool) -> None:
        """Renew the index, the copy or the mapping, if one of them is at fault. Otherwise raise what is."""
        file = self.files[number]
        file.check_unchanged()
        if is_hopeless:
            raise UnavailableError(
                "cannot read the file: reading this record keeps failing.", "Check the disk."
            )
        local = file.plain(salvage=True, verify=number not in self._vouched)
        if self._holds(local, offset, self.joined.of_file(number)[record : record + 1]):
            self.handles = self._new_handles()  # A page that could not be read stays zeros in its mapping.
        elif number in self._vouched:
            raise damage.bad_payload()
        elif not self._vouched and not self.joined.stored.is_intact():
            self.index.forget()
            self.joined = self.index.joined(True, copy=True)
        else:
            self._vouch(number, local)
            raise damage.bad_payload()

    def _holds(self, local: File, offset: int, entry: np.ndarray) -> bool:
        """Whether a plain read gives the record whole. Unlike the kernel, it can tell why a read fails."""
        size = int(ends(entry)[0]) - offset
        if not OVERHEAD <= size <= self.limit + OVERHEAD:
            return False
        frame = local.read(offset, size)
        mark = int.from_bytes(frame[-4:], "little") & MARK
        return len(frame) == size and mark == entry[0] & MARK and is_whole(np.frombuffer(frame, np.uint8))

    def _vouch(self, number: int, local: File) -> None:
        """A copy has a checksum. A file may have been written over, and been given its old time again."""
        known = self.joined.of_file(number)
        if not local.is_copy and not np.array_equal(walk.table_of(local, self.limit, True).entries, known):
            self.index.forget(number)
            raise faults.changed(local.path, "it holds other records")
        self._vouched.add(number)
