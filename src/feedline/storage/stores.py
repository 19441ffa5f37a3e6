"""Where files live: on a local disk, or behind a URL. Both answer the same few questions."""

import contextlib
import glob
import os
import re
import stat
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from feedline.core.errors import DataError, UnavailableError
from feedline.storage import faults

_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}
_STAMPS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "last_modified", "mtime", "created")


class Forbidden(UnavailableError):
    """The store refuses to say whether the file is there."""


class Entry(NamedTuple):
    """A file, as a listing describes it."""

    path: str
    size: int  # -1 where a server does not say.
    stamp: int | str  # Changes when the file does.
    # A local file's ctime, which even `cp -p` cannot keep. It outdates what is cached, but as `chmod`
    # changes it too, it does not stop a run. For a remote file with no stamp, the time it was found.
    touched: int = 0

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)


def is_url(path: str) -> bool:
    return not path.startswith("/") and bool(re.match(r"[a-zA-Z][\w+.-]+(://|::.*://)", path))


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def beside(path: str, name: str) -> str:
    """The path of `name` in the folder of `path`. A suffix alone replaces that of `path`."""
    tail = re.search(r"\?.*" if is_http(path) else "::.*", path) if is_url(path) else None
    own = path[: tail.start()] if tail else path
    stem = os.path.splitext(own)[0] if re.fullmatch(r"\.\w+", name) else own[: own.rfind("/") + 1]
    return stem + name + (tail[0] if tail else "")


def store_of(path: str, options: dict[str, Any]) -> "LocalStore | RemoteStore":
    return RemoteStore(path, options) if is_url(path) else LocalStore()


def check_unchanged(file: Entry, options: dict[str, Any]) -> None:
    """Raise unless `file` is still as it was found."""
    if file.is_remote:
        now = RemoteStore(file.path, options).file(file.path)
    else:
        try:
            status = os.stat(file.path)
        except OSError as error:
            raise faults.unreadable(file.path, error) from error
        now = Entry(file.path, status.st_size, status.st_mtime_ns)
    if now is None:
        raise faults.changed(file.path, "it no longer exists")
    if now.size != file.size:
        how = "cut" if now.size < file.size else "extended"
        raise faults.changed(file.path, f"it was replaced or {how}, from {file.size:,} bytes to {now.size:,}")
    if now.stamp != file.stamp:
        raise faults.changed(file.path, "it was replaced or written to")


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


class RemoteStore:
    """A file system of fsspec's. Make one for each use: they do not survive a fork."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        import fsspec

        self.url, self.options = url, options
        self.listed: dict[str, dict[str, Any]] = {}  # One listing answers for a thousand files.
        try:
            self.fs = fsspec.url_to_fs(url, **options)[0]
        except (ImportError, ValueError) as error:
            driver = _DRIVERS.get(url.partition(":")[0]) if isinstance(error, ImportError) else None
            advice = f"Install its driver: pip install {driver}" if driver else ""
            problem = f"cannot open this URL: {faults.reason(error)}."
            raise UnavailableError(problem, advice, path=url) from error

    def inner(self, url: str) -> str:
        """The file system's own name for `url`."""
        return self.fs._strip_protocol(url.partition("::")[0])

    def file(self, path: str) -> Entry | None:
        info = self.listed.get(path)
        if info is None:
            with self._asking(path):
                self.fs.invalidate_cache(self.inner(path))
                info = self.fs.info(self.inner(path))
        # A web server answers for a folder with a page of links.
        if info is None or info["type"] == "directory" or path.endswith("/"):
            return None
        stamp = next((info[key] for key in _STAMPS if info.get(key)), "")
        stamp = str(stamp.timestamp() if isinstance(stamp, datetime) else stamp)  # Drivers give either.
        size = -1 if info.get("size") is None else int(info["size"])
        return Entry(path, size, stamp, 0 if stamp else time.time_ns())

    def listing(self, folder: str) -> list[str] | None:
        with self._asking(folder):
            self.fs.invalidate_cache(self.inner(folder))
            return self._remember(self.fs.ls(self.inner(folder), detail=True)) or None
        return None

    def glob(self, pattern: str) -> list[str]:
        with self._asking(pattern):
            self.fs.invalidate_cache()
            return self._remember(list(self.fs.glob(self.inner(pattern), detail=True).values()))
        return []

    def _remember(self, infos: list[dict[str, Any]]) -> list[str]:
        chain = "".join(self.url.partition("::")[1:])
        scheme = re.split("://|::", self.url)[0]
        urls = [
            info["name"] if is_url(info["name"]) else f"{scheme}://{info['name']}{chain}" for info in infos
        ]
        if not is_http(self.url):  # A page of links has no sizes.
            self.listed.update(zip(urls, infos, strict=True))
        return urls

    @contextlib.contextmanager
    def _asking(self, path: str) -> Iterator[None]:
        """Leave the block if `path` does not exist. Any other failure is an `UnavailableError`."""
        try:
            yield
        except Exception as error:  # Each driver has errors of its own.
            # The HTTP driver calls every failure a missing file, with the real one as its cause.
            cause = error.__cause__ if is_http(path) and isinstance(error.__cause__, Exception) else error
            if not isinstance(cause, FileNotFoundError) and getattr(cause, "status", None) != 404:
                advice = "Check the address, and the credentials or endpoint in storage_options=..."
                is_refused = isinstance(cause, PermissionError) or getattr(cause, "status", None) == 403
                kind = Forbidden if is_refused else UnavailableError
                raise kind(f"cannot reach the file: {faults.reason(cause)}.", advice, path=path) from error
