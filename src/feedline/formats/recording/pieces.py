"""One file of a recording: blocks of pages, and then their index."""

import itertools
import json
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.core import buffers
from feedline.core.chunk import Chunk
from feedline.core.column import compact
from feedline.core.errors import ChangedError
from feedline.core.spec import Spec
from feedline.formats.recording import pages
from feedline.formats.recording.streams import VARIES, Stream, flattened, layout
from feedline.storage import faults
from feedline.storage.cache import crc32

VERSION = 2
PLACES = [Stream(np.dtype(np.int64), 1)] * 3  # Each page begins with its rows' files, records and offsets.

_MAGIC = b"FLCACHE"
_FOOT = struct.Struct("<QQIB7s")  # The number of pages, the size of the facts, the CRC-32 of both, and so on.
_PAGE_BYTES = 4096  # Before packing. A larger page costs more to read a row of, and a smaller more to index.
_BLOCK_BYTES = 16 << 20
_RUN_HEADS = 32  # Bytes at most, for each stream in a page.


class Damaged(ChangedError):
    """A piece is not as it was written, or is gone."""

    @classmethod
    def at(cls, path: Path) -> "Damaged":
        return cls("the cache's file is damaged, cut or gone.", path=str(path))


class Index(NamedTuple):
    blocks: list[list[int]]  # The first columns of their table.
    paths: list[str | None]
    batched: bool
    note: Any
    ends: np.ndarray  # uint32: of each page, from its block's first.

    @property
    def largest_page(self) -> int:
        sizes = np.diff(self.ends.astype(np.int64), prepend=0)
        firsts = np.cumsum([0, *(-(-each[pages.ROWS] // each[pages.PAGE_ROWS]) for each in self.blocks)])[:-1]
        return int(max(sizes.max(initial=0), self.ends[firsts].max(initial=0)))


class Writer:
    """Takes chunks in turn into a new file, which can be read once it is finished. It raises `OSError`."""

    def __init__(self, specs: Sequence[Spec], path: Path) -> None:
        self.rows, self._specs, self._streams = 0, specs, stream_table(specs)
        self._file = path.open("wb", buffering=0)
        self._blocks: list[list[int]] = []
        self._ends: list[np.ndarray] = []
        self._paths: dict[str | None, int] = {}
        self._batched = False

    def add(self, chunk: Chunk) -> None:
        """The chunk must have all the leaves."""
        most = 2**31 // (len(self._streams) * (pages.LONG + _RUN_HEADS))  # A page's end has 32 bits.
        step = max(1, min(most, chunk.rows * _BLOCK_BYTES // max(1, chunk.nbytes)))
        for start in range(0, chunk.rows, step):
            self._add_block(chunk if step >= chunk.rows else chunk.take(slice(start, start + step)))
        self.rows, self._batched = self.rows + chunk.rows, chunk.places.batched

    def finish(self, note: Any = None) -> None:
        """`note` is JSON for `Store.notes`. Nothing is synced, as checksums show what a crash has lost."""
        facts = zlib.compress(json.dumps([self._blocks, list(self._paths), self._batched, note]).encode())
        index = b"".join([*(each.tobytes() for each in self._ends), facts])
        checksum = crc32(index, signature(self._specs))
        self._write(index + _FOOT.pack(sum(map(len, self._ends)), len(facts), checksum, VERSION, _MAGIC))
        self.close()

    def close(self) -> None:
        self._file.close()

    def _add_block(self, chunk: Chunk) -> None:
        places, rows = chunk.places.renumbered(self._paths).T.copy(), chunk.rows
        leaves = (flattened(compact(chunk.columns[leaf]), spec) for leaf, spec in enumerate(self._specs))
        streams = [*((each, np.arange(rows + 1)) for each in places), *itertools.chain(*leaves)]
        table = self._streams.copy()
        table[:, [pages.ADDRESS, pages.EDGES]] = [[each.ctypes.data for each in pair] for pair in streams]
        size = sum(values.nbytes for values, _ in streams)
        page_rows = min(max(1, _PAGE_BYTES * rows // size), pages.MOST_PAGE_ROWS)
        ends = np.empty(-(-rows // page_rows), np.uint32)
        room = size + len(ends) * len(table) * _RUN_HEADS + 8 * rows * (table[:, pages.COUNT] == VARIES).sum()
        runs, short = (buffers.empty(int(each) + pages.SLACK, np.uint8) for each in (size, room))
        # With a salt in its checksum, a page cannot pass for another, nor for that of an earlier file.
        block = np.array([rows, page_rows, self._file.tell(), 0, int.from_bytes(os.urandom(3))])
        used = pages.write_block(table, block, runs.ctypes.data, short.ctypes.data, ends)
        block[pages.PAGES] = block[pages.START] + used
        self._write(runs[:used])
        self._write(short[: ends[-1]])
        self._blocks.append(block.tolist())
        self._ends.append(ends)

    def _write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]


def read_index(path: Path, descriptor: int, specs_signature: int) -> Index:
    with faults.reading(str(path)):
        end = os.fstat(descriptor).st_size - _FOOT.size
        if end < 0 or len(foot := os.pread(descriptor, _FOOT.size, end)) < _FOOT.size:
            raise Damaged.at(path)
        count, length, checksum, *label = _FOOT.unpack(foot)
        if label != [VERSION, _MAGIC] or (size := 4 * count + length) > end:
            raise Damaged.at(path)
        index = os.pread(descriptor, size, end - size)
    if crc32(index, specs_signature) != checksum:
        raise Damaged.at(path)
    blocks, paths, batched, note = json.loads(zlib.decompress(index[4 * count :]))
    if sum(-(-block[pages.ROWS] // block[pages.PAGE_ROWS]) for block in blocks) != count:
        raise Damaged.at(path)
    return Index(blocks, paths, batched, note, np.frombuffer(index, np.uint32, count))


def stream_table(specs: Sequence[Spec]) -> np.ndarray:
    """For the kernels. Bytes are not packed: they are mostly pixels and text, which must be quick."""
    streams = [*PLACES, *(stream for spec in specs for stream in layout(spec))]
    packs = [dtype.kind in "iu" and dtype.itemsize > 1 for dtype, _ in streams]
    return np.array([(s.dtype.itemsize, p, s.count, 0, 0, 0) for s, p in zip(streams, packs, strict=True)])


def signature(specs: Sequence[Spec]) -> int:
    """Part of the index's checksum, so that a piece is never read as one of other leaves."""
    return crc32(json.dumps([[(each.dtype.str, each.count) for each in layout(s)] for s in specs]).encode())
