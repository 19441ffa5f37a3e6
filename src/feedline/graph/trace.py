"""Building a graph: the trace in progress, and the calls that ops are written with.

An op whose inputs are all constants is computed at once. That is also how `fl` ops work on real arrays.
"""

import contextlib
import functools
import secrets
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from feedline.core import arguments, dim, tree
from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim
from feedline.core.errors import DataError, TraceError, public
from feedline.core.keys import key_of
from feedline.core.origin import Origin
from feedline.core.ragged import to_values
from feedline.core.spec import BYTES, Spec
from feedline.core.values import as_value, spec_of, to_column
from feedline.graph.dispatch import ESCAPE, IMPLEMENTATIONS, instances
from feedline.graph.in_place import Memory, View
from feedline.graph.node import Constant, Node, Pick
from feedline.graph.op import Op
from feedline.graph.program import check_result
from feedline.graph.summary import summary
from feedline.graph.tensor import Tensor

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

_SMALL = 256  # Up to this many values, equal constants are one node.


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
    built: MutableMapping[Hashable, Any] = field(default_factory=dict)
    # The sizes that have been read or used, which a declared spec may name.
    sizes: MutableMapping[Dim, Node] = field(default_factory=dict)
    in_branch: bool = False
    real: Tensor | None = None  # bool[batch], in a map after `pad_remainder`: which rows are not padding.
    runs_python: bool = False  # Whether the user's Python runs for each element, and so may read files.
    mixes: bool = False  # Whether an op went by `real`.


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing(trace: Trace | None) -> Iterator[Any]:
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
    outer = trace.guards, trace.built, trace.sizes, trace.in_branch
    trace.guards, trace.in_branch = [], True
    trace.built, trace.sizes = ChainMap({}, trace.built), ChainMap({}, trace.sizes)
    try:
        yield trace.guards
    finally:
        trace.guards, trace.built, trace.sizes, trace.in_branch = outer


def is_tracing() -> bool:
    return _active.get() is not None


def current() -> Trace:
    trace = _active.get()
    assert trace is not None, "ops are applied only inside functions marked @traced"
    return trace


def traced(fn: Callable[P, Any], *, views: bool = False) -> Callable[P, Any]:
    """Mark a public op. Inside `map` it gives traced tensors, and on real arrays, real arrays.

    A random op declares the keyword `seed`, which takes effect here, through `next_draw`.
    Its results are new arrays unless it gives `views`, even where it returns one of its arguments.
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
        note_call(fn.__name__, *args, *sorted(kwargs.items()))
        outer, trace.seed = trace.seed, trace.seed if seed is None else seed
        trace.depth += 1
        try:
            result = fn(*args, **kwargs)
            return result if views else _own(result, _are_contiguous((args, kwargs)))
        finally:
            trace.depth, trace.seed = trace.depth - 1, outer

    return op


def implements(*functions: Any, views: bool = False) -> Callable[[F], F]:
    """Register the traced form of NumPy functions. See `graph.dispatch` for the other keys."""

    def register(fn: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, traced(_typed(fn), views=views)))
        return fn

    return register


def note_call(name: str, *arguments: Any) -> None:
    """Add to `Trace.calls`, if it is the user's code that makes this call."""
    if not (trace := current()).depth:
        trace.calls.append(f"{name}{summary(arguments)}")


def apply(op: Op, *inputs: Any) -> Any:
    """Add `op` to the graph. Gives a `Tensor`, or a tuple of them if `op.infer` gives a tuple."""
    nodes = tuple(as_tensor(each).node for each in inputs)
    built, key = current().built, (_identity(op), nodes)
    if key not in built or not op.is_pure:
        built[key] = op, _build(op, nodes)  # Holding the op keeps the `id`s in its key from being reused.
    result = built[key][1]
    return tuple(map(Tensor, result)) if isinstance(result, tuple) else Tensor(result)


