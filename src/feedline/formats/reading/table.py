"""What is known of one file's records without reading them again."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import DataError
from feedline.formats.format import Block

# An entry is the offset of a record's end, above some bits that a format may use to tell the record from
# another of the same length that has taken its place.
MARK_BITS = 20
MARK = (1 << MARK_BITS) - 1
NO_ENTRIES = np.empty(0, np.int64)

_BLOCKS, _SMALLEST, _LARGEST = 16, 16 << 10, 8 << 20


class Damage(NamedTuple):
    """Records that are known to be damaged, in a form that JSON can hold."""

    record: int
    rows: int  # 0 if their number cannot be told. They then count as one.
    offset: int | None
    feature: str | None
    problem: str
    advice: str

    @classmethod
    def of(cls, error: DataError, record: int, rows: int) -> "Damage":
        offset = None if error.offset is None else int(error.offset)
        return cls(record, rows, offset, error.feature, error.problem, error.advice)

    def error(self, path: str) -> DataError:
        place: dict[str, Any] = {"record": self.record, "offset": self.offset, "feature": self.feature}
        return DataError(self.problem, self.advice, path=path, **place)


@dataclass
class Table:
    blocks: list[Block]  # With the format's own places.
    entries: np.ndarray = field(default_factory=lambda: NO_ENTRIES)  # Of each record, if a scan told them.
    head: int = 0  # The offset of the first record.
    damage: list[Damage] = field(default_factory=list)
    is_plain_local: bool = False  # Set by the index, for scanned files.

    @classmethod
    def listed(cls, blocks: Iterable[Block]) -> "Table":
        """The table of the blocks that a format listed."""
        filled = [block for block in blocks if block.rows]
        firsts = itertools.accumulate((int(block.rows) for block in filled), initial=0)
        return cls(
            [Block(int(b.rows), int(b.nbytes), b.place, n) for b, n in zip(filled, firsts, strict=False)]
        )

    @classmethod
    def scanned(cls, pieces: Iterable[tuple[Block, Any]], *, tolerant: bool, entries: bool) -> "Table":
        """The table of a scan. Unless `tolerant`, it stops at damage that hides the count."""
        blocks, starts, damage, count, end = [], [NO_ENTRIES], [], 0, 0
        for block, given in pieces:
            is_damaged = isinstance(given, DataError)
            rows = max(block.rows, 1)
            if is_damaged:
                damage.append(Damage.of(given, count, block.rows))
            if entries:
                if block.offsets is None and not is_damaged:
                    raise TypeError("a format with take_at must give each block of its scan its offsets.")
                starts.append(np.full(rows, end) if block.offsets is None else np.asarray(block.offsets))
                end = int(starts[-1][0]) + block.nbytes
            blocks.append(Block(rows, block.nbytes, block.place, count))
            count += rows
            if not block.rows and not tolerant:
                break
        edges = np.append(np.concatenate(starts), end).astype(np.int64)
        return cls(_joined(blocks), edges[1:] << MARK_BITS, int(edges[0]), damage)

    @classmethod
    def of_entries(cls, entries: np.ndarray) -> "Table":
        """The table of records that lie back to back, and whose place is their offset."""
        if len(entries) and (size := int(ends(entries)[-1])) <= _SMALLEST:  # There may be very many such.
            return cls([Block(len(entries), size, 0, 0)], entries)
        edges = np.append(0, ends(entries))
        cuts = edges.searchsorted(np.arange(0, edges[-1], block_size(edges[-1])))
        firsts = np.unique(np.append(cuts, len(entries)))
        spans = itertools.pairwise(zip(firsts.tolist(), edges[firsts].tolist(), strict=True))
        return cls([Block(after - n, stop - start, start, n) for (n, start), (after, stop) in spans], entries)

    @property
    def rows(self) -> int:
        return self.blocks[-1].first + self.blocks[-1].rows if self.blocks else 0

    def holding(self, record: int) -> int:
        """The number of the block that has this record."""
        return max(bisect.bisect(self.blocks, record, key=lambda block: block.first) - 1, 0)

    def horizon(self, stop: int) -> int | None:
        """The offset past which a reader of the records before `stop` wants nothing, if there is one."""
        used = self.holding(stop - 1) + 1
        return self.head + sum(b.nbytes for b in self.blocks[:used]) if used < len(self.blocks) else None

    def unbroken(self) -> "Table":
        """The table of the same file, where it can only be read from its start."""
        return replace(self, blocks=[Block(self.rows, sum(b.nbytes for b in self.blocks))] * bool(self.rows))

    def facts(self) -> Any:
        """All but the entries, as JSON values."""
        blocks = [[block.rows, block.nbytes, block.place, block.first] for block in self.blocks]
        return [blocks, self.head, self.damage, self.is_plain_local]

    @classmethod
    def from_facts(cls, facts: Any, entries: np.ndarray) -> "Table":
        blocks, head, damage, is_plain_local = facts
        return cls([Block(*b) for b in blocks], entries, head, [Damage(*d) for d in damage], is_plain_local)


def ends(entries: np.ndarray) -> np.ndarray:
    return (entries.view(np.uint64) >> MARK_BITS).view(np.int64)


def refuse_hidden(damage: Iterable[Damage], path: str) -> None:
    """Raise the first damage that hides how many records a file has."""
    if hiding := next((each for each in damage if not each.rows), None):
        raise hiding.error(path)


def block_size(total: int) -> int:
    """It follows from the content alone, since the order of a shuffle follows from the blocks."""
    return min(max(total // _BLOCKS, _SMALLEST), _LARGEST)


def _joined(pieces: Sequence[Block]) -> list[Block]:
    size = block_size(sum(piece.nbytes for piece in pieces))
    blocks: list[Block] = []
    for piece in pieces:
        if blocks and (piece.place is None or blocks[-1].nbytes < size):
            last = blocks.pop()
            piece = replace(last, rows=last.rows + piece.rows, nbytes=last.nbytes + piece.nbytes)
        blocks.append(piece)
    return blocks
