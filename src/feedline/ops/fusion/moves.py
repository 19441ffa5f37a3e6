"""A run of ops that only move data is one window, copied once."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.column import Column
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.ops.numpy.reshaping import Reshape
from feedline.ops.raw import DecodeRaw
from feedline.ops.window.axes import FLIP, Axis, Ref
from feedline.ops.window.lookup import FILL_ENTRY, Table
from feedline.ops.window.op import Window

_MOST = 64  # Axes and steps in one window. Joining takes time for each that is there already.


def join_windows(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A window on a window."""
    outer = node.op
    if not isinstance(outer, Window) or outer.table is not None or is_shared(below := node.inputs[0]):
        return None
    inner, shift = below.op, len(below.inputs) - 1
    if (
        not isinstance(inner, Window)
        or sum(len(axis.steps) + 1 for axis in inner.hidden + inner.axes) > _MOST
    ):
        return None
    fill = node.inputs[outer.fill.index] if outer.fill else None
    table = inner.table and _moved_table(inner, outer, fill)
    if inner.table and not table:
        return None
    if fill and inner.fill and not _same_value(fill, below.inputs[inner.fill.index]):
        return None

    def shifted(number: Any) -> Any:
        return Ref(number.index + shift) if isinstance(number, Ref) else number

    axes, seen = [], [axis.source for axis in outer.hidden + outer.axes]
    for at, axis in enumerate(outer.hidden + outer.axes):
        first = Axis(None) if axis.source is None else inner.axes[axis.source]
        if axis.source in seen[:at]:
            if first.pads:  # Whether a value is padding would then depend on two positions at once.
                return None
            first = first.shared()
        steps = (step._replace(numbers=tuple(map(shifted, step.numbers))) for step in axis.steps)
        axes.append(Axis(first.source, (*first.steps, *steps)))
    hidden, shown = axes[: len(outer.hidden)], axes[len(outer.hidden) :]
    joined = Window(
        outer.spec,
        tuple(shown),
        (*inner.hidden, *hidden),
        None if table else inner.fill or shifted(outer.fill),
        table,
        inner.names + outer.names,
    )
    return replace(node, op=joined, inputs=(*below.inputs, *node.inputs[1:]))


def split_axes(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A reshape that only splits known axes is a window too, which joins the one before it."""
    if not (isinstance(node.op, Reshape) and isinstance((below := node.inputs[0]).op, Window)):
        return None
    if is_shared(below) or not (node.spec.is_static and below.spec.is_static) or 0 in node.spec.shape:
        return None
    sizes: list[Any] = list(node.spec.shape)
    axes, hidden = [], []
    for source, length in enumerate(below.spec.shape):
        products = list(itertools.accumulate(sizes, lambda a, b: a * b))
        if length == 1:
            hidden.append(Axis(source))
        elif length in products:
            count = products.index(length) + 1
            parts, sizes = sizes[:count], sizes[count:]
            split = [Axis(source).take(0, n, math.prod(parts[at + 1 :])) for at, n in enumerate(parts)]
            axes += split if count > 1 else [Axis(source)]
        else:
            return None
    window = Window(node.spec, (*axes, *[Axis(None)] * len(sizes)), tuple(hidden), names=("reshape",))
    return join_windows(replace(node, op=window), is_shared)


def read_in_place(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A window reads bytes as they lie, so `decode_raw` need not first copy wide values to align them."""
    if not isinstance(node.op, Window) or node.op.table is not None or node.op.may_be_view:
        return None
    chain = [node, node.inputs[0]]
    while isinstance(chain[-1].op, Reshape):
        chain.append(chain[-1].inputs[0])
    decode = chain[-1].op
    if not isinstance(decode, DecodeRaw) or decode.swaps or decode.dtype.itemsize == 1:
        return None
    if any(map(is_shared, chain[1:])):
        return None
    reshapes = [(each.op, len(each.inputs) - 1) for each in chain[-2:0:-1]]
    inputs = [*chain.pop().inputs, *(size for each in reversed(chain) for size in each.inputs[1:])]
    return replace(
        node, op=RawWindow(replace(decode, in_place=True), reshapes, node.op), inputs=tuple(inputs)
    )


@dataclass(frozen=True, eq=False)
class RawWindow(Op):
    """One op, so that nothing else can meet the column of bytes that passes for wider values."""

    decode: DecodeRaw
    reshapes: list[tuple[Op, int]]  # Each with the number of its sizes, which come before the window's.
    window: Window

    def describe(self, node: Node) -> str | None:
        return self.window.describe(node)

    def run(self, data: Column, *numbers: Column) -> Column:
        raw = self.decode.run(data)
        for reshape, count in self.reshapes:
            raw, numbers = reshape.run(raw, *numbers[:count]), numbers[count:]
        return self.window.run(raw, *numbers)


def _moved_table(inner: Window, outer: Window, fill: Node | None) -> Table | None:
    """The inner window's table as the outer one sees it, or None if no one table will do."""
    assert inner.table is not None
    entries, place = inner.table
    if place is not None:
        axes = [axis for axis in outer.axes + outer.hidden if axis.source == place]
        numbers = [number for step in axes[0].steps for number in step.numbers]
        if len(axes) > 1 or axes[0].pads or any(isinstance(number, Ref) for number in numbers):
            return None
        for step in axes[0].steps:
            if step.kind == FLIP:
                entries = entries[::-1] if step.numbers[0] else entries
            else:
                entries = entries[step.numbers[0] + step.numbers[2] * np.arange(step.numbers[1])]
        place = outer.axes.index(axes[0]) if len(entries) > 1 else None
    entries = entries.copy()
    if fill is not None:
        if fill.value is None:
            return None
        before, entries[:, FILL_ENTRY] = entries.tobytes(), fill.value
        if any(axis.pads for axis in inner.hidden + inner.axes) and entries.tobytes() != before:
            return None
    return Table(entries, place) if len(entries) else None


def _same_value(a: Node, b: Node) -> bool:
    return a is b or (a.value is not None and b.value is not None and a.value.tobytes() == b.value.tobytes())
