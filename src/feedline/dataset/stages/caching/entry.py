"""A disk cache's own folder, and the notes in it of the files that its functions read."""

import contextlib
import glob
import json
import logging
import os
import reprlib
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedline.core.errors import ArgumentError
from feedline.core.functions import stamps
from feedline.core.functions.stamps import Notes
from feedline.core.storage import replacing
from feedline.formats.recording import VERSION
from feedline.storage.cache import digest
from feedline.storage.stores import LocalStore, is_url

_log = logging.getLogger("feedline")

_MANIFEST = "manifest.json"
_HASHED_FILES, _HASHED_BYTES = 64, 32 << 20  # The first files count by their content, and the rest by time.


class Entry:
    """Which files a pipeline reads is known only by running it, so its name may have several folders."""

    def __init__(self, root: Path, name: str, variant: str = "") -> None:
        self.root, self.name, self.folder = root, name, root / f"{name}{variant}"
        self._checked: set[str] = set()  # The names of notes.
        self._change: tuple[str, str] | None = None
        self._hashed: dict[tuple[str, str], str] = {}

    @classmethod
    def find(cls, root: Path, name: str) -> "Entry":
        """A whole one whose files are as they were. Failing that, the one that all ranks will fill."""
        found = sorted(
            root.glob(f"{name}*/{_MANIFEST}"), key=lambda path: stamps.stamp(str(path)).split()[-1]
        )
        whole = (cls(root, name, path.parent.name.removeprefix(name)) for path in reversed(found))
        return next((each for each in whole if not each.change()), None) or cls(root, name).current()

    def current(self, *, alone: bool = False) -> "Entry":
        """Itself or, if a file has changed, the one that all who see the same change turn to."""
        entry, cause = self, None
        while change := entry.change():
            variant = digest([entry.folder.name, change, alone and uuid.uuid4().hex])[:8]
            entry, cause = Entry(self.root, self.name, f"-{variant}"), change[0]
        if cause and not entry.folder.exists():
            _log.warning("the cache in %r is filled anew, as %r has changed", str(self.root), cause)
        return entry

    def change(self, *, anew: bool = False) -> tuple[str, str] | None:
        """A path that is not as noted, and its stamp now. Each note is checked once, unless `anew`."""
        if self._change:
            return self._change
        for name, notes in self.notes(set() if anew else self._checked):
            now = ((path, stamps.stamp_like(found, path)) for path, found in notes.items())
            if change := next((each for each in now if each[1] != notes[each[0]]), None):
                self._change = change
                break
            self._checked.add(name)
        return self._change

    def notes(self, known: set[str]) -> Iterator[tuple[str, Notes]]:
        for path in sorted(self.folder.glob("*.reads")):
            if path.name not in known:
                try:
                    yield path.name, json.loads(zlib.decompress(path.read_bytes()))
                except (zlib.error, FileNotFoundError):
                    yield path.name, {str(path): "damaged"}

    def add(self, notes: Notes) -> None:
        """They must be on the disk before the pieces that depend on them."""
        own = os.path.join(self.root, "")
        notes = {
            p: self._lasting(p, found) for p, found in notes.items() if not os.path.abspath(p).startswith(own)
        }
        name = f"{digest(sorted(notes.items()))}.reads"
        if notes and not (name in self._checked and (self.folder / name).exists()):
            with replacing(self.folder / name) as temporary, temporary.open("wb") as file:
                file.write(zlib.compress(json.dumps(notes).encode(), 1))
                file.flush()
                os.fsync(file.fileno())
            self._checked.add(name)

    def pieces(self) -> list[Path] | None:
        """All of them in order, once it is whole."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((self.folder / _MANIFEST).read_text())
            cut, count = Path(manifest["cut"]).name, manifest["pieces"]
            # It has no checksum, but the pieces' names repeat what it says.
            if manifest["version"] == VERSION and any(
                self.folder.glob(f"{glob.escape(cut)}-*-of-{count:d}.values")
            ):
                return self.paths(cut, count)
        return None

    def paths(self, cut: str, count: int) -> list[Path]:
        """Their names say how the rows were cut, so pieces of two ways of cutting never mix."""
        return [self.folder / f"{cut}-{number}-of-{count}.values" for number in range(count)]

    def finish(self, cut: str, count: int) -> None:
        with replacing(self.folder / _MANIFEST) as temporary:
            temporary.write_text(json.dumps({"version": VERSION, "cut": cut, "pieces": count}))

    def _lasting(self, path: str, found: str) -> str:
        if len(self._hashed) < _HASHED_FILES and (path, found) not in self._hashed:
            size, spent = stamps.size_of(found), sum(stamps.size_of(each) or 0 for _, each in self._hashed)
            if size is not None and spent + size <= _HASHED_BYTES:
                content = stamps.by_content(path)
                self._hashed[path, found] = content if stamps.stamp(path) == found else found
        return self._hashed.get((path, found), found)


class Declared:
    """`depends_on`: files, folders and globs."""

    def __init__(self, given: Any, root: Path | None) -> None:
        is_one = isinstance(given, str | os.PathLike) or not hasattr(given, "__iter__")
        names = [given] if is_one else list(given)
        if not all(isinstance(name, str | os.PathLike) and not is_url(os.fspath(name)) for name in names):
            raise ArgumentError(
                f"depends_on takes local files, folders and globs, not {reprlib.repr(given)}."
            )
        self._names, self._root = sorted(os.path.abspath(os.path.expanduser(name)) for name in names), root
        for name in self._names:
            if not (os.path.exists(name) or (glob.has_magic(name) and LocalStore().glob(name))):
                raise ArgumentError(
                    f"depends_on names {name!r}, but there is nothing there.",
                    "For a file that may come later, name its folder.",
                )

    def stamps(self) -> list[tuple[str, str]]:
        found = [
            path
            for name in self._names
            for match in ([name] if os.path.exists(name) else LocalStore().glob(name))
            for path in _files(match, self._root, set())
        ]
        return [(path, stamps.stamp(path)) for path in sorted(found)]


def _files(path: str, root: Path | None, entered: set[str]) -> Iterator[str]:
    """All at `path` or below it, through links too, but for the cache itself."""
    if root and os.path.join(path, "").startswith(os.path.join(root, "")):
        return
    if (inside := LocalStore().listing(path)) is None:
        yield path
    elif (real := os.path.realpath(path)) not in entered:
        for each in inside:
            yield from _files(each, root, entered | {real})
