"""Parquet as a `Format`. A block is a row group."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from feedline.core.errors import DataError
from feedline.formats.arrow import PARQUET
from feedline.formats.arrow.kinds import Kind, Path, nodes
from feedline.formats.arrow.partitions import Partitioned
from feedline.formats.arrow.schema import is_asked, kind_of
from feedline.formats.arrow.tabular import ARROW_ERRORS, sampled, surveyed
from feedline.formats.arrow.values import gaps, numbers, plain
from feedline.formats.format import Block, Columns
from feedline.storage import faults
from feedline.storage.file import File

_MAGIC = b"PAR1"
_PIECE = 3 << 20  # Bytes that are decoded at a time.
# The reader holds a page of each column anyway. So a wide table's are decoded whole, which may free it.
_PAGE, _WIDEST = 1 << 20, 64 << 20
_CAUTIOUS = 256  # Rows of strings or lists to start with. Through a dictionary they may be of any size.
_SAMPLE = 4 << 20  # Bytes of a local file in which to look for missing values. Of a remote one, a batch.
_BUFFER = 256 << 10  # Bytes that are read at a time, of each column.
_FOOTERS = 32 << 20  # Bytes of them that are kept.


class _Footer(NamedTuple):
    metadata: Any
    schema: Any
    leaves: list[tuple[Path, bool]]  # For each of the file's columns: its path, and whether it is in a list.
    size: int


@dataclass(frozen=True, eq=False)
class Parquet(Partitioned):
    suffixes = PARQUET

    def for_files(self, files: Sequence[File]) -> Self:
        some = files if self.infer_all else sampled(files)
        found = surveyed(lambda file: (self.kind(file), self._footer(file).metadata.num_rows), some)
        # The types of a file with no rows are its writer's guesses.
        found = [(file, (kind, rows)) for file, (kind, rows) in found if rows] or found
        stored = {name for _, (kind, _) in found for name in kind.fields or ()}
        format = self.partitioned(files, stored)
        return format.merging(
            (file, replace(kind, fields={**(kind.fields or {}), **format.partitions.kinds}))
            for file, (kind, _) in found
        )

    def kind(self, file: File) -> Kind:
        """The footer says where values are missing, but for lists, where it counts the empty ones too."""
        metadata, schema, leaves, _ = footer = self._footer(file)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        missing: set[Path] = set()
        doubts: dict[int, set[str]] = {}  # By row group: the columns of which only the values can tell.
        for column, (path, in_list) in enumerate(leaves):
            is_optional = (described := metadata.schema.column(column)).max_definition_level > 0
            may_lack_values = is_optional and is_asked(path[:1], self.features)
            for number, group in enumerate(groups if may_lack_values else ()):
                chunk = group.column(column)
                if chunk.physical_type != described.physical_type:  # Its statistics would abort the process.
                    raise DataError("the footer is damaged.", faults.RECOVER, feature="/".join(path))
                known = chunk.statistics
                count = known.null_count if known and known.has_null_count else None
                if count and not in_list:
                    missing.add(path)
                    break
                if count != 0:
                    doubts.setdefault(number, set()).add(path[0])
        flags = (path in missing and not each.num_fields for each, path, _ in nodes(pa.struct(list(schema))))
        kind, room = kind_of(schema, list(flags)[1:]), 1 if file.stored.is_remote else _SAMPLE
        for number, names in sorted(doubts.items()):
            columns = [column for column, (path, _) in enumerate(leaves) if path[0] in names]
            with contextlib.suppress(*ARROW_ERRORS):  # Reading will meet damage in its turn.
                for batch in _batches(file, footer, number, columns, ahead=False):
                    seen = dict(zip(batch.schema.names, batch.columns, strict=True))
                    arrays = [seen.get(each.name, pa.nulls(0, each.type)) for each in schema]
                    kind = kind.merged(kind_of(schema, (flag for each in arrays for flag in gaps(each))))
                    if (room := room - max(batch.nbytes, _SAMPLE // 64)) <= 0:
                        return kind
        return kind

    def blocks(self, file: File) -> Sequence[Block]:
        metadata = self._footer(file).metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [Block(group.num_rows, group.total_byte_size, number) for number, group in enumerate(groups)]

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns]:
        footer, paths = self._footer(file), self.schema.needed(names)
        self.check(self.partitions.added_to(footer.schema), names)
        done, keys = 0, {path[0] for path in paths}
        try:
            _check_times(file, footer, block.place, columns := _columns(footer, paths))
            for batch in _batches(file, footer, block.place, columns):
                arrays = self.partitions.arrays(file.path, keys, len(batch))
                arrays |= zip(batch.schema.names, batch.columns, strict=True)
                yield self.schema.columns(arrays, len(batch), names)
                done += len(batch)
        except ARROW_ERRORS as cause:
            if isinstance(cause, MemoryError) or getattr(cause, "errno", None):
                raise
            blamed = next((name for name in names if self._fails(file, footer, block, name, done)), None)
            problem = f"the row group is damaged: {faults.reason(cause)}."
            raise DataError(problem, faults.RECOVER, feature=blamed) from cause

    def _fails(self, file: File, footer: _Footer, block: Block, name: str, done: int) -> bool:
        """Whether this leaf cannot be read on its own. pyarrow's errors do not name the column."""
        try:
            batches = _batches(file, footer, block.place, _columns(footer, self.schema.needed([name])))
            return sum(map(len, batches)) != block.rows
        except ARROW_ERRORS:
            return True

    def _footer(self, file: File) -> _Footer:
        kept = self.kept.setdefault("footers", {})
        if not (footer := kept.get(file.path)):
            if sum(each.size for each in list(kept.values())) > _FOOTERS:
                kept.clear()
            footer = kept[file.path] = _read_footer(file)
        return footer


