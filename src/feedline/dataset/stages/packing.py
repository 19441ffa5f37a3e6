"""Several short sequences to a row of fixed length."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core import arguments, buffers, tree
from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column, DenseColumn, RaggedColumn, copy_runs
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.spec import Spec
from feedline.dataset.stages.collation import with_key
from feedline.dataset.stages.rowwise import RowWise, Transform
from feedline.runtime.order import Request
from feedline.runtime.parts import Part
from feedline.runtime.stage import Demand, Stage

Placed: TypeAlias = tuple[Chunk, np.ndarray]  # Sequences, and the row that each goes to.

# Sequences are gathered until they would fill this many rows, and are then packed together. Only the last
# row of such a window is much short of full.
_WINDOW_ROWS = 128
_WINDOW_SEQUENCES = 1 << 16
_KINDS = ("", "_segment_ids", "_positions")


class Pack(Stage):
    def __init__(self, source: Stage, length: Any, overflow: str) -> None:
        self._keys = _sequence_keys(source.spec)
        lengths = length if isinstance(length, dict) else dict.fromkeys(self._keys, length)
        if sorted(lengths) != self._keys:
            raise ArgumentError(
                f"pack needs a length for each of {self._keys}, but has them for {sorted(lengths)}."
            )
        self._room = np.array([arguments.integer("length", lengths[key], minimum=1) for key in self._keys])
        spec: dict[str, Spec] = {}
        sources = {}
        for leaf, (key, room) in enumerate(zip(self._keys, self._room.tolist(), strict=True)):
            packed = source.spec[key].with_outer([room, *source.spec[key].shape[1:]])
            for kind in _KINDS:
                spec = with_key(
                    spec,
                    key + kind,
                    Spec("int32", [room]) if kind else packed,
                    "pack",
                    "each key that pack adds",
                )
                sources[key + kind] = (leaf, kind)
        self._sources = [sources[key] for key in sorted(sources)]
        shown = lengths if isinstance(length, dict) else self._room[0]
        overflow = arguments.choice("overflow", overflow, ("error", "cut", "split"))
        super().__init__(f"pack({shown}{f', overflow={overflow!r}' * (overflow != 'error')})", spec, source)
        self._fitted = _Fit(self.label, source, self._room, overflow)
        self.skipping = False
        self.follow_data()

    def stream(self, demand: Demand) -> Iterator[Part]:
        """Each part has just the rows that are wanted, so that tokens are copied once."""
        placed: list[Placed] = []
        made = given = 0
        failure = None
        try:
            for chunks, lengths in self._windows(demand):
                rows = made + self._rows_of(lengths)
                edges = np.cumsum([chunk.rows for chunk in chunks])
                placed += zip(chunks, np.split(rows, edges[:-1]), strict=True)
                made = int(rows.max()) + 1
                while made - given >= (wanted := demand.rows()):
                    yield Part(wanted, functools.partial(self._read, demand, tuple(placed), given))
                    given += wanted
                    placed = [(chunk, rows) for chunk, rows in placed if rows.max() >= given]
        except Exception as error:  # The rows before it come first.
            failure = error
        if made > given:
            yield Part(made - given, functools.partial(self._read, demand, placed, given))
        if failure:
            raise failure

    def _windows(self, demand: Demand) -> Iterator[tuple[list[Chunk], np.ndarray]]:
        """The sequences that are packed together, and their lengths."""
        held: list[Chunk] = []
        lengths = np.empty((0, len(self._keys)), np.int64)
        for chunk in self._fitted.chunks(replace(demand, leaves=self.input.all_leaves), self.account):
            lengths = np.concatenate([lengths, _lengths(chunk)])
            while size := self._window_size(lengths):
                cut = chunk.rows - (len(lengths) - size)  # A window ends in the newest chunk.
                yield [*held, chunk.take(slice(cut))], lengths[:size]
                held, chunk, lengths = [], chunk.take(slice(cut, None)), lengths[size:]
            held += [chunk] * bool(chunk.rows)
        if held:
            yield held, lengths

    def _window_size(self, lengths: np.ndarray) -> int:
        full = (lengths[:_WINDOW_SEQUENCES].cumsum(axis=0) >= _WINDOW_ROWS * self._room).any(axis=1)
        return (
            int(full.argmax()) + 1 if full.any() else _WINDOW_SEQUENCES * (len(lengths) >= _WINDOW_SEQUENCES)
        )

    def _rows_of(self, lengths: np.ndarray) -> np.ndarray:
        """The row of its window that each sequence goes to."""
        rows = np.empty(len(lengths), np.int64)
        longest_first = np.argsort(-(lengths / self._room).max(axis=1), kind="stable")
        _first_fit(rows, longest_first, lengths, np.tile(self._room, (len(lengths), 1)))
        # Rows come in the order of their earliest sequence, not from the longest sequences to the shortest.
        _, firsts, rows = np.unique(rows, return_index=True, return_inverse=True)
        return firsts.argsort().argsort()[rows]

    def _read(self, demand: Demand, placed: Sequence[Placed], first: int, which: np.ndarray) -> Chunk:
        chunks, targets, which = [], [], first + which
        for chunk, rows in placed:
            found = which.searchsorted(rows)
            if (members := np.flatnonzero(which.take(found, mode="clip") == rows)).size:
                chunks.append(chunk.take(slice(None) if members.size == chunk.rows else members))
                targets.append(found[members])
        rows = np.concatenate(targets)
        columns: dict[int, Column] = {}
        for leaf in {self._sources[number][0] for number in demand.leaves}:
            parts = [chunk.columns[leaf].ragged() for chunk in chunks]
            for kind, values in zip(_KINDS, _fill(parts, rows, len(which), self._room[leaf]), strict=True):
                columns[self._sources.index((leaf, kind))] = DenseColumn(values)
        places = Places.concatenate([chunk.places for chunk in chunks])
        places = replace(places.take(np.unique(rows, return_index=True)[1]), batched=True)
        return Chunk(columns, places).keeping(demand.leaves)


class _Fit(RowWise):
    """Refuses, cuts or splits the sequences that are longer than a row."""

    def __init__(self, label: str, source: Stage, room: np.ndarray, overflow: str) -> None:
        super().__init__(label, source.spec, source)
        self._room, self._overflow = room, overflow
        self.skipping = False
        self.lose_random_access()

    @property
    def changes_count(self) -> bool:
        return self._overflow == "split"

    def prepare(self, demand: Demand) -> tuple[frozenset[int], Transform]:
        return demand.leaves, self._fit

    def _fit(self, chunk: Chunk, request: Request) -> Chunk:
        lengths = _lengths(chunk)
        if (lengths <= self._room).all():
            return chunk
        if self._overflow == "error":
            row, leaf = np.argwhere(lengths > self._room)[0].tolist()
            raise GuardError(
                f"cannot pack a sequence of {lengths[row, leaf]} into a row of {self._room[leaf]}.",
                'Drop its end with overflow="cut", carry it over with overflow="split", or filter it out.',
                row=row,
                feature=tree.names(self.spec)[leaf],
            )
        pieces = (
            np.maximum(1, -(-lengths // self._room)).max(axis=1)
            if self.changes_count
            else np.ones(chunk.rows, int)
        )
        parents = np.arange(chunk.rows).repeat(pieces)
        piece = np.arange(len(parents)) - (pieces.cumsum() - pieces)[parents]
        columns: dict[int, Column] = {}
        for leaf, room in enumerate(self._room):
            column = chunk.columns[leaf].ragged().take(parents)
            skipped = np.minimum(piece * room, column.shapes[:, 0])
            column.shapes[:, 0] = np.minimum(column.shapes[:, 0] - skipped, room)
            columns[leaf] = replace(
                column, starts=column.starts + skipped * column.shapes[:, 1:].prod(axis=1)
            )
        return Chunk(columns, chunk.places.take(parents))


def _sequence_keys(specs: Any) -> list[str]:
    if not isinstance(specs, dict) or not specs:
        raise ShapeError(
            f"pack needs a dict of sequences, not {specs}.", "Name it first: ds.map(lambda x: {'ids': x})"
        )
    for key, spec in specs.items():
        if (
            not isinstance(spec, Spec)
            or not spec.rank
            or spec.is_bytes
            or not all(isinstance(n, int) for n in spec.shape[1:])
        ):
            raise ShapeError(
                f"cannot pack {key!r}: {spec} is not a sequence of numbers.",
                "Drop it in a map, or give each token its value: fl.full(ids.shape, value)",
            )
    return sorted(specs)


def _lengths(chunk: Chunk) -> np.ndarray:
    return np.column_stack([chunk.columns[leaf].shapes[:, 0] for leaf in sorted(chunk.columns)])


def _fill(parts: list[RaggedColumn], rows: np.ndarray, count: int, room: int) -> tuple[np.ndarray, ...]:
    """The values, segment ids and positions of `count` rows, given the row that each sequence goes to."""
    inner, lengths = parts[0].shapes[0, 1:], np.concatenate([part.shapes[:, 0] for part in parts])
    segments, positions = buffers.empty((count, room), np.int32), buffers.empty((count, room), np.int32)
    offsets = np.empty(len(rows), np.int64)
    _number(segments, positions, offsets, rows, lengths, np.zeros((count, 2), np.int64))
    values = buffers.empty((count, room, *inner), parts[0].values.dtype)
    values.fill(0)
    offsets *= inner.prod()
    for part in parts:
        copy_runs(values.reshape(-1), offsets[: part.rows], part.values, part.starts, part.sizes)
        offsets = offsets[part.rows :]
    return values, segments, positions


@kernel
def _first_fit(rows: np.ndarray, order: np.ndarray, lengths: np.ndarray, room: np.ndarray) -> None:
    """Put each sequence, in `order`, in the first row that has room for it under every key."""
    for sequence in order:
        row = key = 0
        while key < room.shape[1]:
            row, key = (row, key + 1) if lengths[sequence, key] <= room[row, key] else (row + 1, 0)
        rows[sequence] = row
        for key in range(room.shape[1]):
            room[row, key] -= lengths[sequence, key]


@kernel
def _number(
    segments: np.ndarray,
    positions: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    used: np.ndarray,
) -> None:
    for sequence in range(len(rows)):
        row, start = rows[sequence], used[rows[sequence], 0]
        used[row, 0], used[row, 1] = start + lengths[sequence], used[row, 1] + 1
        offsets[sequence] = row * segments.shape[1] + start
        segment, ids, places = used[row, 1], segments[row, start:], positions[row, start:]
        for token in range(lengths[sequence]):
            ids[token], places[token] = segment, token
    for row in range(len(segments)):
        for token in range(used[row, 0], segments.shape[1]):
            segments[row, token] = positions[row, token] = 0
