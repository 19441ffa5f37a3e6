"""Adding a window to the graph."""

import math
from collections.abc import Sequence
from typing import Any

from feedline.core.dim import Dim, Size
from feedline.core.errors import ShapeError
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor
from feedline.ops.common.allocation import MAX_ROW_VALUES
from feedline.ops.common.checks import plain_size
from feedline.ops.window.axes import Axis, Ref, whole
from feedline.ops.window.op import Window


def move(name: str, x: Tensor, axes: Sequence[Axis], hidden: Sequence[Axis] = (), fill: Any = None) -> Tensor:
    """`x` through a window with these axes, on the axes of `x.spec.outer`.

    Their numbers are ints, traced `Dim`s, or traced scalars that are already checked: int64, or bool for a
    flip. A scalar that is a size has `node.size`. `fill` is a scalar of the dtype of `x`.
    """
    if list(axes) == whole(len(x.spec.outer)) and not hidden:
        return x
    inputs = [x]

    def bound(number: Any) -> int | Ref:
        if not isinstance(number, Tensor | Dim):
            return int(number)
        tensor = as_tensor(number)
        if tensor.node.value is not None:
            return int(tensor.node.value)
        inputs.append(tensor)
        return Ref(len(inputs) - 1)

    def bind(axis: Axis) -> Axis:
        steps = (step._replace(numbers=tuple(map(bound, step.numbers))) for step in axis.steps)
        return Axis(axis.source, tuple(steps))

    shape = [_size(axis, x) for axis in axes]
    if math.prod(size for size in shape if isinstance(size, int) and size) > MAX_ROW_VALUES:
        raise ShapeError(
            f"{name} would give the shape {shape}, beyond the limit of {MAX_ROW_VALUES:,} values."
        )
    shown, unseen = tuple(map(bind, axes)), tuple(map(bind, hidden))
    filled = None
    if any(axis.pads for axis in axes):
        inputs.append(as_tensor(fill))
        filled = Ref(len(inputs) - 1)
    return apply(Window(x.spec.with_outer(shape), shown, unseen, filled, names=(name,)), *inputs)


def _size(axis: Axis, x: Tensor) -> Size:
    return x.spec.shape[axis.source or 0] if axis.size is None else plain_size(axis.size)
