"""The sources of TFRecord files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline.core.errors import public
from feedline.dataset.dataset import Dataset
from feedline.dataset.stages.files import Files
from feedline.formats.array_record.format import ArrayRecord
from feedline.formats.format import has_suffix
from feedline.formats.reading.source import Source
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
