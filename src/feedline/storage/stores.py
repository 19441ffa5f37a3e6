"""Where files live: on a local disk, or behind a URL. Both answer the same few questions."""

import glob
import os
import stat
from collections.abc import Mapping
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.entry import Entry
from feedline.storage.remote import remote_store
from feedline.storage.remote.store import RemoteStore
from feedline.storage.urls import is_url


def store_of(path: str, options: Mapping[str, Any]) -> "LocalStore | RemoteStore":
    return remote_store(path, options) if is_url(path) else LocalStore()


def check_unchanged(file: Entry) -> None:
    """Raise unless a local file is still as it was found."""
    try:
        status = os.stat(file.path)
    except OSError as error:
        raise faults.unreadable(file.path, error) from error
    if (status.st_size, status.st_mtime_ns) != (file.size, file.stamp):
        file.expect(Entry(file.path, status.st_size, status.st_mtime_ns))


class LocalStore:
    def file(self, path: str) -> Entry | None:
        """The file at `path`, or None if there is a folder or nothing."""
        with faults.reading(path):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                if os.path.islink(path):
                    raise DataError("the file is a link to one that does not exist.", path=path) from None
                return None
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise DataError("this is a pipe or a device, not a file.", "Save it to a file first.", path=path)
        return Entry(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    look_up = file

    def listing(self, folder: str) -> list[str] | None:
        """The paths in `folder`, or None if it is no folder."""
        with faults.reading(folder):
            return (
                [os.path.join(folder, name) for name in os.listdir(folder)] if os.path.isdir(folder) else None
            )

    def glob(self, pattern: str) -> list[str]:
        folder = os.path.dirname(pattern)
        while not os.path.isdir(folder):  # Brackets in the name of a folder that exists are no pattern.
            folder = os.path.dirname(folder)
        found = glob.glob(os.path.relpath(pattern, folder), root_dir=folder, recursive=True)
        return [os.path.join(folder, name) for name in found]
