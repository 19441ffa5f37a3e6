"""Tracing a user's function of one element."""

import inspect
import traceback
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from feedline.core import tree
from feedline.core.errors import ArgumentError, FeedlineError, ShapeError, TraceError, public
from feedline.core.functions.digest import digest
from feedline.core.origin import Origin
from feedline.core.spec import Spec
from feedline.core.text import did_you_mean, listing
from feedline.core.tree import Tree
from feedline.graph.dispatch import ESCAPE, STAND_IN
from feedline.graph.in_place import Memory
from feedline.graph.node import Constant, Input, Node
from feedline.graph.program import Program
from feedline.graph.purity import is_users, without_hidden_randomness
from feedline.graph.tensor import Tensor
from feedline.graph.trace import Trace, as_tensor, tracing


@dataclass(frozen=True)
class Graph:
    """A tree of nodes computed from an element's leaves. Consecutive `map`s extend one graph."""

    whole: Program  # First, so that pickling meets the nodes in order and does not recurse.
    results: Tree
    calls: tuple[str, ...] = ()  # What the latest function called: see `Trace.calls`.
    draws: int = 0
    real: Node | None = None  # See `Trace.real`.
    mask_key: str | None = None  # Where the element has it.
    runs_python: bool = False  # See `Trace.runs_python`.

    @classmethod
    def identity(cls, specs: Tree, mask_key: str | None = None) -> "Graph":
        origin = Origin.here()
        names: list[Any] = tree.names(specs) if isinstance(specs, dict) else [None] * len(tree.leaves(specs))
        nodes = [
            Node(Input(leaf), (), spec, origin, names[leaf]) for leaf, spec in enumerate(tree.leaves(specs))
        ]
        results = tree.like(specs, nodes)
        return cls(Program(nodes), results, real=results[mask_key] if mask_key else None, mask_key=mask_key)

    @property
    def spec(self) -> Tree:
        return tree.map_leaves(lambda node: node.spec, self.results)

    def then(self, fn: Callable[[Any], Any], key_slot: Hashable, verb: str = "map") -> "Graph":
        """This graph followed by `fn`, whose random keys come from the input `key_slot`."""
        check_callable(fn, verb, self.spec)
        return without_hidden_randomness(lambda: self._traced(fn, key_slot, verb), Graph._outline)

    def _traced(self, fn: Callable[[Any], Any], key_slot: Hashable, verb: str) -> "Graph":
        element = _rebuilt(tree.map_leaves(lambda node: Tensor(Memory(node, True)), self.results), Features)
        key = Tensor(Node(Input(key_slot), (), Spec("uint64", ()), Origin.here()))
        real = None if self.real is None else Tensor(self.real)
        with tracing(Trace(key, list(self.whole.guards), real=real)) as trace:
            try:
                returned = fn(element)
            except Exception as error:
                if isinstance(error, FeedlineError):
                    if isinstance(error, TraceError):  # Not the line of SciPy's at which it gave up.
                        error.origin = _users_line(error) or error.origin
                    raise
                is_ours = any(word in str(error) for word in ("Tensor", "TracedDim", "not a numpy array"))
                if is_ours or isinstance(error.__cause__, TraceError):  # As `real[0] = traced` gives.
                    raise _not_an_array(error) from None
                error.add_note(f"{verb} called its function with stand-ins for one element: {self.spec}")
                raise
            results = tree.map_leaves(lambda leaf: leaf.node, as_results(returned, verb))
        whole = Program(tree.leaves(results), trace.guards)
        mask, runs_python = self._mask_in(results, trace.mixes), self.runs_python or trace.runs_python
        return Graph(whole, results, tuple(trace.calls), trace.draws, mask, self.mask_key, runs_python)

    def _mask_in(self, results: Tree, mixes: bool) -> Node | None:
        """The mask moves with the rows, if a function moves it."""
        mask = results.get(self.mask_key) if self.real and isinstance(results, dict) else None
        if not isinstance(mask, Node) or (mask.spec.dtype.kind, mask.spec.rank) != ("b", 1):
            return self.real
        if mixes and self.real and mask is not self.real and mask.spec == self.real.spec:
            raise TraceError(
                f"this function changes {self.mask_key!r} and mixes rows, so which are padding is unclear.",
                "Move the rows in one map, and mix them in another.",
            )
        return mask

    def _outline(self) -> str:
        """A digest of what it computes. What the user's functions in it refer to may change meanwhile."""
        numbers = {node: number for number, node in enumerate(self.whole.nodes)}
        steps = []
        for node in numbers:
            op = node.op if isinstance(node.op, Constant | Input) else type(node.op)
            steps.append((op, [numbers[each] for each in node.inputs]))
        return digest([self.calls, steps, [numbers[node] for node in self.whole.outputs]])

    def program(self, leaves: list[int]) -> Program:
        """What it takes to compute those leaves of the result."""
        return Program([self.whole.outputs[leaf] for leaf in leaves], self.whole.guards)


