"""Building a graph: the trace in progress, and the calls that ops are written with.

An op whose inputs are all constants is computed at once. That is also how `fl` ops work on real arrays.
"""

import contextlib
import functools
import hashlib
import secrets
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from feedline.core import arguments, tree
from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim
from feedline.core.errors import DataError, TraceError, public
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.ragged import Ragged, to_values
from feedline.core.spec import BYTES, Spec
from feedline.core.values import as_value, spec_of, to_column
from feedline.graph.node import Constant, Node, Pick
from feedline.graph.op import Op
from feedline.graph.tensor import IMPLEMENTATIONS, Tensor

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

_SMALL = 256  # Up to this many values, equal constants are one node, and a list is summarised in full.


@dataclass
class Trace:
    key: Tensor  # uint64[]: each element's random key.
    guards: list[Node] = field(default_factory=list)  # Checks that run though nothing uses their result.
    draws: int = 0
    seed: int | None = None  # Of the outermost `fl` call in progress, if it was given one.
    depth: int = 0
    # The calls that user code made, with their arguments. Unlike the ops, they outlast a release.
    calls: list[str] = field(default_factory=list)
    # The same op on the same inputs is one node, so that `a[x > 0]` and `b[x > 0]` share their length.
    built: dict[Hashable, Any] = field(default_factory=dict)
    in_branch: bool = False
    real: Tensor | None = None  # bool[batch], in a map after `pad_remainder`: which rows are not padding.


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _active.set(trace)
    try:
        yield trace
    finally:
        _active.reset(token)


@contextlib.contextmanager
def branch(verb: str) -> Iterator[list[Node]]:
    """Trace code that only some elements run. Gives the list that its guards are kept in."""
    trace = current()
    if not trace.depth:
        trace.calls.append(verb)
    outer = trace.guards, trace.built, trace.in_branch
    trace.guards, trace.built, trace.in_branch = [], dict(trace.built), True
    try:
        yield trace.guards
    finally:
        trace.guards, trace.built, trace.in_branch = outer


def is_tracing() -> bool:
    return _active.get() is not None


def current() -> Trace:
    trace = _active.get()
    assert trace is not None, "ops are applied only inside functions marked @traced"
    return trace


def traced(fn: Callable[P, Any]) -> Callable[P, Any]:
    """Mark a public op. Inside `map` it gives traced tensors, and on real arrays, real arrays.

    A random op declares the keyword `seed`, which takes effect here, through `next_draw`.
    """

    @public
    @functools.wraps(fn)
    def op(*args: P.args, **kwargs: P.kwargs) -> Any:
        seed = None if kwargs.get("seed") is None else arguments.integer("seed", kwargs["seed"])
        trace = _active.get()
        if trace is None:
            key = Tensor(constant(np.uint64(secrets.randbits(64) if seed is None else 0)))
            with tracing(Trace(key, seed=seed, depth=1)):
                return tree.map_leaves(_real, fn(*args, **kwargs))
        if not trace.depth:
            trace.calls.append(f"{fn.__name__}{_summary([*args, *sorted(kwargs.items())])}")
        outer, trace.seed = trace.seed, trace.seed if seed is None else seed
        trace.depth += 1
        try:
            return fn(*args, **kwargs)
        finally:
            trace.depth, trace.seed = trace.depth - 1, outer

    return op


def implements(*functions: Any) -> Callable[[F], F]:
    """Register the traced form of NumPy functions. See `graph.tensor` for the other keys."""

    def register(fn: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, traced(fn)))
        return fn

    return register


def apply(op: Op, *inputs: Any) -> Any:
    """Add `op` to the graph. Gives a `Tensor`, or a tuple of them if `op.infer` gives a tuple."""
    nodes = tuple(as_tensor(each).node for each in inputs)
    built, key = current().built, (_identity(op), nodes)
    if key not in built:
        built[key] = op, _build(op, nodes)  # Holding the op keeps the `id`s in its key from being reused.
    result = built[key][1]
    return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


def as_tensor(value: Any) -> Tensor:
    """`value` as a traced tensor. Python's numbers and traced `Dim`s are weakly typed, as in NumPy."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Dim):
        if not hasattr(value, "tensor"):
            raise TraceError(f"the size {value} has no value here.", "Take sizes from a traced x.shape.")
        return value.tensor
    if isinstance(value, list | tuple) and _holds_traced(value):
        return IMPLEMENTATIONS[np.stack](value)
    return Tensor(constant(value), weak=type(value) in (int, float, complex))


def constant(value: Any) -> Node:
    value = as_value(value)
    spec = spec_of(value)
    return _constant(to_column([value], spec), spec, Origin.here())


def next_draw() -> tuple[Tensor, int]:
    """The elements' keys, and a number for this draw: its bits are `fold(fold(key, number), index)`."""
    trace = current()
    trace.draws += 1
    return trace.key, trace.draws if trace.seed is None else int(key_of(trace.seed, trace.draws)) >> 1


