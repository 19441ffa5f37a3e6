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
    """`tree`, with a dict for any other kind of mapping, such as what a tokenizer returns.

    A list of dicts, such as a chat's messages, becomes a dict of lists, as it does in a table.
    """
    if type(tree) is list and _holds_dicts(tree):
        return _by_key(tree)
    if type(tree) is dict or (optree.tree_is_leaf(tree) and isinstance(tree, Mapping)):
        return {key: plain(value) for key, value in tree.items()}
    if _is_leaf(tree) or optree.tree_is_leaf(tree):
        return tree
    children, structure = optree.tree_flatten(tree, lambda node: node is not tree, none_is_leaf=True)
    return structure.unflatten(map(plain, children))


def _holds_dicts(items: Any) -> bool:
    for _ in range(64):  # No array has more axes, and a list may hold itself.
        items = next((each for each in items if type(each) is not list or each), None)
        if type(items) is not list:
            break
    return isinstance(items, Mapping)


def _by_key(items: list[Any]) -> Tree:
    """If their keys differ it stays a list, which is refused where it is known whose it is."""
    rows = list(map(plain, items))
    first = next((row for row in rows if isinstance(row, dict)), {})
    rows = [dict.fromkeys(first, row) if is_hollow(row) else row for row in rows]
    if not first or not all(isinstance(row, dict) and row.keys() == first.keys() for row in rows):
        return items
    return {key: plain([row[key] for row in rows]) for key in first}


def is_hollow(value: Any) -> bool:
    """Whether it is a list with nothing in it but such lists, and so may stand for a list of any dicts."""
    return type(value) is list and all(map(is_hollow, value))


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


def named_leaves(tree: Tree) -> list[tuple[str, Any]]:
    return list(zip(names(tree), leaves(tree), strict=True))
