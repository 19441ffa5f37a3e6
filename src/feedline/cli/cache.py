"""`feedline cache`: what the cache folder holds, and clearing it."""

import contextlib
import shutil
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal as file_size

from feedline.cli import terminal
from feedline.cli.terminal import FAINT, NAME, say
from feedline.core.storage import cache_root
from feedline.core.text import counted
from feedline.storage import copies, eviction, indexes

_KINDS = {copies.FOLDER: "local copies", indexes.FOLDER: "indexes"}
_OLD = "from other releases"


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that no process is using.")] = False,
) -> None:
    """Show what the cache folder holds, or clear it."""
    kernels = cache_root() / "kernels"
    if clear:
        freed = eviction.evict(item for folder in eviction.folders() for item in eviction.items(folder))
        freed += _size(kernels)
        shutil.rmtree(kernels, ignore_errors=True)
        say(f"Freed {file_size(freed - _size(kernels))}.")
    kinds: dict[str, list[eviction.Item]] = {kind: [] for kind in (*_KINDS.values(), _OLD)}
    for folder in eviction.folders():
        kinds[_KINDS.get(folder.name, _OLD)] += (item for item in eviction.items(folder) if item.size)
    rows: list[list[terminal.Words]] = []
    for kind, items in kinds.items():
        in_use = sum(item.is_in_use for item in items)
        size = file_size(sum(item.size for item in items))
        rows.append([kind, size, counted(len(items), "file"), (f"{in_use:,} in use" * bool(in_use), FAINT)])
    rows.append(["compiled kernels", file_size(_size(kernels)), "", ""])
    say((str(cache_root()), NAME))
    terminal.table(rows, right=(1, 2))
    if cache_root().is_dir():
        held = sum(item.size for items in kinds.values() for item in items)
        say(f"The limit is {file_size(eviction.limit(held))}. ", ("FEEDLINE_CACHE_LIMIT sets it.", FAINT))


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):  # Another process may be replacing it.
            size += path.stat().st_size * path.is_file()
    return size
