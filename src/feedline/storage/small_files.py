"""Reading the metadata that lies beside records, on a local disk or behind a URL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedline.storage import faults
from feedline.storage.stores import Forbidden, RemoteStore, store_of


def read_small(path: str, options: Mapping[str, Any] | None = None) -> bytes | None:
    """The bytes of a file, or None if there is no such file."""
    store = store_of(path, dict(options or {}))
    try:
        if store.file(path) is None:
            return None
    except Forbidden:  # What a bucket that may be read but not listed answers for a file that it lacks.
        return None
    with faults.reading(path):
        return (
            store.fs.cat_file(store.inner(path))
            if isinstance(store, RemoteStore)
            else Path(path).read_bytes()
        )
