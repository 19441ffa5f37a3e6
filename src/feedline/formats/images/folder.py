"""A folder with one subfolder of image files for each class: listing it, and reading the files."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn
from feedline.core.errors import ArgumentError, DataError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.text import counted, did_you_mean, listing
from feedline.core.values import strings_column
from feedline.storage import faults, libc
from feedline.storage.libc import CLOSE, OPEN, PREAD
from feedline.storage.machine import call

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
MAX_FILE_BYTES = 1 << 30
_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing", "dev", "eval", "holdout"}
_SPLIT = re.compile(rf"(?<![a-z])({'|'.join(sorted(_SPLITS))})(?:set)?(?![a-z])\d*")  # As in `seg_val2017`.
_LAYOUT = "Put each class's images in a subfolder of their own: FOLDER/cat/1.jpg, FOLDER/dog/1.jpg"
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC

_log = logging.getLogger("feedline")


class ImageFolder:
    """The images as they were when it was listed, by class and then by name.

    Attributes:
        paths: Each file's absolute path.
        sizes: Its bytes.
        labels: Its class, as an index into `class_names`.
    """

    def __init__(self, folder: str | os.PathLike[str], classes: Sequence[str] | None = None) -> None:
        self.root = os.path.abspath(os.path.expanduser(folder))
        if not os.path.isdir(self.root):
            advice = "It must be on this machine." if "://" in os.fspath(folder) else _LAYOUT
            raise DataError("there is no such folder.", advice, path=os.fspath(folder))
        entries = _entries(self.root)
        # A broken link may be a class: leaving it out would renumber the others, so listing it fails.
        subfolders = [entry for entry in entries if entry.is_dir() or not os.path.exists(entry)]
        self.class_names = [entry.name for entry in subfolders]
        self.paths: list[str] = []
        ignored = [entry.path for entry in entries if _is_image(entry) and not entry.is_dir()]
        sizes, labels = [], []
        for label, each in enumerate(subfolders):
            for file in _files(each.path, {os.path.realpath(self.root)}):
                if not _is_image(file):
                    ignored.append(file.path)
                    continue
                self.paths.append(file.path)
                sizes.append(_size(file))
                labels.append(label)
        self.sizes, self.labels = np.array(sizes, np.int64), np.array(labels, np.int64)
        self._check_layout(ignored)
        if classes is None:
            self._check_splits()
        else:
            self._relabel(classes)
        self._names = strings_column([os.fsencode(path) + b"\0" for path in self.paths])

    def read(self, numbers: np.ndarray) -> RaggedColumn:
        """Those files' bytes."""
        sizes = self.sizes[numbers]
        files = RaggedColumn.of(buffers.empty(sizes.sum() + 1, np.uint8), sizes)
        names = self._names.values.ctypes.data + self._names.starts[numbers]
        if (row := _read_files(libc.functions(), names, sizes, files.values)) >= 0:
            path = self.paths[numbers[row]]
            with faults.reading(path):
                size = len(Path(path).read_bytes())
            raise faults.changed(path, f"it had {sizes[row]:,} bytes, and has {size:,}")
        return files

    def stamps(self) -> list[int]:
        """When each file was last written, as of now."""
        stamps = []
        for path in self.paths:
            with faults.reading(path):
                stamps.append(os.stat(path).st_mtime_ns)
        return stamps

    def _check_layout(self, ignored: list[str]) -> None:
        examples = listing((os.path.relpath(path, self.root) for path in ignored), 3)
        if not self.paths:
            found = f" It has {examples}." if ignored else ""
            problem = f"no subfolder has a file that ends in {', '.join(SUFFIXES)}.{found}"
            raise DataError(problem, _LAYOUT, path=self.root)
        nested = (path.count(os.sep) > self.root.count(os.sep) + 2 for path in self.paths)
        if {name.lower() for name in self.class_names} <= _SPLITS and any(nested):
            raise DataError(
                f"its subfolders, {listing(self.class_names)}, are splits rather than classes.",
                f"Read one of them: {os.path.join(self.root, self.class_names[0])!r}",
                path=self.root,
            )
        if ignored:
            count = counted(len(ignored), "file")
            _log.warning(
                "%r: left out %s, outside any class or of no image type: %s", self.root, count, examples
            )
        if empty := [
            self.class_names[label] for label in np.setdiff1d(range(len(self.class_names)), self.labels)
        ]:
            _log.warning("%r: these classes have a label but no images: %s", self.root, listing(empty))

    def _check_splits(self) -> None:
        """Splits that share no class, as in few-shot learning, have no labels to agree on."""
        own = set(self.class_names)
        splits = {name: found for name, found in _other_splits(self.root) if found & own}
        for name, found in splits.items():
            if lacking := sorted(found - own):
                every = sorted(own.union(*splits.values()))
                shown = repr(every) if len(every) <= 12 else "names"
                raise DataError(
                    f"it lacks {listing(lacking)}, which {name!r} beside it has: their labels would differ.",
                    f"Give each split all the classes: fl.read_image_folder(folder, classes={shown})\n"
                    "Or add an empty subfolder for each class that it lacks.",
                    path=self.root,
                )

    def _relabel(self, classes: Sequence[str]) -> None:
        is_ordered = np.iterable(classes) and not isinstance(classes, str | set | frozenset | dict)
        names = list(classes) if is_ordered else []
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            advice = "Write classes=['cat', 'dog'], or classes=train.class_names."
            raise ArgumentError(f"classes must be a list of distinct names, not {classes!r:.200}.", advice)
        numbers = {str(name): label for label, name in enumerate(names)}
        held = [self.class_names[label] for label in np.unique(self.labels)]
        if unknown := [name for name in held if name not in numbers]:
            raise DataError(
                f"it has images of {listing(unknown)}, which classes lacks.{did_you_mean(unknown[0], names)}",
                "Name every class. To use only some, put those first and filter by the label.",
                path=self.root,
            )
        self.labels = np.array([numbers.get(name, -1) for name in self.class_names], np.int64)[self.labels]
        self.class_names = list(numbers)


