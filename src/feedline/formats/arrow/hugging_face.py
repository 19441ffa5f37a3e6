"""What Hugging Face `datasets` adds to Arrow: features in a schema's metadata, and folders of saved data."""

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedline.core.errors import DataError
from feedline.core.text import listing
from feedline.formats.arrow.kinds import Kind
from feedline.storage.small_files import read_small


def described(kind: Kind, metadata: Mapping[bytes, bytes] | None) -> Kind:
    """A table's kind, with its files, classes and the shapes of its arrays, if its metadata has features."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return _described(kind, json.loads((metadata or {})[b"huggingface"])["info"]["features"])
    return kind


def _described(kind: Kind, feature: Any) -> Kind:
    feature = {"_type": "List", "feature": feature[0]} if isinstance(feature, list) and feature else feature
    if not isinstance(feature, dict):
        return kind
    name = feature["_type"] if isinstance(feature.get("_type"), str) else None
    if name and "feature" in feature:  # An old `Sequence` of a dict is stored as a dict of lists.
        if kind.item:
            return replace(kind, item=_described(kind.item, feature["feature"]))
        return _described(kind, {key: [each] for key, each in dict(feature["feature"]).items()})
    if name == "ClassLabel":
        return replace(kind, classes=tuple(map(str, feature.get("names") or ())))
    if name and name.startswith("Array") and kind.item and (shape := feature.get("shape")):
        return replace(kind, size=shape[0], item=_described(kind.item, {**feature, "shape": shape[1:]}))
    if name:  # An image, a sound, a video or a document.
        return replace(kind, is_file=sorted(kind.fields or ()) == ["bytes", "path"])
    fields = kind.fields and {key: _described(each, feature.get(key)) for key, each in kind.fields.items()}
    return replace(kind, fields=fields)


def saved_files(files: Any, options: Mapping[str, Any] | None) -> Any:
    """The data of a folder that `save_to_disk` wrote, which may hold caches too. Otherwise `files`."""
    if not isinstance(files, str | os.PathLike) or any(sign in os.fspath(files) for sign in "*?{@"):
        return files
    folder = os.path.expanduser(files).rstrip("/")
    if folder.endswith(".arrow") and not os.path.isdir(folder):
        return files
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if state := read_small(f"{folder}/state.json", options):
            return [
                f"{folder}/{os.path.basename(each['filename'])}" for each in json.loads(state)["_data_files"]
            ]
        if splits := json.loads(read_small(f"{folder}/dataset_dict.json", options) or "")["splits"]:
            advice = f"Read one of them, from its subfolder {splits[0]!r}."
            raise DataError(f"this folder holds the splits {listing(splits)}.", advice, path=folder)
    return files
