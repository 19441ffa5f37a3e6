"""Web servers. All is asked with `GET`, as a signature covers the method, and URLs are sent as they came."""

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from feedline.storage import urls
from feedline.storage.entry import Entry
from feedline.storage.remote.attempts import Refused
from feedline.storage.remote.mirrors import SAMPLE, Answer, Witness, witness_of
from feedline.storage.remote.store import RemoteStore

_SILENCE = 60  # Seconds after which a server that sends nothing counts as a broken connection.
_STEP = 1 << 20  # Bytes that are gathered for each turn of the event loop's thread.


class WebStore(RemoteStore):
    schemes, driver = ("http", "https"), "aiohttp"

    def __init__(self, url: str, options: Any) -> None:
        super().__init__(url, urls.split_login(url, options)[1])

    def connect(self, **more: Any) -> Any:
        import fsspec

        client = {"requote_redirect_url": False, "request_class": _request_class()}
        client |= self.options.get("client_kwargs") or {}
        return fsspec.filesystem("http", **{**self.options, "encoded": True, "client_kwargs": client})

    def inner(self, name: str) -> str:
        return urls.bare(name)

    def unasked(self, name: str) -> Entry:
        """The file, on trust."""
        url = urls.signed_like(name, self.url)
        return Entry(urls.shown(url), -1, None, url=url)

    def file(self, name: str) -> Entry | None:
        return self.look_up(name)

    def look_up(self, name: str) -> Entry | None:
        file = self.unasked(name)
        if name.endswith("/") or not (found := self.ask(name, lambda: self._sample(file.url, 0, SAMPLE))):
            return None  # A server answers for a folder with a page of links.
        answer, head = found
        size = answer.size
        if size < 0 and not answer.is_encoded:  # A body in chunks has no length, but HEAD may tell.
            with contextlib.suppress(Exception):
                size = self._sample(file.url, 0, 0, "HEAD")[0].size
        stamp, notes = Witness.first(answer, head)
        return Entry(
            file.path, size, stamp, 0 if stamp else time.time_ns(), file.url, answer.has_ranges, notes
        )

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        witness = witness_of(file)
        with self._response(file.url, start, stop) as (answer, pieces):
            file.expect_size(answer.size)
            witness.vouch(answer, functools.partial(self._sample, file.url, headers={"Connection": "close"}))
            for piece in pieces:
                witness.saw(start, piece)
                start += len(piece)
                yield piece

    def _sample(
        self, url: str, start: int, stop: int, method: str = "GET", headers: Any = None
    ) -> tuple[Answer, bytes]:
        with self._response(url, start, stop, method, headers) as (answer, pieces):
            return answer, b"".join(pieces)

    @contextlib.contextmanager
    def _response(
        self, url: str, start: int, stop: int | None, method: str = "GET", headers: Any = None
    ) -> Iterator[tuple[Answer, Iterator[bytes]]]:
        """A server that takes no ranges sends the whole file, and what comes too early is dropped."""
        import aiohttp
        from fsspec.asyn import sync

        fs, responses = self.fs, []
        headers = {**dict(fs.kwargs.get("headers") or {}), "Accept-Encoding": "identity", **(headers or {})}
        if start or stop:
            headers["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
        request = {"timeout": aiohttp.ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE), **fs.kwargs}
        # Content-Encoding is left alone, so that bytes count as they do in the file. `content` inflates them.
        request |= {"headers": headers, "auto_decompress": False}

        async def begin() -> tuple[list[bytes], Exception | None]:
            address = fs.encode_url(urls.split_login(url, {})[0])
            responses.append(await (await fs.set_session()).request(method, address, **request))
            return await _some(responses[0], min(stop or _STEP, _STEP))

        def pieces(at: int, some: list[bytes], failure: Exception | None) -> Iterator[bytes]:
            while some or failure:
                for piece in some:
                    if wanted := piece[max(start - at, 0) : stop and max(stop - at, 0)]:
                        yield wanted
                    at += len(piece)
                if stop and at >= stop:
                    return
                if failure:
                    raise failure
                some, failure = sync(fs.loop, _some, response, _STEP)

        first, response = sync(fs.loop, begin), responses[0]
        try:
            if response.status >= 300 and response.status != 416:
                raise Refused(response.status, response.headers)
            answer = Answer.of(response.status, response.headers, str(response.url), start)
            yield answer, iter(()) if response.status == 416 else pieces(answer.start, *first)
        finally:
            fs.loop.call_soon_threadsafe(response.release)

    def _remember(self, asked: str, infos: list[dict[str, Any]]) -> list[str]:
        return sorted({urls.bare(info["name"]) for info in infos})  # A page of links has no sizes.


async def _some(response: Any, size: int) -> tuple[list[bytes], Exception | None]:
    """About `size` more bytes, taken as they come: after a break, aiohttp gives none of those that wait."""
    pieces = []
    try:
        while size > 0 and (piece := await response.content.readany()):
            pieces.append(piece)
            size -= len(piece)
    except Exception as error:
        return pieces, error
    return pieces, None


@functools.cache
def _request_class() -> type:
    import aiohttp
    import yarl

    class Request(aiohttp.ClientRequest):
        """Quotes what cannot be sent at all, such as a space, and leaves the rest as it was signed."""

        def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
            target = re.sub(r"[^!-~]|%(?![0-9a-fA-F]{2})", lambda found: quote(found[0]), url.raw_path_qs)
            super().__init__(
                method, yarl.URL(f"{yarl.URL(str(url.origin()))}{target}", encoded=True), **options
            )

    return Request
