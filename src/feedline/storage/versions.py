"""Which versions a set of files is of."""

import os
from collections.abc import Sequence
from typing import Any

from feedline.storage.entry import Entry
from feedline.storage.file import File
from feedline.storage.lookups import AT_ONCE
from feedline.storage.threads import side_by_side


def originals(files: Sequence[File]) -> list[Entry]:
    """Each as it was found. Those that were taken on trust are asked for now."""
    list(side_by_side(lambda file, _: file.original, [file for file in files if not file.is_found], AT_ONCE))
    return [file.original for file in files]


def contents(files: Sequence[File]) -> list[Any]:
    """What changes when one of them does, or a sibling of the kinds that the first has been asked for."""
    stem, names = _stem(files[0]), sorted(files[0].siblings)

    def of(file: File, _: object = None) -> list[Any]:
        own = [_stem(file) + name[len(stem) :] if name.startswith(f"{stem}.") else name for name in names]
        entries = [each and each.original for each in (file, *map(file.sibling, own))]
        # Unlike an index, what is made from the records is too costly to lose to a `chmod`.
        return [entry and entry.version[: 3 if entry.stamp else 4] for entry in entries]

    is_slow = any(entry.is_remote for entry in originals(files)) and names
    return list(side_by_side(of, files, AT_ONCE) if is_slow else map(of, files))


def _stem(file: File) -> str:
    return os.path.splitext(os.path.basename(file.path.partition("?")[0] if file.is_remote else file.path))[0]
