"""Parts whose every slot is made of several rows: batches, and packed rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import Rows
from feedline.core.failures import Failures
from feedline.core.gather import gather_arrays
from feedline.dataset.stages.collation import Collation, Grouping
from feedline.runtime.demand import Demand
from feedline.runtime.failing import blame, tried
from feedline.runtime.order import runs
from feedline.runtime.parts import Done, Length, Part, Wish, Work
from feedline.runtime.replacing import REAL
from feedline.runtime.stage import Stage


@dataclass(slots=True)
class Groups:
    """Runs of a part's rows."""

    part: Part
    counts: np.ndarray  # The rows in each.
    real: np.ndarray  # How many of them come before any padding.
    longest: dict[Length, np.ndarray] = field(default_factory=dict)  # Of the batch that each is a slice of.

    @classmethod
    def of(cls, part: Part, counts: np.ndarray) -> "Groups":
        return cls(part, counts, counts)

    @staticmethod
    def gather(all_groups: Sequence["Groups"], which: np.ndarray, rows: np.ndarray) -> "Groups":
        sets = [[getattr(each, name) for each in all_groups] for name in ("starts", "counts", "real")]
        starts, counts, real = gather_arrays(sets, which, rows)
        part = Part.gather([each.part for each in all_groups], which.repeat(counts), runs(starts, counts))
        return Groups(part, counts, real)

    @property
    def rows(self) -> int:
        return len(self.counts)

    @property
    def nbytes(self) -> int:
        return self.part.nbytes

    @property
    def parts(self) -> list[Part]:
        return [self.part]

    @property
    def starts(self) -> np.ndarray:
        return self.counts.cumsum() - self.counts

    def take(self, rows: Rows) -> "Groups":
        counts = self.counts[rows]
        longest = {key: sizes[rows] for key, sizes in self.longest.items()}
        return Groups(self.part.take(runs(self.starts[rows], counts)), counts, self.real[rows], longest)

    def share(self, rank: int, ranks: int, sizes: Chunk) -> "Groups":
        """That slice of each, given some sizes of all the rows."""
        longest = {
            key: np.maximum.reduceat(c.dense().values, self.starts) for key, c in sizes.columns.items()
        }
        counts = self.counts // ranks
        part = self.part.take(runs(self.starts + rank * counts, counts))
        return Groups(part, counts, (self.real - rank * counts).clip(0, counts), longest)

    def computed(self, done: Done) -> tuple["Groups", Chunk, Failures]:
        """Given what their rows came to: the groups before the first that failed, and those rows."""
        if not done.failed:
            return Groups(done.rest, self.counts, self.real, self.longest), done.chunk, {}
        error = done.failed[row := min(done.failed)]
        good = int(self.counts.cumsum().searchsorted(row, "right"))
        done = done.take(np.arange(self.counts[:good].sum()))
        failed = dict.fromkeys(range(good, self.rows), error)
        return replace(self.take(slice(good)), part=done.rest), done.chunk, failed


def grouped_work(
    stage: Stage, demand: Demand, needs: frozenset[int], combine: Callable[[Groups, Chunk], Chunk]
) -> Work:
    """The work of parts of `Groups`. `combine` is given those leaves of their rows."""
    everything = Wish(needs, final=True)

    def rows_of(part: Part) -> Done:
        def some(rows: slice) -> Done:
            return (part if rows.stop - rows.start == part.rows else part.take(rows)).compute(everything)

        dones = demand.run.spread(stage, some, part.rows)
        places = np.split(np.arange(part.rows), list(dones)[1:]) if len(dones) > 1 else []
        return Done.merging(list(dones.values()), places, everything) if places else dones[0]

    def work(part: Part, wish: Wish) -> Done:
        (groups,) = part.inputs
        rows = groups.part.compute(wish) if wish.is_idle else rows_of(groups.part)
        groups, _, failed = groups.computed(rows)
        done = so_far(Part(part.work, groups), failed)
        return done if wish.is_idle else done.then(lambda: combined(groups)).more(wish)

    def combined(groups: Groups) -> Done:
        done = tried(lambda some: combine(some, some.part.inputs[0].keeping(needs)), groups, go_on=False)
        blame(done.failed, None, stage.origin, tolerant=False)
        return done

    return work


def so_far(part: Part, failed: Failures) -> Done:
    """The slots before the first that failed."""
    return Done(Chunk.blank(part.rows), part, np.arange(part.rows) if failed else None, failed)


def batch_work(stage: Stage, demand: Demand, collation: Collation, share: tuple[int, int] | None) -> Work:
    """Makes a batch of each group, or with a `share`, that rank's slice of it."""
    marks_stand_ins = bool(collation.mask_key) and "replace" in stage.input.on_error
    needs = collation.needs(demand.leaves) | ({REAL} if marks_stand_ins else set())
    sizes = frozenset(Length(leaf, axis) for leaf, axis in collation.shared_sizes if leaf in needs)

    def collated(groups: Groups, chunk: Chunk) -> Chunk:
        real = None
        if collation.mask_key:
            real = runs(0 * groups.counts, groups.counts) < groups.real.repeat(groups.counts)
            real = real & chunk.columns[REAL].dense().values if marks_stand_ins else real
        return collation(chunk, demand.leaves, Grouping(groups.counts, real, groups.longest))

    whole = grouped_work(stage, demand, needs, collated)

    def sliced(part: Part, wish: Wish) -> Done:
        """A rank pads its own rows to the longest of all, so every rank finds all their sizes."""
        assert share
        if wish.is_idle:
            return whole(part, wish)
        groups, chunk, failed = part.inputs[0], Chunk.blank(0), {}
        if sizes:
            groups, chunk, failed = groups.computed(groups.part.compute(Wish(sizes)))
        own = so_far(Part(part.work, groups), failed)
        return own.then(lambda: Part(whole, groups.share(*share, chunk)).compute(wish))

    return stage.work(demand, lambda: sliced if share else whole, share)