def keep_guard(checked: Tensor) -> Tensor:
    """Have `checked` computed for every element, even if nothing uses it."""
    current().guards.append(checked.node)
    return checked


def _build(op: Op, inputs: tuple[Node, ...]) -> Node | tuple[Node, ...]:
    for node in inputs:
        check_accepts(op, node.spec)
    inferred, origin = op.infer(*inputs), Origin.here()
    feature = next((node.feature for node in inputs if node.feature), None)
    specs = inferred if isinstance(inferred, tuple) else (inferred,)
    if all(isinstance(node.op, Constant) for node in inputs) and (folded := _fold(op, inputs, specs, origin)):
        return tuple(folded) if isinstance(inferred, tuple) else folded[0]
    whole = Node(op, inputs, specs[0], origin, feature)
    if not isinstance(inferred, tuple):
        return whole
    return tuple(Node(Pick(index), (whole,), spec, origin, feature) for index, spec in enumerate(specs))


def _identity(value: Any) -> Hashable:
    """A key that two ops share only if they surely do the same."""
    if isinstance(value, Op) and is_dataclass(value):
        return type(value), _identity([getattr(value, each.name) for each in fields(value)])
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, int | float | str | bytes | np.dtype | np.number) else id(value)


def _fold(op: Op, inputs: tuple[Node, ...], specs: tuple[Spec, ...], origin: Origin) -> list[Node]:
    try:
        results = op.run(*(node.op.repeated(1) for node in inputs if isinstance(node.op, Constant)))
    except DataError as error:
        if current().in_branch:  # It is an error only if some element takes the branch.
            return []
        error.origin, error.row = error.origin or origin, None
        raise
    columns = results if isinstance(results, tuple) else (results,)
    return [_constant(column, spec, origin) for column, spec in zip(columns, specs, strict=True)]


def _constant(column: Column, spec: Spec, origin: Origin) -> Node:
    row = DenseColumn(np.ascontiguousarray(column.dense().values), column.items)
    spec = spec.with_outer(row.values.shape[1:])
    size = int(row.values[0]) if spec.dtype.kind in "iu" and not spec.rank else None
    node, trace = Node(Constant(row), (), spec, origin, size=size), _active.get()
    if trace is None or row.items is not None or row.values.size > _SMALL:
        return node
    return trace.built.setdefault((spec, row.values.tobytes()), node)


def _real(result: Any) -> Any:
    if not isinstance(result, Tensor):
        return result
    if not isinstance(result.node.op, Constant):
        raise TraceError(
            "a traced tensor was used after its function was traced.",
            "Return it from the function that map is given, and read it from the dataset.",
        )
    value = to_values(result.node.op.row, result.spec)[0]
    if result.weak:
        return value.item()
    return np.require(value, requirements="W") if isinstance(value, np.ndarray) else value


def check_accepts(op: Op | type[Op], spec: Spec) -> None:
    """Refuse byte strings and `fl.Ragged` leaves, unless `op` takes them."""
    if spec.is_nested and op.takes != "anything":
        raise TraceError(
            f"this op cannot take {spec}, whose rows differ in length.",
            "Pad it first, with fl.pad_to(x, shape), or index one row.",
        )
    if spec.is_bytes and op.takes == "numbers":
        raise TraceError(
            f"this op takes numbers, but was given {spec}.",
            "Decode it first: fl.decode_raw(x, dtype), fl.image.decode(x), fl.lookup or fl.hash_bucket.",
        )


def _holds_traced(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return not _is_plain(values) and any(map(_holds_traced, values))
    return isinstance(values, Tensor | Dim)


def _is_plain(values: Any) -> bool:
    """Whether a list holds Python's scalars alone. It is quick, as vocabularies are long."""
    return set(map(type, values)) <= {str, bytes, int, float}


def _summary(value: Any) -> str:
    """Text that differs when an argument's value does, and is the same in every process."""
    if isinstance(value, list | tuple):
        if len(value) > _SMALL and _is_plain(value):
            return hashlib.sha256(repr(list(value)).encode()).hexdigest()
        return f"({','.join(map(_summary, value))})"
    if isinstance(value, dict):
        return _summary([list(value), list(value.values())])
    if isinstance(value, set | frozenset):
        return _summary(sorted(map(repr, value)))
    if isinstance(value, slice):
        return _summary((value.start, value.stop, value.step))
    if isinstance(value, np.ndarray | np.generic) and value.dtype != BYTES:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.ndarray | Ragged):
        return _summary(value.tolist())
    if isinstance(value, str | bytes | int | float | range | np.dtype | None):
        return str(value)
    return "traced" if isinstance(value, Tensor | Dim) else getattr(value, "__name__", type(value).__name__)
