"""Files of token ids: Megatron's documents, and windows of any flat file."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.formats.arrays import npy
from feedline.formats.arrays.fixed import Fixed, Layout, even_blocks, plain_size
from feedline.formats.format import Block, Columns, Format, has_suffix
from feedline.formats.memo import Memo
from feedline.storage import faults
from feedline.storage.file import File

_INDEX = struct.Struct("<9sQBQQ")  # The magic, a version, the dtype, and the counts of sequences and edges.
_MEGATRON = b"MMIDIDX\0\0"
_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16", 9: "uint32", 10: "uint64"}
_LLM_C = {(20240520, 1): "uint16", (20240801, 7): "uint32"}  # By magic and version.
_LLM_C_HEADER = 1024

Fetch = Callable[[File, np.ndarray, np.ndarray], RaggedColumn]


class Index(NamedTuple):
    """The header of a `.idx` file. Each sequence's length follows, then their offsets, then the edges."""

    dtype: np.dtype
    sequences: int
    edges: int  # The first sequence of each document, and then the count. Without any, each is a document.
    size: int  # Of the tokens, in bytes.

    @property
    def documents(self) -> int:
        return self.edges - 1 if self.edges > 1 else self.sequences

    @property
    def offsets_at(self) -> int:
        return _INDEX.size + 4 * self.sequences

    @property
    def edges_at(self) -> int:
        return _INDEX.size + 12 * self.sequences


