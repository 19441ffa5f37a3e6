"""JSON Lines, or one array of objects, as a `Format`."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.json

from feedline.core.column import RaggedColumn, entries
from feedline.core.errors import DataError
from feedline.core.failures import Partial
from feedline.formats.arrow.kinds import Path
from feedline.formats.arrow.schema import Schema, check_named
from feedline.formats.arrow.tabular import Tabular
from feedline.formats.format import Columns, has_suffix
from feedline.formats.text import JSON
from feedline.formats.text.content import Content, strings
from feedline.formats.text.cutting import FILLED_LINES, ITEMS, Grammar, cut
from feedline.formats.text.lines import Layout, Lines
from feedline.formats.text.objects import Fitter, Key, parsed, type_of
from feedline.storage import faults
from feedline.storage.file import File

_METADATA = re.compile(r"(dataset_infos?|metadata|meta|state|stats|index|manifest|config|schema)\.json")


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonLines(Tabular, Lines):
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
        check_named(self.text, (schema := Schema(kind, self.features)).paths)
        return replace(self, schema=schema, text=tuple(sorted(text)))

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        rows = type_of(self.schema.kind, self.schema.needed(names), self.features)
        closed: set[Path] = self.schema.closed(names)
        fitter = Fitter(frozenset(self.text), closed)
        options = pyarrow.json.ParseOptions(pa.schema(rows), False, "error" if () in closed else "ignore")

        def columns(table: Any) -> Columns:
            return self.schema.columns(
                dict(zip(table.schema.names, table.columns, strict=True)), len(table), names
            )

        def decode(stored: Columns) -> Columns:
            records = entries(stored["record"]).packed()
            if not names or not records.rows:
                return self.schema.columns({}, records.rows, names)
            with contextlib.suppress(pa.ArrowException, DataError):
                if batch := _parsed_at_once(records, options):
                    return columns(batch)
            # Python tells which records are at fault and why, and gives as text what is not.
            objects, failed = [], {}
            for row in range(records.rows):
                try:
                    objects.append(fitter.fitted(parsed(records.row(row).tobytes()), rows))
                except DataError as error:
                    failed[row] = error
            given = columns(pa.RecordBatch.from_struct_array(pa.array(objects, rows)))
            if failed:
                raise Partial(given, failed)
            return given

        return decode


def _parsed_at_once(records: RaggedColumn, options: Any) -> Any:
    """The batch of records that lie back to back, or None if they are not one object each."""
    data, ends = records.values, records.sizes.cumsum()
    if (data[ends - records.sizes] != ord("{")).any() or (data[ends - 1] != ord("}")).any():
        return None
    strings(RaggedColumn.of(data, np.array([len(data)])))
    if len(data) >> 31:
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    batches = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(data)), reading, options).to_batches()
    return batches[0] if len(batches) == 1 and len(batches[0]) == records.rows else None
