"""The op that shows each row of a column through a window, and perhaps a lookup table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn, share_items
from feedline.core.jobs import Phase, run_jobs
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.ops.common.allocation import allocated
from feedline.ops.window.axes import FLIP, Axis, Ref
from feedline.ops.window.copying import AXIS, SCRATCH_BYTES, STATE_BYTES, copy_rows
from feedline.ops.window.lookup import Table

MAX_CHANNELS = 16  # A last axis up to this size is copied as the channels of one pixel.
_ZEROS = np.zeros(2, np.int64)


class Plan(NamedTuple):
    """What `copying.copy_rows` follows. Keep it while that runs: it owns what its addresses point into."""

    address: int
    owned: Any


@dataclass(frozen=True, eq=False)
class Window(Op):
    """Its inputs are the source, then whatever its `Ref`s name. It checks nothing: its inputs have."""

    spec: Spec  # Of the result.
    axes: tuple[Axis, ...]
    hidden: tuple[Axis, ...] = ()  # Axes of size 1 that the result does not show: what an index leaves.
    fill: Ref | None = None  # With a table, that holds the fill value instead.
    table: Table | None = None
    names: tuple[str, ...] = ()  # The calls that it stands for.
    takes = "anything"

    def infer(self, *inputs: Node) -> Spec:
        return self.spec

    def lengths(self, node: Node) -> dict[int, Tensor]:
        sizes = enumerate(axis.size for axis in self.axes)
        return {at: Tensor(node.inputs[size.index]) for at, size in sizes if isinstance(size, Ref)}

    def describe(self, node: Node) -> str | None:
        if len(self.names) < 2 and self.table is None:
            return None
        how = "one copy" if self.table is None else "one copy through a lookup table"
        return f"{', '.join(self.names)}: {how}"

    def run(self, *columns: Column) -> Column:
        source = columns[0]
        if self.fill and source.items is not None:
            source, fill = share_items([source, columns[self.fill.index]])
            columns = (source, *(fill if at == self.fill.index else c for at, c in enumerate(columns) if at))
        if self.may_be_view and isinstance(source, DenseColumn):
            return DenseColumn(self._view(source.values), source.items)
        if self._only_relabels and isinstance(source, RaggedColumn):
            return RaggedColumn(source.values, self.shapes(columns), source.starts, source.items)
        out = self.allocate(columns, source.values.dtype)
        self.write(out.values, columns)
        return out

    def shapes(self, columns: Sequence[Any]) -> np.ndarray:
        """The shape of each row of the result. Of the source, it reads the shapes alone."""
        shapes = np.empty((columns[0].rows, len(self.axes)), np.int64)
        given = columns[0].shapes
        for at, axis in enumerate(self.axes):
            shapes[:, at] = given[:, axis.source] if axis.size is None else resolved(axis.size, columns)
        return shapes

    def allocate(self, columns: Sequence[Any], dtype: np.dtype) -> Column:
        """A column for the result, given the source's dtype. Its rows lie back to back."""
        rows, items = columns[0].rows, columns[0].items
        dtype = dtype if items is not None else self.spec.dtype
        if self._static_shape is not None:
            return DenseColumn(buffers.empty((rows, *self._static_shape), dtype), items)
        return allocated(self.shapes(columns), dtype, items)

    def write(self, out: np.ndarray, columns: Sequence[Column]) -> None:
        """Copy the rows into `out`, back to back."""
        source = columns[0]
        values, plan = source.values, self.plan(columns, out.itemsize)
        if isinstance(source, DenseColumn):
            places = (values.strides[0], 0, 0)
        else:
            places = (values.itemsize, *_operand(source.starts))
        job = (plan.address, 0, source.rows, values.ctypes.data, *places, out.ctypes.data)
        run_jobs(Phase(copy_rows, np.array([job]), plan))

    def plan(self, columns: Sequence[Column], width: int) -> Plan:
        """The plan for a result of `width` bytes a value. Of the source, it reads the layout alone."""
        sizes, strides = layout_of(columns[0], width if self.table is None else 1)
        numbers = [column.dense().values for column in columns[1:]]
        inputs, axes, code = [(0, 0), *map(_operand, numbers)], self._loop_axes, [0] * 7
        for axis, table_stride in axes:
            size, stride = (1, 0) if axis.source is None else (sizes[axis.source], strides[axis.source])
            code += (AXIS, *_operand(size), *_operand(stride), 0, table_stride)
            for step in axis.steps:
                code.append(step.kind)
                for number in (*step.numbers, 0, 0, 0)[:3]:
                    code += inputs[number.index] if isinstance(number, Ref) else (0, number)
        plan = np.empty(len(code) + (len(axes) * STATE_BYTES + SCRATCH_BYTES + 64) // 8, np.int64)
        address = plan.ctypes.data
        table = 0
        fill = inputs[self.fill.index] if self.fill else (_ZEROS.ctypes.data, 0)
        if self.table is not None:
            layout, byte = self._lookup
            numbers += layout, byte
            table, fill = layout.ctypes.data, (byte.ctypes.data if byte.size else 0, 0)
        code[:7] = len(code) // 7, len(axes), address + 8 * len(code), width, table, *fill
        plan[: len(code)] = code
        return Plan(address, (plan, sizes, strides, numbers))

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.table is not None
        return self.table.laid_out(), self.table.fill_byte()

    @cached_property
    def _loop_axes(self) -> list[tuple[Axis, int]]:
        """The axes as the kernel walks them, ending in lines, pixels and channels, with table strides."""
        table, unit = self.table, (Axis(None), 0)
        axes = [(axis, 0) for axis in self.axes]
        if table is not None and table.axis is not None:
            axes[table.axis] = self.axes[table.axis], self._lookup[0].strides[0]
        last = self.spec.outer[-1] if axes else None
        if not (isinstance(last, int) and last <= MAX_CHANNELS and not self.axes[-1].pads and len(axes) > 1):
            axes.append(unit)
        for place in (-2, -3):  # The table changes with channels or outer axes, never with lines or pixels.
            if len(axes) < -place or axes[place][1]:
                axes.insert(len(axes) + place + 1, unit)
        return [(axis, 0) for axis in self.hidden] + axes

    @cached_property
    def _static_shape(self) -> tuple[Any, ...] | None:
        return self.spec.outer if all(isinstance(size, int) for size in self.spec.outer) else None

    @cached_property
    def may_be_view(self) -> bool:
        """Whether strides alone can show it, and in an order in which later ops will read it quickly."""
        steps = [step for axis in self.hidden + self.axes for step in axis.steps]
        if any(step.pads or any(isinstance(number, Ref) for number in step.numbers) for step in steps):
            return False
        forwards = all(step.kind != FLIP and min(step.numbers[2:], default=0) >= 0 for step in steps)
        sources = [axis.source for axis in self.axes if axis.source is not None]
        return self.table is None and forwards and sources == sorted(sources)

    @cached_property
    def _only_relabels(self) -> bool:
        return self.may_be_view and not any(axis.steps for axis in self.hidden + self.axes)

    def _view(self, values: np.ndarray) -> np.ndarray:
        corner, shape, strides = [0] * values.ndim, [], []
        for axis in self.hidden + self.axes:
            at = 0 if axis.source is None else axis.source + 1
            size, first, pace = values.shape[at] if at else 1, 0, 1 if at else 0
            for step in axis.steps:
                if step.numbers:
                    first = first + step.numbers[0] * pace
                    size = step.numbers[1]
                    pace = pace * step.numbers[2]
                else:
                    first = 0
            corner[at] += first
            shape.append(size)
            strides.append(pace * values.strides[at] if size > 1 else 0)
        shown = slice(len(self.hidden), None)
        start = values[tuple(slice(first, None) for first in corner)]
        return np.lib.stride_tricks.as_strided(
            start, (len(values), *shape[shown]), (values.strides[0], *strides[shown])
        )


def layout_of(source: Column, width: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """Each axis's size and its stride in bytes: an int, or an array with a number for each row."""
    if isinstance(source, DenseColumn):
        return source.values.shape[1:], source.values.strides[1:]
    shapes = source.shapes
    sizes = list(shapes.T) if shapes.strides[0] else shapes[0].tolist()
    strides: list[Any] = [width]
    for size in sizes[:0:-1]:
        strides.insert(0, strides[0] * size)
    return sizes, strides


def _operand(number: Any) -> tuple[int, int]:
    return (0, number) if isinstance(number, int) else (number.ctypes.data, number.strides[0])


def resolved(number: Any, columns: Sequence[Column]) -> Any:
    return columns[number.index].dense().values if isinstance(number, Ref) else number
