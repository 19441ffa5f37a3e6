"""Tracing a user's function of one element."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

from feedline.core import tree
from feedline.core.errors import ArgumentError, ShapeError, TraceError, public
from feedline.core.origin import Origin
from feedline.core.spec import Spec
from feedline.core.text import did_you_mean, listing
from feedline.core.tree import Tree
from feedline.graph.node import Input, Node
from feedline.graph.program import Program
from feedline.graph.purity import without_hidden_randomness
from feedline.graph.tensor import Tensor
from feedline.graph.trace import Trace, as_tensor, tracing


@dataclass(frozen=True)
class Graph:
    """A tree of nodes computed from an element's leaves. Consecutive `map`s extend one graph."""

    whole: Program  # First, so that pickling meets the nodes in order and does not recurse.
    results: Tree
    calls: tuple[str, ...] = ()  # What the latest function called: see `Trace.calls`.
    draws: int = 0

    @classmethod
    def identity(cls, specs: Tree) -> "Graph":
        origin = Origin.here()
        names: list[Any] = tree.names(specs) if isinstance(specs, dict) else [None] * len(tree.leaves(specs))
        nodes = [
            Node(Input(leaf), (), spec, origin, names[leaf]) for leaf, spec in enumerate(tree.leaves(specs))
        ]
        return cls(Program(nodes), tree.like(specs, nodes))

    @property
    def spec(self) -> Tree:
        return tree.map_leaves(lambda node: node.spec, self.results)

    def then(self, fn: Callable[[Any], Any], key_slot: Hashable, verb: str = "map") -> "Graph":
        """This graph followed by `fn`, whose random keys come from the input `key_slot`."""
        element = _rebuilt(tree.map_leaves(Tensor, self.results), Features)
        check_callable(fn, verb, self.spec)
        key = Tensor(Node(Input(key_slot), (), Spec("uint64", ()), Origin.here()))
        with tracing(Trace(key, list(self.whole.guards))) as trace, without_hidden_randomness(fn):
            results = tree.map_leaves(lambda leaf: leaf.node, as_results(fn(element), verb))
        return Graph(Program(tree.leaves(results), trace.guards), results, tuple(trace.calls), trace.draws)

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


class MissingFeatureError(ShapeError, TraceError, KeyError):
    __str__ = ShapeError.__str__


def check_callable(fn: Any, verb: str, spec: Tree, count: int = 1) -> None:
    """Raise unless `fn` can be called with `count` arguments, of which the first is the element."""
    if not callable(fn):
        raise ArgumentError(f"{verb} takes a function, not {fn!r}.", f"Pass it uncalled: ds.{verb}(fn)")
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-in functions do not tell.
        return
    try:
        signature.bind(*range(count))
    except TypeError:
        name = getattr(fn, "__name__", "the function")
        inside = (
            f"example[{next(iter(spec))!r}]" if isinstance(spec, dict) and spec else "image, label = example"
        )
        passed = "one argument, the whole element" if count == 1 else "the element and a random generator"
        raise TraceError(
            f"{verb} calls its function with {passed}, but {name} takes {signature}.",
            f"The element is {spec}.\n"
            f"Write def fn(example{', rng' * (count > 1)}), and take it apart inside: {inside}",
        ) from None


def as_results(returned: Any, verb: str) -> Tree:
    """What a traced function returned, as a tree of tensors."""
    return tree.map_leaves(lambda leaf: _result(leaf, verb), _rebuilt(returned, dict))


def _rebuilt(node: Tree, mapping: type) -> Tree:
    if isinstance(node, dict):
        return mapping({key: _rebuilt(value, mapping) for key, value in node.items()})
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(_rebuilt(value, mapping) for value in node)
    return node


def _result(leaf: Any, verb: str) -> Tensor:
    if leaf is None:
        raise TraceError(f"the function given to {verb} returned None.", "Return the new element.")
    return as_tensor(leaf)
