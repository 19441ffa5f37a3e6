"""`.npz` files: row `i` of every array makes record `i`."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from feedline.cli.converting import BATCH_BYTES, Batch, Reading, Source
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.values import as_value, rows_column
from feedline.formats.tfrecord.layout import Layout


def read(paths: list[str], reading: Reading) -> Source:
    rows = 0
    for path in paths:
        with _opened(path, reading) as arrays:
            rows += _length(arrays, path)
    return Source(rows, _batches(paths, reading))


class _Array:
    """One member of the archive, read from its first row to its last. Nothing is ever unpickled."""

    def __init__(self, file: IO[bytes], name: str, path: str) -> None:
        self.file = file
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self.is_fortran, self.dtype = header(file)
        if self.dtype.kind not in "biufcSU":
            what = "Python objects, which only unpickling could read" if self.dtype.hasobject else self.dtype
            advice = f"Save it as numbers or strings, or leave it out: --drop {name!r}"
            raise DataError(f"the array {name!r} holds {what}.", advice, path=path)
        self.layout = Layout.of(name, Spec(self.dtype, self.shape[1:]))
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._whole: np.ndarray | None = None

    def take(self, start: int, stop: int) -> np.ndarray:
        if not self.is_fortran:
            data = self.file.read((stop - start) * self.row_bytes)
            return np.ndarray((stop - start, *self.shape[1:]), self.dtype, bytearray(data))
        if self._whole is None:  # Each row is spread over all of it.
            self._whole = np.ndarray(self.shape, self.dtype, self.file.read(), order="F")
        return self._whole[start:stop].copy()


@contextlib.contextmanager
def _opened(path: str, reading: Reading) -> Iterator[dict[str, _Array]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            reading.check_names(members)
            yield {
                name: _Array(archive.open(member), name, path)
                for name, member in members.items()
                if name not in reading.drop
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError) as error:
        raise DataError(f"this is not a whole .npz file: {error}.", path=path) from None


def _length(arrays: dict[str, _Array], path: str) -> int:
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) > 1 or () in lengths:
        shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in arrays.items())
        raise DataError(
            f"each array needs one row for each record, but their shapes are {shapes}.",
            "Convert those of one length together, and leave each other one out with --drop NAME.",
            path=path,
        )
    return lengths.pop()[0] if lengths else 0


def _batches(paths: list[str], reading: Reading) -> Iterator[Batch]:
    first: dict[str, Spec] = {}
    for path in paths:
        with _opened(path, reading) as arrays:
            specs = {name: array.layout.spec for name, array in arrays.items()}
            if (first := first or specs) != specs:
                raise DataError(f"this file's rows are {specs}, but the first's are {first}.", path=path)
            length = _length(arrays, path)
            step = 1 + BATCH_BYTES // (1 + sum(array.row_bytes for array in arrays.values()))
            for start in range(0, length, step):
                stop = min(start + step, length)
                yield (
                    stop - start,
                    [
                        (each.layout, rows_column(as_value(each.take(start, stop))))
                        for each in arrays.values()
                    ],
                )
