"""The columns that Spark, Hive and pyarrow keep in the names of folders, as in `year=2024/`."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from feedline.formats.arrow.kinds import Kind
from feedline.formats.arrow.tabular import Tabular
from feedline.storage import urls
from feedline.storage.file import File
from feedline.storage.paths import PARTITION

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Partitions:
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # By folder, unless missing.

    @classmethod
    def of(
        cls, paths: Sequence[str], above: Collection[str], stored: Collection[str], text: Collection[str]
    ) -> Self:
        """Those of some files, but for the folders `above` them all, and the columns that are `stored`."""
        named = {folder: _named(folder, above) for folder in map(_folder, paths)}
        kinds = {}
        for key in dict.fromkeys(key for own in named.values() for key in own if key not in stored):
            found = {own.get(key, _NULL) for own in named.values()}
            is_integer = key not in text and all(
                re.fullmatch(r"-?[0-9]{1,18}", each) for each in found - {_NULL}
            )
            kinds[key] = Kind(pa.int64() if is_integer else pa.large_binary(), has_gaps=_NULL in found)
        known = {folder: {k: v for k, v in own.items() if v != _NULL} for folder, own in named.items()}
        return cls(kinds, known if kinds else {})

    def added_to(self, schema: Any) -> Any:
        for key, kind in self.kinds.items():
            schema = schema if key in schema.names else schema.append(pa.field(key, kind.type))
        return schema

    def arrays(self, path: str, keys: Collection[str], rows: int) -> dict[str, Any]:
        """Those among these columns, for so many rows of a file."""
        return {
            key: pa.repeat(pa.scalar(self.values[_folder(path)].get(key), pa.string()).cast(kind.type), rows)
            for key, kind in self.kinds.items()
            if key in keys
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Partitioned(Tabular):
    """A format whose rows also have those columns."""

    above: frozenset[str] = frozenset()  # The folders that are no partitions, whatever their names.
    partitions: Partitions = field(default_factory=Partitions)

    def partitioned(self, files: Sequence[File], stored: Collection[str]) -> Self:
        paths = [file.path for file in files]
        return replace(self, partitions=Partitions.of(paths, self.above, stored, self.text))


def _folder(path: str) -> str:
    return os.path.dirname(urls.bare(path))


def _named(folder: str, above: Collection[str]) -> dict[str, str]:
    found = (PARTITION.fullmatch(name) for name in folder.split("/") if name not in above)
    return {unquote(each[1]): unquote(each[2]) for each in found if each}
