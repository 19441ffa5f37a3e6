"""A graph put in order, ready to run on columns."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core.column import Column, DenseColumn, Rows, concatenate
from feedline.core.errors import FeedlineError
from feedline.core.failures import Failures, attempt, survivors
from feedline.core.spec import Spec
from feedline.graph.node import Constant, Input, Node, in_order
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
        self.outputs, self.guards, self._is_input = list(outputs), list(guards), is_input

    # All else is worked out on demand: of many maps in a row, only the last one's program runs.

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return in_order(
            [*self.guards, *self.outputs], lambda node: () if self._is_input(node) else node.inputs
        )

    @functools.cached_property
    def inputs(self) -> list[Node]:
        return list(filter(self._is_input, self.nodes))

    @functools.cached_property
    def steps(self) -> list[Node]:
        given = set(self.inputs)
        return [node for node in self.nodes if node not in given]

    @functools.cached_property
    def _done_after(self) -> dict[Node, list[Node]]:
        last_use = {each: node for node in self.steps for each in node.inputs}
        done: dict[Node, list[Node]] = {node: [] for node in self.steps}
        for each in last_use.keys() - self.outputs:
            done[last_use[each]].append(each)
        return done

    def __getstate__(self) -> dict[str, Any]:
        """The nodes come first, and in order, so that pickling does not recurse."""
        return {name: getattr(self, name) for name in ("nodes", "inputs", "outputs", "guards")}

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
            check_result(node.op, node.spec, values[node])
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
                better = _improved(better, rules, shared.__contains__)
            if uses[node] > 1:
                shared.add(new[node])
        outputs, guards = ([new[node] for node in nodes] for nodes in (self.outputs, self.guards))
        program = Program(outputs, guards, set(self.inputs).__contains__)
        program.inputs = self.inputs
        return program


def check_result(op: Op, spec: Spec, column: Any) -> None:
    """Kernels read memory by the spec, so a column of another dtype or rank would become garbage."""
    if isinstance(column, tuple):  # Each is checked where it is picked.
        return
    rank = column.values.ndim - 1 if isinstance(column, DenseColumn) else column.shapes.shape[1]
    numbered = spec.is_bytes or spec.is_nested
    dtype = np.dtype(np.int64) if numbered else spec.dtype
    if (column.values.dtype, rank, column.items is not None) != (dtype, len(spec.outer), numbered):
        raise _fault(f"{type(op).__name__} gave {column.values.dtype} of rank {rank} for {spec}")


def _improved(node: Node, rules: Sequence[Rewrite], is_shared: Callable[[Node], bool]) -> Node | None:
    for rule in rules:
        if better := rule(node, is_shared):
            inferred = _inferred(better)
            sizes = zip(inferred.shape, node.spec.shape, strict=False)  # Each `infer` makes its own unknowns.
            fits = all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))
            if better.spec != node.spec or not fits or _kind(inferred) != _kind(node.spec):
                changed = inferred if better.spec == node.spec else better.spec
                raise _fault(f"the rewrite {rule.__name__} turned {node.spec} into {changed}")
            return better
    return None


def _inferred(node: Node) -> Spec:
    """What a node's op makes of its inputs. A fused op need not have a shape rule."""
    inferred = node.spec if type(node.op).infer is Op.infer else node.op.infer(*node.inputs)
    return inferred[0] if isinstance(inferred, tuple) else inferred


def _kind(spec: Spec) -> tuple[Any, ...]:
    return spec.dtype, spec.rank, spec.levels


def _fault(problem: str) -> FeedlineError:
    advice = "This is a fault in feedline: please report it. ds.with_options(optimize=False) may avoid it."
    return FeedlineError(f"{problem}.", advice)


def _run(op: Op, inputs: list[Any], count: int, rows: slice) -> Any:
    return op.run(*(inputs if rows == slice(0, count) else [_taken(each, rows) for each in inputs]))


def _taken(value: Any, rows: Rows) -> Any:
    """An op's result is a column, or a tuple of them."""
    return tuple(each.take(rows) for each in value) if isinstance(value, tuple) else value.take(rows)


def _joined(values: list[Any]) -> Any:
    is_tuple = isinstance(values[0], tuple)
    return tuple(map(concatenate, zip(*values, strict=True))) if is_tuple else concatenate(values)
