"""Building a graph: the trace in progress, and the calls that ops are written with.

An op whose inputs are all constants is computed at once. That is also how `fl` ops work on real arrays.
"""

import contextlib
import functools
import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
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


@dataclass
class Trace:
    key: Tensor  # uint64[]: each element's random key.
    guards: list[Node] = field(default_factory=list)  # Checks that run though nothing uses their result.
    draws: int = 0
    seed: int | None = None  # Of the outermost `fl` call in progress, if it was given one.
    depth: int = 0
    # The calls that user code made, with their arguments. Unlike the ops, they outlast a release.
    calls: list[str] = field(default_factory=list)


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _active.set(trace)
    try:
        yield trace
    finally:
        _active.reset(token)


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
    for node in nodes:
        _check_accepts(op, node.spec)
    inferred, origin = op.infer(*nodes), Origin.here()
    feature = next((node.feature for node in nodes if node.feature), None)
    specs = inferred if isinstance(inferred, tuple) else (inferred,)
    if all(isinstance(node.op, Constant) for node in nodes):
        results = _fold(op, nodes, specs, origin)
    elif isinstance(inferred, tuple):
        whole = Node(op, nodes, specs[0], origin, feature)
        results = [Node(Pick(index), (whole,), spec, origin, feature) for index, spec in enumerate(specs)]
    else:
        results = [Node(op, nodes, inferred, origin, feature)]
    return tuple(map(Tensor, results)) if isinstance(inferred, tuple) else Tensor(results[0])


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


def _fold(op: Op, inputs: tuple[Node, ...], specs: tuple[Spec, ...], origin: Origin) -> list[Node]:
    try:
        results = op.run(*(node.op.repeated(1) for node in inputs if isinstance(node.op, Constant)))
    except DataError as error:
        error.origin, error.row = error.origin or origin, None
        raise
    columns = results if isinstance(results, tuple) else (results,)
    return [_constant(column, spec, origin) for column, spec in zip(columns, specs, strict=True)]


def _constant(column: Column, spec: Spec, origin: Origin) -> Node:
    row = DenseColumn(np.ascontiguousarray(column.dense().values), column.items)
    spec = spec.with_outer(row.values.shape[1:])
    size = int(row.values[0]) if spec.dtype.kind in "iu" and not spec.rank else None
    return Node(Constant(row), (), spec, origin, size=size)


def _real(result: Any) -> Any:
    if not isinstance(result, Tensor):
        return result
    if not isinstance(result.node.op, Constant):
        raise TraceError(
            "a traced tensor was used after its function was traced.",
            "Return it from the function that map is given, and read it from the dataset.",
        )
    value = to_values(result.node.op.row, result.spec)[0]
    return np.require(value, requirements="W") if isinstance(value, np.ndarray) else value


def _check_accepts(op: Op, spec: Spec) -> None:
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
        return any(map(_holds_traced, values))
    return isinstance(values, Tensor | Dim)


def _summary(value: Any) -> str:
    """Text that differs when an argument's value does, and is the same in every process."""
    if isinstance(value, list | tuple):
        return f"({','.join(map(_summary, value))})"
    if isinstance(value, dict):
        return _summary(list(value.items()))
    if isinstance(value, slice):
        return _summary((value.start, value.stop, value.step))
    if isinstance(value, np.ndarray | np.generic) and value.dtype != BYTES:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.ndarray | Ragged):
        return _summary(value.tolist())
    if isinstance(value, str | bytes | int | float | np.dtype | None):
        return str(value)
    return "traced" if isinstance(value, Tensor | Dim) else getattr(value, "__name__", type(value).__name__)
