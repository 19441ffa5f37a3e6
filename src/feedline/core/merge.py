"""Combining what two specs know."""

import functools
from collections.abc import Callable

from feedline.core import tree
from feedline.core.dim import Dim, Size, unify
from feedline.core.errors import ArgumentError, ShapeError, public
from feedline.core.spec import VARIES, Spec, as_specs
from feedline.core.text import did_you_mean, listing
from feedline.core.tree import Tree


@public
def merge_specs(*trees: Tree) -> Tree:
    """All that any of the specs knows: `float32[?, 3]` and `float32[5, ?]` give `float32[5, 3]`.

    Raises:
        ShapeError: If no element could fit them all.
    """
    if not trees:
        raise ArgumentError("merge_specs needs at least one spec.")
    return _Merger().merge([as_specs(each) for each in trees])


def either(a: Tree, b: Tree) -> Tree:
    """The spec of elements that come from either side: it keeps only what both know."""
    loosened: dict[tuple[Size, Size], Dim] = {}

    def common(x: Size, y: Size) -> Size:
        if x == y:
            return x
        dims = [size for size in (x, y) if isinstance(size, Dim)]
        if not dims:
            raise _Conflict(f"{x} is not {y}")
        symbol = next((each.symbol for each in dims if each.symbol and each.name != "?"), None)
        name, short_of = (symbol.name, symbol.short_of) if symbol else ("?", None)
        limits = {size.symbol and size.symbol.short_of if isinstance(size, Dim) else size for size in (x, y)}
        return loosened.setdefault((x, y), Dim(name, short_of=short_of if limits == {short_of} else None))

    return _combine(a, b, common)


def check_structure(a: Tree, b: Tree) -> None:
    """Raise unless both trees have the same keys and nesting."""
    if tree.flatten(a)[1] == tree.flatten(b)[1]:
        return
    left, right = tree.names(a), tree.names(b)
    odd = [name for name in left + right if (name in left) != (name in right)]
    why = "their structures differ."
    if odd and isinstance(a, dict) and isinstance(b, dict):
        why = f"the keys differ, as only one side has {listing(odd)}.{did_you_mean(odd[-1], odd[:-1])}"
    raise ShapeError(f"cannot merge {a} with {b}: {why}")


class _Conflict(Exception):
    pass


class _Merger:
    """Learns which sizes are equal, so that what one axis reveals holds wherever its `Dim` appears."""

    def __init__(self) -> None:
        self.known: dict[Size, Size] = {}

    def merge(self, trees: list[Tree]) -> Tree:
        merged = functools.reduce(lambda a, b: _combine(a, b, self.join), trees)
        return tree.map_leaves(lambda spec: spec.with_outer(map(self.best, spec.outer)), merged)

    def best(self, size: Size) -> Size:
        return self.best(self.known[size]) if size in self.known else size

    def join(self, a: Size, b: Size) -> Size:
        a, b = self.best(a), self.best(b)
        merged = unify(a, b)
        if merged is None:
            raise _Conflict(f"{a} is not {b}")
        self.known.update({size: merged for size in (a, b) if size != merged})
        return merged


def _combine(a: Tree, b: Tree, size: Callable[[Size, Size], Size]) -> Tree:
    def leaf(name: str, x: Spec, y: Spec) -> Spec:
        try:
            if x.dtype != y.dtype:
                raise _Conflict("the dtypes differ")
            if x.rank != y.rank:
                raise _Conflict(f"the ranks differ ({x.rank} and {y.rank})")
            inner = x.shape[len(x.outer) :]
            if inner != y.shape[len(y.outer) :] or (VARIES in inner) != (VARIES in y.shape):
                raise _Conflict("their ragged axes differ")
            return x.with_outer(map(size, x.outer, y.outer))
        except _Conflict as why:
            where = "" if isinstance(a, Spec) else f" in {name!r}"
            raise ShapeError(f"cannot merge {x} with {y}{where}: {why}.") from None

    check_structure(a, b)
    return tree.like(a, map(leaf, tree.names(a), tree.leaves(a), tree.leaves(b)))
