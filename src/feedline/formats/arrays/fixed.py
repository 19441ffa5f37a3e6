"""Records of one size, whose places follow from their numbers."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.core.values import as_value, rows_column
from feedline.formats.format import Block, Columns, Format
from feedline.formats.memo import Memo
from feedline.formats.reading.table import block_size
from feedline.storage.file import File

PIECE = 2 << 20

_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where the rows of one file lie."""

    start: int
    rows: int
    dtype: np.dtype
    shape: tuple[int, ...]  # Of one row.
    stride: int  # In bytes. Rows may overlap.
    is_by_column: bool = False  # As Fortran has it.

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def span(self, rows: int) -> int:
        return (rows - 1) * self.stride + self.row_bytes

    def read(self, file: File, first: int, rows: int) -> np.ndarray:
        if self.is_by_column:
            return self.take(file, np.arange(first, first + rows))
        data = file.read(self.start + first * self.stride, self.span(rows))
        strides = np.ndarray(self.shape, self.dtype, data).strides
        return np.ndarray((rows, *self.shape), self.dtype, data, 0, (self.stride, *strides))

    def take(self, file: File, rows: np.ndarray) -> np.ndarray:
        shape, width = (len(rows), *self.shape), self.dtype.itemsize
        if not self.is_by_column:
            data = file.gather(self.start + rows * self.stride, self.row_bytes)
            return np.ndarray(shape, self.dtype, data.values)
        items = np.arange(math.prod(self.shape))[:, None] * self.rows + rows
        data = file.gather(self.start + items.reshape(-1) * width, width)
        return np.ascontiguousarray(np.ndarray(shape, self.dtype, data.values, order="F"))


@dataclass(frozen=True, kw_only=True)
class Fixed(Format):
    """A subclass tells each file's `layout`."""

    _layouts: Memo = field(default_factory=Memo, repr=False)

    def layout(self, file: File) -> Layout:
        raise NotImplementedError

    def spec(self, file: File) -> tree.Tree:
        layout = self._layout(file)
        return specs_of(layout.dtype, layout.shape)

    def blocks(self, file: File) -> Sequence[Block]:
        layout = self._layout(file)
        return even_blocks(layout.rows, layout.rows * layout.stride)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns]:
        layout, end = self._layout(file), block.first + block.rows
        step = max(4 * PIECE // max(layout.stride, 1), 1)
        for first in range(block.first, end, step):
            rows = layout.read(file, first, min(step, end - first))
            # Windows that overlap would take far more room than the block, if they were copied at once.
            for part in np.array_split(rows, min(rows.nbytes // PIECE + 1, len(rows))):
                yield columns_of(part, names)

    def take(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        return columns_of(self._layout(file).take(file, rows), names)

    def _layout(self, file: File) -> Layout:
        return self._layouts.of(file, self.layout)


@dataclass(frozen=True)
class Binary(Fixed):
    record: np.dtype
    header: int

    suffixes = (".bin",)

    def spec(self, file: File) -> tree.Tree:
        return specs_of(self.record, ())

    def layout(self, file: File) -> Layout:
        size, each = plain_size(file), self.record.itemsize
        rows, rest = divmod(size - self.header, each)
        if rest or rows < 0:
            header = f"a header of {self.header:,} and " * bool(self.header)
            raise DataError(
                f"the file's {counted(size, 'byte')} are not {header}a whole number of records of {each:,}.",
                "Check the spec and `header`. If they are right, the file is cut short.",
            )
        return Layout(self.header, rows, self.record.base, self.record.shape, each)


def record_type(spec: Any) -> np.dtype:
    """The dtype of a spec, or of a dict of specs that lie in its order with no gaps."""
    if isinstance(spec, np.dtype) and not spec.hasobject:
        record = spec
    elif isinstance(spec, Mapping) and all(isinstance(name, str) for name in spec):
        record = np.dtype([(name, record_type(each)) for name, each in spec.items()])
    elif (leaf := Spec(spec)).is_static and not leaf.is_bytes:
        record = np.dtype((leaf.dtype, leaf.shape))
    else:
        raise ArgumentError(f"{leaf} has no fixed size.", "Give every size, as in 'uint8[3, 32, 32]'.")
    if not record.itemsize:
        raise ArgumentError(f"a record of {spec!r} has no bytes.")
    return record


def plain_size(file: File) -> int:
    """The size of a file that has no magic number, so that only its name can tell that it is compressed."""
    if _COMPRESSED.search(file.path.partition("?")[0]):
        raise DataError("the file is compressed, so its records have no fixed places.", "Unpack it first.")
    return file.size if file.size >= 0 else file.plain().size


def even_blocks(rows: int, nbytes: int, multiple: int = 1) -> list[Block]:
    """Blocks of equal size for `rows` records that take `nbytes`. Each starts at a `multiple` of rows."""
    groups = -(-rows // multiple)
    count = min(max(round(nbytes / block_size(nbytes)), 1), groups)
    edges = [*(groups * number // count * multiple for number in range(count)), rows]
    return [Block(stop - first, nbytes * (stop - first) // rows) for first, stop in itertools.pairwise(edges)]


def specs_of(dtype: np.dtype, shape: tuple[int, ...]) -> tree.Tree:
    """Those of a row. Named fields make a dict, text is `bytes`, and times are integers."""
    dtype, shape = dtype.base, (*shape, *dtype.shape)
    if dtype.names:
        return {name: specs_of(dtype[name], shape) for name in dtype.names}
    try:
        known = {"S": "bytes", "U": "bytes", "M": "int64", "m": "int64"}
        return Spec(known.get(dtype.kind, dtype.newbyteorder("=")), shape)
    except ArgumentError:
        return DataError(f"no leaf can hold NumPy's {dtype}.", "Save it as numbers or strings.")


def columns_of(rows: np.ndarray, names: Sequence[str], name: str = "") -> dict[str, Any]:
    """Those of the columns of `specs_of` that are named."""
    if rows.dtype.names:
        parts = [columns_of(rows[key], names, f"{name}/{key}" if name else key) for key in rows.dtype.names]
        return {key: column for part in parts for key, column in part.items()}
    if (name := name or "element") not in names:
        return {}
    if rows.dtype.kind in "SU":
        return {name: rows_column(as_value(rows))}
    return {name: rows.astype(np.int64) if rows.dtype.kind in "mM" else rows}
