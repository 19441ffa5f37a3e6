"""Records that have been read into memory, and whose payloads are yet to be checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.core import buffers
from feedline.core.chunk import Chunk, Places
from feedline.core.column import RaggedColumn
from feedline.core.kernel import brief_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.formats.tfrecord.records import damage
from feedline.formats.tfrecord.records.framing import HEADER, OVERHEAD, payload_is_whole
from feedline.storage import faults

FILE, RECORD, OFFSET, LENGTH, ADDRESS = range(5)  # The columns of a block's table.


class Request:
    """The rows of one read, as a kernel fills them in. Their frames are to lie back to back."""

    def __init__(self, rows: int) -> None:
        self.places = np.empty((rows, 3), np.int64)
        self.lengths = np.empty(rows, np.int64)
        self.starts = np.empty(rows, np.int64)  # Of the payloads.

    def chunk(self, paths: Sequence[str], frames: np.ndarray) -> Chunk:
        return Chunk(
            {0: RaggedColumn(frames, self.lengths[:, None], self.starts)}, Places(paths, self.places)
        )


@dataclass(slots=True)
class Block:
    """Some records of a stream. Any thread may read them."""

    paths: Sequence[str]
    table: np.ndarray  # int64[rows, 5]
    windows: tuple[np.ndarray, ...]  # The memory that the table's addresses point into.

    @property
    def rows(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        """How many bytes the records take in their files, uncompressed."""
        return int(self.table[:, LENGTH].sum()) + OVERHEAD * self.rows

    def read(self, rows: np.ndarray) -> Chunk:
        """The payloads of these rows, verified."""
        rows = np.require(rows, np.int64, ["C", "W"])
        request = Request(len(rows))
        size = _plan(self.table, rows, request.places, request.lengths, request.starts)
        # Rows that are most of one window stay in it. Others are copied, and so let go of theirs.
        in_place = len(self.windows) == 1 and 2 * size > self.windows[0].size
        frames = self.windows[0] if in_place else buffers.empty(size, np.uint8)
        if (row := _check(self.table, rows, in_place, frames, request.starts)) >= 0:
            file, record, offset = request.places[row].tolist()
            raise faults.at(damage.bad_payload(), self.paths[file], record, offset)
        return request.chunk(self.paths, frames)

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.paths, self.table[rows], self.windows)

    @staticmethod
    def join(blocks: Sequence["Block"], *, alternate: bool = False) -> "Block":
        """The rows of all `blocks`: one block after another or, if they are equally long, row by row."""
        if len(blocks) == 1:
            return blocks[0]
        table = np.concatenate([block.table for block in blocks], axis=int(alternate))
        windows = tuple(window for block in blocks for window in block.windows)
        return Block(blocks[0].paths, table.reshape(-1, ADDRESS + 1), windows)


@brief_kernel
def _plan(
    table: np.ndarray, rows: np.ndarray, places: np.ndarray, lengths: np.ndarray, starts: np.ndarray
) -> int:
    size = 0
    for to in range(rows.size):
        row = rows[to]
        if not 0 <= row < len(table):
            raise IndexError("a row lies outside its block")
        for column in range(3):
            places[to, column] = table[row, column]
        lengths[to], starts[to] = table[row, LENGTH], size + HEADER
        size += table[row, LENGTH] + OVERHEAD
    return size


@kernel
def _check(
    table: np.ndarray, rows: np.ndarray, in_place: bool, frames: np.ndarray, starts: np.ndarray
) -> int:
    """Make `starts` lead to the payloads in `frames`. Returns the first damaged row, or -1."""
    for to in range(rows.size):
        source, length = table[rows[to], ADDRESS], table[rows[to], LENGTH]
        if in_place:
            starts[to] = source + HEADER - address_of(frames)
        else:
            copy_bytes(address_of(frames) + starts[to] - HEADER, source, length + OVERHEAD)
        if not payload_is_whole(source, length):
            return to
    return -1
