"""Matrix products."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.graph.dispatch import unsupported
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.common.along import plain_layout
from feedline.ops.common.broadcasting import broadcast, broadcast_shape
from feedline.ops.numpy.ufuncs import promoted


@dataclass(frozen=True)
class MatMul(Op):
    """Each element is a product of its own: merging rows into one matrix would change the rounding."""

    def infer(self, a: Node, b: Node) -> Spec:
        stack = broadcast_shape([a.spec, b.spec], "np.matmul", core=2)
        return Spec(a.spec.dtype, [*stack, a.spec.shape[-2], b.spec.shape[-1]])

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rows, rank = len(a), max(a.ndim, b.ndim)
        a, b = (plain_layout(x if x.strides[0] else x[:1]) for x in (a, b))
        if np.may_share_memory(a, b):  # NumPy would see x @ x.T, and switch to another routine.
            b = b.copy()
        a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (a, b))
        shape = (rows, *np.broadcast_shapes(a.shape[1:-2], b.shape[1:-2]), a.shape[-2], b.shape[-1])
        with np.errstate(all="ignore"):
            return np.matmul(a, b, out=buffers.empty(shape, a.dtype))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = promoted("np.matmul", x1, x2)
    if a.dtype.name == "bfloat16":  # NumPy has no loop for these.
        a, b = a.astype(np.float32), b.astype(np.float32)
    purpose = f"cannot multiply the matrices {as_tensor(x1).spec} and {as_tensor(x2).spec}"
    if not (a.ndim and b.ndim):
        raise ShapeError(f"{purpose}: one is a scalar.", "Write a * b.")
    a = expect(a, [None] * (a.ndim - 1) + [b.shape[-min(b.ndim, 2)]], purpose)
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    product = apply(MatMul(), *broadcast([left, right], "np.matmul", core=2))
    if min(a.ndim, b.ndim) > 1:
        return product
    return product[..., slice(None) if a.ndim > 1 else 0, slice(None) if b.ndim > 1 else 0]


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = Tensor(as_tensor(a).node), Tensor(as_tensor(b).node)
    if (a.ndim > 1 and b.ndim > 2) or (a.ndim and b.ndim and "bfloat16" in (a.dtype.name, b.dtype.name)):
        raise unsupported(f"np.dot of {a.spec} and {b.spec}")
    return matmul(a, b) if a.ndim and b.ndim else a * b


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Tensor:
    return as_tensor(a).flatten()[:, None] * as_tensor(b).flatten()
