"""Adding a window to the graph."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedline.core.dim import Dim, Size
from feedline.core.errors import ShapeError
from feedline.graph.in_place import View
from feedline.graph.node import Node
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, view
from feedline.ops.common.allocation import MAX_ROW_VALUES
from feedline.ops.common.checks import plain_size
from feedline.ops.window.axes import TAKE, Axis, Ref, whole
from feedline.ops.window.op import Window
from feedline.ops.window.pasting import Paste, Piece


def move(
    name: str, x: Tensor, axes: Sequence[Axis], hidden: Sequence[Axis] = (), fill: Any = None, *,
    read_only: bool = False,
) -> Tensor:  # fmt: skip
    """`x` through a window with these axes, on the axes of `x.spec.outer`. Unless it pads, it is a view.

    Their numbers are ints, traced `Dim`s, or traced scalars that are already checked: int64, or bool for a
    flip. A scalar that is a size has `node.size`. `fill` is a scalar of the dtype of `x`.
    """
    if list(axes) == whole(len(x.spec.outer)) and not hidden and not read_only:
        return x
    inputs = [x]

    def bound(number: Any) -> int | Ref:
        if not isinstance(number, Tensor | Dim):
            return int(number)
        tensor = as_tensor(number)
        if tensor.node.value is not None:
            return int(tensor.node.value)
        inputs.append(tensor.copy())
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
    window = Window(x.spec.with_outer(shape), shown, unseen, names=(name,))
    if any(axis.pads for axis in axes):
        return apply(replace(window, fill=Ref(len(inputs))), *inputs, fill)
    if list(axes) == whole(x.ndim) and not hidden:
        return Tensor(View(x.place, lambda base: base, None, x.place.is_contiguous)) if x.ndim else x

    def put(base: Node, values: Node) -> Node:
        pieces = Piece(None, None), Piece(None, window, target_inputs=len(inputs) - 1)
        return apply(Paste(base.spec, pieces), Tensor(base), Tensor(values), *inputs[1:]).node

    return view(window, *inputs, put=None if read_only else put, is_contiguous=_is_one_run(window))


def _is_one_run(window: Window) -> bool:
    """Whether it shows values that lie back to back, in their order: `x[2]` or `x[2, 1:5]`."""
    axes = [axis for axis in window.axes if axis.source is not None or axis.steps]
    sources = [axis.source for axis in (*(each for each in window.hidden if each.steps), *axes)]
    return (
        None not in sources
        and sources == sorted(set(sources))  # type: ignore[type-var]
        and not any(axis.steps for axis in axes[1:])
        and all(step.kind == TAKE and step.numbers[2] == 1 for axis in axes[:1] for step in axis.steps)
    )


def _size(axis: Axis, x: Tensor) -> Size:
    return x.spec.shape[axis.source or 0] if axis.size is None else plain_size(axis.size)
