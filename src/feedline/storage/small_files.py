"""Reading the metadata that lies beside records, on a local disk or behind a URL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.stores import RemoteStore, store_of


def read_small(path: str, options: Mapping[str, Any] | None = None) -> bytes | None:
    """The bytes of a file, or None if there is no such file."""
    store = store_of(path, dict(options or {}))
    try:
        if store.file(path) is None:
            return None
    except DataError as error:
        # A bucket that may be read but not listed answers "forbidden" for a file that it lacks.
        causes = [error.__cause__, error.__cause__ and error.__cause__.__cause__]
        if any(isinstance(each, PermissionError) or getattr(each, "status", 0) == 403 for each in causes):
            return None
        raise
    with faults.reading(path):
        return (
            store.fs.cat_file(store.inner(path))
            if isinstance(store, RemoteStore)
            else Path(path).read_bytes()
        )
