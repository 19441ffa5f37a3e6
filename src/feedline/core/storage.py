"""Where feedline keeps what it can rebuild, and how any file is written."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline"))


def cache_folder(*parts: str) -> Path | None:
    """A folder under the user's cache (or `FEEDLINE_CACHE`), or None where it cannot be written."""
    folder = cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` if the block succeeds and is removed if it fails."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
