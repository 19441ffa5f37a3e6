"""The tables of a set of files: each made once, kept where it cost a scan, and joined for the whole set."""

import contextlib
import itertools
import os
import random
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core.errors import ArgumentError, DataError
from feedline.core.progress import waiting
from feedline.core.storage import remove_abandoned
from feedline.formats.format import part_of
from feedline.formats.reading.reader import Reader
from feedline.formats.reading.table import NO_ENTRIES, Damage, Table, refuse_hidden
from feedline.storage import indexes
from feedline.storage.cache import crc32, digest, locked
from feedline.storage.file import File
from feedline.storage.settings import Settings
from feedline.storage.threads import NEVER, ProcessLock, side_by_side
from feedline.storage.versions import originals

_WORTH_SHARING = 1 << 20  # A smaller local file is scanned in less time than an index of its own takes.
_EARLIER = 4  # How many joined indexes of a folder are searched for what they know of its small files.
_ALIKE = 14  # Characters of their names that are the same.
_RUN = 64  # Small files that a thread takes at a time.


@dataclass
class Joined:
    """All the files' tables, less their blocks. Records are numbered from 0 across the files."""

    firsts: np.ndarray  # int64[files + 1]: the number of each file's first record, then the total.
    heads: list[int]
    damage: dict[int, list[Damage]]  # By file.
    is_plain_local: bool
    stored: indexes.Stored

    @classmethod
    def of(cls, stored: indexes.Stored) -> "Joined":
        counts, heads, damage, plain, _ = zip(*stored.facts, strict=True)
        known = {number: [Damage(*d) for d in each] for number, each in enumerate(damage) if each}
        return cls(np.cumsum([0, *counts]), list(heads), known, all(plain), stored._replace(facts=None))

    @property
    def entries(self) -> np.ndarray:
        return self.stored.entries

    def of_file(self, number: int) -> np.ndarray:
        return self.entries[self.firsts[number] : self.firsts[number + 1]]


