"""`Format`: what a kind of file has to say for itself."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from feedline.core.errors import DataError
from feedline.core.functions.digest import digest
from feedline.core.tree import Tree
from feedline.formats.feature import Feature
from feedline.storage.file import File

Columns: TypeAlias = Mapping[str, Any]  # By name: an array with a leading axis of rows, or a list of values.

_NOTES = re.compile(r"(readme|licen[cs]e)\.", re.IGNORECASE)
_TAIL = r"(-\d+-of-\d+)?(\.(gz|gzip|z|zz|zlib|bz2|zst|zstd))?"


@dataclass(frozen=True, slots=True)
class Block:
    """Consecutive records that can be read without those before them.

    Attributes:
        rows: How many records it has.
        nbytes: The bytes that they take in the file. Those of a scanned file lie back to back.
        place: Whatever the format needs to find it again, as JSON values.
        first: The number of its first record in the file. Formats leave this out.
        offsets: From `scan`, the offset in the content at which each record starts.
    """

    rows: int
    nbytes: int = 0
    place: Any = None
    first: int = 0
    offsets: np.ndarray | None = field(default=None, compare=False, repr=False)


class Format:
    """A kind of file. It knows nothing of stores, shuffling or ranks, and several threads call it at once.

    Write `spec`, and either `blocks` and `read`, or `scan`. The rest is optional. `names` are those of the
    leaves that the pipeline uses: `"a/b"` in a nested spec, and `"element"` if the spec is a single leaf.
    A column is an array, or a list in which None is a missing value, and is checked against the spec.
    For damage, raise `fl.DataError`: the file and record are added.

    Attributes:
        suffixes: The endings of its files' names, such as `(".parquet",)`.
        compressions: Those of `"gzip"`, `"zlib"`, `"bzip2"` and `"zstd"` that its files may be wrapped in.
        damage: The exceptions by which its library reports damage.
    """

    suffixes: tuple[str, ...] = ()
    compressions: tuple[str, ...] = ()
    damage: tuple[type[Exception], ...] = ()

    def spec(self, file: File) -> Tree:
        """The specs of a record, or their text. It is asked of the first file.

        In place of a column that cannot be read, give a `DataError`: it is raised if something uses that.
        """
        raise NotImplementedError

    def blocks(self, file: File) -> Sequence[Block]:
        """The file's blocks in order, from its metadata."""
        raise NotImplementedError

    def read(self, file: File, block: Block, names: Sequence[str]) -> Columns | Iterable[Columns | DataError]:
        """The block's columns. A large block is yielded in pieces, with an error for each damaged row."""
        raise NotImplementedError

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Iterator[tuple[Block, Columns | DataError]]:
        """For files that have no table: cut the records into pieces of about a megabyte while reading them.

        Yield each piece as a block, with its columns. For damaged records yield the error instead, with a
        block of 0 rows if their number cannot be told. Raising gives up the rest of the file.

        Args:
            file: The file, to be read through `file.stream`.
            place: That of the piece to start from, or None for the beginning. Pieces whose place is None
                are reached by reading from an earlier one.
            names: The columns that are wanted. None are, when records are only counted.
            tolerant: Whether damage will be skipped, so that it is worth looking for here.
        """
        raise NotImplementedError

    def take(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        """Where one row is cheap: these rows of a plain local file, in increasing order, repeats and all.

        An error's `row` is an index into `rows`.
        """
        raise NotImplementedError

    def take_at(self, file: File, starts: np.ndarray, sizes: np.ndarray, names: Sequence[str]) -> Columns:
        """`take`, for a format whose `scan` gives `offsets`. Each range runs up to the next record."""
        raise NotImplementedError

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        """To leave costly work for later, and for only some rows: a function from `stored` to `names`.

        The other methods then give the columns of `stored(names)`. An error's `row` names the bad row.
        """
        raise NotImplementedError

    def stored(self, names: Sequence[str]) -> Mapping[str, Any]:
        """With a `decoder`: the specs of the columns that it needs for these names."""
        return {"record": "bytes[]"}

    def class_names(self, file: File) -> Any:
        """The names of the label's classes or, for several labels, a dict of such lists."""
        return None

    def for_features(self, features: Mapping[str, Feature | None]) -> "Format":
        """The format to use for just these columns, each declared or only named. It precedes `for_files`.

        Selecting, converting and defaults are done for every format. This is for one whose spec is a guess,
        or that has more to give than its spec shows.
        """
        return self

    def for_files(self, files: Sequence[File]) -> "Format":
        """The format to use from here on, for one that has to look at more files than the first."""
        return self

    def is_data(self, name: str) -> bool:
        """Whether a file of this name is one of its own. Of a folder, only those are read, if it has any."""
        return has_suffix(name, self.suffixes)

    def is_plain(self, head: bytes) -> bool:
        """Whether a file that starts so is not compressed, though it looks it."""
        return False

    def scan_key(self) -> str:
        """What decides how `scan` cuts a file. Its results are cached under this."""
        return digest(self)


def has_suffix(name: str, suffixes: Iterable[str]) -> bool:
    """Whether a file's name ends so, but for the number of its shard and its compression."""
    endings = "|".join(map(re.escape, suffixes))
    return bool(endings and re.search(f"({endings}){_TAIL}$", name, re.I) and not _NOTES.match(name))


def offers(format: Any, method: str) -> bool:
    """Whether a format has its own `method`. It need not be a subclass, and may set the method to None."""
    found = getattr(format, method, None)
    return found is not None and getattr(found, "__func__", None) is not getattr(Format, method)


def part_of(format: Any, name: str) -> Any:
    """An attribute or method of a format, or its default."""
    if hasattr(format, name):
        return getattr(format, name)
    default = getattr(Format, name)
    return default.__get__(format) if callable(default) else default
