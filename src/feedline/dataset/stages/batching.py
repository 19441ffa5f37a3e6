"""Stages that make batches: what they share, and batches of a fixed number of elements."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.core import arguments, tree
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, ShapeError
from feedline.dataset.stages.collation import Collation
from feedline.dataset.stages.grouping import Groups, batch_work
from feedline.runtime.demand import Demand
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Part
from feedline.runtime.readers import Read, Reader
from feedline.runtime.stage import Stage

CollationFor: TypeAlias = Callable[[Size, int], Collation]  # From the batch's dimension, and its usual size.

_LARGEST = 10**12
_IGNORED = -100  # The label that PyTorch's and Hugging Face's losses leave out.


class Remainder(NamedTuple):
    """What becomes of a short last batch."""

    drop: bool
    mask_key: str | None  # It is padded, and this key tells which rows are real.

    @classmethod
    def of(cls, drop: Any, pad: Any, mask_key: Any) -> "Remainder":
        drop, pad = arguments.flag("drop_remainder", drop), arguments.flag("pad_remainder", pad)
        if drop and pad:
            raise ArgumentError("drop_remainder and pad_remainder cannot both be set.", "Choose one.")
        if not isinstance(mask_key, str):
            raise ArgumentError(f"mask_key must be a name, not {mask_key!r}.")
        return cls(drop, mask_key if pad else None)

    @property
    def is_kept(self) -> bool:
        return not (self.drop or self.mask_key)


class Batching(Stage):
    """A stage that groups elements, and has a `Collation` make a batch of each group."""

    counts_rows = True

    def __init__(self, label: str, source: Stage, collation: Collation, remainder: Remainder) -> None:
        self._remainder = remainder
        self._collation = (
            collation.masked(remainder.mask_key, _blanks(source)) if remainder.mask_key else collation
        )
        super().__init__(label, self._collation.spec, source)
        self.batches, self.mask_key, self.divides = True, remainder.mask_key, remainder.is_kept
        specs = tree.leaves(source.spec)
        self.splits = not any(specs[leaf].is_nested for leaf, _ in self._collation.shared_sizes)
        self.on_error = frozenset()  # From here on a failure would cost a whole batch, so it is raised.

    def for_lane(self, lanes: int) -> Stage:
        """The same stage, making one lane's part of each batch."""
        raise NotImplementedError

    def asks(self, demand: Demand, number: int) -> Demand:
        sparing = demand.sparing or bool(demand.share and demand.share[1] > 1)
        return demand.but(leaves=self._collation.needs(demand.leaves), share=None, sparing=sparing)

    def opened(self, stage: Stage, demand: Demand) -> Reader:
        return stage.elements(demand)

    def detail(self) -> Any:
        return self._collation.fills

    def content(self) -> Any:
        return self._collation

    def repeats(self) -> str | None:
        return "the sizes that it pads to" if self._collation.shared_sizes else None

    def per_lane(self, name: str, size: int, lanes: int) -> int:
        if size % lanes:
            raise ShapeError(
                f"a batch takes equally from each of {lanes} lanes, but {name} is {size}.",
                f"The batches are made here:\n  {self.origin}\nMake it a multiple of {lanes}.",
            )
        return size // lanes


class Batch(Batching):
    def __init__(
        self, verb: str, source: Stage, size: Any, remainder: Remainder, collation_for: CollationFor
    ) -> None:
        self._size = arguments.integer("batch_size", size, minimum=1)
        if self._size > _LARGEST:
            raise ArgumentError(f"batch_size must be at most {_LARGEST:,}, not {self._size:,}.")
        is_whole = source.endless or not remainder.is_kept
        collation = collation_for(self._size if is_whole else Dim("batch", short_of=self._size), self._size)
        options = ", drop_remainder=True" * remainder.drop + ", pad_remainder=True" * bool(remainder.mask_key)
        super().__init__(f"{verb}({self._size}{options})", source, collation, remainder)

    def for_lane(self, lanes: int) -> Stage:
        return self.again(self.input, at={2: self.per_lane("its size", self._size, lanes)})

    def slots(self, *counts: int) -> int:
        (total,) = counts
        if total == ENDLESS:
            return ENDLESS
        return total // self._size if self._remainder.drop else -(-total // self._size)

    def consumed(self, position: int, *counts: int) -> Sequence[int]:
        return [position * self._size]

    def read(self, demand: Demand, *inputs: Reader) -> Read:
        # Where a batch's shape is known, the other ranks' rows are not even looked for.
        late = demand.share if self._collation.shared_sizes else None
        (source,), (rank, ranks) = inputs, demand.share if demand.share and not late else (0, 1)
        work, width = batch_work(self, demand, self._collation, late), self._size // ranks

        def read(request: Request) -> Part:
            total, firsts = source.count, request.positions * self._size + rank * width
            real = np.minimum(np.maximum(total - firsts, 0), width)
            counts = np.full(request.rows, width) if self._remainder.mask_key else real
            rows = np.add.outer(firsts, np.arange(counts.max()))  # A batch may exceed the whole dataset.
            if real.min() < width:  # Padding is the last element again, so that what follows gets valid data.
                rows = rows.clip(max=total - 1) if self._remainder.mask_key else rows[rows < total]
            elements = source.read(Request(rows.reshape(-1), request.laps.repeat(counts)))
            return Part(work, Groups(elements, counts, real))

        return read


def _blanks(source: Stage) -> dict[str, int]:
    """What marks the tokens of a packed row as real, and its value in a row of padding."""
    if not isinstance(source.spec, dict) or not any(stage.name == "pack" for stage in source.walk()):
        return {}
    blanks = {key: 0 for key in source.spec if str(key).endswith("_segment_ids")}
    return blanks or ({"labels": _IGNORED} if {"labels", "position_ids"} <= source.spec.keys() else {})
