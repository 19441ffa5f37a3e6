"""`File`: all that a format sees of where its bytes lie."""

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError, UnavailableError
from feedline.storage import copies, faults, ranges
from feedline.storage.cache import Lease
from feedline.storage.compression import HEAD, compression_of
from feedline.storage.content import Stream
from feedline.storage.entry import Entry
from feedline.storage.seekable import Seekable
from feedline.storage.settings import Settings
from feedline.storage.stores import check_unchanged, store_of
from feedline.storage.threads import NEVER, Stopped
from feedline.storage.urls import beside

_AS_IT_IS = Settings()


@dataclass(frozen=True)
class File:
    """One version of one file, on a local disk or behind a URL. Threads can share it, and it can be a key.

    If the disk or the network fails, its methods raise `fl.UnavailableError`. If the file is no longer as
    it was found, they raise `fl.ChangedError`.
    """

    _entry: Entry
    _settings: Settings = field(default=_AS_IT_IS, compare=False, repr=False)
    _copy: copies.Copy | None = field(default=None, repr=False)  # What is read in its place.
    _known: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    _cancel: threading.Event = field(default=NEVER, compare=False, repr=False)
    _horizon: int | None = field(default=None, compare=False, repr=False)

    @property
    def path(self) -> str:
        """Its absolute path, or its URL less any secret, for messages."""
        return self._entry.path

    @property
    def size(self) -> int:
        """Its bytes as stored, or -1 where a server does not say."""
        return (self._copy.entry if self._copy else self._known.get("entry", self._entry)).size

    @property
    def compression(self) -> str | None:
        """Which of the format's `compressions` it is stored in, if any."""
        if self._copy or not self._settings.compressions:
            return None
        if "compression" not in self._known:
            try:
                self._known["compression"] = compression_of(self.read(0, HEAD), self._settings)
            except DataError as error:
                error.path = self.path
                raise
        return self._known["compression"]

    def read(self, start: int, size: int) -> bytes:
        """Its stored bytes from `start`, which are fewer than `size` only at its end."""
        # A server that takes no ranges would send all that comes before, each time.
        file = self.plain() if start and not self.stored.has_ranges and not self.compression else self
        return ranges.read(file.stored, self._settings.storage_options, self._cancel, int(start), int(size))

    def gather(self, starts: np.ndarray, sizes: np.ndarray | int) -> RaggedColumn:
        """Many ranges of its content at once, as a column of `uint8[?]`. It may need a local copy."""
        return ranges.gather(self.plain().stored, starts, np.asarray(sizes))

    def open(self, wanted: Iterable[tuple[int, int]] = ()) -> Seekable:
        """Its stored bytes as a seekable binary file, for libraries such as pyarrow.

        Args:
            wanted: The `(start, size)` of what will be read, to be fetched at once. The result's own
                `want(ranges)` says the same later on.
        """
        file = self if self.stored.size >= 0 and self.stored.has_ranges else self.plain()
        opened = Seekable(file.read, file.size, is_remote=file.stored.is_remote)
        opened.want(wanted)
        return opened

    def stream(self, start: int = 0) -> Stream:
        """Its content, decompressed, from the offset `start` in that: a binary file that reads forwards."""
        if start and self.stored.is_remote:
            self._known.setdefault("compression", self.compression)
        settings, known = (_AS_IT_IS, {}) if self._copy else (self._settings, self._known)
        return Stream(self.stored, settings, known, self._cancel, int(start), self._horizon)

    def sibling(self, name: str) -> "File | None":
        """The file of this name in the same folder, or None. `".idx"` stands for its own with that suffix."""
        siblings = self._known.setdefault("siblings", {})
        if name not in siblings:
            path, options = beside(self._entry.url or self.path, name), self._settings.storage_options
            entry = None
            with contextlib.suppress(faults.Forbidden):  # A signature is for one file alone.
                entry = store_of(path, options).look_up(path)
            siblings.setdefault(name, entry and File(entry, Settings(storage_options=options)))
        return siblings[name] and siblings[name].serving(self._cancel)

    def local(self) -> str:
        """The path of a plain local file with its content: its own, or that of a copy in the cache folder."""
        return self.plain().stored.path

    # The rest is for the sources, not for formats.

    @property
    def stored(self) -> Entry:
        """Where its bytes are read from."""
        return self._copy.entry if self._copy else self.original

    @property
    def original(self) -> Entry:
        """The file as it was found. One of very many on a web server is first asked for here."""
        if not self.is_found:
            url = self._entry.url
            if not (found := store_of(url, self._settings.storage_options).look_up(url)):
                raise UnavailableError("no such file: it does not exist.", path=self.path)
            self._known.setdefault("entry", found)
        return self._known.get("entry", self._entry)

    @property
    def url(self) -> str:
        """Of a remote file, with its secrets."""
        return self._entry.url

    @property
    def is_found(self) -> bool:
        return self._entry.stamp is not None or "entry" in self._known

    @property
    def is_remote(self) -> bool:
        return self._entry.is_remote

    @property
    def siblings(self) -> list[str]:
        """The names that `sibling` has been asked for."""
        return list(self._known.get("siblings", ()))

    @property
    def is_plain_local(self) -> bool:
        return not self.stored.is_remote and not self.compression

    @property
    def can_seek(self) -> bool:
        """Whether the original, copied or not, can be read from the middle."""
        return not (self._copy.compression if self._copy else self.compression)

    @property
    def is_copy(self) -> bool:
        return self._copy is not None

    def plain(self, *, salvage: bool = False, verify: bool = False, keep: bool = True) -> "File":
        """The same file, read from a plain local copy if it needs one.

        Args:
            salvage: Of a damaged stream, a copy of what comes before the damage will do.
            verify: Hold a copy that exists to its checksum.
            keep: The copy is in use for as long as this file lives, and not only as long as the result.
        """
        if self.is_plain_local:
            return self
        copy = copies.obtain(self.original, self._settings, self._cancel, salvage=salvage, verify=verify)
        if keep:
            self._known["copy"] = copy
        return replace(self, _copy=copy)

    def copied(self, *, keep: bool = True) -> "File":
        """`plain()`, or else itself: a damaged stream gets no copy, and is read as far as it can be."""
        try:
            return self.plain(keep=keep)
        except DataError as error:
            if not error.is_damage:
                raise
            return self

    def serving(self, cancel: threading.Event, horizon: int | None = None) -> "File":
        """The same file for one reader, who may `cancel`, and expects to want nothing past `horizon`."""
        return File(self.original, self._settings, self._copy, self._known, cancel, horizon)

    def check_unchanged(self) -> None:
        """Raise if a local file, or a sibling of it, has changed. A remote one is checked as it is read."""
        Lease.renew_all()
        if not self.is_remote:
            check_unchanged(self._entry)
            for sibling in filter(None, list(self._known.get("siblings", {}).values())):
                sibling.check_unchanged()

    def check_wanted(self) -> None:
        if self._cancel.is_set():
            raise Stopped

    def __reduce__(self) -> tuple[Any, ...]:
        known = {key: self._known[key] for key in ("entry", "siblings") if key in self._known}
        return File, (self._entry, self._settings, None, known)
