"""A graph put in order, ready to run on columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from feedline.core.column import Column
from feedline.core.errors import DataError
from feedline.graph.node import Constant, Input, Node

Rewrite: TypeAlias = Callable[[Node, Callable[[Node], bool]], Node | None]

_rewrites: list[Rewrite] = []
_last_rewrites: list[Rewrite] = []


def rewrite(rule: Rewrite) -> Rewrite:
    """Register `rule(node, is_shared)`, which returns a faster node with the very same result, or None.

    Rules see each node after its inputs, and again after any rule has replaced it. `is_shared(input)`
    tells whether something else also reads that input, so that absorbing it would compute it twice.
    """
    _rewrites.append(rule)
    return rule


def last_rewrite(rule: Rewrite) -> Rewrite:
    """Register a rule for a second pass, which sees what the other rules have made of the whole program."""
    _last_rewrites.append(rule)
    return rule


class Program:
    """What it takes to compute `outputs` and to check `guards`. All other nodes are left out.

    Attributes:
        inputs: The nodes whose columns the caller supplies: `Input`s, or those that `is_input` picks.
    """

    def __init__(
        self,
        outputs: Iterable[Node],
        guards: Iterable[Node] = (),
        is_input: Callable[[Node], bool] = lambda node: isinstance(node.op, Input),
    ) -> None:
        outputs, guards = list(outputs), list(guards)
        self.nodes = _in_order([*guards, *outputs], is_input)  # First, so that pickling does not recurse.
        self.outputs, self.guards = outputs, guards
        self.inputs = [node for node in self.nodes if is_input(node)]
        self.steps = [node for node in self.nodes if not is_input(node)]
        last_use = {each: node for node in self.steps for each in node.inputs}
        self._done_after: dict[Node, list[Node]] = {node: [] for node in self.steps}
        kept = set(outputs)
        for each, node in last_use.items():
            if each not in kept:
                self._done_after[node].append(each)

    def run(self, rows: int, columns: Sequence[Column]) -> list[Column]:
        """The outputs' columns, given those of `inputs`. `rows` is at least 1."""
        values: dict[Node, Any] = dict(zip(self.inputs, columns, strict=True))
        for node in self.steps:
            if isinstance(node.op, Constant):
                values[node] = node.op.repeated(rows)
                continue
            try:
                values[node] = node.op.run(*[values[each] for each in node.inputs])
            except DataError as error:
                error.origin = error.origin or node.origin
                error.feature = error.feature or node.feature
                error.row = error.row or 0
                raise
            for each in self._done_after[node]:
                del values[each]
        return [values[node] for node in self.outputs]

    def optimized(self) -> "Program":
        """The same results from the same `inputs`, after every rewrite that applies."""
        return self._rewritten(_rewrites)._rewritten(_last_rewrites)

    def fusions(self) -> list[str]:
        return [text for node in self.steps if (text := node.op.describe(node))]

    def _rewritten(self, rules: list[Rewrite]) -> "Program":
        uses = Counter([*self.outputs, *self.guards, *(each for node in self.steps for each in node.inputs)])
        new = {node: node for node in self.inputs}
        shared = set(self.inputs)
        for node in self.steps:
            better: Node | None = replace(node, inputs=tuple(new[each] for each in node.inputs))
            while better:
                new[node] = better
                better = next(filter(None, (rule(better, shared.__contains__) for rule in rules)), None)
            if uses[node] > 1:
                shared.add(new[node])
        outputs, guards = ([new[node] for node in nodes] for nodes in (self.outputs, self.guards))
        program = Program(outputs, guards, set(self.inputs).__contains__)
        program.inputs = self.inputs
        return program


def _in_order(roots: list[Node], is_input: Callable[[Node], bool]) -> list[Node]:
    """The nodes that `roots` need, each after its inputs."""
    ordered: dict[Node, None] = {}
    stack = roots[::-1]
    while stack:
        waiting = [] if is_input(stack[-1]) else [each for each in stack[-1].inputs if each not in ordered]
        if waiting:
            stack += reversed(waiting)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
