"""Branches that each element chooses for itself. A branch is a program that runs on its own rows alone."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments, buffers, tree
from feedline.core.column import Column, DenseColumn, concatenate, copy_runs
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError, public
from feedline.core.failures import Failures, Partial, survivors
from feedline.core.merge import check_structure, either
from feedline.core.spec import Spec, kind_of
from feedline.core.text import counted
from feedline.core.tree import Tree
from feedline.graph.function import accepts, as_results
from feedline.graph.in_place import Memory, State, set_aside
from feedline.graph.node import Constant, Input, Node, next_serial
from feedline.graph.op import Op
from feedline.graph.program import Program
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, branch, keep_guard, may_share
from feedline.ops.numpy.ufuncs import converted, result_type

_LARGE_ROW = 2048  # In bytes.


@dataclass(frozen=True, eq=False)
class Switch(Op):
    """Its inputs are the index, and then all that the branches read, in the order of their `Input` slots."""

    programs: tuple[Program, ...]
    specs: tuple[Spec, ...]
    optimized: bool = False
    takes = "anything"

    @property
    def vouches(self) -> bool:
        return any(node.op.vouches for program in self.programs for node in program.steps)

    def infer(self, *inputs: Node) -> tuple[Spec, ...]:
        return self.specs

    def run(self, index: Column, *columns: Column) -> tuple[Column, ...]:
        choices = index.dense().values
        if (wrong := (choices < 0) | (choices >= len(self.programs))).any():
            raise GuardError(_no_branch(choices[wrong][0], len(self.programs)), row=int(wrong.argmax()))
        groups, results = [], []
        failed: Failures = {}
        for number, program in enumerate(self.programs):
            rows = np.flatnonzero(choices == number)
            if not rows.size:
                continue
            given = [columns[node.op.slot] for node in program.inputs]  # type: ignore[attr-defined]
            given = given if rows.size == index.rows else [_taken(column, rows) for column in given]
            # It finds all its bad rows at once: running it again would call the user's functions twice.
            outputs, errors = program.attempt(rows.size, given, go_on=True)
            failed |= {int(rows[row]): error for row, error in errors.items()}
            if len(errors) < rows.size:
                results.append(outputs)
                groups.append(rows[survivors(rows.size, errors)] if errors else rows)
        if failed:
            groups = [survivors(index.rows, failed).searchsorted(rows) for rows in groups]
        joined = tuple(_in_place(parts, groups) for parts in zip(*results, strict=True))
        if failed:
            raise Partial(joined, failed)
        return joined

    def describe(self, node: Node) -> str | None:
        fused = dict.fromkeys(text for program in self.programs for text in program.fusions())
        return f"in branches: {'; '.join(fused)}" if fused else None


@public
def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, for a condition that is traced.

    Both functions are traced, and each runs only on the elements that choose it, so the guards of a
    branch not taken do not fire. They may also use any tensor from the code around them.

    Args:
        pred: A scalar. If it is a real value, the one function is simply called.
        if_true: Returns a tensor, or a tree of them.
        if_false: Returns the same structure, dtypes and ranks.
        operands: Passed to the function.
    """
    choice = _scalar(
        "pred", pred, "biuf", "Reduce it with x.any() or x.all(), or choose values with np.where."
    )
    functions = _functions("cond", {"if_true": if_true, "if_false": if_false}, operands)
    if not isinstance(choice, Tensor):
        return (if_true if choice else if_false)(*operands)
    return _switch("cond", choice == 0, functions, operands)


