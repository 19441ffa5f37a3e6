"""JSON Lines, or one array of objects, as a `Format`."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.json

from feedline.core.column import RaggedColumn, entries
from feedline.core.errors import DataError
from feedline.core.failures import Partial, survivors
from feedline.formats.arrow.kinds import Path
from feedline.formats.arrow.partitions import Partitioned
from feedline.formats.arrow.schema import Schema, check_named
from feedline.formats.arrow.values import Values
from feedline.formats.format import Columns, has_suffix
from feedline.formats.text import JSON
from feedline.formats.text.content import Content, strings
from feedline.formats.text.cutting import FILLED_LINES, ITEMS, Grammar, Records, cut
from feedline.formats.text.lines import Layout, Lines
from feedline.formats.text.objects import Fitter, Key, parsed, type_of
from feedline.formats.text.rounding import has_huge
from feedline.storage import faults
from feedline.storage.file import File

_METADATA = re.compile(r"(dataset_infos?|metadata|meta|state|stats|index|manifest|config|schema)\.json")
_LONG_INTEGER = re.compile(rb"[:,[]\s*-?\d{16,}\s*[],}]")


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonLines(Partitioned, Lines):
    suffixes = JSON

    def is_data(self, name: str) -> bool:
        return has_suffix(name, self.suffixes) and not _METADATA.fullmatch(name)

    def layout(self, content: Content) -> Layout:
        while not (start := re.search(rb"\S", content.data.data)) and not content.is_ended:
            content.more()
        if not start or start[0] != b"[":
            return Layout(Grammar(FILLED_LINES))
        content.drop(start.end())
        return Layout(Grammar(ITEMS))

    def check_end(self, layout: Layout, content: Content) -> None:
        if layout.grammar.kind == ITEMS:
            end = cut(content.data, layout.grammar).stops.max(initial=0)
            if b"]" not in content.data[end:].tobytes():
                raise DataError("the file is cut short: its JSON array is never closed.", faults.RECOVER)

    def for_files(self, files: Sequence[File]) -> Self:
        root, failure = Key(), None
        for file, _, records in self.samples(files):
            for row in range(records.rows):
                try:
                    root.see(parsed(records.text(row), strict=False))
                except DataError as error:  # Reading will meet it in its turn.
                    failure = failure or faults.at(error, file.path, row)
        if failure and not root.inner:
            raise failure
        text = set(self.text)
        kind = root.kind("", self.features or {}, text)
        format = self.partitioned(files, kind.fields or ())
        kind = replace(kind, fields={**(kind.fields or {}), **format.partitions.kinds})
        check_named(self.text, (schema := Schema(kind, self.features)).paths)
        return replace(format, schema=schema, text=tuple(sorted(text)))

    def stored(self, names: Sequence[str]) -> Mapping[str, Any]:
        """The decoder is not told the file, so a folder's values go beside each record."""
        keys = [name for name in names if name in self.partitions.kinds]
        return {"record": "bytes[]", **{f"{key}=": self.schema.spec()[key] for key in keys}}

    def columns(self, layout: Layout, records: Records, names: Sequence[str]) -> Columns:
        arrays = self.partitions.arrays(layout.path, names, records.rows)
        beside = {f"{key}=": Values(array) for key, array in arrays.items()}
        return {**super().columns(layout, records, names), **beside}

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        closed: set[Path] = self.schema.closed(names)
        keys = [name for name in names if name in self.partitions.kinds]
        names = [name for name in names if name not in keys]
        rows = type_of(self.schema.kind, self.schema.needed(names), self.features)
        declared = frozenset(key for key, feature in (self.features or {}).items() if feature)
        fitter = Fitter(frozenset(self.text), closed, declared)
        options = pyarrow.json.ParseOptions(pa.schema(rows), False, "error" if () in closed else "ignore")

        def columns(table: Any) -> dict[str, Values]:
            return self.schema.columns(
                dict(zip(table.schema.names, table.columns, strict=True)), len(table), names
            )

        def decode(stored: Columns) -> Columns:
            records = entries(stored["record"]).packed()
            beside = {key: stored[f"{key}="] for key in keys}
            if not names or not records.rows:
                return self.schema.columns({}, records.rows, names) | beside
            with contextlib.suppress(pa.ArrowException, DataError):
                if batch := _parsed_at_once(records, options):
                    return columns(batch) | beside
            # Python tells which records are at fault and why, and gives as text what is not.
            objects, failed = [], {}
            for row in range(records.rows):
                try:
                    objects.append(fitter.fitted(parsed(records.row(row).tobytes()), rows))
                except DataError as error:
                    failed[row] = error
            given = columns(pa.RecordBatch.from_struct_array(pa.array(objects, rows)))
            if failed:
                kept = survivors(records.rows, failed)
                raise Partial(given | {key: each.take(kept) for key, each in beside.items()}, failed)
            return given | beside

        return decode


def _parsed_at_once(records: RaggedColumn, options: Any) -> Any:
    """The batch of records that lie back to back, or None if they are not one object each, or in doubt."""
    data, ends = records.values, records.sizes.cumsum()
    if (data[ends - records.sizes] != ord("{")).any() or (data[ends - 1] != ord("}")).any():
        return None
    strings(RaggedColumn.of(data, np.array([len(data)])))
    if len(data) >> 31:
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    batches = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(data)), reading, options).to_batches()
    if len(batches) != 1 or len(batches[0]) != records.rows:
        return None
    may_be_rounded = any(map(has_huge, batches[0].columns)) and _LONG_INTEGER.search(data.data)
    return None if may_be_rounded else batches[0]
