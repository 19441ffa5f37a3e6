"""Elements are trees: mappings, tuples and named tuples, with arrays or specs as leaves."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import optree

Tree: TypeAlias = Any
Structure: TypeAlias = optree.PyTreeSpec


def _is_leaf(node: Any) -> bool:
    # A list is a value, as it is to NumPy: `{"ids": [1, 2, 3]}` has one leaf.
    return not isinstance(node, dict | tuple)


def plain(tree: Tree) -> Tree:
    """`tree`, with a dict for any other kind of mapping, such as what a tokenizer returns."""
    if type(tree) is dict or (optree.tree_is_leaf(tree) and isinstance(tree, Mapping)):
        return {key: plain(value) for key, value in tree.items()}
    if _is_leaf(tree) or optree.tree_is_leaf(tree):
        return tree
    children, structure = optree.tree_flatten(tree, lambda node: node is not tree, none_is_leaf=True)
    return structure.unflatten(map(plain, children))


def flatten(tree: Tree) -> tuple[list[Any], Structure]:
    """The leaves, with dict keys in sorted order, and the structure that `unflatten`s them."""
    return optree.tree_flatten(plain(tree), _is_leaf, none_is_leaf=True)


def leaves(tree: Tree) -> list[Any]:
    return flatten(tree)[0]


def like(tree: Tree, values: Iterable[Any]) -> Tree:
    """`values`, one for each leaf, in the structure of `tree`."""
    return flatten(tree)[1].unflatten(values)


def map_leaves(fn: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    return optree.tree_map(fn, *map(plain, (tree, *others)), is_leaf=_is_leaf, none_is_leaf=True)


def names(tree: Tree) -> list[str]:
    """Each leaf's path, such as `steps/reward` or `0`. A tree that is a single leaf gives `element`."""
    return ["/".join(map(str, path)) if path else "element" for path in flatten(tree)[1].paths()]
