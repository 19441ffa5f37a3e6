"""The one node type of a traced graph, and the ops that stand at a graph's edges."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim, Size
from feedline.core.origin import Origin
from feedline.core.spec import Spec
from feedline.graph.op import Op

next_serial = itertools.count().__next__


class _Remembered:
    """What tracing has worked out about a node. It is no field, so copies, pickles and digests lack it."""

    lengths: "dict[Dim, Node] | None" = None  # See `graph.lengths`. A scalar has the sizes that it is itself.


@dataclass(eq=False, repr=False)
class Node(_Remembered):
    """An op applied to other nodes. `dataclasses.replace` makes the variants that rewrites need."""

    op: Op
    inputs: tuple["Node", ...]
    spec: Spec  # Of one element. With several results, the first; `Pick` nodes have each one's.
    origin: Origin
    feature: str | None = None  # The feature that its value mainly comes from, for messages.
    size: Size | None = None  # For an integer scalar that is used as a size, the size that it stands for.
    serial: int = field(default_factory=next_serial)

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def producer(self) -> "Node":
        """The node whose op computes it: itself, unless it is one result of several."""
        return self.inputs[0] if isinstance(self.op, Pick) else self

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


def in_order(roots: Sequence[Node], inputs_of: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """The nodes that `roots` need, each after its inputs."""
    ordered: dict[Node, None] = {}
    stack = [*reversed(roots)]
    while stack:
        node = stack[-1]
        if node not in ordered and (waiting := [each for each in inputs_of(node) if each not in ordered]):
            stack += reversed(waiting)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
