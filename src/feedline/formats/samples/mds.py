"""Mosaic's MDS shards: a count, each sample's offset, and the samples.

A sample is the size of each column that has no fixed one, and then the columns.
"""

import contextlib
import functools
import hashlib
import io
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import DataError
from feedline.core.failures import attempt
from feedline.formats.arrays.fixed import PIECE, even_blocks
from feedline.formats.format import Block, Columns
from feedline.formats.memo import Memo
from feedline.formats.samples.mds_encodings import encoding_of
from feedline.formats.samples.mds_index import Shard
from feedline.formats.samples.members import Encoding, Members, Sample
from feedline.storage import faults
from feedline.storage.file import File

_WHOLE_ONLY = {"br": "brotli", "snappy": "snappy"}  # Compressions that have no magic number, for pyarrow.
_GLANCE = 64 << 10  # Bytes that are read at a time to tell specs.


@dataclass(frozen=True, kw_only=True)
class WholeMds(Members):
    """For shards that can only be read from their start."""

    listed: Sequence[Shard]  # In the order of the files.
    shards: Mapping[str, Shard] = field(default_factory=dict)  # By path.

    compressions = ("gzip", "bzip2", "zstd")

    def for_files(self, files: Sequence[File]) -> Self:
        if len(files) != len(self.listed):
            raise DataError("the index names a shard that is not one file.")
        format = replace(self, shards=dict(zip((file.path for file in files), self.listed, strict=True)))
        encodings = {name: self.encoding(name) for name in self.listed[0].columns}
        parts = {name.partition("/")[0] for name in self.features or ()}
        is_told = all(
            isinstance(each, DataError) or each.spec or not (each.parse or (each.is_json and name in parts))
            for name, each in encodings.items()
        )
        sampled = [] if is_told else format.sampled(files).values()
        described = format.described(encodings, [sample for some in sampled for sample in some])
        return replace(described, element={**described.element, **format._mismatches()})

    def encoding(self, member: str) -> Encoding | DataError:
        kind = self.listed[0].columns.get(member)
        return encoding_of(kind[0]) if kind else DataError("there is no such column.")

    def samples(self, file: File) -> Generator[tuple[Sample, int], None, None]:
        shard = self.shards[file.path]
        for rows in self._rows(file, 0, shard.samples, _GLANCE, verify=False):
            columns = _split(rows, shard, shard.columns)
            for row, size in enumerate(rows.sizes.tolist()):
                yield {name: column.row(row).tobytes() for name, column in columns.items()}, size

    def blocks(self, file: File) -> Sequence[Block]:
        shard = self.shards[file.path]
        if shard.compression or shard.hashes:
            return [Block(shard.samples, shard.size)]
        return even_blocks(shard.samples, shard.size)

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns | DataError]:
        def run(rows: RaggedColumn, some: slice) -> tuple[int, Columns]:
            return some.start, self._columns(file, rows.take(some), names)

        for rows in self._rows(file, block.first, block.rows, PIECE, verify=True):
            runs, failed = attempt(functools.partial(run, rows), rows.rows, go_on=True)
            parts: dict[int, Columns | DataError] = {**dict(runs), **failed}
            yield from (parts[row] for row in sorted(parts))

    def is_plain(self, head: bytes) -> bool:
        """A count may spell gzip's magic number, but no compressed file goes on to a fitting first offset."""
        count, first = (int.from_bytes(head[at : at + 4], "little") for at in (0, 4))
        return 0 <= first - 4 * (count + 2) < 1 << 20

    def _mismatches(self) -> dict[str, DataError]:
        """The columns that not all shards have in one encoding."""
        first, found = self.listed[0].columns, {}
        for path, shard in reversed(list(self.shards.items())):
            for name in () if shard.columns == first else {*first, *shard.columns}:
                own, usual = (
                    repr(each[name][0]) if name in each else "absent" for each in (shard.columns, first)
                )
                if own != usual:
                    problem = f"the column is {own} in this shard, but {usual} in the first."
                    found[name] = DataError(problem, "Leave it out of `features`.", path=path)
        return dict(sorted(found.items()))

    def _columns(self, file: File, rows: RaggedColumn, names: Sequence[str]) -> dict[str, Column]:
        numbers = np.arange(rows.rows)[:, None]
        strings = _split(rows, self.shards[file.path], self.stored(names))
        return {member: DenseColumn(numbers, each) for member, each in strings.items()}

    def _rows(self, file: File, first: int, count: int, step: int, verify: bool) -> Iterator[RaggedColumn]:
        """Those samples, about `step` bytes of them at a time."""
        shard = self.shards[file.path]
        with contextlib.closing(_content(file, shard, verify)) as source:
            edges = _read(source, 4 + 4 * first, 4 + 4 * count).view("<u4").astype(np.int64)
            _check_edges(np.arange(first, first + count), edges[:-1], edges[1:], shard)
            if hasattr(source, "want"):
                source.want([(int(edges[0]), int(edges[-1] - edges[0]) if verify else step)])
            done = 0
            while done < count:
                stop = min(int(edges.searchsorted(edges[done] + step)), count)
                data = _read(source, int(edges[done]), int(edges[stop] - edges[done]))
                if stop == count and shard.compression and source.read(1):  # That verifies the stream too.
                    raise DataError("the shard is longer than the index says.", faults.RECOVER)
                yield RaggedColumn.of(data, np.diff(edges[done : stop + 1]))
                done = stop


