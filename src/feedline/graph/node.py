"""The one node type of a traced graph, and the ops that stand at a graph's edges."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Size
from feedline.core.origin import Origin
from feedline.core.spec import Spec
from feedline.graph.op import Op

next_serial = itertools.count().__next__


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An op applied to other nodes. `dataclasses.replace` makes the variants that rewrites need."""

    op: Op
    inputs: tuple["Node", ...]
    spec: Spec  # Of one element. With several results, the first; `Pick` nodes have each one's.
    origin: Origin
    feature: str | None = None  # The feature that its value mainly comes from, for messages.
    size: Size | None = None  # For an integer scalar that is used as a size, the size that it stands for.
    serial: int = field(default_factory=next_serial)

    @property
    def value(self) -> np.ndarray | None:
        """The numbers, if they are known while tracing."""
        if isinstance(self.op, Constant) and self.op.row.items is None:
            return self.op.row.values[0, ...]
        return None


@dataclass(frozen=True)
class Input(Op):
    """A value that the program's caller supplies: a leaf of the element, or the elements' random keys."""

    slot: Hashable


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A value that is the same for every element."""

    row: DenseColumn  # One row, contiguous.

    def repeated(self, rows: int) -> Column:
        one = self.row.values
        values = np.ndarray((rows, *one.shape[1:]), one.dtype, one, strides=(0, *one.strides[1:]))
        values.flags.writeable = False
        return DenseColumn(values, self.row.items)


@dataclass(frozen=True)
class Pick(Op):
    """One result of an op that has several."""

    index: int

    def run(self, results: tuple[Column, ...]) -> Column:
        return results[self.index]
