"""From any iterable of dicts to columns, learning their specs on the way."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.column import Column
from feedline.core.errors import ArgumentError, DataError
from feedline.core.ragged import Ragged
from feedline.core.text import did_you_mean, listing
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.writing.learner import Learner

_ROWS, _BYTES = 4096, 8 << 20  # The most in one batch.
_IMMUTABLE = int | float | complex | bytes | str | np.generic


class Rows:
    """Iterates as batches: the number of rows, and each leaf's layout and column."""

    def __init__(self, elements: Iterable[Any], feature_lists: Collection[str]) -> None:
        self.elements, self.feature_lists = elements, feature_lists
        self.nesting: tree.Tree = {}
        self.leaves: dict[str, Learner] = {}

    @property
    def layouts(self) -> list[Layout]:
        """The layouts that fit all the elements seen."""
        return [leaf.layout for leaf in self.leaves.values()]

    def __iter__(self) -> Generator[tuple[int, list[tuple[Layout, Column | None]]], None, None]:
        done, elements = 0, iter(self.elements)
        for first in itertools.islice(elements, 1):
            self.nesting = keys_of(dict(first) if isinstance(first, Mapping) else first, self.feature_lists)
            self.leaves = {key: Learner(key, key in self.feature_lists) for key in tree.leaves(self.nesting)}
            rows: Iterator[Any] = itertools.chain([first], elements)
            if self.nesting != {key: key for key in self.leaves}:
                rows = map(self._flattened, rows, itertools.count())
            if not isinstance(self.elements, list | tuple):
                rows = _copies(rows)
            for batch in _batches(rows):
                try:
                    columns = list(map(Learner.add, self.leaves.values(), self._by_key(batch)))
                except DataError as error:
                    error.record, error.row = done + (error.row or 0), None
                    raise
                yield len(batch), list(zip(self.layouts, columns, strict=True))
                done += len(batch)

    def _by_key(self, batch: list[Any]) -> list[list[Any]]:
        with contextlib.suppress(KeyError, TypeError, IndexError):
            if set(map(len, batch)) == {len(self.leaves)}:
                return [list(map(operator.itemgetter(key), batch)) for key in self.leaves]
        is_odd = (not isinstance(each, Mapping) or each.keys() != self.leaves.keys() for each in batch)
        row = next(itertools.compress(itertools.count(), is_odd))
        raise self._mismatch(batch[row], row=row)

    def _flattened(self, element: Any, number: int) -> dict[str, Any]:
        try:
            return dict(zip(self.leaves, _leaves_like(self.nesting, element), strict=True))
        except (KeyError, TypeError, IndexError):
            raise self._mismatch(element, record=number) from None

    def _mismatch(self, element: Any, **place: Any) -> DataError:
        names = (
            list(element)
            if isinstance(element, Mapping) and not isinstance(element, dict)
            else tree.names(element)
        )
        return DataError(
            f"this element has {listing(names, 40)}, but the first had {listing(self.leaves, 40)}.",
            "Give every element the same keys. Write None for a feature that it lacks.",
            **place,
        )


def _batches(rows: Iterator[Any]) -> Iterator[list[Any]]:
    for first in rows:
        batch, size = [first], _size(first)
        while (
            len(batch) < _ROWS
            and size < _BYTES
            and (more := list(itertools.islice(rows, min(len(batch), 256))))
        ):
            batch += more
            size += _size(more[-1]) * len(more)  # Weighing every row would take longer than writing it.
        yield batch


def _copies(rows: Iterator[Any]) -> Iterator[Any]:
    """Rows that stay as they were when they were yielded, as a generator may refill its arrays."""
    mutable = None
    for row in rows:
        if type(row) is dict or isinstance(row, Mapping):
            row = dict(row)
            if mutable is None:
                mutable = [key for key, value in row.items() if not isinstance(value, _IMMUTABLE)]
            for key in mutable:
                if type(value := row.get(key)) is np.ndarray:
                    row[key] = value.copy()
                elif value is not None:
                    row[key] = _copy(value)
        yield row


def keys_of(element: tree.Tree, feature_lists: Collection[str]) -> tree.Tree:
    """`element`'s tree, with the key that each leaf is stored under in its place."""
    keys = tree.names(element)
    if not keys:
        raise ArgumentError("the elements have no features to write.")
    if odd := _other_keys(element):
        raise ArgumentError(f"a feature's name must be a string, not {odd[0]!r}.")
    stored = [
        *keys,
        *(key.rpartition("#")[0] for key in keys if key.rpartition("#")[2].startswith(("shape", "bits"))),
    ]
    if len(set(stored)) < len(stored):
        clash = next(key for key in stored if stored.count(key) > 1)
        raise ArgumentError(f"two features would be stored under the key {clash!r}.", "Rename one of them.")
    for key in feature_lists:
        if key not in keys:
            raise ArgumentError(
                f"feature_lists names {key!r}, which the elements lack.{did_you_mean(key, keys)}"
            )
    return tree.like(element, keys)


def _other_keys(node: tree.Tree) -> list[Any]:
    """The dict keys in a tree that are not strings."""
    if isinstance(node, dict):
        return [key for key in node if not isinstance(key, str)] + _other_keys(tuple(node.values()))
    return [key for each in node for key in _other_keys(each)] if isinstance(node, tuple) else []


def _leaves_like(nesting: tree.Tree, node: Any) -> list[Any]:
    if isinstance(nesting, str):
        return [node]
    if len(node) != len(nesting):
        raise KeyError
    keys = sorted(nesting) if isinstance(nesting, dict) else range(len(nesting))
    return [leaf for key in keys for leaf in _leaves_like(nesting[key], node[key])]


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return value.copy() if not value or isinstance(value[0], _IMMUTABLE) else list(map(_copy, value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return np.asarray(value).copy() if hasattr(value, "__array__") else value


def _size(value: Any) -> int:
    """Roughly how much memory a value takes."""
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, list) and value:
        return len(value) * _size(value[0])
    return (
        value.column.nbytes
        if isinstance(value, Ragged)
        else getattr(value, "nbytes", 0) or sys.getsizeof(value)
    )
