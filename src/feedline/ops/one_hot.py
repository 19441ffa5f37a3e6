"""Class numbers as one-hot vectors, and a list of them as one multi-hot vector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ArgumentError, GuardError
from feedline.core.spec import BYTES, Spec, as_dtype
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.common.allocation import allocated
from feedline.ops.common.reducers import Reduce
from feedline.ops.numpy.ufuncs import Cast


@dataclass(frozen=True)
class OneHot(Op):
    dtype: np.dtype

    def infer(self, indices: Node, depth: Node) -> Spec:
        return Spec(self.dtype, [*indices.spec.shape, depth.size])

    def run(self, indices: Column, depth: Column) -> Column:
        flat, depths = indices.packed(), depth.dense().values
        result, widths = _zeros(np.column_stack([flat.shapes, depths]), self.dtype), depths.repeat(flat.sizes)
        result.values.reshape(-1)[_places(flat, widths, widths.cumsum() - widths)] = 1
        return result


@dataclass(frozen=True)
class MultiHot(Op):
    """`one_hot` of a vector and a reduction over it, without the matrix between them."""

    reduction: Reduce

    def run(self, indices: Column, depth: Column) -> Column:
        flat, depths = indices.packed(), depth.dense().values
        if self.reduction.ufunc is np.maximum and self.reduction.initial is None and not flat.sizes.all():
            return self.reduction.run(OneHot(self.reduction.dtype).run(indices, depth))  # It raises.
        result = _zeros(depths[:, None].copy(), self.reduction.dtype)
        places = _places(flat, depths.repeat(flat.sizes), (depths.cumsum() - depths).repeat(flat.sizes))
        self.reduction.ufunc.at(result.values.reshape(-1), places, self.reduction.dtype.type(1))
        return result

    def describe(self, node: Node) -> str:
        return "one_hot and its reduction, as one multi-hot vector"


@traced
def one_hot(indices: Any, depth: Any, dtype: Any = "float32") -> Any:
    """Class numbers as vectors of zeros with a single one, along a new last axis.

    For multi-hot labels, write `fl.one_hot(labels, depth).max(axis=0, initial=0)`.

    Args:
        indices: Integers of any rank, from 0 to `depth - 1`. The padding value -1 gives all zeros, and
            anything else is an error.
        depth: The number of classes.
        dtype: Of the result.
    """
    x, dtype = as_tensor(indices), as_dtype(dtype)
    if x.dtype.kind not in "iu":
        advice = "Number them with fl.lookup." if x.spec.is_bytes else "Convert: x.astype('int64')"
        raise ArgumentError(f"one_hot takes integers, not {x.spec}.", advice)
    if dtype == BYTES:
        raise ArgumentError("one_hot makes numbers or booleans, not bytes.")
    return apply(OneHot(dtype), x, as_size(depth, "depth", 1))


def cast_one_hot(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    if isinstance(node.op, Cast) and isinstance(node.inputs[0].op, OneHot) and not is_shared(node.inputs[0]):
        return replace(node, op=OneHot(node.op.dtype), inputs=node.inputs[0].inputs)
    return None


def multi_hot(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    op = node.op
    if not (isinstance(op, Reduce) and isinstance(node.inputs[0].op, OneHot)) or is_shared(node.inputs[0]):
        return None
    hot = node.inputs[0]
    counts = op.ufunc in (np.add, np.maximum, np.logical_or) and not op.initial and op.dtype != np.float16
    if counts and hot.spec.rank == 2 and op.axes == (-2,) and not op.keepdims:
        return replace(node, op=MultiHot(op), inputs=hot.inputs)
    return None


def _zeros(shapes: np.ndarray, dtype: np.dtype) -> Column:
    column = allocated(shapes, dtype)
    column.values.reshape(-1).view(np.uint8).fill(0)
    return column


def _places(flat: RaggedColumn, depths: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Where the ones go, given each index's depth and the start of its vector."""
    indices = flat.values
    if (wrong := (indices < -1) | (indices >= depths)).any():
        at = wrong.argmax()
        raise GuardError(
            f"the class {indices[at]} is out of range for one_hot with a depth of {depths[at]}.",
            "Classes count from 0, and -1 stands for none. If yours count from 1, subtract 1.",
            row=int(flat.starts.searchsorted(at, "right")) - 1,
        )
    return (bases + indices.astype(np.int64))[indices >= 0]
