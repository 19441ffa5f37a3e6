"""The shape rules that take more than a line. Their parameters are NumPy's, by name and by position."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.dim import Dim, Size
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.graph.dispatch import unsupported
from feedline.graph.sizes import as_dim
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, holds_traced, tracing
from feedline.ops.common.broadcasting import broadcast_shape
from feedline.ops.common.checks import as_axes, as_axis, as_sequence, plain_size

Shape = list[Size]


def spec(x: Any) -> Spec:
    return as_tensor(x).spec


def shape(x: Any) -> Shape:
    return list(spec(x).shape)


def count(x: Any) -> Size:
    return math.prod(shape(x))


def size(value: Any) -> Size:
    """An argument that is a size, which may be traced."""
    return plain_size(as_dim(value))


def sizes(values: Any) -> Shape:
    return list(map(size, as_sequence("shape", values)))


def constant(x: Any) -> np.ndarray | None:
    return as_tensor(x).node.value


def broadcast(*shapes: Sequence[Size]) -> Shape:
    try:
        return broadcast_shape([Spec("bool", each) for each in shapes])
    except ShapeError:
        raise ShapeError(f"the sizes {' and '.join(map(str, shapes))} have to agree, and never do.") from None


def resized(a: Any, axis: Any, change: Callable[[Any], Size]) -> Shape:
    """The shape of `a` with one size changed. With no axis, NumPy flattens."""
    found, at = ([count(a)], 0) if axis is None else (shape(a) or [1], as_axis(axis, spec(a)))
    return [*found[:at], change(found[at]), *found[at + 1 :]]


def without(a: Any, axes: Any) -> Shape:
    gone = as_axes(axes, spec(a))
    return [each for axis, each in enumerate(shape(a)) if axis not in gone]


def same(a: Any, *_: Any, **__: Any) -> Shape:
    return shape(a)


def scalar(*_: Any, **__: Any) -> Shape:
    return []


def unknown(*_: Any, **__: Any) -> Shape:
    return [Dim()]


def reduced(a: Any, axis: Any = None, *_: Any, keepdims: Any = False, **__: Any) -> Shape:
    axes = as_axes(range(spec(a).rank) if axis is None else axis, spec(a))
    if arguments.flag("keepdims", keepdims):
        return [1 if at in axes else each for at, each in enumerate(shape(a))]
    return without(a, axes)


def accumulated(a: Any, axis: Any = None, *_: Any, include_initial: bool = False, **__: Any) -> Shape:
    return resized(a, axis, lambda length: length + include_initial)


def einsum(*operands: Any, **_: Any) -> Shape:
    if isinstance(operands[0], str):
        left, arrow, right = operands[0].replace(" ", "").partition("->")
        *inputs, output = (re.findall(r"\.\.\.|\w", each) for each in (*left.split(","), right))
        arrays, is_explicit = operands[1:], bool(arrow)
    else:
        is_explicit = len(operands) % 2 == 1
        lists = (*operands[1::2], operands[-1] if is_explicit else ())
        *inputs, output = (["..." if each is ... else each for each in labels] for labels in lists)
        arrays = operands[:-1:2]
    found: dict[Any, list[Shape]] = {"...": [[]]}
    for labels, rest in zip(inputs, map(shape, arrays), strict=True):
        for at, label in enumerate(labels):
            taken = len(rest) - len(labels[at + 1 :]) if label == "..." else 1
            found.setdefault(label, []).append(rest[:taken])
            del rest[:taken]
    if not is_explicit:
        output = ["...", *sorted(label for label in found if label != "..." and len(found[label]) == 1)]
    merged = {label: broadcast(*shapes) for label, shapes in found.items()}
    return [each for label in output for each in merged[label]]


def like(subscripts: str) -> Callable[..., Any]:
    """A rule in the notation of `np.einsum`, in which the arrow may lead to several results."""
    inputs, outputs = subscripts.split("->")

    def rule(*args: Any, **_: Any) -> Any:
        if len(args) <= inputs.count(","):
            raise TypeError("an array was given by name")
        arrays = args[: inputs.count(",") + 1]
        shapes = tuple(einsum(f"{inputs}->{output}", *arrays) for output in outputs.split(","))
        return shapes if len(shapes) > 1 else shapes[0]

    return rule


def tensordot(a: Any, b: Any, axes: Any = 2) -> Shape:
    if not np.iterable(axes):
        axes = range(-arguments.integer("axes", axes), 0), range(axes)
    return without(a, axes[0]) + without(b, axes[1])


def dot(a: Any, b: Any) -> Shape:
    return without(a, -1) + without(b, -min(spec(b).rank, 2))


def inner(a: Any, b: Any) -> Shape:
    return shape(a)[:-1] + shape(b)[:-1] if shape(a) and shape(b) else shape(a) + shape(b)


def multi_dot(arrays: Any) -> Shape:
    return shape(arrays[0])[:-1] + shape(arrays[-1])[1:]


def vecdot(a: Any, b: Any, *, axis: Any = -1, **_: Any) -> Shape:
    return broadcast(without(a, axis), without(b, axis))


def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Shape:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    result = broadcast(without(a, axisa), without(b, axisb))
    if shape(a)[axisa] != 2 or shape(b)[axisb] != 2:
        result.insert(axisc % (len(result) + 1), 3)
    return result


def kron(a: Any, b: Any) -> Shape:
    rank = max(spec(a).rank, spec(b).rank)
    left, right = ([1] * (rank - spec(x).rank) + shape(x) for x in (a, b))
    return [one * other for one, other in zip(left, right, strict=True)]


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Shape:
    rest = without(a, (axis1, axis2))
    if (k := constant(offset)) is None:
        return [*rest, Dim()]
    height, width = shape(a)[axis1] + min(int(k), 0), shape(a)[axis2] - max(int(k), 0)
    return [*rest, dim.maximum(dim.minimum(height, width), 0)]


def diagflat(v: Any, k: Any = 0) -> Shape:
    return [count(v) + abs(arguments.integer("k", k, None))] * 2


def solve(a: Any, b: Any) -> Shape:
    return einsum("...mm,m->...m" if spec(b).rank == 1 else "...mm,...mk->...mk", a, b)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    *stack, m, n = shape(a)
    k = dim.minimum(m, n)
    if not compute_uv:
        return [*stack, k]
    return [*stack, m, m if full_matrices else k], [*stack, k], [*stack, n if full_matrices else k, n]


def qr(a: Any, mode: str = "reduced") -> Any:
    *stack, m, n = shape(a)
    k = m if mode == "complete" else dim.minimum(m, n)
    if mode == "raw":
        return [*stack, n, m], [*stack, k]
    return [*stack, k, n] if mode == "r" else ([*stack, m, k], [*stack, k, n])


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Shape, ...]:
    m, n = shape(a)
    return [n, *shape(b)[1:]], [Dim()], [], [dim.minimum(m, n)]


def covariance(m: Any, y: Any = None, rowvar: bool = True, *_: Any, **__: Any) -> Shape:
    given = [shape(each) for each in (m, y) if each is not None]
    variables = sum(each[not rowvar] if len(each) == 2 else 1 for each in given)
    return [] if variables == 1 else [variables] * 2


def convolve(a: Any, v: Any, mode: str = "full") -> Shape:
    short, long = dim.minimum(count(a), count(v)), dim.maximum(count(a), count(v))
    return [{"full": count(a) + count(v) - 1, "same": long, "valid": long - short + 1}[mode]]


def bin_count(bins: Any) -> Size:
    return Dim() if isinstance(bins, str) else count(bins) - 1 if shape(bins) else size(bins)


def histogram(a: Any, bins: Any = 10, *_: Any, **__: Any) -> tuple[Shape, ...]:
    return [number := bin_count(bins)], [number + 1]


def histogram2d(x: Any, y: Any, bins: Any = 10, *_: Any, **__: Any) -> tuple[Shape, ...]:
    is_pair = len(bins) == 2 if isinstance(bins, list | tuple) else shape(bins)[:1] == [2]
    m, n = map(bin_count, bins if is_pair else (bins, bins))
    return [m, n], [m + 1], [n + 1]


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: Any = None, **_: Any,
) -> tuple[Shape, ...]:  # fmt: skip
    found: Size = Dim()
    values = resized(ar, axis, lambda _: found)
    inverse = shape(ar) if axis is None else [shape(ar)[axis]]
    return (values, *[[found]] * return_index, *[inverse] * return_inverse, *[[found]] * return_counts)


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Shape:
    if isinstance(obj, slice) or spec(obj).dtype == bool:
        return resized(arr, axis, lambda _: Dim())
    added = count(obj)
    if added == 1:  # At one place, any number of values can go in.
        rank = 1 if axis is None else spec(arr).rank
        given = [1] * (rank - spec(values).rank) + shape(values)
        added = given[0 if axis is None or not shape(obj) else axis]
    return resized(arr, axis, lambda length: length + added)


def delete(arr: Any, obj: Any, axis: Any = None) -> Shape:
    def left(length: Size) -> Size:
        if not isinstance(obj, slice) and not shape(obj):
            return length - 1
        if isinstance(length, Dim) or (
            holds_traced(obj) and (isinstance(obj, slice) or constant(obj) is None)
        ):
            return Dim()
        return len(np.delete(np.empty(length, bool), obj.known() if isinstance(obj, Tensor) else obj))

    return resized(arr, axis, left)


def block(arrays: Any) -> Shape:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def joined(part: Any, level: int) -> Shape:
        if not level:
            return shape(part)
        shapes = [joined(each, level - 1) for each in part]
        rank = max(level, *map(len, shapes))
        by_axis = zip(*([1] * (rank - len(each)) + each for each in shapes), strict=True)
        return [sum(each) if at == -level else _common(each) for at, each in enumerate(by_axis, -rank)]

    return joined(arrays, depth(arrays))


def _common(lengths: Sequence[Size]) -> Size:
    return functools.reduce(lambda a, b: a if (merged := dim.unify(a, b)) is None else merged, lengths)


def pad(array: Any, pad_width: Any, *_: Any, **__: Any) -> Shape:
    if (widths := constant(pad_width)) is None:
        return [Dim() for _ in shape(array)]
    added = np.broadcast_to(widths, (spec(array).rank, 2)).sum(axis=1).tolist()
    return [length + more for length, more in zip(shape(array), added, strict=True)]


def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Shape:
    result, (one, other) = shape(m), as_axes(axes, spec(m))
    if result[one] != result[other]:
        result[one], result[other] = Dim(), Dim()
    return result


def fourier(last: Callable[[Size, Size | None], Size], default_axes: Any = None) -> Callable[..., Shape]:
    """`last(length, points)` is the size of the last axis that is transformed."""

    def rule(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Shape:
        result = shape(a)
        chosen = range(-len(result if s is None else s), 0) if axes is None else axes
        points = [None] * len(chosen) if s is None else [None if each == -1 else size(each) for each in s]
        for step, (axis, number) in enumerate(zip(chosen, points, strict=True), 1):
            rule = last if step == len(chosen) else whole_spectrum
            result[axis] = rule(result[axis], number)
        return result

    return rule


def whole_spectrum(length: Size, points: Size | None) -> Size:
    return length if points is None else points


def half_spectrum(length: Size, points: Size | None) -> Size:
    return whole_spectrum(length, points) // 2 + 1


def from_half_spectrum(length: Size, points: Size | None) -> Size:
    return whole_spectrum(2 * (length - 1), points)


def spaced(
    start: Any, stop: Any, num: Any = 50, *_: Any, axis: int = 0, retstep: bool = False, **rest: Any
) -> Any:
    result = broadcast(shape(start), shape(stop), shape(rest.get("base", 10)))
    step = list(result)
    result.insert(axis % (len(result) + 1), size(num))
    return (result, step) if retstep else result


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    return open_grid(sizes(dimensions)) if sparse else [len(sizes(dimensions)), *sizes(dimensions)]


def open_grid(lengths: Shape) -> tuple[Shape, ...]:
    return tuple(
        [each if at == axis else 1 for at, each in enumerate(lengths)] for axis in range(len(lengths))
    )


def grid(kind: Any, key: Any) -> Any:
    """`np.mgrid[key]` or `np.ogrid[key]`."""
    lengths = list(map(_steps, key if isinstance(key, tuple) else [key]))
    return lengths if isinstance(key, slice) else open_grid(lengths) if kind.sparse else [len(key), *lengths]


def _steps(span: slice) -> Size:
    if isinstance(span.step, complex):
        return int(abs(span.step))
    if not holds_traced(span):
        return len(np.mgrid[span])
    starts_at_zero = span.start is None or constant(span.start) == 0
    return (
        size(span.stop)
        if starts_at_zero and span.step is None and spec(span.stop).dtype.kind in "iu"
        else Dim()
    )


def view(a: Any, dtype: Any = None) -> Shape:
    old, new = spec(a).dtype.itemsize, np.dtype(spec(a).dtype if dtype is None else dtype).itemsize
    return shape(a) if old == new else resized(a, -1, lambda length: length * old // new)


def unpackbits(a: Any, axis: Any = None, count: Any = None, bitorder: str = "big") -> Shape:
    wanted = None if count is None else arguments.integer("count", count, None)
    return resized(a, axis, lambda n: 8 * n if wanted is None else wanted + 8 * n * (wanted < 0))


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Shape:
    """What the function gives for one row of ones has to hold for all, and is checked."""
    if holds_traced([args, kwargs]):
        raise unsupported("np.apply_along_axis with further traced arguments")
    found, at = shape(arr), as_axis(axis, spec(arr))
    length = found[at]
    try:
        with tracing(None), np.errstate(all="ignore"):
            row = np.arange(1, 1 + (length if isinstance(length, int) else 64)).astype(spec(arr).dtype)
            given = np.shape(func1d(row, *args, **kwargs))
    except (ValueError, IndexError) as error:
        raise ShapeError(f"np.apply_along_axis cannot tell what its function gives: {error}") from None
    return [*found[:at], *(each if isinstance(length, int) else Dim() for each in given), *found[at + 1 :]]


def fourier_1d(last: Callable[[Size, Size | None], Size]) -> Callable[..., Shape]:
    return lambda a, n=None, axis=-1, norm=None: resized(
        a, axis, lambda old: last(old, n if n is None else size(n))
    )


def entries(arrays: Any) -> list[Shape]:
    """The shapes in a list of arrays, for which an array's first axis may stand."""
    return list(map(shape, arrays)) if isinstance(arrays, list | tuple) else [shape(arrays)[1:]]
