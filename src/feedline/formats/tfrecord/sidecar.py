"""The hidden file beside written records that holds their dtypes, shapes and nesting."""

import functools
import json
import logging
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedline.core import tree
from feedline.core.dim import Dim, Size
from feedline.core.errors import DataError
from feedline.core.spec import VARIES, Spec
from feedline.core.storage import replacing
from feedline.core.text import printable
from feedline.formats.feature import attributed
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.schema import Schema
from feedline.storage import faults
from feedline.storage.companions import METADATA_SUFFIX
from feedline.storage.small_files import read_small
from feedline.storage.stores import is_url

VERSION = 1

_FLAGS = ("shaped", "optional", "is_list")
_SHARD = re.compile(r"-(\d{5,})-of-(\d{5,})$")
_HEAD, _TAIL = 128, 8  # The bytes that identify a shard. The tail holds a checksum, compressed or not.

_log = logging.getLogger("feedline")


def shard_paths(path: str, count: int) -> list[str]:
    return [path] if count == 1 else [f"{path}-{number:05}-of-{count:05}" for number in range(count)]


def location(path: str) -> str:
    """Where the sidecar of the dataset `path` lies."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name}{METADATA_SUFFIX}"


@dataclass(frozen=True)
class Sidecar:
    nesting: tree.Tree  # The element's tree, with keys as leaves.
    layouts: dict[str, Layout]
    shards: list[dict[str, int]]  # Each one's "bytes", and checksums of its "head" and "tail".
    complete: bool = True  # False while the shards are being put in place.

    def save(self, path: str) -> None:
        texts = _spec_texts({key: layout.spec for key, layout in self.layouts.items()})
        features = {
            key: {"spec": texts[key], "usual": layout.usual}
            | {flag: getattr(layout, flag) for flag in _FLAGS}
            for key, layout in self.layouts.items()
        }
        content = {"version": VERSION, "complete": self.complete, "element": self.nesting}
        with replacing(Path(location(path))) as temporary:
            temporary.write_text(
                json.dumps(content | {"features": features, "shards": self.shards}, indent=1)
            )

    @classmethod
    def load(cls, path: str, options: Mapping[str, Any] | None = None) -> "Sidecar | None":
        """The sidecar of the dataset `path`, if it has one."""
        place = location(path)
        # A signed URL is for one file alone.
        is_addressable = not (is_url(path) and re.search(r"\?|::", path))
        if not is_addressable or (text := read_small(place, options)) is None:
            return None
        try:
            content = json.loads(text)
            if content["version"] != VERSION:
                problem = f"this metadata has version {content['version']!r}, and only {VERSION} is known."
                raise DataError(problem, "Upgrade feedline to read it.", path=place)
            return cls._from_json(content)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            advice = "Restore it, or delete it to read the features as plain int64, float32 and bytes lists."
            raise DataError("the metadata beside these records is damaged.", advice, path=place) from None

    @classmethod
    def _from_json(cls, content: Any) -> "Sidecar":
        scope: dict[str, Dim] = {}
        dims: dict[Dim, Dim] = {}
        layouts = {}
        for key, each in content["features"].items():
            spec = attributed(Spec(each["spec"], scope=scope), key, dims)
            usual = None if each["usual"] is None else tuple(map(int, each["usual"]))
            if usual is not None and len(usual) != spec.rank:
                raise ValueError(usual)
            layouts[key] = Layout(key, spec, usual, *(bool(each[flag]) for flag in _FLAGS))
        nesting = _with_tuples(content["element"])
        if sorted(tree.leaves(nesting)) != sorted(layouts):
            raise ValueError(nesting)
        shards = [
            {name: int(shard[name]) for name in ("bytes", "head", "tail")} for shard in content["shards"]
        ]
        return cls(nesting, layouts, shards, content["complete"])


def fingerprint(path: str | Path) -> dict[str, int]:
    with faults.reading(str(path)), open(path, "rb") as file:
        head, size = file.read(_HEAD), file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL, 0))
        return {"bytes": size, "head": zlib.crc32(head), "tail": zlib.crc32(file.read())}


def schema_of(files: Source) -> Schema | None:
    """The schema that the writer recorded, if it recorded one for all these files."""
    if (found := describing(files)) is None:
        return None
    return Schema({key: layout.reader for key, layout in found.layouts.items()}, found.nesting)


def describing(files: Source) -> Sidecar | None:
    """One sidecar that is true of all the files."""
    load = functools.cache(lambda dataset: Sidecar.load(dataset, files.storage_options))
    found: dict[str, Sidecar] = {}
    for path, size in zip(files.paths, files.sizes, strict=True):
        for dataset, number, count in memberships(path):
            if (sidecar := load(dataset)) and number < count == len(sidecar.shards):
                break
        else:
            return _give_up(path, "has no metadata, unlike the files before it") if found else None
        if not sidecar.complete:
            problem = "the writer of this dataset was stopped before it finished."
            raise DataError(problem, "Write it again.", path=path)
        if not _is_current(sidecar.shards[number], path, size, closely=dataset not in found):
            return _give_up(path, "is not the file that its metadata describes")
        found[dataset] = sidecar
    merged, *others = found.values()
    for dataset, other in zip(list(found)[1:], others, strict=True):
        same = other.nesting == merged.nesting
        layouts = {key: same and _either(each, other.layouts[key]) for key, each in merged.layouts.items()}
        if not all(layouts.values()):
            return _give_up(dataset, "was written with other specs than the files before it")
        merged = replace(merged, layouts={key: each for key, each in layouts.items() if each})
    return merged


def memberships(path: str) -> list[tuple[str, int, int]]:
    """The datasets that a file may be a shard of, with its number and their count.

    A name like a shard's may also be that of a whole dataset, if a user's own workers each wrote one.
    """
    shard = _SHARD.search(path)
    return [(path[: shard.start()], int(shard[1]), int(shard[2])), (path, 0, 1)] if shard else [(path, 0, 1)]


def _is_current(written: dict[str, int], path: str, size: int, closely: bool) -> bool:
    """Whether this is the file that was written, damaged or not. Of a remote one, only the size tells."""
    if is_url(path) or (size == written["bytes"] and not closely):
        return size in (written["bytes"], -1)
    now = fingerprint(path)
    if now["head"] == written["head"] and size != written["bytes"]:
        _log.warning("%s has %d bytes, but was written with %d.", printable(path), size, written["bytes"])
    return now["head"] == written["head"] or (size, now["tail"]) == (written["bytes"], written["tail"])


def _give_up(path: str, reason: str) -> Sidecar | None:
    _log.warning("%s %s, so the features are inferred.", printable(path), reason)
    return None


def _either(a: Layout, b: Layout) -> Layout | None:
    """A layout that reads what either wrote, if there is one. Sizes on which they differ become unknown."""
    forms = {(each.spec.with_outer([0] * len(each.spec.outer)), each.is_list) for each in (a, b)}
    usual = a.usual
    if usual and b.usual and usual != b.usual and usual[1:] == b.usual[1:] and min(usual[1:], default=1) > 0:
        usual = (-1, *usual[1:])
    elif usual != b.usual:
        return None
    if len(forms) > 1:
        return None
    sizes = zip(a.spec.outer, b.spec.outer, strict=True)
    spec = a.spec.with_outer(x if str(x) == str(y) else Dim(feature=a.key) for x, y in sizes)
    return replace(a, spec=spec, usual=usual, shaped=a.shaped or b.shaped, optional=a.optional or b.optional)


def _spec_texts(specs: dict[str, Spec]) -> dict[str, str]:
    """The specs as one declaration: a size keeps its name only if no other size has it."""
    owners: dict[str, Dim] = {}

    def text(size: Size) -> str:
        if isinstance(size, int) or size == VARIES:
            return str(size)
        return size.name if size.name.isidentifier() and owners.setdefault(size.name, size) == size else "?"

    return {
        key: f"{str(spec).partition('[')[0]}[{', '.join(map(text, spec.shape))}]"
        for key, spec in specs.items()
    }


def _with_tuples(node: Any) -> tree.Tree:
    if isinstance(node, dict):
        return {key: _with_tuples(value) for key, value in node.items()}
    return tuple(map(_with_tuples, node)) if isinstance(node, list) else node
