"""Reading the metadata that lies beside records, on a local disk or behind a URL."""

from collections.abc import Mapping
from typing import Any

from feedline.storage import faults, ranges
from feedline.storage.settings import NO_LIMIT
from feedline.storage.stores import store_of
from feedline.storage.threads import NEVER


def read_small(path: str, options: Mapping[str, Any] | None = None) -> bytes | None:
    """The bytes of a file, or None if there is no such file."""
    try:
        entry = store_of(path, options or {}).file(path)
    except faults.Forbidden:  # A bucket that may be read but not listed says so of a file that it lacks.
        return None
    return entry and ranges.read(entry, options or {}, NEVER, 0, NO_LIMIT)