def view(
    op: Op, x: Tensor, *others: Any, put: Callable[[Node, Node], Node] | None, is_contiguous: bool
) -> Tensor:
    """`apply`, for an op that shows the values of `x` where they lie. See `memory.View` for the rest."""
    others = tuple(Tensor(as_tensor(each).node) for each in others)

    def show(base: Node) -> Node:
        return apply(op, Tensor(base), *others).node

    if not x.ndim:  # NumPy's scalars never change.
        return Tensor(show(x.node))
    return Tensor(View(x.place, show, put, is_contiguous and x.place.is_contiguous))


def may_share(result: Tensor, *others: Tensor) -> Tensor:
    """A new array, which NumPy might have given as a view of the others."""
    for each in others:
        if each.ndim and result.ndim:
            result.place.memory.may_share(each.place)
    return result


def as_tensor(value: Any) -> Tensor:
    """`value` as a traced tensor. Python's numbers and traced `Dim`s are weakly typed, as in NumPy."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Dim):
        if not hasattr(value, "tensor"):
            raise TraceError(f"the size {value} has no value here.", "Take sizes from a traced x.shape.")
        return value.tensor
    if isinstance(value, np.ndarray) and value.dtype == BYTES and holds_traced(value.tolist()):
        return as_tensor(value.tolist())  # As `np.array(x.shape)` gives.
    if isinstance(value, list | tuple) and holds_traced(value):
        return IMPLEMENTATIONS[np.stack](value)
    return Tensor(constant(value), weak=type(value) in (int, float, complex))


def constant(value: Any) -> Node:
    if isinstance(value, str | bytes) and ("Tensor(" in repr(value) or "TracedDim(" in repr(value)):
        problem = f"str(x) or an f-string gave {value!r}, as a traced tensor has no value to write."
        raise TraceError(
            problem, ESCAPE.replace("Or run any Python", "Make text").replace("float32[n, 3]", "bytes[]")
        )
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
    specs = tuple(map(_wieldy, inferred if isinstance(inferred, tuple) else (inferred,)))
    is_known = op.is_pure and all(isinstance(node.op, Constant) for node in inputs)
    if is_known and (folded := _fold(op, inputs, specs, origin)):
        return tuple(folded) if isinstance(inferred, tuple) else folded[0]
    whole = Node(op, inputs, specs[0], origin, feature)
    if not isinstance(inferred, tuple):
        return whole
    return tuple(Node(Pick(index), (whole,), spec, origin, feature) for index, spec in enumerate(specs))


def _wieldy(spec: Spec) -> Spec:
    """Sizes must not grow with the program, so a new unknown stands for one that is too long to follow."""
    if not any(map(dim.is_unwieldy, spec.outer)):
        return spec
    return spec.with_outer(Dim() if dim.is_unwieldy(size) else size for size in spec.outer)


def _own(result: Any, is_contiguous: bool) -> Any:
    """The same tensors, each with memory of its own."""
    if isinstance(result, Tensor):
        return Tensor(Memory(result.node, is_contiguous), result.weak)
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(_own(each, is_contiguous) for each in result)
    if type(result) is dict:
        return {key: _own(each, is_contiguous) for key, each in result.items()}
    return result


def _are_contiguous(arguments: Any) -> bool:
    """NumPy lays a result out as its arguments are."""
    arrays = instances(Tensor | np.ndarray, arguments)
    return all(x.place.is_contiguous if isinstance(x, Tensor) else x.flags.c_contiguous for x in arrays)


def _typed(fn: Callable[P, Any]) -> Callable[P, Any]:
    """What a NumPy function gives has a dtype, even where it only passes on a Python number."""

    @functools.wraps(fn)
    def typed(*args: P.args, **kwargs: P.kwargs) -> Any:
        result = fn(*args, **kwargs)
        return Tensor(result.node) if isinstance(result, Tensor) and result.weak else result

    return typed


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
    for column, spec in zip(columns, specs, strict=True):
        check_result(op, spec, column)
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
            "Return it from the function that map is given, and read it from the dataset.\n"
            "For a function that runs later, make it an argument: fl.call(fn, x, y, spec=...)",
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


def holds_traced(values: Any) -> bool:
    return next(instances(Tensor | Dim, values), None) is not None