def _read_footer(file: File) -> _Footer:
    with file.open() as opened:
        size = opened.seek(0, 2)
        opened.seek(size - min(size, max(size // 256, 8), 64 << 10))  # pyarrow would fetch 64 KB of any file.
        tail = opened.read()
        if (length := int.from_bytes(tail[-8:-4], "little") + 8) + 4 > size or not tail.endswith(_MAGIC):
            if file.read(0, 4) == _MAGIC or not size:
                raise DataError("the file is cut short: Parquet's footer is missing.", faults.RECOVER)
            raise DataError(
                f"this is not a Parquet file, or it is encrypted: it starts with {file.read(0, 24)!r}."
            )
        opened.seek(size - length)
        data = opened.read(max(length - len(tail), 0)) + tail[-length:]
    reader = pq.ParquetFile(pa.BufferReader(_MAGIC + data))
    schema = reader.schema_arrow
    found = nodes(pa.struct(list(schema)))
    leaves = [(path, in_list) for each, path, in_list in found if not types.is_nested(each)]
    return _Footer(reader.metadata, schema, leaves, max(length, _FOOTERS // 1024))


def _columns(footer: _Footer, paths: set[Path]) -> list[int]:
    """Those with these paths. Where the file lacks one, a neighbour tells the lengths of its lists."""
    numbers = {path: number for number, (path, _) in enumerate(footer.leaves)}

    def nearest(path: Path) -> list[int]:
        while len(path) and not (found := [n for own, n in numbers.items() if own[: len(path)] == path]):
            path = path[:-1]
        return found[:1] if path else []

    return sorted({n for path in paths for n in ([numbers[path]] if path in numbers else nearest(path))})


def _check_times(file: File, footer: _Footer, number: int, columns: list[int]) -> None:
    """Spark's INT96 times are given in nanoseconds, where pyarrow lets a date such as 9999-12-31 wrap."""
    for column in columns:
        is_wide = footer.metadata.schema.column(column).physical_type == "INT96"
        for batch in _batches(file, footer, number, [column], unit="ms") if is_wide else ():
            times = batch.column(0)
            while types.is_nested((times := plain(times)).type):
                times = times.flatten()[0] if types.is_struct(times.type) else times.flatten()
            if np.abs(numbers(times.fill_null(0))).max(initial=0) >= 2**63 // 10**6:
                raise DataError(
                    "a time in this row group is not from 1678 to 2261, so nanoseconds cannot count it.",
                    "Leave the column out of features=[...], or write it as TIMESTAMP_MICROS, not INT96.",
                    feature="/".join(footer.leaves[column][0]),
                )


def _batches(
    file: File, footer: _Footer, number: int, columns: list[int], ahead: bool = True, unit: str = "ns"
) -> Iterator[Any]:
    """Some columns of a row group, a few megabytes at a time."""
    group = footer.metadata.row_group(number)
    chunks = [group.column(column) for column in columns]
    starts = [
        min(each.dictionary_page_offset or each.data_page_offset, each.data_page_offset) for each in chunks
    ]
    ranges = [(start, each.total_compressed_size) for start, each in zip(starts, chunks, strict=True)]
    size = sum(max(each.total_uncompressed_size, 4 * each.num_values) for each in chunks)
    piece = max(_PIECE, min(_PAGE * len(chunks), _WIDEST))
    rows = 1 + piece * group.num_rows // max(size, group.num_rows, 1)
    is_fixed = all(
        each.physical_type != "BYTE_ARRAY" and each.num_values == group.num_rows for each in chunks
    )
    with pa.OSFile(file.local()) if file.is_plain_local else file.open(ranges * ahead) as opened:
        options = {"buffer_size": _BUFFER, "pre_buffer": False, "page_checksum_verification": True}
        reader = pq.ParquetFile(
            opened, metadata=footer.metadata, coerce_int96_timestamp_unit=unit, **options
        ).reader
        if is_fixed and rows > group.num_rows > 0 and len(columns) > 1:
            yield from _whole(reader, footer, number, columns)
            return
        first = rows if is_fixed else min(rows, _CAUTIOUS)
        for batch in reader.iter_batches(first, [number], columns, False):
            yield batch
            reader.set_batch_size(1 + piece * len(batch) // max(batch.get_total_buffer_size(), len(batch), 1))


def _whole(reader: Any, footer: _Footer, number: int, columns: list[int]) -> list[Any]:
    """One field at a time: together, they would all hold their pages and dictionaries until the end."""
    fields = itertools.groupby(columns, lambda column: footer.leaves[column][0][0])
    tables = [reader.read_row_group(number, list(own), use_threads=False) for _, own in fields]
    return pa.table([t[0] for t in tables], schema=pa.schema([t.field(0) for t in tables])).to_batches()
