"""`RecordFiles`: a set of TFRecord files, read in order or by record number."""

import functools
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, DataError
from feedline.formats.tfrecord.records import index
from feedline.formats.tfrecord.records.access import ProcessLock, RandomAccess
from feedline.formats.tfrecord.records.block import Block
from feedline.formats.tfrecord.records.content import Settings, is_plain_local
from feedline.formats.tfrecord.records.copies import plain_local
from feedline.formats.tfrecord.records.framing import LONGEST
from feedline.formats.tfrecord.records.scan import scan
from feedline.formats.tfrecord.records.stream import OnDamage, stream
from feedline.storage import faults
from feedline.storage.paths import resolve
from feedline.storage.stores import check_unchanged

MAX_RECORD_BYTES = 1 << 30
MAX_DECOMPRESSED_BYTES = 64 << 30


class RecordFiles:
    """The records of some files, numbered from 0 across them. Constructing it opens none of them.

    It is safe to share between threads, to pickle, and to use after a fork.

    Args:
        files: A path, folder, glob, `name@16` or URL, or a list of them.
        compression: `"auto"` finds it from each file's content. `"gzip"`, `"zlib"` and None insist.
        max_record_bytes: The longest payload to accept.
        max_decompressed_bytes: The most that one compressed file may hold.
        local_copy: Whether `stream` too reads remote files through a copy in the cache folder.
        storage_options: Passed to fsspec, for remote files.

    Attributes:
        paths: Each file's absolute path or URL.
        sizes: Their sizes as stored, or -1 where a server does not say.
        stamps: For each, a value that changes when the file does.
    """

    def __init__(
        self,
        files: Any,
        *,
        compression: str | None = "auto",
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
        local_copy: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(compression, str):  # TensorFlow spells them "GZIP", "ZLIB" and "".
            compression = None if compression.lower() in ("", "none") else compression.lower()
        if not isinstance(storage_options, Mapping | None):
            raise ArgumentError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")
        self._settings = Settings(
            arguments.choice("compression", compression, ("auto", "gzip", "zlib", None)),
            min(arguments.integer("max_record_bytes", max_record_bytes), LONGEST - 1),
            arguments.integer("max_decompressed_bytes", max_decompressed_bytes),
            arguments.flag("local_copy", local_copy),
            dict(storage_options or {}),
        )
        self.__setstate__((resolve(files, self._settings.storage_options), self._settings))

    def __getstate__(self) -> tuple[Any, Settings]:
        return self._files, self._settings

    def __setstate__(self, state: tuple[Any, Settings]) -> None:
        self._files, self._settings = state
        self.paths: tuple[str, ...] = tuple(file.path for file in self._files)
        self.sizes: tuple[int, ...] = tuple(file.size for file in self._files)
        self.stamps: tuple[int | str, ...] = tuple(file.stamp for file in self._files)
        self._opened: RandomAccess | None = None
        self._plain: bool | None = None
        self._lock = ProcessLock()

    @property
    def storage_options(self) -> dict[str, Any]:
        return self._settings.storage_options

    @property
    def is_plain_local(self) -> bool:
        """Whether random access needs no copy."""
        if self._plain is None:
            if any(file.is_remote for file in self._files):
                self._plain = False
            elif known := index.cached(self._files, self._settings):
                self._plain = known.is_plain_local
            else:
                self._plain = all(is_plain_local(file, self._settings) for file in self._files)
        return self._plain

    def count(self) -> int:
        """How many records there are. This builds the index, and any local copies, unless they are cached."""
        return len(self._access.index.entries)

    def counts(self) -> np.ndarray:
        """How many records each file has."""
        return np.diff(self._access.index.firsts)

    def read(self, numbers: np.ndarray) -> Chunk:
        """The verified payloads of these records, as column 0."""
        return self._access.read(numbers)

    def check_unchanged(self) -> None:
        """Raise if a local file has changed. `read` never mixes two versions, but may be slow to notice."""
        for file in self._files:
            if not file.is_remote:
                check_unchanged(file, {})

    def stream(
        self, *, order: Sequence[int] | None = None, interleave: int = 1, on_damage: OnDamage | None = None
    ) -> Generator[Block, None, None]:
        """The records from first to last, with no index and in bounded memory. Close it to stop its threads.

        Args:
            order: The numbers of the files to read. By default, all in turn.
            interleave: Take one record from each of this many files in turn.
            on_damage: Is told of each damaged record, on the thread that iterates, and the record is
                left out. Without it, the first damage is raised after the records before it.
        """
        numbers = range(len(self._files)) if order is None else [int(number) for number in order]
        interleave = min(arguments.integer("interleave", interleave, 1), max(len(numbers), 1))
        return stream(functools.partial(self._scan, on_damage is not None), numbers, interleave, on_damage)

    def _scan(self, past_damage: bool, number: int, stop: threading.Event) -> Iterator[Block | DataError]:
        file, settings = self._files[number], self._settings
        if settings.local_copy and file.is_remote:
            try:
                file, settings = plain_local(file, settings, stop), replace(settings, compression=None)
            except DataError as error:  # A damaged file gets no copy, and is read as far as it can be.
                if not faults.is_damage(error):
                    raise
        yield from scan(file, settings, stop, self.paths, number, past_damage=past_damage)

    @property
    def _access(self) -> RandomAccess:
        if self._opened is None:
            with self._lock():
                self._opened = self._opened or RandomAccess(self._files, self.paths, self._settings)
        return self._opened
