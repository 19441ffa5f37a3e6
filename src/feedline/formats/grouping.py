"""Shapes of stored values, and groups of them in a record: steps, frames, or a batch of serialized values."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Size
from feedline.core.errors import DataError
from feedline.core.spec import Spec


def known_sizes(shape: Iterable[Size]) -> tuple[int, ...]:
    """`shape`, with -1 for each unknown size."""
    return tuple(size if isinstance(size, int) else -1 for size in shape)


def departures(shapes: np.ndarray, shape: Iterable[Size]) -> Any:
    """`bool[rows, rank]`: the sizes that are negative, or are not the known ones of `shape`."""
    known = np.array(known_sizes(shape), np.int64)
    return (shapes < 0) | ((shapes != known) & (known >= 0))


def totals(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of each group of values, where the groups have so many."""
    return np.diff(np.append(0, values.cumsum())[np.append(0, counts.cumsum())])


def grouped_spec(outer: Iterable[Size], member: Spec) -> Spec:
    """The spec of an array of members. It is an `fl.Ragged` if their shapes can differ."""
    if not (outer := tuple(outer)):
        return member
    if member.is_static:
        return Spec(member.dtype, (*outer, *member.shape))
    return member.nested_in(1).with_outer(outer)


def grouped(shapes: np.ndarray, members: Column, member: Spec) -> Column:
    """The column of `grouped_spec`, given each group's shape and all the members in turn."""
    if not shapes.shape[1]:
        return members
    if not member.is_static:
        return RaggedColumn.of(np.arange(members.rows), shapes, members)
    flat = (
        DenseColumn(members.values.reshape(-1), members.items)
        if isinstance(members, DenseColumn)
        else members.packed()
    )
    inner = np.full((len(shapes), member.rank), member.shape, np.int64)
    return RaggedColumn.of(flat.values, np.hstack([shapes, inner]), flat.items)


def owner(counts: np.ndarray, member: int) -> int:
    """The row that a member belongs to, where each row has so many."""
    return int(np.searchsorted(counts.cumsum(), member, "right"))


@contextlib.contextmanager
def blaming_owner(counts: np.ndarray) -> Iterator[None]:
    """Turn the row of a `DataError` from that of a member into that of its group."""
    try:
        yield
    except DataError as error:
        error.row = owner(counts, error.row or 0)
        raise
