"""`Source`: some files of one format, read in order or by record number."""

import copy
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, DataError
from feedline.formats.format import Block, offers, part_of
from feedline.formats.reading.holding import Budget, Held
from feedline.formats.reading.index import Index
from feedline.formats.reading.pieces import FileReader, Pieces, between
from feedline.formats.reading.reader import Gathering, Reader
from feedline.formats.reading.taking import Rows, Take, refusing_damage
from feedline.storage import eviction, faults, urls
from feedline.storage.file import File
from feedline.storage.paths import resolve
from feedline.storage.settings import NO_LIMIT, Settings
from feedline.storage.threads import NEVER
from feedline.storage.versions import contents, originals


class Source:
    """The records of some files. It is safe to share between threads, to pickle, and to use after a fork.

    Leaves are numbers in `tree.leaves(spec)`. Where a method is `tolerant`, a stretch of damage that hides
    how many records it had counts as one, the same for all methods. Otherwise that damage is raised.

    Args:
        files: A path, folder, glob, `name@16`, `name-{00..15}` or URL, or a list of them.
        format: An `fl.Format`.
        features: Which of its columns to give, by name or with their specs. None gives all.
        compression: `"auto"` finds it from each file's content. One of the format's, or None, insists.
        max_decompressed_bytes: The most that one compressed file may hold.
        local_copy: Whether `pieces` too reads remote files through a copy in the cache folder.
        storage_options: Passed to fsspec, for remote files.

    Attributes:
        paths: Each file's absolute path, or its URL less any secret.
        has_table: Whether `blocks` comes from metadata, with no scan.
    """

    def __init__(
        self,
        files: Any,
        format: Any,
        features: Any = None,
        *,
        compression: str | None = "auto",
        max_decompressed_bytes: int = NO_LIMIT,
        local_copy: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(format, type):
            raise ArgumentError("format must be an object, not its class.", f"Write {format.__name__}().")
        if isinstance(compression, str):  # TensorFlow spells them "GZIP", "ZLIB" and "".
            compression = None if compression.lower() in ("", "none") else compression.lower()
        if not isinstance(storage_options, Mapping | None):
            raise ArgumentError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")
        compressions = tuple(part_of(format, "compressions"))
        settings = Settings(
            compressions,
            format.is_plain if offers(format, "is_plain") else None,
            arguments.choice("compression", compression, ("auto", *compressions, None)),
            arguments.integer("max_decompressed_bytes", max_decompressed_bytes),
            arguments.flag("local_copy", local_copy),
            dict(storage_options or {}),
        )
        is_data = part_of(format, "is_data") if hasattr(format, "suffixes") else lambda _: False
        found = [File(entry, settings) for entry in resolve(files, settings.storage_options, is_data)]
        self.__setstate__((Reader(format, found, features), found, settings))

    def __getstate__(self) -> tuple[Reader, list[File], Settings]:
        return self._reader, self._files, self._settings

    def __setstate__(self, state: tuple[Reader, list[File], Settings]) -> None:
        reader, self._files, self._settings = state
        self.paths = tuple(file.path for file in self._files)
        self.is_remote = any(file.is_remote for file in self._files)
        self._index = Index(reader, self._files, self._settings)
        self._use(reader)

    def _use(self, reader: Reader) -> None:
        self._reader, self.format, self.has_table = reader, reader.format, reader.has_table
        self.spec, self.class_names = reader.spec, reader.class_names
        self._kept: dict[Any, Any] = {}

    def with_format(self, format: Any) -> "Source":
        """The same files and index, for a format that cuts them alike and only decodes them differently."""
        other = copy.copy(self)
        other._index = self._index
        other._use(Reader(format, self._files))
        return other

    @property
    def refusals(self) -> dict[int, DataError]:
        """Why some leaves cannot be read."""
        return {number: leaf.refusal for number, leaf in enumerate(self._reader.leaves) if leaf.refusal}

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The files' sizes as stored, or -1 where a server does not say."""
        return tuple(entry.size for entry in originals(self._files))

    @cached_property
    def storage_options(self) -> dict[str, Any]:
        """Those that reach what lies beside `paths`."""
        options, given = self._settings.storage_options, [file.url or file.path for file in self._files]
        return urls.split_login(given[0], options)[1] if len(set(map(urls.root, given))) == 1 else options

    def check_unchanged(self) -> None:
        """Raise if a local file has changed. Reading never mixes two versions, but may be slow to notice."""
        for file in self._files:
            file.check_unchanged()

    def content(self) -> Any:
        """All that the records depend on, for `core.digest`."""
        self.check_unchanged()
        if self.has_table:  # By then the format has said which siblings it reads.
            self._index.table(0, True)
        return self._once("content", lambda: contents(self._files)), self.format, self._reader.leaves

    @property
    def is_cheap(self) -> bool:
        """Whether `taker` needs no copy, and decodes no whole blocks."""
        return self._once("is_cheap", self._is_cheap)

    def blocks(self, number: int, tolerant: bool = False) -> list[Block]:
        """The blocks of one file, with places for `pieces`. It is scanned once if it must be."""
        return [
            replace(block, place=[block.first] if self.has_table else [block.first, block.first, block.place])
            for block in self._index.table(number, tolerant).blocks
        ]

    def counts(self, tolerant: bool = False, exact: bool = False, *, copy: bool = False) -> np.ndarray:
        """How many records each file has, damaged ones included.

        Args:
            tolerant: See above.
            exact: Raise for damage that hides a count, even if `tolerant`.
            copy: `taker` will follow, so scan files through the copies that it needs, and fetch them once.
        """
        return np.diff(self._index.joined(tolerant and not exact, copy=copy and self._takes).firsts)

    def prepare(self, tolerant: bool) -> None:
        """Say that all records will be taken, in any order. It raises if their copies cannot fit."""
        if self._takes and not self.is_cheap:
            self._once("room", self._check_room)
            self.counts(tolerant, copy=True)

    def taker(
        self,
        leaves: Collection[int],
        tolerant: bool = False,
        budget: Budget | None = None,
        *,
        whole: bool = False,
    ) -> Take:
        """A function from records' numbers across the files to their raw chunk. An error has its `row`.

        With `whole`, all will be asked for, so where no row is cheap they are decoded now.
        """
        if whole:
            self.prepare(tolerant)
        joined = self._index.joined(tolerant, copy=self._takes)
        if isinstance(self.format, Gathering):
            take = self._once("rows", lambda: self.format.gatherer(self._index, self.paths))
        elif self._takes:
            take = self._once("rows", lambda: Rows(self._reader, self._index, self.paths)).taker(
                leaves, joined
            )
        else:
            stored, budget = self._reader.stored(leaves), budget or Budget()
            held = self._once(frozenset(leaves), lambda: Held(self, leaves, stored, joined.firsts))
            take = partial(held.take, budget=budget)
            if whole:
                held.hold(budget)
        return refusing_damage(take, joined, self.paths, tolerant)

    def pieces(
        self,
        number: int,
        leaves: Collection[int],
        *,
        start: Any = None,
        stop: int | None = None,
        tolerant: bool = False,
        cancel: threading.Event = NEVER,
    ) -> Pieces:
        """The records of one file in order, with no index and in bounded memory.

        Args:
            number: The file's.
            leaves: Those that will be decoded.
            start: The place of a block or a piece, or None for the beginning.
            stop: The number in the file of the first record not to give.
            tolerant: Whether damaged records come as pieces, or the first is raised after those before it.
            cancel: Once it is set, `storage.threads.Stopped` is raised soon.
        """
        place: list[Any] = start or [0, 0, None]
        table = self._index.known(number) if stop and not self.has_table else None
        file = self._files[number].serving(cancel, table.horizon(stop) if table and stop else None)
        if self._settings.local_copy and file.stored.is_remote:
            file = file.copied(keep=False)
        reader = FileReader(self._reader, file, self.paths, number, leaves, tolerant)
        if self.has_table:
            pieces = reader.listed(self._index.table(number, tolerant, cancel), place[0])
        else:
            pieces = reader.scanned(place[1], place[2])
        for piece in between(pieces, place[0], stop, tolerant):
            file.check_wanted()
            yield piece

    def decoder(self, leaves: Collection[int]) -> Callable[[Chunk], Chunk]:
        """A function from raw chunks of `pieces` or `taker`, with at least these leaves, to those leaves.

        For bad rows it raises a `DataError` with its `row`, or `Partial`.
        """
        return self._reader.decoder(leaves)

    @property
    def _takes(self) -> bool:
        return isinstance(self.format, Gathering) or any(offers(self.format, m) for m in ("take", "take_at"))

    def _is_cheap(self) -> bool:
        if not self._takes or self.is_remote:
            return False
        if not self.has_table and (joined := self._index.cached()):
            return joined.is_plain_local
        try:
            return all(file.is_plain_local for file in self._files)
        except DataError as error:  # Reading will meet damage in its turn.
            if not error.is_damage:
                raise
            return False

    def _check_room(self) -> None:
        """A copy is at least as large as its file. Copies in use may exceed the limit, but not the disk."""
        most = eviction.capacity(limited=False)
        sizes = zip(self._files, self.sizes, strict=True) if sum(self.sizes) > most else ()
        if (size := sum(size for file, size in sizes if file.is_remote or file.compression)) > most:
            raise faults.no_room("the files", size, most)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        return self._kept[key] if key in self._kept else self._kept.setdefault(key, make())
