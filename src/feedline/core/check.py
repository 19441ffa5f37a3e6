"""Holding real columns to a spec."""

from collections.abc import Mapping

import numpy as np

from feedline.core import tree
from feedline.core.column import Column
from feedline.core.dim import Dim, Size, Symbol, evaluate, linear, symbols
from feedline.core.errors import GuardError
from feedline.core.tree import Tree


def check_sizes(columns: Mapping[int, Column], spec: Tree, advice: str = "") -> None:
    """Raise a `GuardError`, with the row, unless each column's shapes fit that leaf of `spec`.

    A `Dim` that appears twice must have one value within an element.
    """
    specs = tree.leaves(spec)
    shapes = {leaf: column.shapes for leaf, column in columns.items()}
    axes = [(leaf, axis, size) for leaf in columns for axis, size in enumerate(specs[leaf].outer)]
    known: dict[Symbol, np.ndarray] = {}
    for leaf, axis, size in sorted(axes, key=lambda entry: len(list(symbols(entry[2]))) + _is_sum(entry[2])):
        found = shapes[leaf][:, axis]
        _solve(size, found, known)
        if not all(symbol in known for symbol in symbols(size)):
            continue
        expected = np.broadcast_to(evaluate(size, known), found.shape)
        if (wrong := found != expected).any():
            row, name = int(wrong.argmax()), tree.names(spec)[leaf]
            where = f", where {size} is {expected[row]}" if isinstance(size, Dim) else ""
            problem = f"expected {specs[leaf]}{where}, but got the shape {shapes[leaf][row].tolist()}."
            raise GuardError(
                problem, advice, row=row, feature=name if isinstance(spec, dict | tuple) else None
            )


def _is_sum(size: Size) -> bool:
    return isinstance(size, Dim) and size.symbol is None


def _solve(size: Size, found: np.ndarray, known: dict[Symbol, np.ndarray]) -> None:
    """Learn the one unknown in a size of the form `a*n + b`, from the sizes found."""
    if (parts := linear(size)) and parts[0] not in known:
        symbol, factor, constant = parts
        known[symbol] = ((found - constant) // factor).clip(bool(symbol.short_of), symbol.short_of)
