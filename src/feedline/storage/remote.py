"""Downloading a file from start to end, and going on where a broken connection left off."""

import threading
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.stores import File, RemoteStore, check_unchanged, is_http

_FIRST_REQUEST = 1 << 20  # Small, so that the first records come soon.
_REQUEST = 16 << 20
_PAUSES = (0.0, 0.1, 0.5, 2.0, 5.0)  # Seconds before each new attempt. Progress starts them afresh.
_SILENCE = 60  # Seconds after which a web server that sends nothing counts as a broken connection.


def download(file: File, options: dict[str, Any], stop: threading.Event) -> Iterator[bytes]:
    """The file's bytes, in pieces."""
    fetch = _response if is_http(file.path) else _ranges
    done, pauses, resumed = 0, iter(_PAUSES), False
    while done != file.size:
        try:
            if resumed:
                check_unchanged(file, options)
            for piece in fetch(RemoteStore(file.path, options), file, done):
                done, pauses = done + len(piece), iter(_PAUSES)
                if done > file.size >= 0:
                    raise faults.changed(file.path, f"it is now longer than {file.size:,} bytes")
                yield piece
            if done < file.size:
                raise ConnectionError("the connection closed early")
            break
        except Exception as error:  # Each driver has errors of its own.
            if isinstance(error, DataError) and error.__cause__ is None:
                raise  # The file has changed.
            if isinstance(error, FileNotFoundError | PermissionError):
                raise faults.unreadable(file.path, error) from error
            if (pause := next(pauses, None)) is None or stop.wait(pause):
                cause = error.__cause__ if isinstance(error, DataError) and error.__cause__ else error
                raise DataError(
                    f"the download failed {len(_PAUSES) + 1} times at byte {done:,}: {faults.reason(cause)}.",
                    "Check the connection. With local_copy=True, each file is fetched only once.",
                    path=file.path,
                ) from error
            resumed = True
    check_unchanged(file, options)


def _ranges(store: RemoteStore, file: File, start: int) -> Iterator[bytes]:
    """From an object store: one request for each range."""
    while start < file.size:
        end = min(start + (_REQUEST if start else _FIRST_REQUEST), file.size)
        piece = store.fs.cat_file(store.inner(file.path), start=start, end=end)
        if start:  # Never join the halves of two versions.
            check_unchanged(file, store.options)
        if not piece:
            return
        start += len(piece)
        yield piece


def _response(store: RemoteStore, file: File, start: int) -> Iterator[bytes]:
    """From a web server: one request for all the rest, since not every server takes ranges."""
    import aiohttp

    headers = {**store.fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    request = {"timeout": aiohttp.ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE), **store.fs.kwargs}
    # Content-Encoding is left alone, so that bytes count as they do in the file. `content` inflates them.
    request |= {"headers": headers, "auto_decompress": False}
    with store.fs.open(file.path, block_size=0, size=max(file.size, 1), **request) as response:
        unwanted = 0 if response.r.status == 206 else start
        for piece in _body(response):
            if len(piece) > unwanted:
                yield piece[unwanted:]
            unwanted = max(unwanted - len(piece), 0)


def _body(response: Any) -> Iterator[bytes]:
    try:
        while piece := response.read(_REQUEST):
            yield piece
    except Exception:
        # aiohttp withholds what came just before a break. Without it, a poor connection makes no progress.
        stream = response.r.content
        yield b"".join(getattr(stream, "_buffer", ()))[getattr(stream, "_buffer_offset", 0) :]
        raise
