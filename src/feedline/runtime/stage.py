"""What the runtime runs: a stage, and the two ways to get elements out of one.

By *position*: `reader` gives a function from any positions to their elements. In *order*: `parts` gives a
stream. A stage writes `read`, `stream` or both, and the runtime uses whichever suits the pipeline.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.errors import AccessError, ArgumentError
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.tree import Tree
from feedline.runtime.order import Request, permute
from feedline.runtime.parts import ENDLESS, Part, Parts, Tap, Wanted, select
from feedline.runtime.run import Run

Read: TypeAlias = Callable[[Request], Chunk]


@dataclass(frozen=True)
class Demand:
    """What a stage's reader wants of it. Each stage passes its own on to its inputs."""

    run: Run
    leaves: frozenset[int]  # The others need not be computed.
    share: tuple[int, int] | None = (
        None  # (rank, ranks): only that slice of each batch, if the stage `splits`.
    )
    # For streams:
    lap: int = 0
    rows: Wanted = lambda: 1
    scramble: tuple[np.uint64, int] | None = (
        None  # (key, block): a shuffle follows, so read blocks in any order.
    )


class Stage:
    """One step of a pipeline. It is immutable once built, and inherits these traits from its inputs.

    Attributes:
        blocker: The stage that lost random access, if one did.
        streams: In order, it is best read as a stream. Otherwise, by position.
        endless: It never ends.
        skipping: Elements that fail are dropped and counted.
        live: It drains a queue, so nothing may be read ahead or again.
        batches: Its elements are batches.
        random_stages: How many stages up to and with this one draw random numbers.
    """

    splits = False  # It honours `Demand.share`.
    scrambles = False  # It honours `Demand.scramble`, or passes it on.
    cuts_parts = False  # Its own `stream` gives the best parts, even with random access.
    varies = False  # It gives something else in each epoch.
    reorders = False  # It gives its elements in other positions in each epoch.
    sees_all = False  # It computes every element, whichever of them are wanted downstream.
    closes = False  # No stage may follow it.
    differs = "other arguments"  # What it means when `detail` differs from a saved state's.

    def __init__(self, label: str, spec: Tree, *inputs: "Stage") -> None:
        self.label, self.spec, self.inputs = label, spec, inputs
        self.origin = Origin.here()
        self.blocker: Stage | None = next((each.blocker for each in inputs if each.blocker), None)
        self.streams: bool = any(each.streams for each in inputs)
        self.endless: bool = any(each.endless for each in inputs)
        self.skipping: bool = any(each.skipping for each in inputs)
        self.live: bool = any(each.live for each in inputs)
        self.random_stages: int = sum(each.random_stages for each in inputs)
        self.batches: bool = bool(inputs) and all(each.batches for each in inputs)
        self.class_names: Any = inputs[0].class_names if inputs else None
        if closed := next((each for each in inputs if each.closes), None):
            raise ArgumentError(
                f"{self.name} cannot follow {closed.name}: only prefetch, with_options and to_* can.",
                f"Move it before this line:\n  {closed.origin}",
            )

    # What a stage defines.

    def count(self) -> int:
        """The number of elements, or `ENDLESS`. Called only with random access."""
        return self.input.count()

    def read(self, demand: Demand) -> Read:
        raise NotImplementedError

    def stream(self, demand: Demand) -> Iterable[Part]:
        return self._by_position(demand, range(ENDLESS))

    def detail(self) -> Any:
        """JSON for what, beyond the label and spec, a saved state must agree on. It never names a folder."""
        return None

    def content(self) -> Any:
        """All else that its output depends on. A disk cache is kept only while this stays the same."""
        return None

    def notes(self, optimize: bool) -> list[str]:
        """What `explain` says below it."""
        return []

    def remedy(self) -> str:
        """What to try when it is the slowest stage."""
        return (
            "It only moves data, so keep that small until here: convert to floats after it, or on the device."
        )

    @property
    def seeks_cheaply(self) -> bool:
        """Whether it has random access without first copying or computing everything."""
        return not self.blocker and all(each.seeks_cheaply for each in self.inputs)

    # What others call.

    def reader(self, demand: Demand) -> Read:
        return demand.run.meter.timed(self.account, self.read(demand))

    def parts(self, demand: Demand) -> Parts:
        if demand.scramble and self.seeks_cheaply and not self.endless:
            yield from self._by_position(demand, range(ENDLESS))
        elif self.streams or self.cuts_parts or (demand.scramble and self.scrambles):
            meter = demand.run.meter
            stream = self.stream(demand if self.scrambles else replace(demand, scramble=None))
            for part in meter.timed_steps(self.account, iter(stream)):
                yield Part(part.rows, meter.timed(self.account, part.read))
        else:
            yield from self._by_position(replace(demand, scramble=None), range(ENDLESS))

    def parts_in(self, demand: Demand, span: range) -> Parts:
        """The elements at the positions in `span`: at once with random access, and otherwise by replaying."""
        if not self.streams or (span.start and self.seeks_cheaply):
            return self._by_position(demand, span)
        return select(self.opener(demand), span, demand.rows)

    def chunks(self, demand: Demand, owner: Hashable) -> Iterator[Chunk]:
        """The stream, computed: for a stage, `owner`, whose output depends on the data."""
        return demand.run.ahead((owner, "input"), self.opener(demand), lambda chunk: chunk)

    def opener(self, demand: Demand) -> Callable[[Wanted], Parts]:
        return lambda wanted: self.parts(replace(demand, rows=wanted))

    def tap(self, demand: Demand) -> Tap:
        return Tap(self.opener(demand))

    def walk(self) -> Iterator["Stage"]:
        """The whole pipeline, sources first."""
        for each in self.inputs:
            yield from each.walk()
        yield self

    def need_random_access(self, use: str, advice: str) -> None:
        if self.blocker:
            problem = f"{use} needs random access, which was lost at {self.blocker.label}."
            raise AccessError(problem, f"That stage is here:\n  {self.blocker.origin}\n{advice}")

    def lose_random_access(self) -> None:
        self.blocker, self.streams, self.sees_all = self.blocker or self, True, True

    def follow_data(self) -> None:
        """Its elements' positions follow from their values, and so from any draws up to here."""
        self.lose_random_access()
        self.reorders = any(stage.varies for stage in self.walk())

    def key(self, seed: int, epoch: int | None) -> np.uint64:
        """The key of a random stage. It differs between the stages of one pipeline, whatever their seeds."""
        return key_of(seed, -1 if epoch is None else epoch, self.random_stages - 1)

    @property
    def input(self) -> "Stage":
        return self.inputs[0]

    @property
    def name(self) -> str:
        return self.label.partition("(")[0]

    @property
    def account(self) -> tuple[str, Origin]:
        return self.label, self.origin

    @functools.cached_property
    def all_leaves(self) -> frozenset[int]:
        return frozenset(range(len(tree.leaves(self.spec))))

    def _by_position(self, demand: Demand, span: range) -> Parts:
        read = self.reader(demand)  # Before `count`, so that a cache is filled by this run's threads.
        count = self.count()
        span = range(span.start, min(span.stop, count), span.step)

        def part(positions: range) -> Part:
            def read_rows(rows: np.ndarray) -> Chunk:
                at = positions.start + positions.step * rows
                return read(
                    Request.of(_scrambled(at, count, *demand.scramble) if demand.scramble else at, demand.lap)
                )

            return Part(len(positions), read_rows)

        while span:
            rows = demand.rows()
            yield part(span[:rows])
            span = span[rows:]


def _scrambled(positions: np.ndarray, count: int, key: np.uint64, block: int) -> np.ndarray:
    """Whole blocks change places, and all is then rotated, so that the odd rows at the end move too."""
    blocks, inside = np.divmod(positions, block)
    whole = blocks < count // block
    if whole.any():
        blocks[whole] = permute(Request.of(blocks[whole]), count // block, key)
    return (blocks * block + inside + int(key) % count) % count
