"""`read_tfds`: the folders that TensorFlow Datasets prepares."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from feedline.core import arguments, tree
from feedline.core.errors import ArgumentError, DataError, public
from feedline.core.text import counted, listing
from feedline.core.tree import Tree
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.examples import read_array_record, read_parquet_examples
from feedline.dataset.sources.tfrecords import read_tfrecords
from feedline.dataset.stages.sources import Source
from feedline.formats.grouping import known_sizes
from feedline.formats.tfds.features import class_names, features_of
from feedline.formats.tfds.info import Folder, Slice, slices, splits_of
from feedline.formats.tfds.leaf import Leaf
from feedline.formats.tfrecord.format import Enclosing
from feedline.formats.tfrecord.schema import Schema
from feedline.ops.common.checks import ensure_shape
from feedline.ops.image.tfds import decode as decode_image
from feedline.runtime.demand import Demand

_READERS: dict[str, Callable[..., Dataset]] = {
    "tfrecord": read_tfrecords,
    "array_record": read_array_record,
    "parquet": read_parquet_examples,
}


@public
def read_tfds(folder: str | os.PathLike[str], split: str, *, decode: bool = True, **options: Any) -> Dataset:
    """A prepared TensorFlow Datasets folder, nested and decoded as its `features.json` says.

    A sequence or a nested dataset adds a leading axis to each of its leaves. `class_names` on the result
    is the list of the label's names or, if there are several labels, a dict of such lists.

    Args:
        folder: The path or URL of one version, which holds `dataset_info.json`.
        split: Such as `"train"`, `"train[:80%]"`, `"train[100:200]"`, `"train+test"` or `"all"`.
        decode: False leaves images as the bytes of their files.
        **options: Those of `read_tfrecords`, such as `on_error` and `storage_options`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"folder must be a path or a URL, not {folder!r}.")
    source = Folder(os.path.expanduser(folder), options.get("storage_options"))
    parts, features = slices(splits := splits_of(source), split), features_of(source)
    read = _READERS[next(iter(splits.values())).format] if splits else read_tfrecords
    if options.get("on_error") == "skip" and any(part.skip or part.take for part in parts):
        advice = "Slice by whole shards, as in 'train[:8shard]'."
        raise ArgumentError(f"skipping damaged records would move the bounds of {split!r}.", advice)
    if not arguments.flag("decode", decode) and features is not None:
        features = tree.map_leaves(Leaf.undecoded, features)
    leaves = [] if features is None else tree.leaves(features)
    declared = {leaf.key: (leaf.undecoded() if _is_traced(leaf) else leaf).declaration() for leaf in leaves}

    paths = [path for part in parts for path in part.paths]
    if absent := source.absent(paths):
        missing = functools.partial(_raise_missing, absent, len(paths))
        if features is None:
            missing()
        count = sum(part.count for part in parts)
        records = Dataset(_Unreadable(Schema.declared(declared).specs, count, missing))
    else:
        if features is None and len(parts) > 1:  # They must agree, so all are inferred together.
            declared = _inferred(read(paths, **options))
        records = functools.reduce(
            Dataset.concatenate, (_read(read, part, declared, options) for part in parts)
        )
    if features is None:
        return records.map(_nested) if any("/" in key for key in records.spec) else records
    names = dict(class_names(source, features))
    records.stage.class_names = names if len(names) > 1 else next(iter(names.values()), None)
    return records.map(functools.partial(_decoded, features))


def _inferred(records: Any) -> dict[str, Any]:
    format = records.stage.files.format
    examples: Any = format.records if isinstance(format, Enclosing) else format
    return dict(examples.schema.features)


def _read(
    read: Callable[..., Dataset], part: Slice, features: Mapping[str, Any], options: dict[str, Any]
) -> Dataset:
    records = read(part.paths, features or None, **options)
    records = records.skip(part.skip) if part.skip else records
    return records if part.take is None else records.take(part.take)


def _is_traced(leaf: Leaf) -> bool:
    """Whether `fl.image.decode` can decode it, which lets a crop or a resize fuse with the decoding."""
    is_ordinary = (
        leaf.encoding == "image"
        and leaf.member.dtype.kind == "u"
        and known_sizes(leaf.member.shape)[-1] in (1, 3, 4)
    )
    return is_ordinary and (len(leaf.sequences) == (leaf.is_video and not leaf.member.is_static))


def _decoded(features: Tree, record: Mapping[str, Any]) -> Tree:
    def value(leaf: Leaf) -> Any:
        if not _is_traced(leaf):
            return record[leaf.key]
        *sides, channels = known_sizes(leaf.member.shape)
        pixels = decode_image(record[leaf.key], channels, dtype=leaf.member.dtype)
        known = [None if size < 0 else size for size in sides]
        outer = [None] * len(leaf.sequences)
        return ensure_shape(pixels, [*outer, *known, channels]) if any(known) else pixels

    return tree.map_leaves(value, features)


def _nested(flat: Mapping[str, Any]) -> Tree:
    """`{"a/b": x}` as `{"a": {"b": x}}`, unless "a" is a feature too."""
    groups: dict[str, Any] = {}
    for key, value in flat.items():
        head, slash, rest = key.partition("/")
        if slash and head not in flat:
            groups.setdefault(head, {})[rest] = value
        else:
            groups[key] = value
    return {key: _nested(value) if isinstance(value, dict) else value for key, value in groups.items()}


def _raise_missing(absent: list[str], total: int) -> NoReturn:
    names, verb = listing(map(os.path.basename, absent), 4), "is" if len(absent) == 1 else "are"
    raise DataError(
        f"{len(absent):,} of {counted(total, 'shard')} {verb} missing: {names}.",
        "The folder's metadata lists them. Copy them into it, or read a slice that does not need them.",
        path=absent[0],
    )


class _Unreadable(Source):
    """Records that are known only from their metadata: enough to build and check a pipeline."""

    def __init__(self, spec: Tree, count: int, fail: Callable[[], NoReturn]) -> None:
        super().__init__("read_tfds", "shards missing", spec)
        self.length, self.fail = count, fail

    def slots(self, *counts: int) -> int:
        return self.length or self.fail()

    def loader(self, demand: Demand) -> NoReturn:
        self.fail()
