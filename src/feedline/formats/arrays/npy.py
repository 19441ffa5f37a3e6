"""NumPy's `.npy` and `.npz` files, whose records are the rows of their arrays. Nothing is unpickled."""

import contextlib
import functools
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy

from feedline.core import tree
from feedline.core.errors import DataError
from feedline.formats.arrays.fixed import PIECE, Fixed, Layout, columns_of, plain_size, specs_of
from feedline.formats.feature import Feature
from feedline.formats.format import Block, Columns, Format, has_suffix
from feedline.storage import faults
from feedline.storage.file import File

try:
    from lzma import LZMAError
except ImportError:  # Python is often built without it.
    from zlib import error as LZMAError  # type: ignore[assignment]

MAGIC = npy.MAGIC_PREFIX

_LONGEST_HEADER = 1 << 16
_ENTRY = b"PK\1\2"  # How each starts in a zip file's directory.
_OBJECTS = "the array holds Python objects, which only unpickling could read"


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    size: int  # Its own.

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def spec(self) -> tree.Tree:
        if self.dtype.hasobject:
            return DataError(f"{_OBJECTS}.", "Save it as numbers or strings.")
        return specs_of(self.dtype, self.shape[1:])


def read_header(source: IO[bytes]) -> Header:
    """Raises a ValueError if there is none."""
    if not (start := source.read(10)).startswith(MAGIC) or len(start) < 10:
        raise ValueError("it does not start as NumPy's files do")
    start += source.read(2 if start[6] > 1 else 0)
    return _header(start + source.read(min(int.from_bytes(start[8:], "little"), _LONGEST_HEADER)))


@functools.lru_cache(1024)  # NumPy takes longer to parse one than to read a small array.
def _header(data: bytes) -> Header:
    if data[6] == 3:  # It differs from version 2 only in having names in UTF-8.
        text = data[12:].decode().encode("latin1", "backslashreplace")
        return _header(MAGIC + b"\2\0" + len(text).to_bytes(4, "little") + text)._replace(size=len(data))
    read = npy.read_array_header_1_0 if data[6] == 1 else npy.read_array_header_2_0
    try:
        header = Header(*read(io.BytesIO(data[8:]), max_header_size=_LONGEST_HEADER), len(data))
    except (SyntaxError, TypeError, RecursionError, tokenize.TokenError):
        raise ValueError("its header cannot be parsed") from None
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its shape is {list(header.shape)}")
    return header


def parse_array(data: bytes) -> np.ndarray:
    """The array in the bytes of a `.npy` file. Raises a ValueError if there is none."""
    header = read_header(io.BytesIO(data))
    if header.dtype.hasobject:
        raise ValueError(_OBJECTS)
    if header.end != len(data):
        raise ValueError(f"its header promises {header.end:,} bytes, but it has {len(data):,}")
    array = np.ndarray(header.shape, header.dtype, data, header.size, order="F" if header.is_fortran else "C")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def header_of(file: File) -> Header:
    """That of a `.npy` file, which must be whole."""
    size = plain_size(file)
    try:
        header = read_header(io.BufferedReader(file.open(), 256))
    except ValueError as error:
        raise DataError(f"this is not a whole .npy file: {faults.reason(error)}.", faults.RECOVER) from None
    if isinstance(refusal := header.spec, DataError):
        raise refusal
    if size != header.end:
        cause = "is cut short" if size < header.end else "has more than one array, or a damaged header"
        problem = f"the file {cause}: it has {size:,} bytes, and its header promises {header.end:,}."
        raise DataError(problem, faults.RECOVER)
    return header


@dataclass(frozen=True)
class Npy(Fixed):
    chosen: tuple[str, ...] | None = None
    first: np.dtype | None = None  # That of the first file.

    suffixes = (".npy", ".npz")

    def for_features(self, features: Mapping[str, Feature | None]) -> Self:
        return replace(self, chosen=tuple(features))

    def for_files(self, files: Sequence[File]) -> Format:
        if has_suffix(files[0].path.partition("?")[0], [".npz"]):
            return Npz(self.chosen)
        try:
            return replace(self, first=self._layout(files[0]).dtype)
        except DataError as error:  # Reading will meet damage in its turn.
            if not error.is_damage:
                raise
            return self

    def layout(self, file: File) -> Layout:
        if not (header := header_of(file)).shape:
            raise DataError("the array is a single value, and has no rows.")
        if self.first is not None:
            own, first = (_meanings(dtype, self.chosen) for dtype in (header.dtype, self.first))
            if odd := [name for name in own if own[name] != first.get(name)]:
                problem = f"the file holds {header.dtype}, and the first one {self.first}."
                raise DataError(problem, "Save them with the same fields and units.", feature=odd[0] or None)
        by_column = header.is_fortran and len(header.shape) > 1
        return Layout(
            header.size, header.shape[0], header.dtype, header.shape[1:], header.row_bytes, by_column
        )