class Index:
    """Threads and forked processes can share it. Unless `tolerant`, damage that hides a count is raised."""

    def __init__(self, reader: Reader, files: Sequence[File], settings: Settings) -> None:
        self.reader, self.files, self.settings = reader, files, settings
        self._tables: dict[int, Table] = {}  # Without their entries.
        self._unsaved: dict[int, Table] = {}  # Whole, as they are costly and the cache folder lacks them.
        self._joined: Joined | None = None
        self._lock = ProcessLock()
        self._making: dict[int, ProcessLock] = {}  # By file, so that two threads do not both fetch a footer.

    def table(self, number: int, tolerant: bool, cancel: threading.Event = NEVER) -> Table:
        """One file's table, which may lack its entries."""
        if not (table := self.known(number)):
            with self._making.setdefault(number, ProcessLock())():
                table = self._tables.get(number) or self._whole_table(number, tolerant, False, cancel)
                table = self._tables.setdefault(number, replace(table, entries=NO_ENTRIES))
        if not tolerant:
            refuse_hidden(table.damage, self.files[number].path)
        return table

    def known(self, number: int) -> Table | None:
        """The table, if it can be had without reading the file."""
        if number not in self._tables and (table := self._load(number, entries=False)):
            self._tables.setdefault(number, table)
        return self._tables.get(number) or self._unsaved.get(number)

    def joined(self, tolerant: bool, *, copy: bool = False) -> Joined:
        """With `copy`, files that have to be scanned and will need a local copy are scanned through it."""
        if not (joined := self._joined):
            with self._lock():
                joined = self._joined = self.cached() or self._join(tolerant, copy)
        for number, damage in () if tolerant else joined.damage.items():
            refuse_hidden(damage, self.files[number].path)
        return joined

    def cached(self) -> Joined | None:
        """The joined table, if it can be had without reading the files."""
        if not self._joined and (path := self._joined_path):
            stored = indexes.load(path, self._joined_key)
            self._joined = stored and Joined.of(stored)
        return self._joined

    def forget(self, number: int | None = None) -> None:
        """Drop the joined table, which has proved wrong, and with `number` that file's own too."""
        with self._lock():
            self._joined = None
            for path in self._joined_paths():
                indexes.forget(path)
            if number is not None:
                self._tables.pop(number, None)
                self._unsaved.pop(number, None)
                indexes.forget(self._path(number))

    def _join(self, tolerant: bool, copy: bool) -> Joined:
        facts: list[Any] = []

        def parts() -> Iterator[np.ndarray]:
            facts.clear()
            with contextlib.closing(self._parts(tolerant, copy)) as each:
                for fact, entries in each:
                    facts.append(fact)
                    yield entries

        if path := self._joined_path:
            self._share_scanning(tolerant, copy)
            with locked(path):
                remove_abandoned(path)
                if not self.cached():
                    indexes.save(path, self._joined_key, parts(), lambda: facts)
            if joined := self.cached():
                return joined
        entries = np.concatenate(list(parts()))  # On a full disk, it is kept in memory.
        entries.flags.writeable = False
        return Joined.of(indexes.Stored(facts, entries, crc32(entries.data)))

    def _parts(self, tolerant: bool, copy: bool) -> Generator[tuple[list[Any], np.ndarray], None, None]:
        """What the joined index holds of each file in turn."""
        earlier = {} if all(map(_is_costly, self.files)) else self._earlier_parts()

        def part(number: int, cancel: threading.Event) -> tuple[list[Any], np.ndarray]:
            if (found := earlier.get(key := self._key(number))) and not found[0][2]:
                return found
            table = self._whole_table(number, tolerant, copy, cancel)
            return [table.rows, table.head, table.damage, table.is_plain_local, key], table.entries

        runs: list[list[int]] = [[]]
        for number, file in enumerate(self.files):
            runs[-1].append(number)
            if _is_costly(file) or len(runs[-1]) == _RUN:
                runs.append([])
        made = side_by_side(lambda run, cancel: [part(n, cancel) for n in run], runs)
        with contextlib.closing(made):
            yield from itertools.chain.from_iterable(made)

    def _earlier_parts(self) -> dict[str, tuple[list[Any], np.ndarray]]:
        """By each file's key, so that one new small file costs one scan too."""
        parts = {}
        for path in self._joined_paths()[:_EARLIER]:
            if stored := indexes.load(path, None, distrust=True):
                ends = itertools.accumulate(fact[0] for fact in stored.facts)
                for fact, end in zip(stored.facts, ends, strict=True):
                    parts[fact[-1]] = fact, stored.entries[end - fact[0] : end]
        return parts

    def _share_scanning(self, tolerant: bool, copy: bool) -> None:
        """Scan the files that nobody has yet, in an order of this process's own, so that few collide."""

        def scan(number: int, cancel: threading.Event) -> None:
            if not self._load(number, entries=False):
                self._whole_table(number, tolerant, copy, cancel)

        numbers = [number for number, file in enumerate(self.files) if _is_costly(file)]
        try:
            with waiting(what := "copying and indexing files" if copy else "indexing files") as say:
                order = random.SystemRandom().sample(numbers, len(numbers))
                for done, _ in enumerate(side_by_side(scan, order), 1):
                    say(f"{what}: {done:,} of {len(numbers):,}")
        except DataError as error:  # The join goes in order, and so meets the earliest damage.
            if not error.is_damage:
                raise

    def _whole_table(self, number: int, tolerant: bool, copy: bool, cancel: threading.Event) -> Table:
        file, path = self.files[number], self._path(number)
        table = self._unsaved.get(number) or self._load(number)
        if not table and path:
            with locked(path, cancel):
                table = self._load(number) or self._make(number, tolerant, copy, cancel)
        table = table or self._make(number, tolerant, copy, cancel)
        if not tolerant:
            refuse_hidden(table.damage, file.path)
        return table

    def _make(self, number: int, tolerant: bool, copy: bool, cancel: threading.Event) -> Table:
        file = self.files[number].serving(cancel)
        if not self.reader.has_table and (copy or (self.settings.local_copy and file.stored.is_remote)):
            file = file.copied(keep=copy)
        table = self.reader.table(file, tolerant)
        if not tolerant:  # The scan stopped there, so its table is not kept.
            refuse_hidden(table.damage, file.path)
        path = self._path(number)
        is_saved = path and indexes.save(path, self._key(number), [table.entries], table.facts)
        if not is_saved and (_is_costly(self.files[number]) or not len(table.entries)):
            self._unsaved[number] = table
        return table

    def _load(self, number: int, *, entries: bool = True) -> Table | None:
        path = self._path(number)
        stored = path and indexes.load(path, self._key(number), entries=entries, distrust=True)
        return Table.from_facts(stored.facts, stored.entries) if stored else None

    def _path(self, number: int) -> Path | None:
        """Named by the path alone, so that a new index replaces a stale one."""
        file = self.files[number]
        if not self._folder or not _is_costly(file) or file.original.stamp == "":
            return None
        return self._folder / f"{digest((file.original.name, self._how))}.index"

    def _key(self, number: int) -> str:
        return digest(self.files[number].original.version)

    @cached_property
    def _joined_path(self) -> Path | None:
        """Those of the sets in one folder start alike."""
        if not self._folder or any(entry.stamp == "" for entry in originals(self.files)):
            return None
        names = [file.original.name for file in self.files]
        folder = digest((os.path.dirname(names[0]), self._how))
        return self._folder / f"{folder[:_ALIKE]}{digest((names, self._how))[_ALIKE:]}.index"

    def _joined_paths(self) -> list[Path]:
        """Those that have been stored for this folder, the latest first."""
        times, own = {}, self._joined_path
        for path in own.parent.glob(f"{own.name[:_ALIKE]}*.index") if own else ():
            with contextlib.suppress(OSError):
                times[path] = path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    @cached_property
    def _joined_key(self) -> str:
        return digest([file.original.version for file in self.files])

    @cached_property
    def _folder(self) -> Path | None:
        return indexes.folder() if self._how else None

    @cached_property
    def _how(self) -> tuple[Any, ...] | None:
        """All else that a table depends on, or None if tables are not to be stored."""
        if not self.reader.has_table:
            with contextlib.suppress(ArgumentError):  # The format holds something that has no digest.
                key = part_of(self.reader.format, "scan_key")()
                return key, self.settings.compression, self.settings.max_decompressed_bytes
        return None


def _is_costly(file: File) -> bool:
    return file.is_remote or file.size >= _WORTH_SHARING
