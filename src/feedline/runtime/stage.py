"""What the runtime runs: a stage, which has slots, and a function from slots to rows."""

import functools
import hashlib
import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from feedline.core import tree
from feedline.core.errors import AccessError, ArgumentError
from feedline.core.functions.watching import Reads
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.runtime import arranging, failing
from feedline.runtime.demand import Access, Demand
from feedline.runtime.pace import Owner
from feedline.runtime.parts import Part, Work
from feedline.runtime.readers import Cursors, Derived, Read, Reader, Segment, Tape, Want, below
from feedline.runtime.replacing import replacing
from feedline.runtime.run import Run
from feedline.runtime.scanning import counted

_DEEPEST = 120  # Stages from a source to the end. Each takes a few of Python's 1,000 frames.


class Stage:
    """One step of a pipeline. It is immutable once built, and inherits these traits from its inputs.

    Attributes:
        sparse: The stage since which a slot may hold any number of rows, if there is one.
        blocker: The stage since which slots cannot be counted or sought, if there is one.
        on_error: What may become of an element that fails here: "skip", "replace", or neither.
        endless: It never ends.
        live: It drains a queue, so nothing may be read ahead or again.
        batches: Its elements are batches. `mask_key` is the key that marks their real rows, if one does.
        splits: It honours `Demand.share`.
        random_stages: How many stages up to and with this one draw random numbers.
        looks_back: About how many rows its input is planned again when it resumes.
        reads: The files that it reads through the user's Python, for a disk cache.
        distributed: The `distribute` that it is or follows, if there is one.
    """

    keeps_slots = False  # Each slot is computed from the same slot of its input.
    counts_rows = False  # Its arithmetic is on its inputs' rows, not their slots.
    anchors = False  # A state records its position, for another pipeline that has it too.
    selects = False  # What it gives of its input would change if that began elsewhere.
    scrambles = False  # It honours `Demand.scramble`, or passes it on.
    divides = False  # The same for `Demand.lane`.
    varies = False  # It gives something else in each epoch.
    reorders = False  # It gives its elements in other positions in each epoch.
    slack = 0  # Rows by which `consumed` may be too high, until the inputs' ends are known.
    moves = False  # It is a source that is cheap on one store, and not on another.
    by_blocks: Any = None  # The files whose slots it has, or some of them, in their order.
    follows_ranks = False  # It may come after `distribute`.
    in_states = True  # It is part of a state's fingerprint.
    differs = "other arguments"  # What it means when `detail` differs from a saved state's.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        stage = super().__new__(cls)
        stage._arguments = args, kwargs
        return stage

    def __init__(self, label: str, spec: Tree, *inputs: "Stage") -> None:
        self.label, self.spec, self.inputs = label, spec, inputs
        self.origin, self.reads = Origin.here(), Reads()
        self._arguments: Any = self._arguments if inputs else None
        self.sparse: Stage | None = next((each.sparse for each in inputs if each.sparse), None)
        self.blocker: Stage | None = next((each.blocker for each in inputs if each.blocker), None)
        if self.counts_rows:
            self.sparse, self.blocker = None, self.blocker or self.sparse
        self.on_error: frozenset[str] = frozenset().union(*(each.on_error for each in inputs))
        self.endless: bool = any(each.endless for each in inputs)
        self.live: bool = any(each.live for each in inputs)
        self.batches: bool = bool(inputs) and all(each.batches for each in inputs)
        self.splits: bool = bool(inputs) and all(each.splits for each in inputs)
        self.mask_key: str | None = inputs[0].mask_key if inputs else None
        self.random_stages: int = sum(each.random_stages for each in inputs)
        self.looks_back: int = max((each.looks_back for each in inputs), default=0)
        self.class_names: Any = inputs[0].class_names if inputs else None
        self.distributed: Any = next((each.distributed for each in inputs if each.distributed), None)
        # Its place in the chain since the last source or join, which names its cursors.
        self.place: tuple[int, int] = (0, 0)
        if len(inputs) == 1:
            order, rowwise = inputs[0].place
            self.place = (order, rowwise + 1) if self.keeps_slots else (order + 1, 0)
        self.depth: int = max((each.depth + (not self.absorbs(each)) for each in inputs), default=0)
        if self.depth > _DEEPEST:
            raise ArgumentError(
                f"a pipeline may be {_DEEPEST} stages deep, and this one is deeper.",
                "Consecutive maps count as one, and so do concatenations. Give fl.mix all its datasets at "
                "once.",
            )
        if self.distributed and not self.follows_ranks:
            raise ArgumentError(
                f"{self.name} cannot follow distribute: only map, map_python, options and to_* can.",
                f"Move it before this line:\n  {self.distributed.origin}",
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arguments": None}  # They may hold a lambda, whose graph is all that is needed.

    # What a stage defines. The defaults suit one that has the slots of its input.

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        """The function from its slots to parts."""
        return inputs[0].read

    def slots(self, *counts: int) -> int:
        """How many it has, given how many each input has."""
        return counts[0]

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        """For each input, a position before which nothing is needed for the slots from `position` on."""
        return [position] * len(counts)

    def needed(self, stop: int, *counts: int) -> Sequence[int]:
        """For each input, the end of what the slots before `stop` need."""
        return self.consumed(stop, *counts)

    def cursor(self, position: int, *counts: int) -> Cursors:
        """What a state records of it there."""
        return {}

    def asks(self, demand: Demand, number: int) -> Demand:
        """What it demands of that input."""
        return demand

    def absorbs(self, stage: "Stage") -> bool:
        """Whether it does the work of that input too, and so reads that one's inputs itself."""
        return False

    def detail(self) -> Any:
        """JSON for what, beyond the label and spec, a saved state must agree on. It never names a folder."""
        return None

    def content(self) -> Any:
        """All else that its output depends on. A disk cache is kept only while this stays the same."""
        return None

    def check_count(self, advice: str) -> None:
        """Raise if damage hides how many slots it has."""

    def notes(self, optimize: bool) -> list[str]:
        """What `explain` says below it."""
        return []

    def goes_back(self) -> str | None:
        """For `explain`: what it does again when a run resumes."""
        return None

    def repeats(self) -> str | None:
        """For `explain`: what it needs of every element, which every rank must therefore compute."""
        return None

    def remedy(self) -> str:
        """What to try when it is the slowest stage."""
        return (
            "It only moves data, so keep that small until here: convert to floats after it, or on the device."
        )

    def is_cheap(self, run: Run | None = None) -> bool:
        """Whether any slot can be had without first copying or computing everything."""
        return not self.blocker and all(each.is_cheap(run) for each in self.branches)

    def takes_any_order(self, demand: Demand) -> bool:
        """Whether a scramble or a lane is met here, by choosing positions."""
        return self.is_cheap(demand.run) and not (self.sparse and self.scrambles)

    def reader(self, demand: Demand) -> Reader:
        prefixes = self.prefixes
        inputs = []
        for number, (stage, prefix) in enumerate(zip(self.branches, prefixes, strict=True)):
            asked = self.asks(
                demand.but(saved=below(prefix, demand.saved), branch=demand.branch + prefix), number
            )
            inputs.append(self.opened(stage, asked))
        read = demand.run.meter.timed(self.account, self.read(demand, *inputs))
        reader = Derived(self, read, inputs, prefixes, self.slack)
        reader.is_dense &= not self.thins
        return reader

    def opened(self, stage: "Stage", demand: Demand) -> Reader:
        return stage.rows(demand) if self.counts_rows else stage.open(demand)

    # What others call.

    def open(self, demand: Demand) -> Reader:
        """Its slots."""
        return arranging.opened(self, demand)

    def rows(self, demand: Demand) -> Reader:
        """Its rows, one to a slot."""
        reader = self.open(demand.but(access=Access.ROWS) if self.sparse or self.blocker else demand)
        if reader.is_dense:
            return reader
        return counted(demand.run, self.owner(), reader, demand.lap, self.named("r"), demand.saved)

    def elements(self, demand: Demand) -> Reader:
        """Its rows, with stand-ins for those that fail, if that is what was asked for."""
        reader = self.rows(demand)
        if "replace" not in self.on_error:
            return reader
        anywhere = functools.partial(self.open, demand.whole(Access.ANY).but(saved={}))
        return replacing(demand, reader, None if self.blocker or self.sparse else anywhere)

    def count(self) -> int:
        """The number of slots, or `ENDLESS`. It must have no blocker."""
        return self.slots(*(each.count() for each in self.branches))

    def walk(self) -> Iterator["Stage"]:
        """The whole pipeline, sources first."""
        found, stack = [], [self]
        while stack:
            found.append(stack.pop())
            stack += found[-1].inputs
        return reversed(found)

    def again(self, *inputs: "Stage", at: Mapping[int, Any] = {}) -> "Stage":
        """The same stage, built on other inputs, and with other arguments `at` those places."""
        if self._arguments is None:
            raise ArgumentError("a dataset that was pickled cannot be put in lanes.", "Distribute it first.")
        others, (args, kwargs) = dict(zip(self.inputs, inputs, strict=True)), self._arguments

        def swapped(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(swapped, value))
            return tree.map_leaves(lambda each: others[each] if isinstance(each, Stage) else each, value)

        stage = type(self)(*(at.get(n, swapped(each)) for n, each in enumerate(args)), **kwargs)
        stage.origin = self.origin
        return stage

    def need_slots(self, use: str, advice: str, *, rows: bool = False) -> None:
        """Raise unless its slots can be sought and, with `rows`, each holds one."""
        if lost := self.blocker or (rows and self.sparse):
            problem = f"{use} needs random access, which was lost at {lost.label}."
            raise AccessError(problem, f"That stage is here:\n  {lost.origin}\n{advice}")

    def work(self, demand: Demand, make: Callable[[], Work], *key: Hashable) -> Work:
        """`make()`, timed. All lanes and passes share it, so that their parts can be computed as one."""
        run = demand.run
        return run.once((self, demand.leaves, *key), lambda: run.meter.timed(self.account, make()))

    def guarded(self, demand: Demand, read: Read) -> Read:
        """`read`, but the slots that fail are emptied, if that is what `on_error` says."""
        if "skip" not in self.on_error:
            return read
        work = self.work(
            demand, lambda: functools.partial(failing.skipping, demand.leaves, demand.run.meter), "skip"
        )
        return lambda request: Part(work, read(request))

    def key(self, seed: int, epoch: int | None, number: int | None = None) -> np.uint64:
        """The key of a random stage. It differs between the stages of one pipeline, whatever their seeds."""
        return key_of(seed, -1 if epoch is None else epoch, (number or self.random_stages) - 1)

    def named(self, role: str = "") -> str:
        """The key of one of its cursors. A `map` more or less changes only those of the maps after it."""
        return f"{self.place[0]}{role}{self.place[1] or ''}"

    @property
    def is_counted(self) -> bool:
        """Whether `count` is its number of elements."""
        return not (self.sparse or self.blocker)

    @property
    def thins(self) -> bool:
        """Whether this very stage may empty a slot, or put several rows in one."""
        return False

    @functools.cached_property
    def branches(self) -> tuple["Stage", ...]:
        """The stages that it reads: its inputs, or theirs where it `absorbs` them."""
        found, stack = [], list(self.inputs)
        while stack:
            if self.absorbs(stage := stack.pop()):
                stack += stage.inputs
            else:
                found.append(stage)
        return tuple(reversed(found))

    @property
    def prefixes(self) -> list[str]:
        return [""] if len(self.inputs) == 1 else [f"{number}/" for number in range(len(self.branches))]

    @functools.cached_property
    def core(self) -> "Stage":
        """The last stage, up to this one, that chose the slots."""
        stage = self
        while stage.keeps_slots:
            stage = stage.input
        return stage

    @functools.cached_property
    def signature(self) -> str:
        """Two stages that share it have the same records in the same slots."""
        stages = list(self.walk())
        # Once rows have been counted, a slot's record depends on all that may drop one.
        if any(s.blocker or (s.counts_rows and any(each.sparse for each in s.inputs)) for s in stages):
            return digest([[each.identity, each.likeness] for each in stages])
        return digest([each.likeness for each in stages if not each.keeps_slots])

    @functools.cached_property
    def sources_signature(self) -> str:
        return digest([each.likeness for each in self.walk() if not each.inputs])

    @property
    def likeness(self) -> Any:
        """JSON for what decides which record is in which of its slots."""
        return self.identity

    @property
    def mask(self) -> str | None:
        """`mask_key`, if the element still has it."""
        spec = self.spec.get(self.mask_key) if isinstance(self.spec, dict) else None
        return self.mask_key if isinstance(spec, Spec) and (spec.dtype.kind, spec.rank) == ("b", 1) else None

    @functools.cached_property
    def identity(self) -> str:
        return digest([self.label, self.detail()])

    @property
    def input(self) -> "Stage":
        return self.inputs[0]

    @property
    def name(self) -> str:
        return self.label.partition("(")[0]

    @property
    def account(self) -> tuple[str, Origin]:
        return self.label, self.origin

    def owner(self, scanned: "Stage | None" = None) -> Owner:
        """Of the tasks in which it goes through that input, or else through its own slots."""
        return Owner(self.account, (self, scanned))

    @functools.cached_property
    def all_leaves(self) -> frozenset[int]:
        return frozenset(range(len(tree.leaves(self.spec))))


class Sequential(Stage):
    """A stage whose rows depend on those before them. It writes `stream`, and has a cursor."""

    counts_rows = True

    def __init__(self, label: str, spec: Tree, *inputs: Stage) -> None:
        super().__init__(label, spec, *inputs)
        self.blocker = self.blocker or self

    def stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        """Its rows, from `cursor["row"]` on.

        The cursor is one that a segment's restart gave, or just that.
        """
        raise NotImplementedError

    def reader(self, demand: Demand) -> Reader:
        return taped(self, demand, self.stream)


def taped(stage: Stage, demand: Demand, stream: Callable[[Demand, Any, Want], Iterator[Segment]]) -> Reader:
    cursor = demand.saved.get(stage.named(), {"row": 0})

    def open_stream(want: Want) -> Iterator[Segment]:
        return demand.run.meter.timed_steps(stage.account, stream(demand, cursor, want))

    return Tape(open_stream, cursor["row"], demand.saved)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
