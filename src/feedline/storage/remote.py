"""Downloading a file or a range of it, and going on where a broken connection left off."""

import threading
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import ChangedError, DataError, UnavailableError
from feedline.storage import faults
from feedline.storage.stores import Entry, RemoteStore, check_unchanged, is_http
from feedline.storage.threads import Stopped

_FIRST_REQUEST = 1 << 20  # Small, so that the first records come soon.
_REQUEST = 16 << 20
_PAUSES = (0.0, 0.1, 0.5, 2.0, 5.0)  # Seconds before each new attempt. Progress starts them afresh.
_SILENCE = 60  # Seconds after which a web server that sends nothing counts as a broken connection.


def download(
    file: Entry, options: dict[str, Any], cancel: threading.Event, start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """The file's bytes from `start` to `stop`, in pieces."""
    fetch = _response if is_http(file.path) else _ranges
    stop = None if stop is None or stop >= file.size >= 0 else stop
    end = file.size if stop is None else stop
    done, pauses, resumed = start, iter(_PAUSES), False
    while not done >= end >= 0:
        try:
            if resumed:
                check_unchanged(file, options)
            for piece in fetch(RemoteStore(file.path, options), file, done, stop):
                done, pauses = done + len(piece), iter(_PAUSES)
                if done > file.size >= 0:
                    raise faults.changed(file.path, f"it is now longer than {file.size:,} bytes")
                yield piece
            if done < min(end, file.size):
                raise ConnectionError("the connection closed early")
            break
        except Exception as error:  # Each driver has errors of its own.
            if isinstance(error, ChangedError):
                raise
            if isinstance(error, FileNotFoundError | PermissionError):
                raise faults.unreadable(file.path, error) from error
            if (pause := next(pauses, None)) is None:
                cause = error.__cause__ if isinstance(error, DataError) and error.__cause__ else error
                raise UnavailableError(
                    f"the download failed {len(_PAUSES) + 1} times at byte {done:,}: {faults.reason(cause)}.",
                    "Check the connection. With local_copy=True, each file is fetched only once.",
                    path=file.path,
                ) from error
            if cancel.wait(pause):
                raise Stopped from None
            resumed = True
    check_unchanged(file, options)


def _ranges(store: RemoteStore, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
    """From an object store: one request for each range."""
    last = file.size if stop is None else stop
    while start < last:
        end = min(start + (_REQUEST if start else _FIRST_REQUEST), last)
        piece = store.fs.cat_file(store.inner(file.path), start=start, end=end)
        if start:  # Never join the halves of two versions.
            check_unchanged(file, store.options)
        if not piece:
            return
        start += len(piece)
        yield piece


def _response(store: RemoteStore, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
    """From a web server: one request for all the rest, since not every server takes ranges."""
    import aiohttp

    headers = {**store.fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    if start or stop:
        headers["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
    request = {"timeout": aiohttp.ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE), **store.fs.kwargs}
    # Content-Encoding is left alone, so that bytes count as they do in the file. `content` inflates them.
    request |= {"headers": headers, "auto_decompress": False}
    with store.fs.open(file.path, block_size=0, size=max(file.size, 1), **request) as response:
        at = start if response.r.status == 206 else 0
        for piece in _body(response):
            if wanted := piece[max(start - at, 0) : stop and stop - at]:
                yield wanted
            at += len(piece)
            if stop and at >= stop:
                return


def _body(response: Any) -> Iterator[bytes]:
    try:
        while piece := response.read(_REQUEST):
            yield piece
    except Exception:
        # aiohttp withholds what came just before a break. Without it, a poor connection makes no progress.
        stream = response.r.content
        yield b"".join(getattr(stream, "_buffer", ()))[getattr(stream, "_buffer_offset", 0) :]
        raise
