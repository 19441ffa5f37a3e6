"""Elementwise ops on bytes and constants are a lookup table, made by running them on every byte."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from feedline.core.dim import bounds
from feedline.core.errors import DataError
from feedline.graph.node import Node
from feedline.ops.numpy.ufuncs import Cast, Elementwise, Ufunc
from feedline.ops.window.axes import whole
from feedline.ops.window.lookup import FILL_ENTRY, Table
from feedline.ops.window.op import MAX_CHANNELS, Window

_FEWEST = 64  # In rows with fewer values, NumPy's one loop over all rows is quicker than a window for each.


def look_up(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """An op on constants and one array, which is bytes or itself comes from a table."""
    op, arrays = node.op, {each for each in node.inputs if each.value is None}
    if not isinstance(op, Elementwise) or len(arrays) != 1 or node.spec.is_bytes:
        return None
    (x,) = arrays
    if x.spec.shape != node.spec.shape or (start := _tabled(x, node, is_shared)) is None:
        return None
    window, table, inputs = start
    constants = {each: each.value for each in node.inputs if each.value is not None}
    varying = {
        x.spec.rank - c.ndim + at for c in constants.values() for at, n in enumerate(c.shape) if n != 1
    }
    axis, *others = varying | {table.axis} - {None} or [None]
    channels = 1 if axis is None else x.spec.shape[axis]
    if others or not isinstance(channels, int) or not 0 < channels <= MAX_CHANNELS:
        return None
    entries = np.broadcast_to(table.entries, (channels, FILL_ENTRY + 1)).copy()
    operands = [entries if each is x else constants[each].reshape(-1, 1) for each in node.inputs]
    try:
        entries = op.compute(*(each[None] for each in operands))[0]
    except DataError:  # Only an element that holds such a byte may fail.
        return None
    names = (*window.names, _name(op))
    fused = replace(window, spec=node.spec, fill=None, table=Table(entries, axis), names=names)
    return replace(node, op=fused, inputs=inputs)


def _tabled(
    x: Node, reader: Node, is_shared: Callable[[Node], bool]
) -> tuple[Window, Table, tuple[Node, ...]] | None:
    """`x` as a window, its table and its inputs, where that is possible and pays."""
    window = x.op if isinstance(x.op, Window) and not is_shared(x) else None
    if window and window.table:
        return window, window.table, x.inputs
    if x.spec.dtype != np.uint8 or bounds(math.prod(x.spec.shape))[1] < _FEWEST:
        return None
    entries = np.arange(FILL_ENTRY + 1).astype(np.uint8)[None]
    fill = x.inputs[window.fill.index].value if window and window.fill else 0
    if window and fill is not None:
        entries[0, FILL_ENTRY] = fill
        return window, Table(entries), x.inputs
    if reader.spec.dtype.itemsize == 1:  # From bytes to bytes, NumPy's vector loops are quicker.
        return None
    return Window(x.spec, tuple(whole(x.spec.rank))), Table(entries), (x,)


def _name(op: Elementwise) -> str:
    if isinstance(op, Ufunc):
        return op.ufunc.__name__
    return "astype" if isinstance(op, Cast) else type(op).__name__.lower()
