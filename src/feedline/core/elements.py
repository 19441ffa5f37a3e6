"""Whole elements (trees of users' values) to and from columns."""

import contextlib
import copy
import reprlib
from collections.abc import Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.arrays import as_array
from feedline.core.check import check_sizes
from feedline.core.chunk import Chunk
from feedline.core.column import Column
from feedline.core.errors import FeedlineError, GuardError
from feedline.core.ragged import Ragged, to_values
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.core.values import common_spec, spec_of, to_column

OBSERVED = 16  # How many elements a spec is taken from.
_IMMUTABLE = {bool, int, float, complex, bytes, str}


def to_columns(elements: Sequence[Tree], spec: Tree, advice: str = "") -> dict[int, Column]:
    """A column for each leaf. Raises `GuardError`, with the row, for an element that does not fit `spec`."""
    specs, structure = tree.flatten(spec)
    rows = []
    for row, element in enumerate(elements):
        try:
            rows.append(_leaves_like(structure, element, spec))
        except ValueError:
            raise GuardError(f"expected {spec}, but got {_outline(element)}.", advice, row=row) from None
    columns = {}
    for leaf, each in enumerate(specs):
        try:
            columns[leaf] = to_column([values[leaf] for values in rows], each)
        except GuardError as error:
            error.feature = tree.names(spec)[leaf] if isinstance(spec, dict | tuple) else None
            error.advice = advice or error.advice
            raise
    check_sizes(columns, spec, advice)
    return columns


def to_elements(chunk: Chunk, spec: Tree) -> list[Tree]:
    specs, structure = tree.flatten(spec)
    return assembled([chunk.columns[leaf] for leaf in range(len(specs))], specs, structure, chunk.rows)


def assembled(columns: list[Column], specs: list[Spec], structure: tree.Structure, rows: int) -> list[Tree]:
    leaves = list(map(to_values, columns, specs))
    return list(map(structure.unflatten, zip(*leaves, strict=True) if leaves else [()] * rows))


def observed_spec(elements: Iterable[Tree]) -> Tree | None:
    """The spec that the first elements share: a size that varies among them is `?`. None if there are none.

    It stops at an element that fails or does not fit in, so that iterating reports that one in its turn.
    """
    seen: list[Tree] = []
    spec = None
    try:
        for element in elements:
            seen.append(latest := _with_keys(snapshot(element), spec))
            seen = [_with_keys(each, latest) for each in seen]
            spec = tree.map_leaves(lambda *values: common_spec(values), *seen)
            if len(seen) == OBSERVED:
                break
    except Exception:
        if spec is None:
            raise
    return spec


def snapshot(element: Tree) -> Tree:
    """The element as it is now. The user's code may fill the same buffer again for its next one."""
    if type(element) is dict:  # The usual case, at a fraction of the cost of `map_leaves`.
        return {key: snapshot(value) for key, value in element.items()}
    if type(element) in _IMMUTABLE or type(element) is np.ndarray:
        return _copied(element)
    return tree.map_leaves(_copied, element)


def _leaves_like(structure: tree.Structure, element: Tree, spec: Tree) -> list[Any]:
    try:
        return structure.flatten_up_to(element)
    except ValueError:  # Most elements are plain already, and looking through each would cost more.
        return structure.flatten_up_to(_with_keys(tree.plain(element), spec))


def _with_keys(element: Tree, other: Tree) -> Tree:
    """An empty list does not show the keys of its dicts, so it gets those that `other` has there."""
    if isinstance(other, dict) and tree.is_hollow(element):
        return tree.map_leaves(lambda _: element, other)
    if isinstance(other, dict) and type(element) is dict:
        return {key: _with_keys(value, other.get(key)) for key, value in element.items()}
    if type(other) is type(element) is tuple and len(element) == len(other):
        return tuple(map(_with_keys, element, other))
    return element


def _copied(value: Any) -> Any:
    if type(value) in _IMMUTABLE or isinstance(value, np.generic | bytes | str | Ragged):
        return value
    if isinstance(value, np.ndarray):
        return copy.deepcopy(value) if value.dtype.hasobject else value.copy()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, tuple | MutableSequence):
        return list(value) if set(map(type, value)) <= _IMMUTABLE else list(map(_copied, value))
    with contextlib.suppress(Exception):  # `to_columns` will say what is wrong, and of which element.
        # A deep copy of a torch tensor would take all of the one that it is a row of.
        array = as_array(value) if hasattr(value, "dtype") else None
        return copy.deepcopy(value) if array is None else array.copy()
    return value


def _outline(element: Any) -> str:
    try:
        return str(tree.map_leaves(spec_of, element))
    except FeedlineError:
        return reprlib.repr(element)
