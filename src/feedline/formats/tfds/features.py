"""A folder's `features.json`, in its current form (a protobuf as JSON) or its legacy one."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from feedline.core import tree
from feedline.core.dim import Dim, Size
from feedline.core.spec import Spec
from feedline.formats.tfds.info import Folder
from feedline.formats.tfds.leaf import Leaf

_DTYPES = {"string": "bytes", "str": "bytes", "object": "bytes", "bool_": "bool", "bfloat16": "float32"}


def features_of(folder: Folder) -> tree.Tree | None:
    """The tree of `Leaf`s that `features.json` describes, or None if there is no such file."""
    with folder.parsing("features.json") as description:
        return None if description is None else _feature(description, (), ())


def class_names(folder: Folder, features: tree.Tree) -> Iterator[tuple[str, list[str]]]:
    """Each class label's key and names. A label whose names were not saved has its numbers as names."""
    for leaf in tree.leaves(features):
        if leaf.classes is not None:
            text = folder.read("-".join(part.replace("/", ".") for part in leaf.path) + ".labels.txt")
            names = [line.strip() for line in (text or b"").decode("utf-8-sig").split("\n") if line.strip()]
            yield leaf.key, names or [str(number) for number in range(leaf.classes)]


def _feature(description: Any, path: tuple[str, ...], sequences: tuple[Size, ...]) -> tree.Tree:
    kind, content = _kind_and_content(description)

    def length(size: Any) -> tuple[Size, ...]:
        name = path[-1] if path and path[-1].isidentifier() and len(path[-1]) > 1 else "?"
        return (*sequences, Dim(name, feature="/".join(path)) if size in (None, -1, "-1") else int(size))

    if kind == "featuresDict":
        return {
            key: _feature(each, (*path, key), sequences) for key, each in content.get("features", {}).items()
        }
    if kind == "sequence":  # A nested dataset is stored in the same way.
        return _feature(content["feature"], path, length(content.get("length")))
    if kind == "translation":
        varies = content.get("variableLanguagesPerExample")
        keys, sequences = (
            (("language", "translation"), length(None)) if varies else (content["languages"], sequences)
        )
        return {key: Leaf((*path, key), Spec("bytes[]"), sequences) for key in keys}
    if kind == "text" or content.get("lazyDecode"):  # Audio that is decoded lazily stays a file's bytes.
        return Leaf(path, Spec("int64[?]" if content.get("useEncoder") else "bytes[]"), sequences)
    if kind == "classLabel":
        return Leaf(path, Spec("int64[]"), sequences, classes=max(int(content.get("numClasses") or 0), 0))
    if kind == "boundingBox":
        return Leaf(path, Spec("float32[4]"), sequences)

    shape = content.get("shape") or []
    shape = [
        None if size in (None, -1, "-1") else int(size)
        for size in (shape.get("dimensions", []) if isinstance(shape, dict) else shape)
    ]
    if kind in ("image", "video"):
        *frames, height, width, channels = shape
        names = [
            Dim(name, feature="/".join(path)) if size is None else size
            for name, size in (("height", height), ("width", width), ("channels", channels or None))
        ]
        leaf = Leaf(path, Spec(content.get("dtype") or "uint8", names), sequences, "image")
        return replace(leaf, sequences=length(frames[0]), is_video=True) if frames else leaf
    if kind not in ("tensor", "audio"):
        raise ValueError(f"the feature {'/'.join(path)!r} is of an unknown kind, {kind!r}")
    encoding = str(content.get("encoding") or "none").lower()
    if encoding not in ("none", "bytes", "zlib") or (encoding != "none" and content["dtype"] == "bfloat16"):
        raise ValueError(f"the feature {'/'.join(path)!r} is {content['dtype']} in the encoding {encoding!r}")
    shape = [Dim(feature="/".join(path)) if size is None else size for size in shape]
    unknown = sum(isinstance(size, Dim) for size in shape)
    if encoding == "none" and unknown and unknown + len(sequences) > 1:
        raise ValueError(f"no flat list can hold the shape of the feature {'/'.join(path)!r}")
    spec = Spec(_DTYPES.get(content["dtype"], content["dtype"]), shape)
    return Leaf(path, spec, sequences, encoding, optional=bool(content.get("optional")))


_LEGACY = {
    "FeaturesDict": "featuresDict", "Sequence": "sequence", "Dataset": "sequence", "Tensor": "tensor",
    "Scalar": "tensor", "Text": "text", "ClassLabel": "classLabel", "Image": "image", "LabeledImage": "image",
    "Video": "video", "Audio": "audio", "BBoxFeature": "boundingBox", "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}  # fmt: skip


def _kind_and_content(description: Any) -> tuple[str, dict[str, Any]]:
    """What a feature is, and its settings under the names of the current form."""
    if kind := next((kind for kind in _LEGACY.values() if kind in description), None):
        return kind, description[kind]
    name = (description.get("type") or description["pythonClassName"]).rpartition(".")[2]
    content = (
        description["jsonFeature"]["json"] if "jsonFeature" in description else description.get("content")
    )
    content = json.loads(content) if isinstance(content, str) else content or {}
    if name == "FeaturesDict" and "proto_cls" not in description:
        return "featuresDict", {"features": content}
    content = {_camel_case(key): value for key, value in content.items()}
    if name == "TranslationVariableLanguages":
        content["variableLanguagesPerExample"] = True
    # A class of the dataset's own is read as a tensor, if it describes itself as one.
    return _LEGACY.get(name, "tensor" if {"shape", "dtype"} <= content.keys() else name), content


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
