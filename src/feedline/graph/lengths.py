"""The scalar behind each entry of `x.shape`. An earlier node tells it where one can, so `x` need not run."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feedline.core import dim
from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim, Symbol
from feedline.core.spec import Spec
from feedline.graph.node import Node, in_order
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply

_REACH = 64  # How many scalars are looked at.


@dataclass(frozen=True)
class Length(Op):
    axis: int
    takes = "anything"

    def infer(self, x: Node) -> Spec:
        return Spec("int64", ())

    def run(self, x: Column) -> Column:
        return DenseColumn(np.ascontiguousarray(x.shapes[:, self.axis]))


@dataclass(frozen=True, eq=False)
class Evaluate(Op):
    """A size, given the value of each of its unknowns."""

    size: Dim
    unknowns: tuple[Symbol, ...]

    def infer(self, *values: Node) -> Spec:
        return Spec("int64", ())

    def compute(self, *values: np.ndarray) -> np.ndarray:
        known = {symbol: each.astype(np.int64) for symbol, each in zip(self.unknowns, values, strict=True)}
        with np.errstate(all="ignore"):  # A division by zero is refused by the op that has this size.
            return dim.evaluate(self.size, known)


def lengths(node: Node) -> dict[Dim, Node]:
    """An int64 scalar for each unknown size of `node`."""
    for each in in_order([node], _unmeasured):
        if _lacks_lengths(each):
            each.lengths = _measured(each)
    return node.lengths or {}


def scalar_for(size: Dim, near: Iterable[Node]) -> Node | None:
    """An int64 scalar that has the value of `size`, made of those `near` or of what they are made of."""
    known: dict[Symbol | None, Node] = {}
    for each in scalars_behind(near):
        for stands_for in (each.size, *(each.lengths or ())):
            if stands_for == size and each.spec.dtype == np.int64:
                return each
            if isinstance(stands_for, Dim):
                known.setdefault(stands_for.symbol, each)
    unknowns = tuple(dict.fromkeys(dim.symbols(size)))
    if not all(symbol in known for symbol in unknowns):
        return None
    return apply(Evaluate(size, unknowns), *(Tensor(known[symbol]) for symbol in unknowns)).node


def scalars_behind(nodes: Iterable[Node]) -> Iterator[Node]:
    """The scalars among `nodes`, and then the nearest of those that they are computed from."""
    found = list(dict.fromkeys(node for node in nodes if not node.spec.rank))
    seen = set(found)
    for node in itertools.islice(found, len(found) + _REACH):
        yield node
        sources = dict.fromkeys(node.producer.inputs)
        more = [each for each in sources if not each.spec.rank and each not in seen]
        found += more
        seen.update(more)


def _measured(node: Node) -> dict[Dim, Node]:
    told = node.op.lengths(node)
    near = [each for source in node.producer.inputs for each in (source, *(source.lengths or {}).values())]
    found: dict[Dim, Node] = {}
    for axis, size in enumerate(node.spec.outer):
        if isinstance(size, Dim) and size not in found:
            scalar = told[axis].node if axis in told else scalar_for(size, near)
            found[size] = scalar = scalar or apply(Length(axis), Tensor(node)).node
            scalar.lengths = scalar.lengths or {}
            scalar.lengths[size] = scalar
    return found


def _lacks_lengths(node: Node) -> bool:
    return node.lengths is None and not node.spec.is_static


def _unmeasured(node: Node) -> list[Node]:
    return list(filter(_lacks_lengths, node.producer.inputs)) if _lacks_lengths(node) else []
