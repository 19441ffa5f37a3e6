"""Where feedline keeps what it can rebuild, and how any file is written."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from feedline.core.sharing import is_abandoned, own_name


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
def drafting(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`, of this process's own. What is still there after the block is removed."""
    temporary = path.with_name(f".{path.name}.{own_name()}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` if the block succeeds."""
    with drafting(path) as temporary:
        yield temporary
        temporary.replace(path)


def remove_abandoned(path: Path) -> None:
    """Remove the drafts of `path` whose writers were killed."""
    for draft in filter(is_abandoned, path.parent.glob(f".{path.name}.*.tmp")):
        with contextlib.suppress(OSError):
            draft.unlink()
