"""Combining what two specs know."""

import functools
from collections.abc import Callable

from feedline.core import tree
from feedline.core.dim import Dim, Size, Symbol, bounds, evaluate, linear, symbols, unify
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
        self.better: dict[Size, Size] = {}
        self.values: dict[Symbol, int] = {}

    def merge(self, trees: list[Tree]) -> Tree:
        learned = None
        while learned != len(self.values):  # A later axis may tell what an earlier one's `n + 1` is.
            learned = len(self.values)
            merged = functools.reduce(lambda a, b: _combine(a, b, self.join), trees)
            self.learn()
        return tree.map_leaves(lambda spec: spec.with_outer(map(self.best, spec.outer)), merged)

    def best(self, size: Size) -> Size:
        if isinstance(size, Dim) and all(symbol in self.values for symbol in symbols(size)):
            return int(evaluate(size, self.values))
        return self.best(self.better[size]) if size in self.better else size

    def join(self, a: Size, b: Size) -> Size:
        x, y = self.best(a), self.best(b)
        merged = unify(x, y)
        if merged is None:
            raise _Conflict(f"{_described(a, x)} is not {_described(b, y)}")
        self.better.update({size: merged for size in (x, y) if size != merged})
        return merged

    def learn(self) -> None:
        for size in self.better:
            if isinstance(value := self.best(size), int) and (parts := linear(size - value)):
                symbol, factor, constant = parts
                self.values.setdefault(symbol, max(0, -constant // factor))


def _described(size: Size, best: Size) -> str:
    if isinstance(size, Dim) and isinstance(best, int):
        return f"{size} (which is {best})"
    return f"{size} (at most {bounds(size)[1]:g})" if any(s.short_of for s in symbols(size)) else str(size)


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
