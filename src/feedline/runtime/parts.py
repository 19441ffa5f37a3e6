"""Parts: slots that are chosen, but not computed yet.

Cutting and joining parts costs next to nothing, so one thread can keep the order while any thread does the
work. A part can be computed in steps: a few leaves for a plan, and the rest only for the rows that are
wanted.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, Rows
from feedline.core.failures import Failures
from feedline.core.gather import footprint


class Length(NamedTuple):
    """Stands for a leaf in a wish, when only the size of one of its axes is wanted."""

    leaf: int
    axis: int


class Wish(NamedTuple):
    """What to compute. Unless it is `final`, more may be wished for later, and checks can wait."""

    leaves: frozenset[Any] = frozenset()
    final: bool = False
    decisive: bool = False  # Rows will be dropped by it, so the checks that it may rest on cannot wait.

    @property
    def is_idle(self) -> bool:
        """It asks only which slots hold rows."""
        return not (self.leaves or self.final)


class Part:
    """`work(part, wish)` computes it from its `inputs`, which have a row for each of its slots.

    An input is a part, a chunk, a request, or anything else with `rows`, `nbytes`, `take` and `gather`.
    """

    __slots__ = ("inputs", "work")

    def __init__(self, work: "Work", *inputs: Any) -> None:
        self.work, self.inputs = work, inputs

    @classmethod
    def holding(cls, chunk: Chunk) -> "Part":
        return cls(_held, chunk)

    @classmethod
    def joining(cls, parts: Sequence["Part"], index: np.ndarray | None = None) -> "Part":
        """The slots of all `parts` in turn, or those of them that `index` lists."""
        if len(parts) == 1:
            return parts[0] if index is None else parts[0].take(index)
        if not parts:
            return cls.holding(Chunk.blank(0))
        starts = np.cumsum([0, *(part.rows for part in parts)])
        return cls(_joined, _Picks(parts, starts, np.arange(starts[-1]) if index is None else index))

    @classmethod
    def merging(cls, parts: Sequence["Part"], places: Sequence[np.ndarray]) -> "Part":
        """The slots of each of `parts`, each at its place."""
        index = np.empty(sum(map(len, places)), np.int64)
        index[np.concatenate(places)] = np.arange(len(index))
        return parts[0] if len(parts) == 1 else cls.joining(parts, index)

    @property
    def rows(self) -> int:
        return self.inputs[0].rows

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.inputs)

    def take(self, rows: Rows) -> "Part":
        return Part(self.work, *(each.take(rows) for each in self.inputs))

    def compute(self, wish: Wish) -> "Done":
        return self.work(self, wish)

    def flat(self) -> "Part":
        """The same slots, with the joined parts that do the same work made one."""
        return Part.gather([self], np.zeros(self.rows, np.int64), np.arange(self.rows))

    def compact(self) -> "Part":
        """The same slots, holding on to little memory but their own: for keeping."""
        return self.flat() if self.rows and _footprint(self) > 2 * self.nbytes else self

    @staticmethod
    def gather(parts: Sequence["Part"], which: np.ndarray, rows: np.ndarray) -> "Part":
        """A part whose slot `i` is a copy of slot `rows[i]` of `parts[which[i]]`."""
        parts, which, rows = _unnested(parts, which, rows)
        kinds: dict[Hashable, list[int]] = {}
        for number in np.flatnonzero(np.bincount(which)).tolist():
            kinds.setdefault(_kind(parts[number]), []).append(number)
        merged, places = [], []
        for members in kinds.values():
            renumbered = np.full(len(parts), -1)
            renumbered[members] = np.arange(len(members))
            own = renumbered[which]
            places.append(np.flatnonzero(own >= 0))
            picks = (own, rows) if len(kinds) == 1 else (own[places[-1]], rows[places[-1]])
            inputs = zip(*(parts[number].inputs for number in members), strict=True)
            merged.append(Part(parts[members[0]].work, *(each[0].gather(each, *picks) for each in inputs)))
        return merged[0] if len(merged) == 1 else Part(_unlike, *Part.merging(merged, places).inputs)


@dataclass(slots=True)
class Done:
    """What computing a part gave. A slot may have given no row, one or several."""

    chunk: Chunk  # The rows, with the leaves that were wished for.
    rest: Part  # The same rows, to wish for more.
    slots: np.ndarray | None = None  # The slot of each row, in rising order. None if each has just one.
    failed: Failures = field(default_factory=dict)  # By slot.

    @classmethod
    def of(cls, chunk: Chunk, slots: np.ndarray | None = None, failed: Failures | None = None) -> "Done":
        return cls(chunk, Part.holding(chunk), slots, failed or {})

    @classmethod
    def nothing(cls, failed: Failures) -> "Done":
        return cls.of(Chunk.blank(0), np.empty(0, np.int64), failed)

    @classmethod
    def merging(cls, dones: Sequence["Done"], places: Sequence[np.ndarray], wish: Wish) -> "Done":
        """As `Part.merging`, for parts that have been computed."""
        pairs = list(zip(dones, places, strict=True))
        failed = {int(at[slot]): error for done, at in pairs for slot, error in done.failed.items()}
        if not (filled := [done for done in dones if done.rows]):
            return cls.nothing(failed)
        slots = np.concatenate([at[done.each_slot] for done, at in pairs])
        order = slots.argsort(kind="stable")
        chunk = Chunk.blank(len(order))
        if not wish.is_idle:
            chunk = Part.joining([Part.holding(done.chunk) for done in filled], order).flat().inputs[0]
        rest = Part.holding(chunk) if wish.final else Part.joining([done.rest for done in filled], order)
        return cls(chunk, rest, None if all(done.slots is None for done in dones) else slots[order], failed)

    @property
    def rows(self) -> int:
        return self.chunk.rows

    @property
    def each_slot(self) -> np.ndarray:
        return np.arange(self.rows) if self.slots is None else self.slots

    def take(self, rows: np.ndarray) -> "Done":
        is_held = self.rest.work is _held and self.rest.inputs[0] is self.chunk
        chunk = self.chunk.take(rows)
        rest = Part.holding(chunk) if is_held else self.rest.take(rows)
        return Done(chunk, rest, self.each_slot[rows], self.failed)

    def then(self, work: Callable[[], "Done"]) -> "Done":
        """What `work` makes of these rows, if there are any, in terms of the slots that these came from."""
        if not self.rows:
            return self
        later = work()
        if self.slots is None:
            return later
        failed = {int(self.slots[row]): error for row, error in later.failed.items()}
        return Done(later.chunk, later.rest, self.slots[later.each_slot], failed | self.failed)

    def more(self, wish: Wish) -> "Done":
        return self.then(lambda: self.rest.compute(wish))

    def until_failure(self) -> tuple["Done", Exception | None]:
        """The rows before the first slot that failed, and its error."""
        if not self.failed:
            return self, None
        first = min(self.failed)
        return self.take(np.arange(self.each_slot.searchsorted(first))), self.failed[first]


Work: TypeAlias = Callable[[Part, Wish], Done]


def _held(part: Part, wish: Wish) -> Done:
    (chunk,) = part.inputs
    if wish.leaves == chunk.columns.keys():
        return Done(chunk, part)
    return Done(Chunk({leaf: _column(chunk, leaf) for leaf in wish.leaves}, chunk.places), part)


def _column(chunk: Chunk, leaf: Any) -> Column:
    if isinstance(leaf, Length):
        return DenseColumn(chunk.columns[leaf.leaf].shapes[:, leaf.axis].copy())
    return chunk.columns[leaf]


@dataclass(slots=True)
class _Picks:
    """Some slots of several parts, which are numbered through as if they were joined."""

    parts: Sequence[Part]
    starts: np.ndarray
    index: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.index)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts) * self.rows // max(1, int(self.starts[-1]))

    def take(self, rows: Rows) -> "_Picks":
        return _Picks(self.parts, self.starts, self.index[rows])

    def located(self, rows: Rows = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        index = self.index[rows]
        which = self.starts.searchsorted(index, "right") - 1
        return which, index - self.starts[which]


def _joined(part: Part, wish: Wish) -> Done:
    return part.flat().compute(wish)


def _unlike(part: Part, wish: Wish) -> Done:
    """Parts that do different work are computed one by one."""
    picks: _Picks = part.inputs[0]
    which, rows = picks.located()
    groups = grouped(which)
    dones = [picks.parts[number].take(as_run(rows[at])).compute(wish) for number, at in groups.items()]
    return Done.merging(dones, list(groups.values()), wish)


def grouped(numbers: np.ndarray) -> dict[int, np.ndarray]:
    """Where each number occurs."""
    counts = np.bincount(numbers)
    order = numbers.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # A radix sort.
    ends = counts.cumsum().tolist()
    return {each: order[ends[each] - counts[each] : ends[each]] for each in np.flatnonzero(counts).tolist()}


def as_run(rows: np.ndarray) -> Rows:
    """As a slice, which copies nothing, if they are consecutive."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first == len(rows) - 1 and (np.diff(rows) == 1).all() else rows


def _unnested(
    parts: Sequence[Part], which: np.ndarray, rows: np.ndarray
) -> tuple[Sequence[Part], np.ndarray, np.ndarray]:
    """The same slots, in terms of parts that are not themselves joined."""
    while any(isinstance(part.inputs[0], _Picks) for part in parts):
        numbers: dict[Part, int] = {}
        groups, which, rows = grouped(which), which.copy(), rows.copy()
        for number, at in groups.items():
            if isinstance(picks := parts[number].inputs[0], _Picks):
                inner, rows[at] = picks.located(rows[at])
                which[at] = np.array([numbers.setdefault(each, len(numbers)) for each in picks.parts])[inner]
            else:
                which[at] = numbers.setdefault(parts[number], len(numbers))
        parts = list(numbers)
    return parts, which, rows


def _kind(part: Part) -> Hashable:
    return part.work, *(frozenset(each.columns) for each in part.inputs if isinstance(each, Chunk))


def _footprint(thing: Any) -> int:
    if isinstance(thing, Chunk):
        return sum(map(footprint, thing.columns.values()))
    if isinstance(thing, Part) or hasattr(thing, "parts"):
        return sum(map(_footprint, thing.inputs if isinstance(thing, Part) else thing.parts))
    return thing.nbytes