def _other_splits(folder: str) -> Iterator[tuple[str, set[str]]]:
    """The folders whose paths differ from its own only in naming the split, with their classes."""
    parent, own = os.path.split(folder)
    within = "" if _SPLIT.search(own.lower()) else own  # As in `val/images`.
    parent, own = os.path.split(parent) if within else (parent, own)
    if not (split := _SPLIT.search(own.lower())):
        return
    with contextlib.suppress(DataError):  # Users may be allowed into a folder, but not to list those around.
        for entry in _entries(parent):
            other = _SPLIT.search(entry.name.lower())
            alike = other and _SPLIT.sub("", other.string) == _SPLIT.sub("", split.string)
            if other and alike and other[1] != split[1]:
                with contextlib.suppress(DataError):
                    found = _entries(os.path.join(entry.path, within))
                    yield str(Path(entry.name, within)), {each.name for each in found if each.is_dir()}


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            shown = [
                entry for entry in found if not entry.name.startswith(".") and entry.name not in _CLUTTER
            ]
    except OSError as error:
        raise DataError(f"cannot list the folder: {faults.reason(error)}.", path=folder) from error
    return sorted(shown, key=lambda entry: entry.name)


def _files(folder: str, above: set[str]) -> Iterator[os.DirEntry[str]]:
    """The files at any depth. `above` holds the folders that lead here, as a link may lead back to one."""
    if (real := os.path.realpath(folder)) not in above:
        entries = _entries(folder)
        yield from (entry for entry in entries if not entry.is_dir())
        for entry in filter(os.DirEntry.is_dir, entries):
            yield from _files(entry.path, above | {real})


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(SUFFIXES)


def _size(file: os.DirEntry[str]) -> int:
    if not file.is_file():
        raise DataError("this is a broken link, or not a regular file.", "Mend or remove it.", path=file.path)
    with faults.reading(file.path):
        size = file.stat().st_size
    if size > MAX_FILE_BYTES:
        problem = f"the file has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for an image."
        raise DataError(problem, "Move it out of the folder.", path=file.path)
    return size


@kernel
def _read_files(libc: np.ndarray, names: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> int:
    """Read the files back to back. Gives the first that fails or has another size, or -1.

    Asking for one byte too many tells whether a file has grown, so `out` has one to spare.
    """
    at = address_of(out)
    for row, size in enumerate(sizes):
        descriptor = np.int32(call(libc[OPEN], names[row], _READ_ONLY, 0, 0, 0, 0))
        done = 0
        while True:
            count = call(libc[PREAD], descriptor, at + done, size + 1 - done, done, 0, 0)
            done += max(count, 0)
            if count <= 0 or done >= size:
                break
        call(libc[CLOSE], descriptor, 0, 0, 0, 0, 0)
        if count < 0 or done != size:
            return row
        at += size
    return -1