@public
def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`, for an index that is traced. The rules are those of `cond`.

    Args:
        index: An integer scalar from 0 to `len(branches) - 1`. Anything else is an error.
        branches: A list of functions.
        operands: Passed to the function.
    """
    if not isinstance(branches, list | tuple) or not branches:
        raise ArgumentError(f"switch takes a list of functions, not {branches!r}.")
    choice = _scalar("index", index, "biu", "Convert it: x.astype('int64')")
    functions = _functions("switch", {f"branch {number}": fn for number, fn in enumerate(branches)}, operands)
    if isinstance(choice, Tensor):
        return _switch("switch", choice, functions, operands)
    if not 0 <= choice < len(branches):
        raise ArgumentError(_no_branch(choice, len(branches)))
    return branches[choice](*operands)


def _switch(verb: str, index: Tensor, functions: dict[str, Callable[..., Any]], operands: Any) -> Tree:
    start, returned, results, guards, writes = next_serial(), [], {}, [], []
    for name, fn in functions.items():
        with branch(verb) as checks, set_aside() as written:
            returned.append(as_results(fn(*operands), verb))
            results[name] = tree.map_leaves(Tensor.copy, returned[-1])
        guards.append(checks)
        writes.append(written)
    outputs, specs = _joined(verb, results)
    # What any branch wrote to an array from outside is one more result, unless it is one already.
    changed = {
        memory: [each.get(memory, memory.state) for each in writes] for each in writes for memory in each
    }
    columns, leaf_specs = list(zip(*outputs, strict=True)), tree.leaves(specs)
    for states in changed.values():
        if _nodes(states) not in columns and not any(state.doubt for state in states):
            columns.append(_nodes(states))
            leaf_specs.append(functools.reduce(either, (state.node.spec for state in states)))
    slots: dict[Node, int] = {}
    by_branch = zip(zip(*columns, strict=True), guards, strict=True)
    programs = tuple(_program(nodes, checks, start, slots) for nodes, checks in by_branch)
    chosen = apply(Switch(programs, tuple(leaf_specs)), index, *map(Tensor, slots))
    if any(guards):
        keep_guard(chosen[0])
    for memory, states in changed.items():
        doubt = next((state.doubt for state in states if state.doubt), None)
        memory.become(State(memory.node if doubt else chosen[columns.index(_nodes(states))].node, doubt))
    by_leaf = zip(*map(tree.leaves, returned), strict=True)
    return tree.like(specs, map(_result, chosen, by_leaf))


def _result(chosen: Tensor, options: Sequence[Tensor]) -> Tensor:
    """A branch may return an array from outside, or a view of one."""
    memory = Memory(chosen.node, all(x.place.is_contiguous for x in options))
    return may_share(Tensor(memory, all(x.weak for x in options)), *options)


def _nodes(states: list[State]) -> tuple[Node, ...]:
    return tuple(state.node for state in states)


def _joined(verb: str, results: dict[str, Tree]) -> tuple[list[list[Node]], Tree]:
    """Each branch's outputs, and the specs that hold whichever is taken."""
    first = next(iter(results.values()))
    if not tree.leaves(first):
        raise ShapeError(f"the branches of {verb} return nothing.")
    try:
        for result in results.values():
            check_structure(_specs(first), _specs(result))
        by_leaf = [_alike(leaves) for leaves in zip(*map(tree.leaves, results.values()), strict=True)]
        trees = [tree.like(first, leaves) for leaves in zip(*by_leaf, strict=True)]
        specs = functools.reduce(either, map(_specs, trees))
    except ShapeError as error:
        given = "".join(f"{name} gives {_specs(result)}\n" for name, result in results.items())
        advice = (
            f"{given}Make them alike, with x.astype(dtype), fl.pad_to(x, shape) or fl.full(shape, value)."
        )
        raise ShapeError(f"the branches of {verb} do not agree: {error.problem}", advice) from None
    return [[leaf.node for leaf in tree.leaves(each)] for each in trees], specs


def _alike(leaves: Sequence[Tensor]) -> list[Tensor]:
    """A Python number takes the dtype that the other branches give."""
    dtype = result_type(*leaves)
    return [converted(x, dtype) if x.weak and dtype.kind != "O" else x for x in leaves]


def _specs(result: Tree) -> Tree:
    return tree.map_leaves(lambda leaf: leaf.spec, result)


def _program(outputs: Sequence[Node], guards: list[Node], start: int, slots: dict[Node, int]) -> Program:
    """The nodes made since `start`, cut off from older ones so that no rewrite reaches out of the branch."""
    inside = Program(outputs, guards, lambda node: node.serial < start and not isinstance(node.op, Constant))
    new = {
        node: replace(node, op=Input(slots.setdefault(node, len(slots))), inputs=()) for node in inside.inputs
    }
    for node in inside.steps:
        new[node] = replace(node, inputs=tuple(new[each] for each in node.inputs))
    return Program([new[node] for node in outputs], [new[node] for node in guards])


def _taken(column: Column, rows: np.ndarray) -> Column:
    """Large rows stay where they are: image ops read them there, and a branch may just pass them on."""
    values = column.values
    is_large = (
        isinstance(column, DenseColumn) and values.flags.c_contiguous and values[:1].nbytes > _LARGE_ROW
    )
    return (column.ragged() if is_large else column).take(rows)


def _in_place(parts: Sequence[Column], groups: list[np.ndarray]) -> Column:
    """The branches' results as one column, with each row back where it came from."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0].row(0)
    if not all(part.items is None and part.is_uniform and part.row(0).shape == first.shape for part in parts):
        return concatenate(parts).take(np.concatenate(groups).argsort())
    out = buffers.empty((sum(map(len, groups)), *first.shape), first.dtype)
    for part, rows in zip(parts, groups, strict=True):
        if isinstance(part, DenseColumn):
            out[rows] = part.values
        else:
            copy_runs(out.reshape(-1), rows * first.size, part.values, part.starts, part.sizes)
    return DenseColumn(out)


def _scalar(name: str, value: Any, kinds: str, advice: str) -> Any:
    """A traced scalar, or its value if that is known."""
    if isinstance(value, Tensor | Dim):
        value = as_tensor(value)
        if value.ndim or kind_of(value.dtype) not in kinds:
            kind = "a" if "f" in kinds else "an integer"
            raise ArgumentError(f"{name} must be {kind} scalar (rank 0), not {value.spec}.", advice)
        return value if value.node.value is None else value.node.value.item()
    value = arguments.scalar(name, value)
    if np.asarray(value).dtype.kind not in kinds:
        raise ArgumentError(f"{name} cannot be {value!r}.", advice)
    return value


def _functions(
    verb: str, functions: dict[str, Any], operands: Sequence[Any]
) -> dict[str, Callable[..., Any]]:
    for name, fn in functions.items():
        if not callable(fn):
            advice = (
                "Wrap it, as in lambda: x + 1. To choose between values, write np.where(condition, a, b)."
            )
            raise ArgumentError(f"{verb} takes functions, but {name} is {fn!r}.", advice)
        if not accepts(fn, len(operands)):
            raise ArgumentError(
                f"{verb} has {counted(len(operands), 'operand')}, but {name} takes {inspect.signature(fn)}.",
                f"Give the operands after the functions, as in fl.{verb}(..., x), or write lambda: x + 1.",
            )
    return functions


def _no_branch(index: int, count: int) -> str:
    return f"switch was given the index {index}, but its branches count from 0 to {count - 1}."
