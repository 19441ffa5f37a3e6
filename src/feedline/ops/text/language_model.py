"""`causal_lm` and `cu_seqlens`: packed rows as a language model takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.spec import Spec
from feedline.core.text import listing
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.text.keys import flat, own_values
from feedline.ops.text.strings import row_of

_IGNORED = -100  # The label that PyTorch's losses leave out.
_ADVICE = "The model shifts them. Give a label for each id: the id itself, or -100 for no loss there."


@traced
def causal_lm(row: Any) -> Any:
    """A row from `pack`, or a batch of them, as the `int64` arguments of a `transformers` causal model.

    Call the model with `use_cache=False` and no `attention_mask`: only then does it keep the sequences apart.

    Args:
        row: A dict with `input_ids`, and `labels` if they are not the ids themselves, as `pack` gives it.

    Returns:
        `input_ids`; `labels`, with -100 on padding and on each sequence's first id, which nothing before it
        may predict; and `position_ids`, which count from 0 in each sequence and in the padding.
    """
    if not isinstance(row, Mapping) or not {"input_ids", "input_ids_segment_ids"} <= row.keys():
        found = f"a dict of {listing(row)}" if isinstance(row, Mapping) else "no dict"
        raise ArgumentError(
            f"causal_lm takes 'input_ids' and 'input_ids_segment_ids', but was given {found}.",
            "Name the ids so, and pack them first: ds.pack(length).map(fl.text.causal_lm)",
        )
    ids = _integers(row["input_ids"], "input_ids").astype("int64")

    def beside_ids(key: str, dtype: str, otherwise: Any = None) -> Tensor:
        x = _integers(row[key], key) if key in row else otherwise
        purpose = f"causal_lm needs {key!r} in step with 'input_ids'"
        if x.ndim != ids.ndim:
            raise ShapeError(f"{purpose}, but they are {x.spec} and {ids.spec}.", _ADVICE)
        return expect(x, ids.shape, purpose).astype(dtype)

    segments = beside_ids("input_ids_segment_ids", "int32")
    given = beside_ids("labels", "int64", ids), beside_ids("labels_segment_ids", "int32", segments)
    labels, positions = apply(Targets(), ids, segments, *given)
    return {"input_ids": ids, "labels": labels, "position_ids": positions}


@traced
def cu_seqlens(position_ids: Any) -> Any:
    """Where each sequence starts, and the last one ends, as `int32[?]` for variable-length attention.

    A batch's rows count as laid end to end, so call it after `batch`.
    """
    return apply(Boundaries(), _integers(position_ids, "position_ids"))


def _integers(x: Any, name: str) -> Tensor:
    x = as_tensor(x)
    if x.dtype.kind not in "iu" or not x.ndim:
        raise ShapeError(f"{name} must be a sequence of integers, not {x.spec}.")
    return x


def _edges(x: Column) -> np.ndarray:
    """Where each run along the last axis starts, among all the values, and where the last one ends."""
    shapes = x.shapes
    return np.concatenate([[0], np.repeat(shapes[:, -1], shapes[:, :-1].prod(axis=1)).cumsum()])


@dataclass(frozen=True)
class Targets(Op):
    """The labels and the positions."""

    def infer(self, ids: Node, *others: Node) -> tuple[Spec, ...]:
        return ids.spec, ids.spec

    def run(self, *columns: Column) -> tuple[Column, ...]:
        (like, ids), (_, segments), (_, labels), (_, label_segments) = map(own_values, columns)
        if columns[3] is not columns[1] and (apart := segments != label_segments).any():
            problem = "the labels are out of step with the ids: a sequence has more of one than of the other."
            raise GuardError(problem, _ADVICE, row=row_of(like, int(apart.argmax())))
        out = [buffers.empty(len(ids), np.int64) for _ in range(2)]
        if (shifted := _targets(flat(_edges(like)), ids, segments, labels, *out)) >= 0:
            problem = "the labels are out of step with the ids: each is the next id, or each the one before."
            raise GuardError(problem, _ADVICE, row=row_of(like, shifted))
        return tuple(replace(like, values=each.reshape(like.values.shape)) for each in out)


@kernel
def _targets(
    edges: np.ndarray, ids: np.ndarray, segments: np.ndarray, given: np.ndarray, labels: np.ndarray,
    positions: np.ndarray,
) -> int:  # fmt: skip
    """Gives the start of the first row whose labels all are the next ids, or all those before, or -1."""
    for row in range(len(edges) - 1):
        segment, position, last_id, last_label, shifted, others = -1, 0, 0, 0, 0, 0
        lagging = unlike = 0
        for at in range(np.uint64(edges[row]), np.uint64(edges[row + 1])):  # Unsigned, so that none wraps.
            position = position + 1 if segments[at] == segment else 0
            segment, predicted = segments[at], (segments[at] != 0) & (position != 0)
            positions[at], labels[at] = position, given[at] if predicted else _IGNORED
            if predicted & (last_label != _IGNORED):
                shifted += (last_label == ids[at]) & (last_label != last_id)
                others += last_label != ids[at]
            if predicted & (given[at] != _IGNORED):
                lagging += (given[at] == last_id) & (given[at] != ids[at])
                unlike += given[at] != last_id
            last_id, last_label = ids[at], given[at]
        if (shifted and not others) or (lagging and not unlike):
            return edges[row]
    return -1


@dataclass(frozen=True)
class Boundaries(Op):
    def infer(self, positions: Node) -> Spec:
        return Spec("int32", [Dim()])

    def run(self, column: Column) -> Column:
        column, positions = own_values(column)
        starts = np.ones(len(positions) + 1, bool)
        starts[1:-1] = positions[1:] != positions[:-1] + 1
        starts[_edges(column)] = True
        found, ends = np.flatnonzero(starts), column.sizes.cumsum()
        firsts, lasts = found.searchsorted(ends - column.sizes), found.searchsorted(ends)
        rows = RaggedColumn(found, (lasts + 1 - firsts)[:, None], firsts).packed()  # Neighbours share an end.
        return replace(rows, values=(rows.values - np.repeat(found[firsts], rows.sizes)).astype(np.int32))
