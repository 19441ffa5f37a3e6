"""Many elements at once: a column for each leaf, and the record that each row came from."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import column
from feedline.core.column import Column, DenseColumn, Rows
from feedline.core.errors import DataError
from feedline.core.gather import gather, gather_arrays

_NO_FILE = (None,)


@dataclass(slots=True)
class Places:
    """Where each row came from."""

    paths: Sequence[str | None]  # None stands for a source that is no file.
    table: np.ndarray  # int64[rows, 3]: an index into `paths`, the record's number, its offset (or -1).
    batched: bool = False  # Whether a row is a batch, and its place that of the batch's first record.

    @classmethod
    def numbered(cls, positions: np.ndarray) -> "Places":
        """The places of elements that are known only by their number."""
        table = np.full((len(positions), 3), (0, 0, -1), np.int64)
        table[:, 1] = positions
        return cls(_NO_FILE, table)

    def take(self, rows: Rows) -> "Places":
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows, 0)
        return Places(self.paths, table, self.batched)

    def locate(self, error: DataError) -> DataError:
        """Turn the error's row into its file, record and offset."""
        if error.row is not None:
            file, error.record, offset = self.table[error.row].tolist()
            error.path, error.offset, error.row = self.paths[file], None if offset < 0 else offset, None
            if self.batched:
                error.advice = f"That is the first record of the batch that failed.\n{error.advice}".strip()
        return error

    @staticmethod
    def concatenate(parts: Sequence["Places"]) -> "Places":
        first = parts[0]
        if all(part.paths is first.paths for part in parts):
            return replace(first, table=np.concatenate([part.table for part in parts]))
        numbers: dict[str | None, int] = {}
        table = np.concatenate([part.renumbered(numbers) for part in parts])
        return Places(list(numbers), table, first.batched)

    @staticmethod
    def gather(parts: Sequence["Places"], which: np.ndarray, rows: np.ndarray) -> "Places":
        first, (table,) = parts[0], gather_arrays([[part.table for part in parts]], which, rows)
        if all(part.paths is first.paths for part in parts):
            return replace(first, table=table)
        numbers: dict[str | None, int] = {}
        for number, part in enumerate(parts):
            own = which == number
            table[own] = Places(part.paths, table[own]).renumbered(numbers)
        return Places(list(numbers), table, first.batched)

    def renumbered(self, numbers: dict[str | None, int]) -> np.ndarray:
        """The table, with its files numbered as in `numbers`, to which new ones are added."""
        used, which = np.unique(self.table[:, 0], return_inverse=True)
        table = self.table.copy()
        new_numbers = [numbers.setdefault(self.paths[file], len(numbers)) for file in used]
        table[:, 0] = np.array(new_numbers, int)[which]
        return table


@dataclass(slots=True)
class Chunk:
    columns: dict[Any, Column]  # By the leaf's number in the tree. Leaves that nothing needs are absent.
    places: Places

    @classmethod
    def blank(cls, rows: int) -> "Chunk":
        """Rows of which nothing is known."""
        return cls({}, Places(_NO_FILE, np.ndarray((rows, 3), np.int64, bytes(24), strides=(0, 8))))

    @property
    def rows(self) -> int:
        return len(self.places.table)

    @property
    def nbytes(self) -> int:
        return self.places.table.nbytes + sum(each.nbytes for each in self.columns.values())

    @property
    def is_blank(self) -> bool:
        return not self.columns and not self.places.table.strides[0]

    def take(self, rows: Rows) -> "Chunk":
        if self.is_blank and not isinstance(rows, slice):
            return Chunk.blank(len(rows))
        return Chunk({leaf: each.take(rows) for leaf, each in self.columns.items()}, self.places.take(rows))

    def keeping(self, leaves: Iterable[Any]) -> "Chunk":
        return Chunk({leaf: self.columns[leaf] for leaf in leaves}, self.places)

    def compact(self) -> "Chunk":
        return Chunk({leaf: column.compact(each) for leaf, each in self.columns.items()}, self.places)

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        """Give a `DataError` that names one of these rows its file, record and offset."""
        try:
            yield
        except DataError as error:
            self.places.locate(error)
            raise

    @staticmethod
    def concatenate(chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        columns = {leaf: column.concatenate([c.columns[leaf] for c in chunks]) for leaf in chunks[0].columns}
        return Chunk(columns, Places.concatenate([chunk.places for chunk in chunks]))

    @staticmethod
    def gather(chunks: Sequence["Chunk"], which: np.ndarray, rows: np.ndarray) -> "Chunk":
        """A chunk whose row `i` is a copy of row `rows[i]` of `chunks[which[i]]`."""
        if all(chunk.is_blank for chunk in chunks):
            return Chunk.blank(len(rows))
        sets = {leaf: [chunk.columns[leaf] for chunk in chunks] for leaf in chunks[0].columns}
        # A table may have hundreds of plain columns, which one call copies.
        plain = {leaf: [c.values for c in columns] for leaf, columns in sets.items() if _are_plain(columns)}
        arrays = gather_arrays(list(plain.values()), which, rows) if plain else []
        columns: dict[Any, Column] = dict(zip(plain, map(DenseColumn, arrays), strict=True))
        columns |= {leaf: gather(each, which, rows) for leaf, each in sets.items() if leaf not in plain}
        return Chunk(columns, Places.gather([chunk.places for chunk in chunks], which, rows))


def _are_plain(columns: list[Column]) -> bool:
    shape = columns[0].values.shape[1:]
    return all(type(c) is DenseColumn and c.items is None and c.values.shape[1:] == shape for c in columns)
