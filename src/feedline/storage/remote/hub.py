"""The Hugging Face Hub. Its file system lists a folder to open a file, so ranges go straight to the file."""

import functools
import os
import posixpath
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from feedline.storage.entry import Entry
from feedline.storage.remote.attempts import Refused
from feedline.storage.remote.store import RemoteStore

_SILENCE = 60
_VERSION_HEADERS = ("x-linked-etag", "x-xet-hash", "etag")

# The Hub's library would make one for each thread, at a request each.
_systems: dict[tuple[int, str], Any] = {}


class HubStore(RemoteStore):
    schemes, driver = ("hf",), "huggingface_hub"
    stamps = ("blob_id", "xet_hash")

    def connect(self, **more: Any) -> Any:
        key = os.getpid(), repr(self.options)
        return _systems.get(key) or _systems.setdefault(key, super().connect(skip_instance_cache=True))

    def file(self, name: str) -> Entry | None:
        folder = posixpath.dirname(name)
        if name not in self.listed and not name.endswith("/") and self._is_inside_a_repository(name):
            if folder not in self.folders:  # The Hub allows few questions, and this answers many.
                self.listing(folder)
            self.listed.setdefault(name, None)
        return super().file(name)

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers

        headers = build_hf_headers(token=self.fs.token, library_name="feedline")
        headers |= {"Range": f"bytes={start}-{stop - 1 if stop else ''}", "Accept-Encoding": "identity"}
        response = get_session().get(self._address(file), headers=headers, timeout=_SILENCE)
        if response.status_code >= 400 and response.status_code != 416:
            raise Refused(response.status_code, response.headers)
        # The Hub names the version as it redirects. The store that it redirects to has ETags of its own.
        hops = [*response.history, response]
        tags = (hop.headers.get(name, "") for hop in hops for name in _VERSION_HEADERS)
        named = {tag.removeprefix("W/").strip('"') for tag in tags} - {""}
        if named and not named & _names_of(file):
            file.expect(self.look_up(file.url))
            _names_of(file).update(named)
        if (size := response.headers.get("content-range", "").rpartition("/")[2]).isdecimal():
            file.expect_size(int(size))
        yield {206: response.content, 416: b""}.get(response.status_code, response.content[start:stop])

    def _address(self, file: Entry) -> str:
        from huggingface_hub import hf_hub_url

        found = self.fs.resolve_path(file.url)
        if hasattr(found, "bucket_id"):
            return f"{self.fs.endpoint}/buckets/{found.bucket_id}/resolve/{quote(found.path)}"
        where = {"repo_type": found.repo_type, "revision": found.revision, "endpoint": self.fs.endpoint}
        return hf_hub_url(found.repo_id, found.path_in_repo, **where)

    def _is_inside_a_repository(self, name: str) -> bool:
        found = self.ask(name, lambda: self.fs.resolve_path(name))
        return bool(found and (getattr(found, "path_in_repo", None) or getattr(found, "path", None)))

    def _info(self, inner: str) -> dict[str, Any]:
        return self.fs.info(inner, refresh=True)

    def _notes(self, info: dict[str, Any]) -> Any:
        return info.get("blob_id"), info.get("xet_hash"), (info.get("lfs") or {}).get("sha256")


@functools.lru_cache(1 << 14)
def _names_of(file: Entry) -> set[str]:
    """All that the Hub is known to call this version."""
    return set(file.notes)
