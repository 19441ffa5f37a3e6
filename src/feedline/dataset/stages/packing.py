"""Several sequences to a row of fixed length."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core import arguments, buffers, tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, RaggedColumn, copy_runs
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.dataset.stages.collation import fills_of, with_key
from feedline.dataset.stages.grouping import Groups, grouped_work
from feedline.dataset.stages.planning import planned, window_restart, windows
from feedline.dataset.stages.rowwise import RowWise, passed_on
from feedline.ops.numpy.padding import fill_value
from feedline.runtime.demand import Demand
from feedline.runtime.parts import Done, Length, Part, Wish, Work
from feedline.runtime.readers import Reader, Segment, Want
from feedline.runtime.stage import Sequential, Stage

# Sequences are gathered until they would fill this many rows, and are then packed together. Only the last
# row of such a window is much short of full.
_WINDOW_ROWS = 128
_WINDOW_SEQUENCES = 1 << 16
_KINDS = ("", "_segment_ids", "_positions")


class Packing(Sequential):
    """What the two ways to pack share: the spec, and making rows of groups of sequences."""

    divides = True

    def __init__(self, source: Stage, length: Any, fill: Tree, max_segments: Any, options: str) -> None:
        self._keys = _sequence_keys(source.spec)
        lengths = length if isinstance(length, dict) else dict.fromkeys(self._keys, length)
        if sorted(lengths) != self._keys:
            raise ArgumentError(
                f"pack needs a length for each of {self._keys}, but has them for {sorted(lengths)}."
            )
        self._room = np.array([arguments.integer("length", lengths[key], minimum=1) for key in self._keys])
        self._most = None if max_segments is None else arguments.integer("max_segments", max_segments, 1)
        fills = zip(fills_of(fill, source.spec), tree.leaves(source.spec), strict=True)
        self._fills = [fill_value(value or 0, spec) for value, spec in fills]
        spec: dict[str, Spec] = {}
        sources = {}
        for leaf, (key, room) in enumerate(zip(self._keys, self._room.tolist(), strict=True)):
            packed = source.spec[key].with_outer([room, *source.spec[key].shape[1:]])
            for kind in _KINDS:
                made = Spec("int32", [room]) if kind else packed
                spec = with_key(spec, key + kind, made, "pack", "each key that pack adds")
                sources[key + kind] = (leaf, kind)
        self._sources = [sources[key] for key in sorted(sources)]
        options += f", max_segments={self._most}" * bool(self._most)
        super().__init__(
            f"pack({lengths if isinstance(length, dict) else self._room[0]}{options})", spec, source
        )
        self.on_error, self.splits, self.mask_key = frozenset(), False, None
        self.reorders = any(stage.varies for stage in self.walk())

    def packed(self, demand: Demand, sequences: Part, counts: np.ndarray) -> Part:
        needs = frozenset(self._sources[leaf][0] for leaf in demand.leaves)
        work = self.work(demand, lambda: grouped_work(self, demand, needs, self._rows))
        return Part(work, Groups.of(sequences, counts))

    def detail(self) -> Any:
        return [str(each) for each in self._fills] if any(self._fills) else None

    def repeats(self) -> str:
        return "the sequences' lengths"

    def _rows(self, groups: Groups, chunk: Chunk) -> Chunk:
        rows = np.arange(groups.rows).repeat(groups.counts)
        columns: dict[int, Column] = {}
        for leaf, column in chunk.columns.items():
            made = _fill(column.ragged(), rows, groups.rows, self._room[leaf], self._fills[leaf])
            columns |= {
                self._sources.index((leaf, kind)): DenseColumn(each)
                for kind, each in zip(_KINDS, made, strict=True)
            }
        return Chunk(columns, replace(chunk.places.take(groups.starts), batched=True))


class Pack(Packing):
    """Whole sequences: within a window, the longest first, each in the first row that has room."""

    def __init__(self, source: Stage, length: Any, fill: Tree, max_segments: Any, overflow: str) -> None:
        overflow = arguments.choice("overflow", overflow, ("error", "cut", "split"))
        super().__init__(
            source, length, fill, max_segments, f", overflow={overflow!r}" * (overflow != "error")
        )
        self._fitted = _Fit(self.label, source, self._room, overflow)

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        facts = [Length(leaf, 0) for leaf in range(len(self._keys))]
        asked = demand.but(leaves=self.input.all_leaves)
        row, lengths = cursor["row"], functools.partial(planned, self, self._fitted, asked, facts)
        for window in windows(lengths, cursor.get("next", 0), self._window_size):
            rows = self._rows_of(window.lengths)
            part = self.packed(demand, window.part.take(rows.argsort(kind="stable")), np.bincount(rows))
            yield Segment(row, part, window_restart(self.named(), window, row, part.rows))
            row += part.rows

    def goes_back(self) -> str:
        return f"the lengths in a window of about {_WINDOW_ROWS} rows"

    def _window_size(self, lengths: np.ndarray, ended: bool) -> int:
        lengths = lengths[: min(_WINDOW_SEQUENCES, _WINDOW_ROWS * (self._most or _WINDOW_SEQUENCES))]
        full = (lengths.cumsum(axis=0) >= _WINDOW_ROWS * self._room).any(axis=1)
        is_long = len(lengths) in (_WINDOW_SEQUENCES, _WINDOW_ROWS * (self._most or 0))
        return int(full.argmax()) + 1 if full.any() else len(lengths) * (is_long or ended)

    def _rows_of(self, lengths: np.ndarray) -> np.ndarray:
        """The row of its window that each sequence goes to."""
        rows, room = np.empty(len(lengths), np.int64), self._room
        longest_first = np.argsort(-(lengths / room).max(axis=1), kind="stable")
        if self._most:  # As one key more, of which each sequence takes one place.
            lengths = np.column_stack([lengths, np.ones(len(lengths), int)])
            room = np.append(room, self._most)
        _first_fit(rows, longest_first, lengths, np.tile(room, (len(lengths), 1)))
        # Rows come in the order of their earliest sequence, not from the longest sequences to the shortest.
        _, firsts, rows = np.unique(rows, return_index=True, return_inverse=True)
        return firsts.argsort().argsort()[rows]


class _Fit(RowWise):
    """Refuses, cuts or splits the sequences that are longer than a row."""

    def __init__(self, label: str, source: Stage, room: np.ndarray, overflow: str) -> None:
        self._room, self._overflow, self.multiplies = room, overflow, overflow == "split"
        super().__init__(label, source.spec, source)
        self.on_error = frozenset()

    def opened(self, stage: Stage, demand: Demand) -> Reader:
        return stage.elements(demand) if "replace" in stage.on_error else stage.open(demand)

    def worker(self, demand: Demand) -> Work:
        fitted = self.at_once(demand, demand.leaves, self.trying(self._fit))
        facts = [Length(leaf, 0) for leaf in range(len(self._room))]

        def work(part: Part, wish: Wish) -> Done:
            """Where all fit, only their lengths are needed."""
            given = part.inputs[0].compute(Wish(frozenset(facts)))
            if given.rows and any(
                (given.chunk.columns[f].dense().values > r).any()
                for f, r in zip(facts, self._room, strict=True)
            ):
                return given.then(lambda: fitted(passed_on(part, given).rest, wish))
            return given.more(wish)

        return work

    def _fit(self, chunk: Chunk) -> Chunk | Done:
        lengths = np.column_stack([chunk.columns[leaf].shapes[:, 0] for leaf in sorted(chunk.columns)])
        if self._overflow == "error" and (lengths > self._room).any():
            row, leaf = np.argwhere(lengths > self._room)[0].tolist()
            raise GuardError(
                f"cannot pack a sequence of {lengths[row, leaf]} into a row of {self._room[leaf]}.",
                'Drop its end with overflow="cut", carry it over with overflow="split", or filter it out.',
                row=row,
                feature=tree.names(self.spec)[leaf],
            )
        pieces = (
            np.maximum(1, -(-lengths // self._room)).max(axis=1)
            if self.multiplies
            else np.ones(chunk.rows, int)
        )
        parents = np.arange(chunk.rows).repeat(pieces)
        piece = np.arange(len(parents)) - (pieces.cumsum() - pieces)[parents]
        columns = {
            leaf: cut(chunk.columns[leaf].ragged().take(parents), piece * room, room)
            for leaf, room in enumerate(self._room)
        }
        return Done.of(Chunk(columns, chunk.places.take(parents)), parents if self.multiplies else None)


def cut(column: RaggedColumn, starts: np.ndarray, most: Any) -> Column:
    """Of each row, up to `most` entries from `starts` on. Nothing is copied."""
    skipped, shapes = np.minimum(starts, column.shapes[:, 0]), column.shapes.copy()
    shapes[:, 0] = np.minimum(shapes[:, 0] - skipped, most)
    return replace(column, shapes=shapes, starts=column.starts + skipped * shapes[:, 1:].prod(axis=1))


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


def _fill(
    column: RaggedColumn, rows: np.ndarray, count: int, room: int, fill: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The values, segment ids and positions of `count` rows, given the row that each sequence goes to."""
    inner, lengths = column.shapes[0, 1:], column.shapes[:, 0].copy()
    segments, positions = buffers.empty((count, room), np.int32), buffers.empty((count, room), np.int32)
    offsets = np.empty(len(rows), np.int64)
    _number(segments, positions, offsets, rows, lengths, np.zeros((count, 2), np.int64))
    values = buffers.empty((count, room, *inner), column.values.dtype)
    values.fill(fill)
    copy_runs(values.reshape(-1), offsets * inner.prod(), column.values, column.starts, column.sizes)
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
