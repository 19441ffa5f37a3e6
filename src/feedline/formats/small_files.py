"""Reading the metadata that lies beside records, on a local disk or behind a URL."""

from collections.abc import Mapping
from typing import Any

from feedline.formats.records import faults
from feedline.formats.records.stores import RemoteStore, store_of


def read_small(
    path: str, options: Mapping[str, Any] | None = None, start: int = 0, stop: int | None = None
) -> bytes | None:
    """The bytes of a file, or of a part of it. None if there is no such file."""
    store = store_of(path, dict(options or {}))
    if store.file(path) is None:
        return None
    with faults.reading(path):
        if isinstance(store, RemoteStore):
            return store.fs.cat_file(store.inner(path), start=start or None, end=stop)
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(None if stop is None else stop - start)
