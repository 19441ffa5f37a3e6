"""Parquet as TensorFlow Datasets writes it: one column, of serialised Examples. It imports pyarrow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from feedline.core.column import entries
from feedline.core.spec import Spec
from feedline.formats.arrow.parquet import Parquet
from feedline.formats.feature import Feature
from feedline.formats.format import Block, Columns
from feedline.formats.reading.columns import Wanted
from feedline.formats.selection import Leaf
from feedline.formats.tfrecord.format import Enclosing
from feedline.formats.tfrecord.records.payloads import checked
from feedline.storage.file import File

_COLUMN, _BYTES = "data", Spec("bytes[]")


@dataclass(frozen=True, kw_only=True)
class ParquetRecords(Enclosing):
    table: Parquet = field(default_factory=lambda: Parquet(features={_COLUMN: Feature(_BYTES)}))

    damage = Parquet.damage

    def for_files(self, files: Sequence[File]) -> Self:
        return replace(self, table=self.table.for_files(files[:1]))

    def blocks(self, file: File) -> Sequence[Block]:
        return self.table.blocks(file)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns]:
        wanted = Wanted({0: Leaf(_COLUMN, _BYTES, _BYTES)})
        for columns in self.table.read(file, block, [_COLUMN]):
            yield checked(entries(wanted.checked(wanted.pick(columns)[0])[0]))
