"""The hidden file beside written records that holds their dtypes, shapes and nesting."""

import itertools
import json
import logging
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedline.core import tree
from feedline.core.dim import Dim, Size
from feedline.core.errors import DataError
from feedline.core.spec import VARIES, Spec
from feedline.core.storage import replacing
from feedline.core.text import printable
from feedline.formats.example.field import Field
from feedline.formats.records import METADATA_SUFFIX, RecordFiles
from feedline.formats.records.stores import is_url
from feedline.formats.schema import Schema, attributed
from feedline.formats.small_files import read_small
from feedline.formats.writing.layout import Layout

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
        is_addressable = not (
            is_url(path) and re.search(r"\?|::", path)
        )  # A signed URL is for one file alone.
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


def fingerprint(path: str, size: int, options: Mapping[str, Any] | None = None) -> dict[str, int]:
    head = read_small(path, options, 0, min(size, _HEAD)) if size else b""
    tail = read_small(path, options, max(size - _TAIL, 0), size) if size else b""
    return {"bytes": size, "head": zlib.crc32(head or b""), "tail": zlib.crc32(tail or b"")}


def schema_of(files: RecordFiles) -> Schema | None:
    """The schema that the writer recorded, if it recorded one for all these files."""
    if (found := _describing(files)) is None:
        return None
    return Schema({key: layout.reader for key, layout in found.layouts.items()}, found.nesting)


def refined(declared: Schema, files: RecordFiles) -> Schema:
    """`declared`, reading exactly the features that a plain list holds only roughly, such as float64."""
    inexact = {
        name: each
        for name, each in declared.features.items()
        if isinstance(each, Field) and not each.is_list and not Layout.of(each.key, each.spec).is_plain
    }
    if not inexact or (found := _describing(files)) is None:
        return declared
    layouts = {
        name: found.layouts[f.key].holds_as(f.spec) for name, f in inexact.items() if f.key in found.layouts
    }
    return replace(
        declared, features=declared.features | {name: each for name, each in layouts.items() if each}
    )


def _describing(files: RecordFiles) -> Sidecar | None:
    """One sidecar that is true of all the files."""
    found: list[Sidecar] = []
    loaded: dict[str, Sidecar | None] = {}
    for path, size in zip(files.paths, files.sizes, strict=True):
        shard = _SHARD.search(path)
        # A name like a shard's may be that of a whole dataset, if a user's own workers each wrote one.
        for dataset, number in [(path[: shard.start()], int(shard[1])), (path, 0)] if shard else [(path, 0)]:
            if is_new := dataset not in loaded:
                loaded[dataset] = Sidecar.load(dataset, files.storage_options)
            sidecar = loaded[dataset]
            if (
                sidecar
                and len(sidecar.shards) == (int(shard[2]) if shard and dataset != path else 1) > number
            ):
                break
        else:
            if found:
                _log.warning(
                    "%s has no metadata, unlike the files before it: inferring the features.", printable(path)
                )
            return None
        if not _is_current(sidecar, number, path, size, files.storage_options, closely=is_new):
            return None
        found += [sidecar] * is_new
    return _merged(found)


def _is_current(sidecar: Sidecar, number: int, path: str, size: int, options: Any, closely: bool) -> bool:
    if not sidecar.complete:
        raise DataError(
            "the writer of this dataset was stopped before it finished.", "Write it again.", path=path
        )
    written = sidecar.shards[number]
    if size < 0 or (size == written["bytes"] and not closely):
        return True
    now = fingerprint(path, size, options)
    if now["head"] != written["head"] and (size, now["tail"]) != (written["bytes"], written["tail"]):
        _log.warning(
            "%s is not the file that its metadata describes: inferring the features.", printable(path)
        )
        return False
    if size != written["bytes"]:
        _log.warning("%s has %d bytes, but was written with %d.", printable(path), size, written["bytes"])
    return True


def _merged(sidecars: Sequence[Sidecar]) -> Sidecar | None:
    """What is true of datasets that were written apart: sizes on which they differ become unknown."""
    first, layouts = sidecars[0], dict(sidecars[0].layouts)
    for other, key in itertools.product(sidecars[1:], first.layouts):
        a, b = layouts[key], other.layouts.get(key)
        if b is None or other.nesting != first.nesting or not a.holds_as(b.spec) or not _same_usual(a, b):
            _log.warning("the files were written with different specs for %r: inferring the features.", key)
            return None
        outer = [
            x if str(x) == str(y) else Dim(feature=key)
            for x, y in zip(a.spec.outer, b.spec.outer, strict=True)
        ]
        usual = a.usual if a.usual == b.usual or not a.usual else (-1, *a.usual[1:])
        layouts[key] = Layout(
            key, a.spec.with_outer(outer), usual, a.shaped or b.shaped, a.optional or b.optional, a.is_list
        )
    return replace(first, layouts=layouts)


def _same_usual(a: Layout, b: Layout) -> bool:
    """Whether one rule gives the shapes that both leave unsaid."""
    if a.is_list != b.is_list:
        return False
    if a.usual is None or b.usual is None or a.usual == b.usual:
        return a.usual == b.usual
    return a.usual[1:] == b.usual[1:] and all(size > 0 for size in a.usual[1:])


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