@dataclass(frozen=True, kw_only=True)
class Mds(WholeMds):
    _verdicts: Memo = field(default_factory=Memo, repr=False)

    def take(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        shard = self.shards[file.path]
        _check_size(file.size, shard)
        if shard.hashes and not self._verdicts.of(file, lambda _: _matches(file.stream(), shard)):
            raise _altered()
        starts, stops = file.gather(4 + 4 * rows, 8).values.view("<u4").astype(np.int64).reshape(-1, 2).T
        _check_edges(rows, starts, stops, shard)
        return self._columns(file, file.gather(starts, stops - starts), names)


def format_for(shards: Iterable[Shard]) -> WholeMds:
    listed = tuple(shards)
    return (WholeMds if any(shard.compression in _WHOLE_ONLY for shard in listed) else Mds)(listed=listed)


def _content(file: File, shard: Shard, verify: bool) -> Any:
    """A binary file of the shard's bytes. With hashes to verify, no sample is given before all are read."""
    if codec := _WHOLE_ONLY.get(shard.compression or ""):
        import pyarrow

        try:
            content = pyarrow.decompress(file.stream().read(), shard.size, codec, asbytes=True)
        except (OSError, pyarrow.ArrowException) as error:
            raise faults.bad_stream(codec, faults.reason(error)) from None
    elif verify and shard.hashes:
        with file.stream() as stream:
            content = stream.read(shard.size) + stream.read(1)  # The second call raises what stopped it.
        _check_size(len(content), shard)
    elif shard.compression:
        return file.stream()
    else:
        _check_size(file.size if file.size >= 0 else shard.size, shard)
        return file.open()
    if verify and not _matches(io.BytesIO(content), shard):
        raise _altered()
    return io.BytesIO(content)


def _read(source: IO[bytes], start: int, size: int) -> np.ndarray:
    """Some bytes at or after where `source` stands."""
    if source.seekable():
        source.seek(start)
    while source.tell() < start and source.read(min(start - source.tell(), PIECE)):
        pass
    if len(data := source.read(size)) < size:
        source.read(1)  # A stream raises what stopped it.
        raise DataError("the shard is cut short.", faults.RECOVER)
    return np.frombuffer(data, np.uint8)


def _split(rows: RaggedColumn, shard: Shard, members: Iterable[str]) -> dict[str, RaggedColumn]:
    """The bytes of those columns."""
    sizes = np.tile(np.array([size or 0 for _, size in shard.columns.values()], np.int64), (rows.rows, 1))
    varying = [number for number, (_, size) in enumerate(shard.columns.values()) if not size]
    head = 4 * len(varying)
    if (is_whole := rows.sizes >= head).all():
        sizes[:, varying] = rows.values[rows.starts[:, None] + np.arange(head)].view("<u4")
        is_whole = head + sizes.sum(1) == rows.sizes
    if not is_whole.all():
        problem = "the sample is damaged: the sizes of its columns do not add up to its own."
        raise DataError(problem, faults.RECOVER, row=int(is_whole.argmin()))
    starts = (rows.starts + head)[:, None] + sizes.cumsum(1) - sizes
    return {
        name: RaggedColumn(rows.values, sizes[:, [number]], starts[:, number].copy())
        for number, name in enumerate(shard.columns)
        if name in members
    }


def _check_edges(rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, shard: Shard) -> None:
    if (wrong := (starts < 4 * shard.samples + 8) | (starts > stops) | (stops > shard.size)).any():
        raise DataError("the shard's table of offsets is damaged.", faults.RECOVER, row=int(wrong.argmax()))
    if (early := (rows == shard.samples - 1) & (stops < shard.size)).any():
        problem = f"the shard does not fit the index: more follows its {shard.samples:,} samples."
        raise DataError(problem, faults.RECOVER, row=int(early.argmax()))


def _check_size(size: int, shard: Shard) -> None:
    if size != shard.size:
        cause = "is cut short" if size < shard.size else "is longer than the index says"
        raise DataError(f"the shard {cause}: it has {size:,} bytes, not {shard.size:,}.", faults.RECOVER)


def _matches(source: Any, shard: Shard) -> bool:
    """Whether the content has one of the hashes that the index gives: the quickest."""
    import xxhash

    with source:
        for library in (xxhash, hashlib):
            for name in sorted(shard.hashes.keys() & library.algorithms_available):
                return bool(
                    hashlib.file_digest(source, getattr(library, name, name)).hexdigest()
                    == shard.hashes[name]
                )
    return True


def _altered() -> DataError:
    return DataError("the shard is damaged: its hash is not the one in the index.", faults.RECOVER)
