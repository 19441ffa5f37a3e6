"""A table that the program has already: a `pyarrow.Table`, or the one behind a `datasets.Dataset`."""

import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.core import tree
from feedline.core.chunk import Chunk, Places
from feedline.core.errors import ArgumentError, DataError
from feedline.formats.arrow.gathering import Rows
from feedline.formats.arrow.kinds import nodes
from feedline.formats.arrow.schema import Schema, is_asked, kind_of
from feedline.formats.arrow.values import gaps
from feedline.formats.reading.columns import Wanted
from feedline.formats.selection import Selection


class InMemory:
    """Its rows by number. It pickles as what it was given, which for a mapped dataset is only a path."""

    def __init__(self, given: Any, features: Any) -> None:
        self._arguments, selection = (given, features), Selection(features)
        table, self._chosen = _unwrapped(given)
        self.count = len(table if self._chosen is None else self._chosen)
        flags: list[bool] = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_used = is_asked((name,), selection.features)
            flags += gaps(column) if is_used else (False for _ in nodes(column.type))
        self._schema = Schema(kind_of(table.schema, flags), selection.features)
        element = selection.applied(self._schema.spec())
        self.spec, self._leaves = tree.map_leaves(lambda leaf: leaf.spec, element), tree.leaves(element)
        self.class_names = self._schema.class_names()
        self._rows = Rows(table.schema, table.to_batches())

    def taker(self, leaves: Collection[int]) -> Callable[[np.ndarray], Chunk]:
        wanted = Wanted({leaf: self._leaves[leaf] for leaf in sorted(leaves)})
        paths = self._schema.needed(wanted.keys)

        def take(numbers: np.ndarray) -> Chunk:
            if not len(numbers):
                return Chunk(wanted.none(), Places.numbered(numbers))
            arrays = self._rows.take(numbers if self._chosen is None else self._chosen[numbers], paths)
            picked, _ = wanted.pick(self._schema.columns(arrays, len(numbers), wanted.keys), len(numbers))
            try:
                return Chunk(wanted.checked(picked), Places.numbered(numbers))
            except DataError as error:
                error.record = int(numbers[error.row or 0])
                raise

        return take

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, self._arguments


def _unwrapped(given: Any) -> tuple[Any, np.ndarray | None]:
    """The table, and the numbers of its rows that were selected, unless all were."""
    if isinstance(given, pa.Table | pa.RecordBatch):
        return pa.table(given), None
    dataset: Any = getattr(sys.modules.get("datasets"), "Dataset", ())
    if not isinstance(given, dataset):
        advice = "For a pandas or Polars frame, or a dict of columns, pass pyarrow.table(frame)."
        if type(given).__module__.startswith("datasets."):
            advice = "Pass one split, as in dataset['train'], loaded without streaming=True."
        problem = f"from_arrow takes a pyarrow.Table or a datasets.Dataset, not a {type(given).__name__}."
        raise ArgumentError(problem, advice)
    if given.format["type"] == "custom":
        advice = "Pass dataset.with_format(None) and transform it in a map, or use fl.from_sequence(dataset)."
        raise ArgumentError("this dataset has a transform, which from_arrow would not apply.", advice)
    table = given.data.table.replace_schema_metadata(given.features.arrow_schema.metadata)
    table = table if given.format["output_all_columns"] else table.select(given.format["columns"])
    chosen = given._indices  # Its public ways to these rows all copy them.
    return table, None if chosen is None else chosen.column(0).to_numpy().astype(np.int64)
