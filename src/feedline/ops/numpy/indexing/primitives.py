"""The two ops that all gathering is made of: taking along one axis, and finding a mask's places."""

from dataclasses import dataclass

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, read_only
from feedline.core.spec import Spec
from feedline.graph.node import Constant, Node
from feedline.graph.op import Op
from feedline.ops.common.allocation import allocated
from feedline.ops.common.along import copy_value, runs_of


@dataclass(frozen=True)
class Take(Op):
    """`x[:, ..., indices]`, for int64 indices of any rank."""

    axis: int
    unwraps: bool  # Whether the result is one row of an `fl.Ragged`.
    takes = "anything"

    def infer(self, x: Node, indices: Node) -> Spec:
        shape, known = x.spec.outer, indices.value
        size = shape[self.axis]
        if known is not None and isinstance(size, int) and not isinstance(x.op, Constant):
            wrong = known[(known < -size) | (known >= size)]
            if wrong.size:
                raise ShapeError(f"index {wrong[0]} is out of range for axis {self.axis} of {x.spec}.")
        return x.spec.with_outer([*shape[: self.axis], *indices.spec.shape, *shape[self.axis + 1 :]])

    def run(self, x: Column, indices: Column) -> Column:
        source, picks = runs_of(x), runs_of(indices)
        before, after = source.shapes[:, : self.axis], source.shapes[:, self.axis + 1 :]
        outer, inner, counts = before.prod(axis=1), after.prod(axis=1), picks.sizes
        width, lengths = source.values.itemsize, source.shapes[:, self.axis]
        plan = np.array([source.starts * width, outer, lengths, inner * width, picks.starts, counts])
        result = allocated(
            np.concatenate([before, picks.shapes, after], axis=1), source.values.dtype, x.items
        )
        out = result.values.reshape(-1).view(np.uint8)
        row = _take(out, _aligned(source.values, np.uint8), _aligned(picks.values), plan)
        if row >= 0:
            given, size = picks.row(row), lengths[row]
            raise out_of_range(given[(given < -size) | (given >= size)][0], size, row)
        return entries(result) if self.unwraps else result


@dataclass(frozen=True)
class FlatNonzero(Op):
    """Where a boolean array is true, counting through all its axes."""

    def infer(self, mask: Node) -> Spec:
        return Spec("int64", [Dim(feature=mask.feature)])

    def run(self, mask: Column) -> Column:
        flags = runs_of(mask)
        runs = np.array([flags.starts, flags.sizes])
        places, counts = buffers.empty(runs[1].sum(), np.int64), np.empty(mask.rows, np.int64)
        total = _find(places, counts, _aligned(flags.values, np.uint8), runs)
        return RaggedColumn.of(places[:total], counts)


def out_of_range(index: int, size: int, row: int) -> GuardError:
    advice = "Bound it with np.clip, or drop such elements with ds.filter."
    return GuardError(f"index {index} is out of range for an axis of size {size}.", advice, row=row)


def _aligned(values: np.ndarray, dtype: type = np.int64) -> np.ndarray:
    return read_only(np.require(values.view(dtype), requirements="A"))


@kernel
def _take(out: np.ndarray, source: np.ndarray, indices: np.ndarray, plan: np.ndarray) -> int:
    """Gives the first row that has an index out of range, or -1."""
    to = address_of(out)
    for row in range(plan.shape[1]):
        at, size, width = address_of(source) + plan[0, row], plan[2, row], plan[3, row]
        first, count = np.uint64(plan[4, row]), np.uint64(plan[5, row])
        wrong = False
        for place in range(first, first + count):
            wrong |= (indices[place] < -size) | (indices[place] >= size)
        if wrong:
            return row
        for _ in range(plan[1, row]):
            for place in range(first, first + count):
                index = indices[place]
                copy_value(to, at + (index + size if index < 0 else index) * width, width)
                to += width
            at += size * width
    return -1


@kernel
def _find(places: np.ndarray, counts: np.ndarray, flags: np.ndarray, runs: np.ndarray) -> int:
    total = 0
    for row in range(counts.size):
        before, start = total, runs[0, row]
        for place in range(runs[1, row]):
            places[np.uint64(total)] = place  # Written either way: a branch here would often be mispredicted.
            total += flags[np.uint64(start + place)] != 0
        counts[row] = total - before
    return total
