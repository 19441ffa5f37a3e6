"""A graph put in order, ready to run on columns."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core.column import Column, Rows, concatenate
from feedline.core.failures import Failures, attempt, survivors
from feedline.graph.node import Constant, Input, Node
from feedline.graph.op import Op

# `rule(node, is_shared)` gives a faster node with the very same result, or None. `is_shared(input)` tells
# whether something else also reads that input, so that absorbing it would compute it twice.
Rewrite: TypeAlias = Callable[[Node, Callable[[Node], bool]], Node | None]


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
        """The outputs' columns, given those of `inputs`. `rows` is at least 1. The first bad row raises."""
        outputs, failed = self.attempt(rows, columns, go_on=False)
        if failed:
            error = failed[row := min(failed)]
            error.row = row
            raise error
        return outputs

    def attempt(self, rows: int, columns: Sequence[Column], *, go_on: bool) -> tuple[list[Column], Failures]:
        """The outputs for the rows that do not fail, if there are any, and the others' errors."""
        values: dict[Node, Any] = dict(zip(self.inputs, columns, strict=True))
        alive: Any = range(rows)
        failures: Failures = {}
        for node in self.steps:
            if isinstance(node.op, Constant):
                values[node] = node.op.repeated(len(alive))
                continue
            work = functools.partial(_run, node.op, [values[each] for each in node.inputs], len(alive))
            results, failed = attempt(work, len(alive), go_on=go_on)
            for each in self._done_after[node]:
                del values[each]
            if failed:
                for row, error in failed.items():
                    error.origin, error.feature = error.origin or node.origin, error.feature or node.feature
                    failures[int(alive[row])] = error
                if not results:
                    return [], failures
                good = survivors(len(alive), failed)
                alive = np.asarray(alive)[good]
                values = {each: _taken(value, good) for each, value in values.items()}
            values[node] = results[0] if len(results) == 1 else _joined(results)
            del work, results
        return [values[node] for node in self.outputs], failures

    def fusions(self) -> list[str]:
        return [text for node in self.steps if (text := node.op.describe(node))]

    def rewritten(self, rules: Sequence[Rewrite]) -> "Program":
        """Rules see each node after its inputs, and again after any rule has replaced it."""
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


def _run(op: Op, inputs: list[Any], count: int, rows: slice) -> Any:
    return op.run(*(inputs if rows == slice(0, count) else [_taken(each, rows) for each in inputs]))


def _taken(value: Any, rows: Rows) -> Any:
    """An op's result is a column, or a tuple of them."""
    return tuple(each.take(rows) for each in value) if isinstance(value, tuple) else value.take(rows)


def _joined(values: list[Any]) -> Any:
    is_tuple = isinstance(values[0], tuple)
    return tuple(map(concatenate, zip(*values, strict=True))) if is_tuple else concatenate(values)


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
