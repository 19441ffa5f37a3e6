"""Writing through windows: what assigning to a slice, or to any other view, comes to."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core.column import Column, DenseColumn, share_items
from feedline.core.errors import GuardError
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import copy_bytes
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.ops.common.allocation import allocated
from feedline.ops.common.along import copy_value
from feedline.ops.window.axes import FLIP, SHARE, whole
from feedline.ops.window.op import Window, layout_of, resolved

SIZE, TO, AT = range(3)  # For each axis of a copy: its size, and the strides of the target and the source.


class Piece(NamedTuple):
    """What one window shows of an input is copied to what another shows of the result. None shows all."""

    source: Window | None
    target: Window | None
    source_inputs: int = 1  # The values, and the numbers of `source`. Those of `target` follow them.
    target_inputs: int = 0


@dataclass(frozen=True, eq=False)
class Paste(Op):
    """The first piece is the canvas, and the others are written over it in turn."""

    spec: Spec
    pieces: tuple[Piece, ...]
    takes = "bytes"

    def infer(self, *inputs: Node) -> Spec:
        return self.spec

    def describe(self, node: Node) -> str | None:
        count = len(self.pieces) - 1
        return f"{count} assignments: one copy of each, and of the array" if count > 1 else None

    def split(self, inputs: Sequence[Any]) -> list[tuple[Sequence[Any], Sequence[Any]]]:
        """The inputs of each piece's source, and of its target."""
        counts = [count for piece in self.pieces for count in piece[2:]]
        parts = [inputs[a:b] for a, b in itertools.pairwise([0, *itertools.accumulate(counts)])]
        return list(zip(parts[::2], parts[1::2], strict=True))

    def run(self, *columns: Column) -> Column:
        inputs = self.split(share_items(columns))
        sources = [_boxes(piece.source, each) for piece, (each, _) in zip(self.pieces, inputs, strict=True)]
        canvas = inputs[0][0][0]
        out = allocated(np.ascontiguousarray(sources[0].sizes), canvas.values.dtype, canvas.items)
        rank = max(each.sizes.shape[1] for each in sources)
        plan = np.ones((out.rows, len(sources), 1 + max(rank, 1), 3), np.int64)
        for at, (piece, source) in enumerate(zip(self.pieces, sources, strict=True)):
            target = _boxes(piece.target, (out, *inputs[at][1]))
            if (wrong := (target.sizes != source.sizes).any(axis=1)).any():
                row = int(wrong.argmax())
                given, wanted = source.sizes[row].tolist(), target.sizes[row].tolist()
                raise GuardError(f"cannot assign the shape {given} to places of the shape {wanted}.", row=row)
            plan[:, at, 0, TO], plan[:, at, 0, AT] = target.addresses, source.addresses
            axes = plan[:, at, 1 : 1 + source.sizes.shape[1]]
            axes[..., SIZE], axes[..., TO], axes[..., AT] = source.sizes, target.strides, source.strides
        _copy_boxes(plan.reshape(-1, *plan.shape[2:]), np.empty(plan.shape[2], np.int64), out.values.itemsize)
        return out


class _Boxes(NamedTuple):
    addresses: np.ndarray
    sizes: np.ndarray  # int64[rows, rank], as the strides are.
    strides: np.ndarray


def _boxes(window: Window | None, columns: Sequence[Column]) -> _Boxes:
    """Where the values that a window shows of each row lie. It has no padding."""
    source, values = columns[0], columns[0].values
    lengths, steps = layout_of(source, values.itemsize)
    dense = isinstance(source, DenseColumn)
    starts = np.arange(source.rows) * values.strides[0] if dense else source.starts * values.itemsize  # type: ignore[union-attr]
    axes = window.hidden + window.axes if window else whole(len(lengths))
    sizes, strides = np.empty((2, source.rows, len(axes)), np.int64)
    outside = np.zeros(source.rows, bool)
    for at, axis in enumerate(axes):
        length, stride = (1, 0) if axis.source is None else (lengths[axis.source], steps[axis.source])
        size, first, pace = length, 0, 1
        for step in axis.steps:
            numbers = [resolved(number, columns) for number in step.numbers]
            if step.kind == SHARE:
                first = 0
            elif step.kind == FLIP:
                first, pace = first + (size - 1) * pace * numbers[0], pace * (1 - 2 * numbers[0])
            else:
                first, size, pace = first + numbers[0] * pace, numbers[1], pace * numbers[2]
        if axis.steps:
            last = first + (size - 1) * pace
            outside |= (np.minimum(first, last) < 0) | (np.maximum(first, last) >= length)
        starts, sizes[:, at], strides[:, at] = starts + first * stride, size, pace * stride
    if (outside & sizes.all(axis=1)).any():
        raise IndexError("a window lies outside its array")
    shown = slice(len(window.hidden) if window else 0, None)
    return _Boxes(starts + values.ctypes.data, sizes[:, shown], strides[:, shown])


@kernel
def _copy_boxes(plan: np.ndarray, position: np.ndarray, width: int) -> None:
    """`plan[copy, 0]` has the two addresses, and the lines after it the axes."""
    for copy in range(len(plan)):
        axes = plan[copy]
        to, at, last, total = axes[0, TO], axes[0, AT], 0, 1
        for axis in range(1, len(axes)):  # Drop the axes of size 1, and merge those that continue another.
            size, to_step, at_step = axes[axis, SIZE], axes[axis, TO], axes[axis, AT]
            total *= size
            if last and axes[last, TO] == size * to_step and axes[last, AT] == size * at_step:
                size *= axes[last, SIZE]
            elif size != 1:
                last += 1
            else:
                continue
            axes[last, SIZE], axes[last, TO], axes[last, AT], position[last] = size, to_step, at_step, 0
        run = width
        if last and axes[last, TO] == width and axes[last, AT] == width:
            run, last = width * axes[last, SIZE], last - 1
        count = axes[last, SIZE] if last else 1
        for _ in range(total * width // (run * count) if total else 0):
            _copy_line(to, at, count, axes[last, TO], axes[last, AT], run)
            for axis in range(last - 1, 0, -1):
                position[axis] += 1
                to, at = to + axes[axis, TO], at + axes[axis, AT]
                if position[axis] < axes[axis, SIZE]:
                    break
                to, at = to - axes[axis, TO] * position[axis], at - axes[axis, AT] * position[axis]
                position[axis] = 0


@inline_kernel
def _copy_line(to: int, at: int, count: int, to_step: int, at_step: int, run: int) -> None:
    if at_step == 0 and to_step == run:  # One value fills the line: double what is written.
        copy_bytes(to, at, run)
        done = run
        while done < count * run:
            more = min(done, count * run - done, run << 12)
            copy_bytes(to + done, to, more)
            done += more
    else:
        for index in range(count):
            copy_value(to + index * to_step, at + index * at_step, run)
