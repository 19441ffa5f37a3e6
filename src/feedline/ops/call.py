"""`fl.call`: any Python, on each element's real arrays, in the middle of a traced function."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import dim, tree
from feedline.core.column import Column
from feedline.core.dim import Dim, Symbol
from feedline.core.elements import snapshot, to_columns
from feedline.core.errors import ArgumentError, DataError, GuardError, public, raised_by
from feedline.core.failures import Failures, Partial
from feedline.core.ragged import to_values
from feedline.core.spec import VARIES, Scope, Spec, as_size, as_specs
from feedline.core.tree import Tree
from feedline.graph.dispatch import instances, replaced
from feedline.graph.lengths import lengths, scalar_for
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, current, is_tracing, note_call
from feedline.ops.common.calls import Call

_ADVICE = "Make the function's result and fl.call's spec agree. Write ? for a size that is new."


@dataclass(frozen=True, eq=False)
class CallPython(Op):
    """Its inputs are the traced arguments, then a scalar for each of `sizes`, then one that counts rows."""

    call: Call
    given: tuple[tuple[Spec, bool], ...]  # Each argument's spec, and whether it is a Python number.
    spec: Tree
    sizes: tuple[Dim, ...]  # Those of `spec` that are known beforehand.
    takes = "anything"
    is_pure = False

    def infer(self, *inputs: Node) -> tuple[Spec, ...]:
        return tuple(tree.leaves(self.spec))

    def run(self, *columns: Column) -> tuple[Column, ...]:
        arguments = [to_values(column, spec) for column, (spec, _) in zip(columns, self.given, strict=False)]
        scalars = (column.dense().values for column in columns[len(self.given) :])
        sizes = dict(zip(self.sizes, scalars, strict=False))
        results: dict[int, Tree] = {}
        failed: Failures = {}
        for row in range(columns[0].rows):
            try:
                results[row] = _result_of(self.call, self._own(each[row] for each in arguments))
            except DataError as error:
                failed[row] = error
        try:
            joined = self._columns(results, sizes)
        except DataError:  # Each is tried alone, so that the function is not called again.
            for row in list(results):
                try:
                    self._columns({row: results[row]}, sizes)
                except DataError as error:
                    failed[row] = error
                    del results[row]
            joined = self._columns(results, sizes)
        if failed:
            raise Partial(joined, failed)
        return joined

    def _own(self, values: Iterable[Any]) -> list[Any]:
        """Copies, which the function may write to."""
        pairs = zip(values, self.given, strict=True)
        return [x.item() if weak else x.copy() if isinstance(x, np.ndarray) else x for x, (_, weak) in pairs]

    def _columns(self, results: dict[int, Tree], sizes: dict[Dim, np.ndarray]) -> tuple[Column, ...]:
        columns = _fitted(list(results.values()), self.spec)
        for column, spec in zip(columns, tree.leaves(self.spec), strict=True):
            for axis, size in enumerate(spec.outer):
                if size in sizes and (column.shapes[:, axis] != (wanted := sizes[size][list(results)])).any():
                    found = column.shapes[0].tolist()
                    problem = (
                        f"fl.call expected {spec}, where {size} is {wanted[0]}, but got the shape {found}."
                    )
                    raise GuardError(problem, _ADVICE)
        return columns


@public
def call(fn: Callable[..., Any], *args: Any, spec: Any) -> Any:
    """`fn(*args)` on each element's real arrays: for SciPy, OpenCV, or anything else that cannot be traced.

    `fn` is never called while tracing. It gets copies, and may run on several threads at once. For a result
    that repeats after a resume, pass it a draw of `fl.random`, as a parameter or as a seed.

    Args:
        fn: Returns an array, or a dict or tuple of them.
        args: Traced values, alone or in lists, tuples and dicts. Other arrays are copied for each
            call too, so bind a large table to `fn` instead. Anything else is passed as it is.
        spec: What `fn` returns, which is checked for each element. It may use the arguments' sizes, by
            name (`"float32[2*n, 3]"`) or as `fl.Spec("float32", x.shape)`. Other names, and `?`, are new.
    """
    if not callable(fn):
        raise ArgumentError(
            f"call takes a function, not {fn!r}.", "Pass it uncalled: fl.call(fn, x, spec=...)"
        )
    if not is_tracing():
        specs = as_specs(spec)
        columns = _fitted([fn(*replaced(np.ndarray, copy.copy, args))], specs)
        leaves = zip(columns, tree.leaves(specs), strict=True)
        return tree.like(specs, [to_values(column, each)[0] for column, each in leaves])
    current().runs_python = True
    kept, inputs = Call.of(fn, args, {})
    near = [each for x in inputs for each in (x.node, *lengths(x.node).values())]
    named = [*instances(Dim, [args, [(x.spec.outer, x.node.size) for x in inputs]])]
    known = {symbol for size in (*named, *current().sizes) for symbol in dim.symbols(size)}
    specs = tree.map_leaves(functools.partial(_declared, scope=_Names(named), known=known), spec)
    if not tree.leaves(specs):
        raise ArgumentError("call needs a spec with at least one array: a result that is unused never runs.")
    note_call("call", fn, args, str(specs))
    sizes = {
        size: _scalar(size, [*near, *current().sizes.values()])
        for each in tree.leaves(specs)
        for size in each.outer
        if known.intersection(dim.symbols(size))
    }
    op = CallPython(kept, tuple((x.spec, x.weak) for x in inputs), specs, tuple(sizes))
    return tree.like(specs, apply(op, *inputs, *sizes.values(), 0))


class _Names(dict[str, Dim]):
    """The unknowns of the arguments, by name."""

    def __init__(self, sizes: Iterable[Dim]) -> None:
        self.found: dict[str, set[Symbol]] = defaultdict(set)
        for size in sizes:
            for symbol in dim.symbols(size):
                self.found[symbol.name].add(symbol)

    def setdefault(self, name: str, new: Dim, /) -> Dim:
        if len(self.found[name]) > 1:
            raise ArgumentError(
                f"the arguments of call have several sizes named {name}, which may differ.",
                "Say which is meant: spec=fl.Spec('float32', x.shape)",
            )
        return super().setdefault(name, next(map(dim.of, self.found[name]), new))


def _declared(text: Any, scope: Scope, known: set[Symbol]) -> Spec:
    """The unknowns of a `Spec` that was made elsewhere are new ones in each call, as its text would give."""
    spec = Spec(text, scope=scope)
    if isinstance(text, str):
        return spec
    return spec.with_outer(
        size if size is VARIES or known.issuperset(dim.symbols(size)) else as_size(str(size), scope)
        for size in spec.outer
    )


def _scalar(size: Any, near: list[Node]) -> Tensor:
    if (node := scalar_for(size, near)) is None:
        raise ArgumentError(f"call cannot work out the size {size} from its arguments.", "Write ? for it.")
    return Tensor(node)


def _result_of(kept: Call, values: list[Any]) -> Tree:
    try:
        return snapshot(kept(values, copies=True))
    except Exception as error:
        raise raised_by("the function given to fl.call", error) from error


def _fitted(results: list[Tree], spec: Tree) -> tuple[Column, ...]:
    try:
        return tuple(to_columns(results, spec, _ADVICE).values())
    except GuardError as error:
        error.problem = f"fl.call {error.problem}"
        raise