@dataclass(frozen=True)
class Windows(Fixed):
    """Runs of `length` tokens, `stride` apart. None crosses from one file into the next."""

    dtype: np.dtype | None
    length: int
    stride: int

    suffixes = (".bin", ".npy", ".ds")

    def for_files(self, files: Sequence[File]) -> Self:
        if len(files) == 1 and not self._layout(files[0]).rows:
            raise DataError(f"the file has fewer than {self.length:,} tokens.", "Lower `length`.")
        return self

    def layout(self, file: File) -> Layout:
        size, (start, dtype) = plain_size(file), _header(file)
        dtype = _agreed(dtype, self.dtype, file)
        count, rest = divmod(size - start, dtype.itemsize)
        if rest:
            problem = f"the file's {size:,} bytes are not a whole number of {dtype} tokens."
            raise DataError(problem, "Check `dtype`. If it is right, the file is cut short.")
        rows = max((count - self.length) // self.stride + 1, 0)
        return Layout(start, rows, dtype, (self.length,), self.stride * dtype.itemsize)


@dataclass(frozen=True)
class Documents(Format):
    """Only the entries of the index that a read needs are fetched, so a corpus of any size opens at once."""

    dtype: np.dtype | None
    _indexes: Memo = field(default_factory=Memo, repr=False)

    suffixes = (".bin",)

    def spec(self, file: File) -> Spec:
        return Spec(self._index(file).dtype, [None])

    def blocks(self, file: File) -> Sequence[Block]:
        index = self._index(file)
        return even_blocks(index.documents, index.size)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Columns:
        try:
            return self._documents(file, np.arange(block.first, block.first + block.rows), _in_one_read)
        except DataError as error:
            error.row = None
            raise

    def take(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        return self._documents(file, rows, File.gather)

    def _index(self, file: File) -> Index:
        if not (index := self._indexes.of(file, _index_of)):
            raise ArgumentError(
                f"{file.path} has no Megatron .idx beside it, so nothing tells where its documents end.",
                "For windows of a flat file, write fl.read_tokens(files, 'uint16', length=1025). "
                "For other records, use fl.read_binary.",
            )
        _agreed(index.dtype, self.dtype, file)
        return index

    def _documents(self, file: File, rows: np.ndarray, fetch: Fetch) -> Columns:
        index, sibling = self._index(file), file.sibling(".idx")
        width = index.dtype.itemsize

        def entries(at: int, dtype: str, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
            assert sibling
            each = np.dtype(dtype).itemsize
            return fetch(sibling, at + each * firsts, each * counts).packed().values.view(dtype)

        def check(is_right: np.ndarray) -> None:
            if not is_right.all():
                raise DataError(
                    "its entry in the .idx is damaged.", faults.RECOVER, row=int(is_right.argmin())
                )

        first, stop = rows, rows + 1
        if index.edges > 1:
            first, stop = entries(index.edges_at, "<i8", rows, np.full(len(rows), 2)).reshape(-1, 2).T
            check((first >= 0) & (first <= stop) & (stop <= index.sequences))
        # Two offsets and the lengths between them must agree, which stands in for a checksum.
        edges = np.stack([first, stop], 1).reshape(-1)
        offsets, is_inside = np.full(len(edges), index.size), edges < index.sequences
        offsets[is_inside] = entries(index.offsets_at, "<i8", edges[is_inside], np.ones(is_inside.sum(), int))
        totals = np.append(0, entries(_INDEX.size, "<i4", first, stop - first).cumsum())
        sizes = np.diff(totals[np.append(0, (stop - first).cumsum())]) * width
        start, end = offsets.reshape(-1, 2).T
        check((start >= 0) & (sizes >= 0) & (start + sizes == end) & (end <= index.size))
        tokens = np.require(fetch(file, start, sizes).packed().values.view(index.dtype), requirements="A")
        return {"element": RaggedColumn.of(tokens, sizes // width)}


def _in_one_read(file: File, starts: np.ndarray, sizes: np.ndarray) -> RaggedColumn:
    """`File.gather` for ranges that lie together, which needs no local copy."""
    low, high = (starts.min(), (starts + sizes).max()) if len(starts) else (0, 0)
    return RaggedColumn(np.frombuffer(file.read(low, high - low), np.uint8), sizes[:, None], starts - low)


def _index_of(file: File) -> Index | None:
    sibling = file.sibling(".idx")
    if not sibling or not _MEGATRON.startswith((head := sibling.read(0, _INDEX.size))[:9]):
        return None

    def damaged(how: str) -> DataError:
        return DataError(f"the index {how}.", faults.RECOVER, path=sibling.path)

    def number(at: int, size: int) -> int:
        return int.from_bytes(sibling.read(at, size), "little", signed=True)

    _, version, code, sequences, edges = _INDEX.unpack(head.ljust(_INDEX.size, b"\xff"))
    if (extra := plain_size(sibling) - _INDEX.size - 12 * sequences - 8 * edges) < 0:
        raise damaged("is cut short")
    if edges <= 1 and extra not in (0, sequences):  # A multimodal one has a byte more for each sequence.
        raise damaged("is longer than its header says")
    if version != 1 or code not in _DTYPES:
        raise damaged(f"has version {version} and dtype code {code}, and so is not one of integer tokens")
    index = Index(np.dtype(_DTYPES[code]), sequences, edges, plain_size(file))
    if edges > 1 and (number(index.edges_at, 8), number(index.edges_at + 8 * edges - 8, 8)) != (0, sequences):
        raise damaged("has sequences that belong to no document")
    end = sequences and number(index.edges_at - 8, 8) + number(index.offsets_at - 4, 4) * index.dtype.itemsize
    if end != index.size:
        cause = "is cut short" if index.size < end else "is not the one that its .idx describes"
        raise DataError(f"the file {cause}: it has {index.size:,} bytes, not {end:,}.", faults.RECOVER)
    return index


def _header(file: File) -> tuple[int, np.dtype | None]:
    """Where a flat file's tokens start, and their dtype if anything tells it."""
    head = file.read(0, 12)
    if head.startswith(npy.MAGIC):  # Some corpora give raw files this suffix, so the name is no guide.
        header = npy.header_of(file)
        if header.dtype.kind not in "iu" or header.is_fortran:
            raise DataError(f"the array is not one of integers in C order, but of {header.dtype}.")
        return header.size, header.dtype
    magic, version, count = struct.unpack("<3i", head.ljust(12, b"\0"))
    if name := _LLM_C.get((magic, version)):
        if (size := _LLM_C_HEADER + count * np.dtype(name).itemsize) != plain_size(file):
            problem = f"the file is cut short or extended: its header promises {size:,} bytes."
            raise DataError(problem, faults.RECOVER)
        return _LLM_C_HEADER, np.dtype(name)
    index = _index_of(file) if has_suffix(file.path.partition("?")[0], [".bin"]) else None
    return 0, index.dtype if index else None


def _agreed(found: np.dtype | None, given: np.dtype | None, file: File) -> np.dtype:
    if found is None and given is None:
        raise ArgumentError(
            f"nothing tells the dtype of the tokens in {file.path}.",
            "Pass the one that they were written with, as in fl.read_tokens(files, 'uint16', length=1025).",
        )
    if found is not None and given is not None and found.newbyteorder("=") != given.newbyteorder("="):
        raise ArgumentError(
            f"dtype={str(given)!r} was given, but {file.path} holds {found}.",
            "Leave it out, and convert the tokens in a map.",
        )
    return np.dtype(given if found is None else found)
