"""Reading a recording's files. They are not mapped, so one that is cut is an error and no signal."""

import contextlib
import os
import resource
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column
from feedline.core.spec import Spec
from feedline.formats.recording import pages
from feedline.formats.recording.pieces import PLACES, Damaged, Index, read_index, signature, stream_table
from feedline.formats.recording.streams import VARIES, assembled, is_static, layout
from feedline.storage import faults, libc

_GUESSED = 256 << 20  # Bytes at most.
_descriptors = set[int]()  # Those that all stores keep. Finalizers run at any moment, so there is no lock.


class Store:
    """The rows of finished pieces, numbered through. Any thread may read it, also after a fork.

    Opening reads only the indexes, which have at most four bytes a row. All else is verified as it is read.
    Both raise `Damaged`.

    Attributes:
        counts: The rows of each piece.
        notes: What each was finished with.
    """

    def __init__(self, specs: Sequence[Spec], paths: Sequence[Path]) -> None:
        self._specs, self._paths, self._streams = specs, paths, stream_table(specs)
        layouts = [layout(spec) for spec in specs]
        self._dtypes = [stream.dtype for streams in (PLACES, *layouts) for stream in streams]
        self._firsts = np.cumsum([len(PLACES), *map(len, layouts)]).tolist()  # Of each leaf's streams.
        self._names = [np.frombuffer(os.fsencode(path) + b"\0", np.uint8) for path in paths]
        self._pieces = np.array([(-1, name.ctypes.data) for name in self._names], np.int64).reshape(-1, 2)
        weakref.finalize(self, _release, self._pieces).atexit = False
        specs_signature = signature(specs)
        indexes = [self._open(piece, specs_signature) for piece in range(len(paths))]
        self.counts = [sum(block[pages.ROWS] for block in index.blocks) for index in indexes]
        self.rows, self.notes = sum(self.counts), [index.note for index in indexes]
        self._join(indexes)
        self._means = np.zeros(len(self._streams))  # The numbers in a row, as lately seen.
        self._scratch = 0

    def take(self, rows: np.ndarray, leaves: Collection[int]) -> Chunk:
        wanted = {leaf: range(*self._firsts[leaf : leaf + 2]) for leaf in leaves}
        # Small rows are read in the files' order, each page once, and then copied to their places.
        order = rows.argsort() if self._has_small_rows and (rows[1:] < rows[:-1]).any() else None
        rows = rows if order is None else rows[order]
        streams, blocks = self._read(rows, [0, 1, 2, *(each for span in wanted.values() for each in span)])
        table = np.column_stack([streams[0], streams[1], streams[2]])
        table[:, 0] = self._files[table[:, 0] + self._first_files[blocks]]
        columns: dict[Any, Column] = {
            leaf: assembled((streams[each] for each in span), self._specs[leaf], len(rows))
            for leaf, span in wanted.items()
        }
        chunk = Chunk(columns, Places(self._sources, table, self._batched))
        if order is None:
            return chunk
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return chunk.take(places)

    def shapes(self, rows: np.ndarray, leaf: int) -> np.ndarray:
        """Those that `take` would give that leaf's column, without reading its long runs."""
        outer: Any = self._specs[leaf].outer
        if is_static(self._specs[leaf]):
            return np.full((len(rows), len(outer)), outer, np.int64)
        return self._read(rows, [self._firsts[leaf]])[0][self._firsts[leaf]].reshape(len(rows), len(outer))

    def _open(self, piece: int, specs_signature: int) -> Index:
        """Its descriptor is kept while there are plenty. Other pieces are opened for each `take`."""
        path = self._paths[piece]
        with contextlib.ExitStack() as cleanup:
            descriptor = _opened(path)
            if len(_descriptors) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**62 // 4:
                _descriptors.add(descriptor)
                self._pieces[piece, pages.DESCRIPTOR] = descriptor
            else:
                cleanup.callback(os.close, descriptor)
            return read_index(path, descriptor, specs_signature)

    def _join(self, indexes: list[Index]) -> None:
        listed = [[*block, 0, 0, piece] for piece, index in enumerate(indexes) for block in index.blocks]
        self._blocks = blocks = np.array(listed, np.int64).reshape(-1, pages.PIECE + 1)
        rows = blocks[:, pages.ROWS]
        counts = -(-rows // blocks[:, pages.PAGE_ROWS])
        self._row_ends = rows.cumsum()
        blocks[:, pages.FIRST_ROW], blocks[:, pages.FIRST_PAGE] = (
            self._row_ends - rows,
            counts.cumsum() - counts,
        )
        self._ends = np.concatenate([np.empty(0, np.uint32), *(index.ends for index in indexes)])
        self._has_small_rows = 2 * len(self._ends) <= self.rows
        self._largest_page = max((index.largest_page for index in indexes), default=0)
        numbers: dict[str | None, int] = {}
        files = [numbers.setdefault(path, len(numbers)) for index in indexes for path in index.paths]
        self._sources, self._files = list(numbers), np.array(files, np.int64)
        self._first_files = np.cumsum([0, *(len(index.paths) for index in indexes)])[blocks[:, pages.PIECE]]
        self._batched = any(index.batched for index in indexes)

    def _read(self, rows: np.ndarray, wanted: list[int]) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Those streams of the rows, and each row's block.

        How much room they need is guessed from the last rows. If that was too little, they are read again.
        """
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.rows:
            raise IndexError("a row lies outside the recording")
        rows, blocks = np.array(rows, np.int64), self._row_ends.searchsorted(rows, "right")
        table = self._streams[[*range(max(wanted) + 1), 0]]
        counts, sizes = table[wanted, pages.COUNT], table[wanted, pages.SIZE]
        guess = np.minimum(self._means[wanted] * (1.1 * len(rows) + 4 * len(rows) ** 0.5), _GUESSED // sizes)
        rooms = np.where(counts == VARIES, guess, counts * len(rows)).astype(np.int64)
        page = buffers.empty(self._largest_page + 2 * pages.SLACK, np.uint8)
        while True:
            spaces = [*(rooms * sizes).tolist(), scratch := self._scratch]
            outs = [buffers.empty(size + pages.SLACK, np.uint8) for size in spaces]
            table[[*wanted, -1], pages.ADDRESS] = [out.ctypes.data for out in outs]
            table[[*wanted, -1], pages.ROOM], table[:, pages.USED] = [*rooms.tolist(), scratch], 0
            tables = self._pieces, self._blocks, self._ends, table
            self._check(*pages.read_rows(libc.functions(), *tables, rows, blocks, page.ctypes.data))
            used, self._scratch = table[wanted, pages.USED], max(self._scratch, 2 * table[-1, pages.USED])
            if (used <= rooms).all() and table[-1, pages.USED] <= scratch:
                break
            rooms = used
        self._means[wanted] = np.maximum(used / max(1, len(rows)), 0.9 * self._means[wanted])
        found = zip(wanted, outs, (used * sizes).tolist(), strict=False)
        return {stream: out[:size].view(self._dtypes[stream]) for stream, out, size in found}, blocks

    def _check(self, piece: int, offset: int, size: int) -> None:
        """Raise for what the kernel could not read. If the system refuses it again, that is no damage."""
        if piece >= 0:
            path = self._paths[piece]
            with faults.reading(str(path)), open(_opened(path), "rb") as file:
                os.pread(file.fileno(), max(size, 0), offset)
            raise Damaged.at(path)


def _opened(path: Path) -> int:
    with faults.reading(str(path)):
        try:
            return os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise Damaged.at(path) from None


def _release(pieces: np.ndarray) -> None:
    for descriptor in pieces[:, pages.DESCRIPTOR].tolist():
        if descriptor >= 0:
            _descriptors.remove(descriptor)
            os.close(descriptor)
