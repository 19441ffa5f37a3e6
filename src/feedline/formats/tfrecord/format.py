"""TFRecord as a `Format`: its payloads, or the Examples in them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.column import nest
from feedline.core.errors import DataError
from feedline.formats.format import Block, Columns, Format
from feedline.formats.reading.index import Index
from feedline.formats.reading.reader import Gathering
from feedline.formats.reading.source import Source
from feedline.formats.reading.table import Table
from feedline.formats.tfrecord.records import MAX_DECOMPRESSED_BYTES, MAX_RECORD_BYTES, sniff, walk
from feedline.formats.tfrecord.records.access import RandomAccess
from feedline.formats.tfrecord.records.framing import LONGEST
from feedline.formats.tfrecord.records.payloads import STORED, verified
from feedline.formats.tfrecord.records.scan import scan
from feedline.formats.tfrecord.schema import Schema
from feedline.storage.companions import is_companion
from feedline.storage.file import File

_NAME = re.compile(r"(\.(tf_?)?rec(ord)?s?|-of-\d{5,})(\.(gz|gzip|z|zz|zlib))?$", re.IGNORECASE)


@dataclass(frozen=True)
class Payloads(Gathering):
    """Each record's payload, as `bytes[]`."""

    limit: int = MAX_RECORD_BYTES  # The longest payload to accept.

    suffixes = (".tfrecord", ".tfrecords")
    compressions = ("gzip", "zlib")

    def spec(self, file: File) -> tree.Tree:
        return "bytes[]"

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Iterator[tuple[Block, Columns | DataError]]:
        return scan(file, place, self.limit, check=tolerant, search=tolerant)

    def stored(self, names: Sequence[str]) -> Mapping[str, Any]:
        return STORED

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        return lambda stored: {"element": nest(verified(stored))}

    def table(self, file: File, tolerant: bool) -> Table:
        return walk.table_of(file, self.limit, tolerant)

    def gatherer(self, index: Index, paths: Sequence[str]) -> Callable[[np.ndarray], Chunk]:
        return RandomAccess(index, paths, self.limit).read

    def is_data(self, name: str) -> bool:
        """Record files go by any name, so all are taken for them but those that are known not to be."""
        return bool(_NAME.search(name)) or not is_companion(name, "*")

    def is_plain(self, head: bytes) -> bool:
        return sniff.starts_with_header(head)

    def scan_key(self) -> str:
        return f"tfrecord {self.limit}"


@dataclass(frozen=True)
class Examples(Payloads):
    """The features of each `Example` or `SequenceExample`."""

    schema: Schema = field(kw_only=True)

    def spec(self, file: File) -> tree.Tree:
        return tree.map_leaves(self.schema.specs.get, self.schema.names)

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        features = dict(tree.named_leaves(self.schema.names))
        parse = self.schema.parser(features[name] for name in names)

        def decode(stored: Columns) -> Columns:
            columns = parse(verified(stored))
            return {name: columns[features[name]] for name in names}

        return decode


@dataclass(frozen=True, kw_only=True)
class Enclosing(Format):
    """Another kind of file, which holds such records. It reads the columns of `payloads.checked`."""

    records: Payloads = field(default_factory=Payloads)

    def spec(self, file: File) -> tree.Tree:
        return self.records.spec(file)

    def stored(self, names: Sequence[str]) -> Mapping[str, Any]:
        return STORED

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        return self.records.decoder(names)


def open_records(
    files: Any,
    *,
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
    **options: Any,
) -> Source:
    """The payloads of some files, none of which is opened yet. `options` are those of `Source`."""
    limit = min(arguments.integer("max_record_bytes", max_record_bytes), LONGEST - 1)
    return Source(files, Payloads(limit), max_decompressed_bytes=max_decompressed_bytes, **options)


def with_schema(records: Source, schema: Schema) -> Source:
    """The Examples in those payloads."""
    if isinstance(records.format, Enclosing):
        return records.with_format(replace(records.format, records=Examples(schema=schema)))
    return records.with_format(Examples(records.format.limit, schema=schema))
