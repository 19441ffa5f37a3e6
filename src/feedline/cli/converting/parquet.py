"""Parquet files, which state their own types."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.cli.converting import BATCH_BYTES, Reading, Source, arrow
from feedline.core.errors import DataError


def read(paths: list[str], reading: Reading) -> Source:
    rows, first = 0, None
    for path in paths:
        with _opened(path) as file:
            rows += file.metadata.num_rows
            columns = {f"{field.name}: {field.type}" for field in file.schema_arrow}
            if differing := columns ^ (first := first or columns):
                problem = f"this file's columns are not the first file's. Only one has {sorted(differing)}."
                raise DataError(problem, path=path)
            reading.check_names(list(arrow.field_names(file.schema_arrow)))
    return arrow.source(rows, _batches(paths), reading, {})


def _batches(paths: list[str]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with _opened(path) as file:
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                rows = 1 + BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                yield from file.iter_batches(min(rows, 16_384), [number])


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read this as Parquet: {error}", path=path) from None
