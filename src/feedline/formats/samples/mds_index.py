"""The `index.json` of a Mosaic dataset: its shards, and the columns of each."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.storage import urls
from feedline.storage.lookups import look_up_all
from feedline.storage.small_files import read_small
from feedline.storage.stores import store_of

NAME = "index.json"


class Shard(NamedTuple):
    samples: int
    size: int  # Uncompressed, like `hashes`.
    hashes: Mapping[str, str]
    columns: Mapping[str, tuple[str, int | None]]  # In their order: each one's encoding, and any fixed size.
    compression: str | None  # Of the file that is read.


def shards_of(folder: str, options: Mapping[str, Any]) -> dict[str, Shard]:
    """By their paths, in order. Where a shard is there both compressed and not, the plain one is read."""
    is_index = os.path.basename(folder.partition("?")[0]) == NAME
    index = urls.beside(folder if is_index else f"{folder.rstrip('/')}/", NAME)
    shown, store = urls.bare(index), store_of(index, options)
    if (text := read_small(index, options)) is None:
        advice = "Pass the folder of one split, which holds that file and the shards."
        raise DataError("no such file: a Mosaic dataset has one, which lists its shards.", advice, path=shown)
    try:
        listed = [_forms(shard) for shard in json.loads(text)["shards"]]
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"this is not the index of an MDS dataset ({type(error).__name__}: {error})."
        raise DataError(problem, path=shown) from None
    if not listed:
        raise DataError("the index lists no shards.", path=shown)
    # A server may not be asked for each of very many files. Then the compressed ones are the ones uploaded.
    plain = [(urls.beside(shown, forms[0][0]), store) for forms in listed if len(forms) > 1]
    found = iter(look_up_all(plain, lambda _: True))
    chosen = [
        forms[0] if len(forms) == 1 or ((entry := next(found)) and entry.stamp is not None) else forms[1]
        for forms in listed
    ]
    if len(shards := {urls.beside(index, name): shard for name, shard in chosen}) < len(chosen):
        raise DataError("the index lists a shard twice.", path=shown)
    return shards


def _forms(listed: Any) -> list[tuple[str, Shard]]:
    """A shard's plain file, and any compressed one."""
    if (listed["format"], listed["version"]) != ("mds", 2):
        raise ValueError(f"it has shards of the format {listed['format']!r}, version {listed['version']}")
    kinds = zip(map(str, listed["column_encodings"]), listed["column_sizes"], strict=True)
    names = map(str, listed["column_names"])
    columns = {
        name: (kind, int(size) if size else None) for name, (kind, size) in zip(names, kinds, strict=True)
    }
    raw, packed = listed["raw_data"], listed.get("zip_data")
    shard = Shard(int(listed["samples"]), int(raw["bytes"]), dict(raw.get("hashes") or {}), columns, None)
    is_possible = 0 <= 4 * shard.samples < shard.size < 1 << 32
    if not is_possible or any(not 0 <= (size or 0) < 1 << 32 for _, size in columns.values()):
        raise ValueError(f"{shard.samples} samples cannot take {shard.size} bytes")
    forms = [(raw["basename"], shard)]
    if packed:
        forms.append(
            (packed["basename"], shard._replace(compression=listed["compression"].partition(":")[0]))
        )
    for name, _ in forms:
        if name.startswith("/") or ".." in name.split("/") or "::" in name:
            raise ValueError(f"the shard {name!r} lies outside its folder")
    return forms
