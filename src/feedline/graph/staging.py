"""Running a program in steps: a few outputs first, and the others later, with no node computed twice."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.graph.node import Constant, Input, Node, Pick
from feedline.graph.program import Program
from feedline.graph.sizes import Length
from feedline.graph.tensor import Tensor
from feedline.graph.trace import Trace, as_tensor, constant, tracing


@dataclass(frozen=True)
class SizeOf:
    """The input slot for the size of one axis of another input, whose values may not be needed."""

    slot: Any
    axis: int


def length(node: Node, axis: int) -> Node:
    """The size of one of its axes, computed without its values where that can be done."""
    with tracing(Trace(Tensor(constant(np.uint64(0))))):
        return as_tensor(Tensor(node).shape[axis]).node


def step(
    whole: Program, outputs: list[Node], guards: list[Node], known: frozenset[Node], *, final: bool
) -> tuple[Program, list[Node]]:
    """A program for `outputs`, and the nodes that it gives after them, which the rest of `whole` will need.

    Each of the nodes that are `known` from earlier steps is an input, with that node as its slot. It checks
    `guards`, and the others wait for the final step.
    """

    def slot(node: Node) -> Hashable:
        if node in known:
            return node
        if isinstance(node.op, Length) and isinstance(source := node.inputs[0].op, Input) and not final:
            return SizeOf(source.slot, node.op.axis) if node.inputs[0] not in known else None
        return node.op.slot if isinstance(node.op, Input) else None

    def is_input(node: Node) -> bool:
        return slot(node) is not None

    kept: list[Node] = []
    if not final:
        done = {n for n in Program(outputs, guards, is_input).steps if not isinstance(n.op, Constant)}
        done |= {node for node in whole.steps if isinstance(node.op, Pick) and node.inputs[0] in done}
        rest = Program(
            whole.outputs, whole.guards, lambda n: n in done or n in known or isinstance(n.op, Input)
        )
        kept = [node for node in rest.inputs if node in done and node not in known]
    program = Program([*outputs, *kept], whole.guards if final else guards, is_input)
    # The rewrites must not look behind an input, so each becomes a plain one.
    new = {node: replace(node, op=Input(slot(node)), inputs=()) for node in program.inputs}
    for node in program.steps:
        new[node] = replace(node, inputs=tuple(new[each] for each in node.inputs))
    return Program(map(new.__getitem__, program.outputs), map(new.__getitem__, program.guards)), kept
