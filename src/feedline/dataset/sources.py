"""The functions that start a pipeline."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from feedline.core.errors import ArgumentError, public
from feedline.core.tree import Tree, leaves, map_leaves
from feedline.dataset.dataset import Dataset, stage_of
from feedline.dataset.stages.combining import Zip
from feedline.dataset.stages.files import Files
from feedline.dataset.stages.generated import Generated
from feedline.dataset.stages.memory import Arrays, Items, Range
from feedline.dataset.stages.mixing import Mix
from feedline.dataset.stages.weighing import MixBySize
from feedline.formats.array_record.format import ArrayRecord
from feedline.formats.format import has_suffix
from feedline.formats.source import Source
from feedline.formats.tfrecord.format import open_records, with_schema
from feedline.formats.tfrecord.inference import schema_for
from feedline.formats.tfrecord.records import MAX_DECOMPRESSED_BYTES, MAX_RECORD_BYTES


@public
def read_tfrecords(
    files: Any,
    features: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    feature_lists: Mapping[str, Any] | Sequence[str] | None = None,
    compression: str | None = "auto",
    on_error: str = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
    local_copy: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """`Example` or `SequenceExample` records, as one dict each. Both checksums are always verified.

    Args:
        files: A path, folder, glob, `name@16` or URL, or a list of them. Globs and folders are sorted.
        features: A spec or `fl.Feature` for each name, or a list of names. Left out, they are inferred.
        feature_lists: The same, for the feature lists of a `SequenceExample`.
        compression: `"auto"` finds it from each file's content. `"gzip"`, `"zlib"` and None insist.
        on_error: `"skip"` drops damaged records and those that fail in a later `map`, and `"replace"`
            has others stand in for them. Each is logged, and counted in `iterator.stats().skipped`.
        max_record_bytes: The longest record to accept.
        max_decompressed_bytes: The most that one compressed file may hold.
        local_copy: Read remote files through a copy in the cache folder, even in order.
        storage_options: Passed to fsspec, for remote files.
    """
    opened = open_records(
        files,
        compression=compression,
        max_record_bytes=max_record_bytes,
        max_decompressed_bytes=max_decompressed_bytes,
        local_copy=local_copy,
        storage_options=storage_options,
    )
    schema = schema_for(opened, features, feature_lists, skip_damaged=on_error != "raise")
    return Dataset(Files("read_tfrecords", with_schema(opened, schema), on_error, released_order=True))


@public
def read_records(
    files: Any,
    *,
    compression: str | None = "auto",
    on_error: str = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
    local_copy: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Each record's payload, as `bytes[]`. It takes the options of `read_tfrecords`.

    Files that are named as ArrayRecord's are read as such.
    """
    files = list(files) if isinstance(files, Iterator) else files  # It may be gone through twice.
    opened = open_records(
        files,
        compression=compression,
        max_record_bytes=max_record_bytes,
        max_decompressed_bytes=max_decompressed_bytes,
        local_copy=local_copy,
        storage_options=storage_options,
    )
    if has_suffix(opened.paths[0].partition("?")[0], ArrayRecord.suffixes):
        options: dict[str, Any] = {"local_copy": local_copy, "storage_options": storage_options}
        return Dataset(Files("read_records", Source(files, ArrayRecord(), **options), on_error))
    return Dataset(Files("read_records", opened, on_error, released_order=True))


@public
def from_arrays(tree: Tree) -> Dataset:
    """The rows of a tree of arrays of one length. A list of arrays of different shapes is one ragged leaf.

    The arrays are not copied, and never written to.
    """
    return Dataset(Arrays(tree))


@public
def from_sequence(obj: Any, spec: Tree = None, *, workers: str | None = None) -> Dataset:
    """The items of anything with `__len__` and `__getitem__`.

    Left out, `spec` is taken from the first 16 items. Every item is checked against it. One is fetched at a
    time, unless `workers` is `"threads"` or `"processes"`.
    """
    return Dataset(Items(obj, spec, workers))


@public
def from_generator(fn: Callable[..., Iterable[Tree]] | Iterable[Tree], spec: Tree = None) -> Dataset:
    """What `fn()` yields. It is called again for each epoch, and to resume.

    Left out, `spec` is taken from the first 16 elements. Every element is checked against it.
    If `fn` takes an argument called `context`, it is given an `fl.Context`. If the iterable or its iterator
    has `state_dict` and `load_state_dict`, a run resumes through them.
    """
    return Dataset(Generated(fn, spec))


@public
def range(n: int) -> Dataset:
    """The numbers from 0 to `n - 1`, as `int64[]`."""
    return Dataset(Range(n))


@public
def zip(tree: Tree) -> Dataset:
    """One element from each dataset in a dict or tuple, in that structure. It ends with the shortest."""
    datasets = tuple(tree) if isinstance(tree, list) else tree
    if not isinstance(datasets, dict | tuple) or not leaves(datasets):
        raise ArgumentError(
            "zip takes one dict or tuple of datasets.", "Write fl.zip((a, b)) or fl.zip({'a': a, 'b': b})."
        )
    return Dataset(Zip(map_leaves(lambda each: stage_of(each, "zip"), datasets)), leaves(datasets)[0].options)


@public
def mix(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | None = None,
    *,
    seed: int = 0,
    stop: str = "first",
    by: Callable[[Any], Any] | None = None,
) -> Dataset:
    """Elements of several datasets, interleaved at random in the proportions of `weights`.

    Each dataset keeps its own order, and every 64 elements hold the proportions to within rounding.

    Args:
        datasets: Datasets with the same keys, dtypes and ranks.
        weights: One for each; equal by default. A dataset of weight 0 is not read.
        seed: Seeds the interleaving.
        stop: `"first"` ends when one runs out. `"all"` goes on with the others.
        by: A traced function that gives an element's size, such as its tokens. The weights are then shares
            of that. A size of zero counts as one.
    """
    if not isinstance(datasets, list | tuple):
        raise ArgumentError("mix takes a list of datasets.", "Write fl.mix([a, b], [0.7, 0.3]).")
    stages = [stage_of(each, "mix") for each in datasets]
    stage = Mix(stages, weights, seed, stop) if by is None else MixBySize(stages, weights, seed, stop, by)
    return Dataset(stage, datasets[0].options)
