"""Reordering, adding, removing, reversing and repeating axes."""

from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.errors import ShapeError, TraceError
from feedline.graph.sizes import as_dim, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, implements
from feedline.ops.common.broadcasting import broadcast, stretched
from feedline.ops.common.checks import as_axes, as_axis, as_sequence, given_at_most, plain_size
from feedline.ops.window.axes import Axis, whole
from feedline.ops.window.building import move


def dense_tensor(name: str, x: Any) -> Tensor:
    """`x` as a traced tensor, which must not be an `fl.Ragged`."""
    x = as_tensor(x)
    if x.spec.is_nested:
        raise TraceError(
            f"{name} cannot take {x.spec}, whose rows differ in length.",
            "Pad it first, with fl.pad_to(x, shape), or index one row.",
        )
    return x


@implements(np.transpose, views=True)
def transpose(x: Any, axes: Any = None) -> Tensor:
    x = dense_tensor("transpose", x)
    order = list(range(x.ndim))[::-1] if axes is None else as_axes(axes, x.spec)
    if len(order) != x.ndim:
        raise ShapeError(f"transpose needs all {x.ndim} axes of {x.spec}, but got {order}.")
    return move("transpose", x, [Axis(axis) for axis in order])


@implements(np.swapaxes, views=True)
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(x)
    one, other = as_axis(axis1, x.spec), as_axis(axis2, x.spec)
    return transpose(x, [{one: other, other: one}.get(axis, axis) for axis in range(x.ndim)])


@implements(np.moveaxis, views=True)
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(x)
    sources, places = as_axes(source, x.spec), as_axes(destination, x.spec)
    if len(sources) != len(places):
        raise ShapeError(f"moveaxis got {len(sources)} axes to move, but {len(places)} places for them.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, views=True)
def matrix_transpose(x: Any) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.rollaxis, views=True)
def rollaxis(a: Any, axis: Any, start: int = 0) -> Tensor:
    x = as_tensor(a)
    axis, start = as_axis(axis, x.spec), x.ndim if start == x.ndim else as_axis(start, x.spec)
    return moveaxis(x, axis, start - (axis < start))


@implements(np.expand_dims, views=True)
def expand_dims(x: Any, axis: Any) -> Tensor:
    x = dense_tensor("expand_dims", x)
    axes = whole(x.ndim)
    for place in sorted(as_axes(axis, x.spec, len(as_sequence("axis", axis)))):
        axes.insert(place, Axis(None))
    return move("expand_dims", x, axes)


@implements(np.squeeze, views=True)
def squeeze(x: Any, axis: Any = None) -> Tensor:
    x = dense_tensor("squeeze", x)
    if axis is None:
        if any(dim.equal(size, 1) is None for size in x.spec.shape):
            raise TraceError(
                f"squeeze cannot tell which axes of {x.spec} are 1, so the rank would depend on the record.",
                "Name the axis: np.squeeze(x, axis)",
            )
        axis = [at for at, size in enumerate(x.spec.shape) if size == 1]
    gone = as_axes(axis, x.spec)
    x = expect(x, [1 if at in gone else None for at in range(x.ndim)], "cannot squeeze")
    return move("squeeze", x, [Axis(at) for at in range(x.ndim) if at not in gone], [Axis(at) for at in gone])


def _at_least(*new_axes: tuple[int, ...]) -> Any:
    """`np.atleast_1d` or its kin, given the axes to add to each rank that is too low."""

    def atleast(*arrays: Any) -> Any:
        tensors = [as_tensor(x) for x in arrays]
        results = [expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in tensors]
        return results[0] if len(results) == 1 else tuple(results)

    return atleast


implements(np.atleast_1d, views=True)(_at_least((0,)))
implements(np.atleast_2d, views=True)(_at_least((0, 1), (0,)))
implements(np.atleast_3d, views=True)(_at_least((0, 1, 2), (0, 2), (2,)))


@implements(np.broadcast_to, views=True)
def broadcast_to(x: Any, shape: Any, *, purpose: str = "") -> Tensor:
    x = dense_tensor("broadcast_to", x)
    sizes = [as_dim(size, "a size in broadcast_to") for size in as_sequence("shape", shape)]
    added = len(sizes) - x.ndim
    purpose = purpose or f"cannot broadcast {x.spec} to {[*map(plain_size, sizes)]}"
    if added < 0:
        raise ShapeError(f"{purpose}: that has fewer axes.")
    for axis in range(-x.ndim, 0):
        x = stretched(x, axis, sizes[axis], purpose)
    ones = [size == 1 for size in x.spec.shape]
    x = expect(x, [None if one else size for one, size in zip(ones, sizes[added:], strict=True)], purpose)
    axes = [Axis(None)] * added + whole(x.ndim)
    for at, stretch in enumerate([True] * added + ones):
        if stretch and plain_size(sizes[at]) != 1:
            axes[at] = axes[at].take(0, sizes[at], 0)
    return move("broadcast_to", x, axes, read_only=True)


@implements(np.broadcast_arrays, views=True)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    tensors = broadcast([Tensor(as_tensor(each).place) for each in args], "np.broadcast_arrays")
    shape = [1] * max(x.ndim for x in tensors)
    for x in tensors:
        for axis, size in enumerate(x.shape, -x.ndim):
            shape[axis] = shape[axis] if plain_size(size) == 1 else size
    wanted = tuple(map(plain_size, shape))
    return tuple(x if x.spec.shape == wanted else broadcast_to(x, shape) for x in tensors)


@implements(np.flip, views=True)
def flip(x: Any, axis: Any = None) -> Tensor:
    x = dense_tensor("flip", x)
    flipped = range(x.ndim) if axis is None else as_axes(axis, x.spec)
    return move("flip", x, [Axis(at).flip() if at in flipped else Axis(at) for at in range(x.ndim)])


@implements(np.flipud, views=True)
def flipud(x: Any) -> Tensor:
    return flip(x, 0)


@implements(np.fliplr, views=True)
def fliplr(x: Any) -> Tensor:
    return flip(x, 1)


@implements(np.rot90, views=True)
def rot90(x: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    x = as_tensor(x)
    plane, turns = as_axes(axes, x.spec), arguments.integer("k", k, None) % 4
    if len(plane) != 2:
        raise ShapeError(f"rot90 turns in the plane of two axes, but got {plane}.")
    x = flip(x, [[], plane[1:], plane, plane[:1]][turns])
    return swapaxes(x, *plane) if turns % 2 else x


@implements(np.lib.stride_tricks.sliding_window_view, views=True)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    x, name = dense_tensor("sliding_window_view", x), "sliding_window_view"
    sizes = [as_dim(size, "a window's size") for size in as_sequence("window_shape", window_shape)]
    given = range(x.ndim) if axis is None else as_sequence("axis", axis)
    along = [as_axis(each, x.spec) for each in given]
    if len(sizes) != len(along):
        raise ShapeError(
            f"{name} got {len(sizes)} sizes for {len(along)} axes of {x.spec}.", "Name the axes: axis=..."
        )
    lengths, axes, windows = list(x.shape), whole(x.ndim), []
    for at, size in zip(along, sizes, strict=True):
        problem = f"{name}: a window of {{0}} does not fit in axis {at}, of length {{1}}."
        advice = "Pad it first: np.pad or fl.pad_to."
        lengths[at] = given_at_most(lengths[at] - size + 1, (size, lengths[at]), problem, advice)
        axes[at] = Axis(at).take(0, lengths[at])
        windows.append(Axis(at).take(0, size))
    return move(name, x, axes + windows, read_only=True)
