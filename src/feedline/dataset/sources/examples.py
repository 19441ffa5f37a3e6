"""Examples in other files than TFRecord's."""

from typing import Any

from feedline.core.errors import public
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.reading import Features, Options, opens
from feedline.dataset.stages.files import Files
from feedline.formats.array_record.format import ArrayRecord
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.format import with_schema
from feedline.formats.tfrecord.inference import schema_for


@opens(*ArrayRecord.suffixes)
@public
def read_array_record(
    files: Any,
    features: Features = None,
    *,
    feature_lists: Features = None,
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """`Example` or `SequenceExample` records in ArrayRecord files, as `read_tfrecords` gives them.

    For other payloads, `read_records` opens these files too. It needs the extra `array-record`.
    """
    records = Source(files, ArrayRecord(), storage_options=storage_options)
    return _examples("read_array_record", records, features, feature_lists, on_error)


@public
def read_parquet_examples(
    files: Any, features: Features = None, *, on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """The same, for the Parquet files of TensorFlow Datasets."""
    from feedline.formats.tfds.parquet import ParquetRecords

    records = Source(files, ParquetRecords(), storage_options=storage_options)
    return _examples("read_tfds", records, features, None, on_error)


def _examples(name: str, records: Source, features: Features, lists: Features, on_error: str) -> Dataset:
    schema = schema_for(records, features, lists, skip_damaged=on_error != "raise")
    return Dataset(Files(name, with_schema(records, schema), on_error))
