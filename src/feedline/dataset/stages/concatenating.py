"""Packing by joining all sequences end to end, and cutting rows from that."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, GuardError
from feedline.core.kernel import kernel
from feedline.core.tree import Tree
from feedline.dataset.stages.packing import Packing, cut
from feedline.dataset.stages.planning import planned
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS
from feedline.runtime.parts import Length, Part, Wish
from feedline.runtime.readers import Cursors, History, Restart, Segment, Want
from feedline.runtime.stage import Stage

_SEQUENCE, _OFFSET, _SIZE, _ROW = range(4)  # The columns of a table of pieces.


class Concatenated(Packing):
    """Its cursor is the sequence that a row starts in, and how much of that came before."""

    def __init__(self, source: Stage, length: Any, fill: Tree, max_segments: Any) -> None:
        super().__init__(source, length, fill, max_segments, ", method='concatenate'")
        if len(set(self._room.tolist())) > 1:
            raise ArgumentError(
                'method="concatenate" cuts all keys at the same places, so they need one length.',
                'Give one number, or keep sequences whole with method="fit".',
            )

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        row = cursor["row"]
        start = cursor.get("next", 0)
        used = cursor.get("used", 0)
        room = int(self._room[0])
        asked, history = demand.but(leaves=self.input.all_leaves), History()
        facts, seen = [Length(leaf, 0) for leaf in asked.leaves], np.array([1, room])  # Sequences and tokens.
        part, pieces = Part.joining([]), np.empty((0, 4), np.int64)  # Those of the row that is still open.

        def wanted() -> int:
            return 1 + int(want.rows * room * seen[0] / seen[1])

        def rows(count: int, end: tuple[int, int]) -> Segment:
            counts = np.bincount(pieces[:, _ROW], minlength=count)[:count]
            places = np.vstack([pieces[:, :2], [end]])[np.append(0, counts.cumsum())]
            restart = functools.partial(self._restart, row, places, history.since(int(places[0, 0])))
            return Segment(row, self.packed(demand, part.take(slice(int(counts.sum()))), counts), restart)

        for found in planned(self, self.input, asked, facts, range(start, ENDLESS), wanted, eager=True):
            chunk = found.part.compute(Wish(asked.leaves, final=True)).chunk
            lengths, start = self._lengths(found.lengths, chunk), found.first + chunk.rows
            new = np.empty((chunk.rows + int(lengths.sum()) // room + 1, 4), np.int64)
            count, closed = _cut(
                new, lengths, used, room, self._most or room, int(pieces[:, _SIZE].sum()), len(pieces)
            )
            new, used, chunk = new[:count], 0, chunk.take(new[:count, _SEQUENCE])
            columns = {
                leaf: cut(c.ragged(), new[:, _OFFSET], new[:, _SIZE]) for leaf, c in chunk.columns.items()
            }
            new[:, _SEQUENCE] += found.first
            part = Part.joining([part, Part.holding(Chunk(columns, chunk.places))])
            pieces = np.vstack([pieces, new])
            seen += len(lengths), lengths.sum()
            history.add(found.first, found.restart)
            if closed:
                yield rows(closed, (start, 0))
            still_open = np.flatnonzero(pieces[:, _ROW] == closed)
            part = part.take(still_open).flat() if len(still_open) else Part.joining([])
            row, pieces = row + closed, pieces[still_open] * (1, 1, 1, 0)
        if len(pieces):
            yield rows(1, (start, 0))

    def goes_back(self) -> str:
        return "the sequence that a row starts in"

    def repeats(self) -> str:
        return "the sequences"

    def _lengths(self, lengths: np.ndarray, chunk: Chunk) -> np.ndarray:
        if (wrong := (lengths != lengths[:, :1]).any(axis=1)).any():
            found = dict(
                zip(tree.names(self.input.spec), lengths[row := int(wrong.argmax())].tolist(), strict=True)
            )
            problem = f'method="concatenate" cuts all keys at the same places, but their lengths are {found}.'
            raise chunk.places.locate(
                GuardError(problem, 'Keep sequences whole: method="fit"', origin=self.origin, row=row)
            )
        return lengths[:, 0].copy()

    def _restart(self, first: int, places: np.ndarray, inner: Restart, row: int) -> Cursors:
        sequence, used = places[row - first].tolist()
        return {**inner(sequence), self.named(): {"row": row, "next": sequence, "used": used}}


@kernel
def _cut(
    pieces: np.ndarray, lengths: np.ndarray, offset: int, room: int, most: int, filled: int, segments: int
) -> tuple[int, int]:
    """List the pieces that go on from a row which is partly `filled`.

    Returns how many, and the rows closed.
    """
    count = row = 0
    for sequence, length in enumerate(lengths):
        while offset < length:
            size = min(length - offset, room - filled)
            pieces[count, _SEQUENCE], pieces[count, _OFFSET] = sequence, offset
            pieces[count, _SIZE], pieces[count, _ROW] = size, row
            count, offset, filled, segments = count + 1, offset + size, filled + size, segments + 1
            if filled == room or segments == most:
                row, filled, segments = row + 1, 0, 0
        offset = 0
    return count, row