@dataclass(frozen=True)
class Npz(Format):
    """Row `i` of every array makes record `i`. A file is one block: checksums are of whole arrays."""

    chosen: tuple[str, ...] | None

    damage = (zipfile.BadZipFile, zlib.error, LZMAError, OSError, EOFError, NotImplementedError, UnicodeError)

    def spec(self, file: File) -> tree.Tree:
        with _arrays(file, None) as arrays:
            self._rows(arrays)
            return {name: header.spec for name, (header, _) in arrays.items()}

    def blocks(self, file: File) -> Sequence[Block]:
        with _arrays(file, self.chosen) as arrays:
            return [Block(self._rows(arrays), file.size)]

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns]:
        with _arrays(file, names) as arrays:
            step = 1 + PIECE // (1 + sum(header.row_bytes for header, _ in arrays.values()))
            readers = {name: _rows_of(*array, step) for name, array in arrays.items()}
            for _ in range(0, block.rows, step):
                parts = [columns_of(next(rows), names, name) for name, rows in readers.items()]
                yield {name: column for part in parts for name, column in part.items()}

    def _rows(self, arrays: Mapping[str, tuple[Header, Any]]) -> int:
        shapes = {name: header.shape for name, (header, _) in arrays.items() if _is_in(name, self.chosen)}
        if len(lengths := {shape[:1] for shape in shapes.values()}) > 1 or () in lengths:
            listed = ", ".join(f"{name!r} {list(shape)}" for name, shape in shapes.items())
            error = DataError(
                f"each array needs one row for each record, but their shapes are {listed}.",
                "Name those of one length in `features`.",
            )
            error.choices = tuple(shapes)
            raise error
        if not lengths and not (arrays and self.chosen):
            raise DataError("the file has none of the arrays that are wanted.")
        return lengths.pop()[0] if lengths else 0


def _meanings(dtype: np.dtype, chosen: Collection[str] | None, path: str = "") -> dict[str, Any]:
    """What a spec does not hold a file to: which fields it has, and the units of its times."""
    if not (dtype := dtype.base).names:
        return {path: dtype.kind in "mM" and np.datetime_data(dtype)}
    fields = [
        _meanings(dtype[n], None, f"{path}{n}/" if dtype[n].base.names else path + n)
        for n in dtype.names
        if _is_in(n, chosen)
    ]
    return {name: unit for each in fields for name, unit in each.items()}


def _is_in(array: str, names: Collection[str] | None) -> bool:
    return names is None or any(name == array or name.startswith(f"{array}/") for name in names)


@contextlib.contextmanager
def _arrays(file: File, names: Collection[str] | None) -> Iterator[dict[str, tuple[Header, IO[bytes]]]]:
    with zipfile.ZipFile(file.open()) as archive:
        arrays = {}
        for member in archive.infolist():
            if _ENTRY in member.comment:
                raise zipfile.BadZipFile("an entry of its directory runs into the next")
            if not member.filename.endswith(".npy"):
                with contextlib.suppress(RuntimeError):  # It may be encrypted.
                    archive.open(member).close()  # That checks its name, which may have been an array's.
            elif _is_in(name := member.filename[:-4], names):
                try:
                    header = read_header(source := archive.open(member))
                    if header.end != member.file_size and not header.dtype.hasobject:
                        raise ValueError("its size is not what its header promises")
                except (ValueError, RuntimeError) as error:
                    problem = f"the array cannot be read: {faults.reason(error)}."
                    raise DataError(problem, faults.RECOVER, feature=name) from None
                arrays[name] = header, source
        yield arrays


def _rows_of(header: Header, source: IO[bytes], step: int) -> Iterator[np.ndarray]:
    if header.dtype.hasobject:
        raise DataError(f"{_OBJECTS}.")
    rows, order = (header.shape[0], "F") if header.is_fortran else (step, "C")  # Each row is all over it.
    for first in range(0, header.shape[0], rows):
        shape = (min(rows, header.shape[0] - first), *header.shape[1:])
        if len(data := source.read(size := shape[0] * header.row_bytes)) < size:
            raise EOFError("an array is cut short")
        array = np.ndarray(shape, header.dtype, data, order=order)  # type: ignore[arg-type]
        yield from (array[start : start + step] for start in range(0, len(array), step))
