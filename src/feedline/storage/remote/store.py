"""Any file system of fsspec's. The stores beside this one ask less of theirs."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from feedline.core.errors import ChangedError, UnavailableError
from feedline.storage import faults, urls
from feedline.storage.entry import Entry
from feedline.storage.remote.attempts import Attempts

T = TypeVar("T")


class RemoteStore:
    """Make one for each use: they do not survive a fork. Its names need not repeat the URL's secrets."""

    schemes: tuple[str, ...] = ()
    driver = ""  # The package that it needs.
    stamps: tuple[str, ...] = (  # Where the drivers' listings have one, best first.
        *("ETag", "etag", "generation", "Last-Modified", "LastModified", "last_modified"),
        *("mtime", "modify", "modificationTime", "created"),
    )

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options = url, options
        self.listed: dict[str, dict[str, Any] | None] = {}  # One listing answers for a thousand files.
        self.folders: set[str] = set()  # Those that have been listed.

    @cached_property
    def fs(self) -> Any:
        try:
            return self.connect()
        except ImportError as error:
            why = faults.reason(error)
            advice = self.driver and f"Install its driver: pip install {self.driver}"
        except (ValueError, TypeError) as error:
            why, advice = faults.reason(error), ""
        why = urls.scrubbed(why, self.url, self.options)
        raise UnavailableError(f"cannot open this URL: {why}.", advice, path=urls.shown(self.url))

    @property
    def is_parallel(self) -> bool:
        """Whether several ranges may be on their way. Other drivers would log in once more for each."""
        return bool(self.driver or self.ask(self.url, lambda: self.fs.async_impl))

    def connect(self, **more: Any) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.url, **{**self.options, **more})[0]

    def inner(self, name: str) -> str:
        """The file system's own name for it."""
        url = urls.signed_like(name, self.url)
        return self.fs._strip_protocol(next(link for link in url.split("::") if "://" in link))

    def ask(self, name: str, request: Callable[[], T]) -> T | None:
        """What `request` gives, in the end, or None if `name` does not exist."""
        attempts = Attempts(urls.signed_like(name, self.url), self.options)
        with contextlib.suppress(ChangedError):
            while True:
                attempts.wait()
                with attempts, self.connected():
                    return request()
        return None

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """After a failure, a driver that keeps one connection has to make another."""
        try:
            yield
        except Exception as error:
            fs = vars(self).get("fs")
            if fs and not (self.driver or fs.async_impl or isinstance(error, FileNotFoundError)):
                fs.clear_instance_cache()
                vars(self).pop("fs", None)
            raise

    def file(self, name: str) -> Entry | None:
        """The file, or None if there is a folder or nothing. An earlier listing may answer."""
        return self._entry(name, self.listed[name]) if name in self.listed else self.look_up(name)

    def look_up(self, name: str) -> Entry | None:
        """The same, as it is now."""
        self.listed[name] = info = self.ask(name, lambda: self._info(self.inner(name)))
        return self._entry(name, info)

    def listing(self, folder: str) -> list[str] | None:
        """The names in `folder`, or None if it is no folder."""

        def request() -> list[str]:
            self.fs.invalidate_cache(self.inner(folder))
            return self._remember(folder, self.fs.ls(self.inner(folder), detail=True))

        if self.listed.get(folder, True) is None:
            return None
        names = self.ask(folder, request)
        self.folders.add(folder)
        return names or None

    def glob(self, pattern: str) -> list[str]:
        def request() -> list[str]:
            self.fs.invalidate_cache()
            return self._remember(pattern, list(self.fs.glob(self.inner(pattern), detail=True).values()))

        return self.ask(pattern, request) or []

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        """One attempt at a range. No byte of another version gets out."""
        plainly = {} if self.fs.async_impl else {"cache_type": "none"}  # Or it would read on past `stop`.
        data = self.fs.cat_file(self.inner(file.url), start=start, end=stop, **plainly)
        file.expect(self.look_up(file.url))
        yield data

    def _info(self, inner: str) -> dict[str, Any]:
        self.fs.invalidate_cache(inner)
        self.fs.invalidate_cache(self.fs._parent(inner))
        return self.fs.info(inner)

    def _entry(self, name: str, info: dict[str, Any] | None) -> Entry | None:
        if info is None or info["type"] == "directory" or name.endswith("/"):
            return None
        stamp = next((info[key] for key in self.stamps if info.get(key)), "")
        stamp = str(stamp.timestamp() if isinstance(stamp, datetime) else stamp).strip('"')
        size, url = -1 if info.get("size") is None else int(info["size"]), urls.signed_like(name, self.url)
        return Entry(
            urls.shown(url), size, stamp, 0 if stamp else time.time_ns(), url, notes=self._notes(info)
        )

    def _notes(self, info: dict[str, Any]) -> Any:
        return None

    def _remember(self, asked: str, infos: list[dict[str, Any]]) -> list[str]:
        """A driver's names lack the host, the port and the user, so they are joined to what was asked for."""
        before, own, after = re.fullmatch(r"((?:\w+::)*)(.*?)(::\w.*)?", asked, re.DOTALL).groups("")  # type: ignore[union-attr]
        folder = re.sub(r"[^/]*[*?\[].*", "", own, flags=re.DOTALL)
        folder += "/" * (not folder.endswith("/"))
        inside = f"{self.inner(before + folder + after).strip('/')}/".lstrip("/")
        scheme, names = own.partition("://")[0], []
        for info in infos:
            name = info["name"].lstrip("/")
            name = folder + name[len(inside) :] if name.startswith(inside) else f"{scheme}://{name}"
            names.append(before + name + after)
        self.listed.update(zip(names, infos, strict=True))
        return names
