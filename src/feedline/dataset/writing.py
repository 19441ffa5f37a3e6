"""`write_tfrecords`."""

import contextlib
import os
import reprlib
from collections.abc import Collection, Generator, Iterable, Mapping, Sized
from typing import Any

from feedline.core import arguments, tree
from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.sidecar import Sidecar
from feedline.formats.tfrecord.writing.rows import Rows, keys_of
from feedline.formats.tfrecord.writing.shards import Shards
from feedline.formats.tfrecord.writing.writer import Leaves, write
from feedline.runtime.options import default_threads
from feedline.storage.stores import is_url

_MOST_SHARDS = 99_999


@public
def write_tfrecords(
    path: str | os.PathLike[str],
    elements: Iterable[Any],
    *,
    shards: int = 1,
    compression: str | None = None,
    feature_lists: Collection[str] = (),
) -> list[str]:
    """Write elements as `Example` records, which TensorFlow can read too.

    `read_tfrecords` gives them back with their dtypes, shapes and nesting, which are kept in a hidden
    file beside the records. The files appear only once all are whole, and replace an earlier write.

    Args:
        path: The file. With several shards, they are named `path-00000-of-00016` and so on.
        elements: A dataset, or any iterable of dicts of arrays, numbers, strings and lists of them.
            A value of None leaves its key out of that record.
        shards: How many files to write. Each gets a run of the elements if they have a `len`, so that the
            order is kept, and otherwise one element in turn.
        compression: `"gzip"`, `"zlib"` or None.
        feature_lists: Keys to write as a `SequenceExample`'s feature lists. Their first axis is the steps.

    Returns:
        The paths of the files.
    """
    count = arguments.integer("shards", shards, 1)
    if count > _MOST_SHARDS:
        raise ArgumentError(f"shards must be at most {_MOST_SHARDS:,}, not {count:,}.")
    compression = compression.lower() or None if isinstance(compression, str) else compression
    arguments.choice("compression", compression, ("gzip", "zlib", None))
    if isinstance(elements, Mapping | str | bytes) or not isinstance(elements, Iterable):
        advice = "For a dict of whole columns, pass fl.from_arrays(columns)."
        raise ArgumentError(
            f"elements must be a dataset or an iterable of dicts, not {reprlib.repr(elements)}.", advice
        )
    feature_lists = [feature_lists] if isinstance(feature_lists, str) else list(feature_lists)
    with Shards(_local_path(path), count, compression) as files:
        source = (
            _Chunks(elements, feature_lists)
            if isinstance(elements, Dataset)
            else Rows(elements, feature_lists)
        )
        with contextlib.closing(iter(source)) as batches:
            write(files, batches, _length(elements) if count > 1 else None, default_threads())
        files.publish(Sidecar(source.nesting, {each.key: each for each in source.layouts}, []))
    return [str(each) for each in files.paths]


class _Chunks:
    """A dataset, in the form that `Rows` gives any other iterable."""

    def __init__(self, dataset: Dataset, feature_lists: Collection[str]) -> None:
        if dataset.stage.endless:
            raise ArgumentError(
                "cannot write a dataset that never ends.", "Write ds.take(n), or drop the repeat()."
            )
        self.dataset, self.nesting = dataset, keys_of(dataset.spec, feature_lists)
        leaves = zip(tree.leaves(self.nesting), tree.leaves(dataset.spec), strict=True)
        self.layouts = [Layout.of(key, spec, key in feature_lists) for key, spec in leaves]

    def __iter__(self) -> Generator[tuple[int, Leaves], None, None]:
        with contextlib.closing(self.dataset.chunks()) as chunks:
            for chunk in chunks:
                yield chunk.rows, [(layout, chunk.columns[leaf]) for leaf, layout in enumerate(self.layouts)]


def _local_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
        raise ArgumentError(
            f"path must be a file's path, not {reprlib.repr(path)}.",
            "Write fl.write_tfrecords(path, elements).",
        )
    name = os.path.expanduser(name.removeprefix("file://"))
    if is_url(name):
        raise ArgumentError(f"cannot write to the URL {name!r}.", "Write to a local folder, and upload that.")
    if name.endswith("/") or os.path.isdir(name):
        raise ArgumentError(
            f"{name!r} is a folder.", f"Name the file too: {os.path.join(name, 'train.tfrecords')!r}"
        )
    return name


def _length(elements: Iterable[Any]) -> int | None:
    with contextlib.suppress(TypeError):  # A dataset's length may depend on its data.
        return len(elements) if isinstance(elements, Sized) else None
    return None
