"""Reading records by number, and finding out why one is not as the index says."""

import os
import threading
import time
from collections.abc import Sequence

import numpy as np

from feedline.core import buffers
from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.formats.tfrecord.records import damage, index
from feedline.formats.tfrecord.records.block import FILE, Request
from feedline.formats.tfrecord.records.content import Settings
from feedline.formats.tfrecord.records.copies import plain_local
from feedline.formats.tfrecord.records.gather import GROUP, gather, locate
from feedline.formats.tfrecord.records.handles import PATH, Handles
from feedline.storage import faults, libc, mappings
from feedline.storage.stores import File, check_unchanged

# An open file keeps giving its old records after it is replaced, so a few paths are looked at now and then.
_WATCH_SECONDS = 0.1
_WATCH_FILES = 8
_NEVER = threading.Event()


class RandomAccess:
    def __init__(self, files: Sequence[File], paths: Sequence[str], settings: Settings) -> None:
        self.files, self.paths, self.settings = files, paths, settings
        self.index = index.load_or_build(files, settings)
        self.handles = self._new_handles()
        self._nonempty = int(np.count_nonzero(np.diff(self.index.firsts)))
        self._renewed: set[int] = set()
        self._local = [file for file in files if not file.is_remote]
        self._watched, self._watched_at = 0, time.monotonic()
        self._lock = ProcessLock()

    def read(self, numbers: np.ndarray) -> Chunk:
        numbers = np.require(numbers, np.int64, ["C", "W"])
        self._watch()
        while True:
            found, handles = self.index, self.handles
            request, marks = Request(len(numbers)), np.empty(len(numbers), np.int64)
            places, lengths, limit = request.places, request.lengths, self.settings.max_record_bytes
            size, row = locate(
                numbers, found.firsts, found.entries, limit, places, lengths, request.starts, marks
            )
            if row < 0:
                if len(handles.files) < self._nonempty:
                    self._attach(handles, places[:, FILE])
                frames, spans = buffers.empty(size, np.uint8), np.empty((GROUP + 1, 2), np.int64)
                how = libc.functions(), os.getpid(), handles.maps and mappings.are_guarded()
                row = gather(*how, handles.table, places, lengths, marks, spans, frames)
                if row < 0:
                    return request.chunk(self.paths, frames)
            with self._lock():
                if found is self.index and handles is self.handles:  # Or another thread has mended it.
                    self._mend(*places[row].tolist())

    def _new_handles(self) -> Handles:
        sizes = (max(file.size, 0) for file in self.files)
        if not self.index.is_plain_local:
            lasts = self.index.firsts[1:][np.diff(self.index.firsts) > 0] - 1
            sizes = (entry >> index.MARK_BITS for entry in self.index.entries[lasts].tolist())
        return Handles(len(self.files), sum(sizes), len(self.index.entries))

    def _attach(self, handles: Handles, numbers: np.ndarray) -> None:
        for number in np.unique(numbers[handles.table[numbers, PATH] == 0]).tolist():
            file = self.files[number]
            if not file.is_remote:
                check_unchanged(file, {})
            local = file if self.index.is_plain_local else plain_local(file, self.settings, _NEVER)
            with self._lock():
                if number not in handles.files:
                    handles.attach(number, local)

    def _watch(self) -> None:
        if (now := time.monotonic()) - self._watched_at > _WATCH_SECONDS:
            self._watched_at = now
            for _ in range(min(_WATCH_FILES, len(self._local))):
                self._watched += 1
                check_unchanged(self._local[self._watched % len(self._local)], {})

    def _mend(self, number: int, record: int, offset: int) -> None:
        """Rebuild the index or the copy, if one of them is at fault. Otherwise raise what is."""
        file = self.files[number]
        try:
            check_unchanged(file, self.settings.storage_options)
        except DataError as error:
            raise faults.at(error, file.path, record, offset) from error.__cause__
        if not self.index.is_intact():
            self.index = index.load_or_build(self.files, self.settings, distrust=True)
            return
        local = plain_local(file, self.settings, _NEVER, renew=number not in self._renewed)
        if number not in self._renewed:  # Try once more, on a new copy and a new mapping.
            self._renewed.add(number)
            self.handles = self._new_handles()
            return
        entries, known = index.walk(local, file.path, self.settings, _NEVER), self.index.of_file(number)
        if np.array_equal(entries, known):
            raise faults.at(damage.bad_payload(), file.path, record, offset)
        index.forget(self.files)
        raise faults.at(faults.changed(file.path, "it holds other records"), file.path, record, offset)


class ProcessLock:
    """Called, it gives this process's lock. A forked child must not wait on one that its parent held."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