class Features(dict[Any, Any]):
    """The dict that a traced function is given. A misspelled key gets a helpful error."""

    @public
    def __missing__(self, key: Any) -> NoReturn:
        raise MissingFeatureError(
            f"the element has no feature {key!r}.{did_you_mean(key, self)}", f"It has {listing(self, 40)}."
        )

    @public
    def __getattr__(self, name: str) -> NoReturn:
        raise NotAnArrayError(
            f"the element is a dict of {listing(self, 40)}, which has no attribute {name!r}.",
            f"Take a feature by its key: example[{name if name in self else next(iter(self), name)!r}]",
        )

    @public
    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(key, *default) if default or key in self else self[key]


class MissingFeatureError(ShapeError, TraceError, KeyError):
    __str__ = ShapeError.__str__


class NotAnArrayError(TraceError, AttributeError):
    __str__ = TraceError.__str__


def check_callable(fn: Any, verb: str, spec: Tree, count: int = 1) -> None:
    """Raise unless `fn` can be called with `count` arguments, of which the first is the element."""
    if not callable(fn):
        raise ArgumentError(f"{verb} takes a function, not {fn!r}.", f"Pass it uncalled: ds.{verb}(fn)")
    if not accepts(fn, count):
        name = getattr(fn, "__name__", "the function")
        inside = (
            f"example[{next(iter(spec))!r}]" if isinstance(spec, dict) and spec else "image, label = example"
        )
        passed = "one argument, the whole element" if count == 1 else "the element and a random generator"
        raise TraceError(
            f"{verb} calls its function with {passed}, but {name} takes {inspect.signature(fn)}.",
            f"The element is {spec}.\n"
            f"Write def fn(example{', rng' * (count > 1)}), and take it apart inside: {inside}",
        )


def accepts(fn: Callable[..., Any], count: int) -> bool:
    """Whether `fn` can be called with `count` arguments."""
    try:
        inspect.signature(fn).bind(*range(count))
    except ValueError:  # Some built-in functions do not tell.
        pass
    except TypeError:
        return False
    return True


def as_results(returned: Any, verb: str) -> Tree:
    """What a traced function returned, as a tree of tensors."""
    return tree.map_leaves(lambda leaf: _result(leaf, verb), _rebuilt(returned, dict))


def _rebuilt(node: Tree, mapping: type) -> Tree:
    if isinstance(node, Mapping):
        return mapping({key: _rebuilt(value, mapping) for key, value in node.items()})
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(_rebuilt(value, mapping) for value in node)
    return node


def _result(leaf: Any, verb: str) -> Tensor:
    if leaf is None:
        raise TraceError(f"the function given to {verb} returned None.", "Return the new element.")
    try:
        return as_tensor(leaf)
    except ShapeError as error:
        if isinstance(leaf, list):
            error.advice = "A list is one array. For several, return a tuple or a dict: return image, label"
        raise


def _not_an_array(error: Exception) -> TraceError:
    """For what Python or NumPy raises on meeting a traced tensor where it wants a real value."""
    return TraceError(
        f"this does not work on a traced tensor, which has no value yet ({type(error).__name__}: {error}).",
        "Bytes to numbers:  fl.decode_raw(x, dtype), fl.image.decode(x)\n"
        "Look up a table:   fl.take(table, index), fl.lookup(x, vocabulary)\n"
        f"For NumPy's own:   {STAND_IN}\n{ESCAPE}",
        origin=_users_line(error),
    ).with_traceback(error.__traceback__)


def _users_line(error: Exception) -> Origin | None:
    lines = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    return Origin.at(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None
