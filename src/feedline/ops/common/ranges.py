"""What can be proved about traced integers, so that `x[start : start + 100]` can be known to hold 100."""

import operator
from typing import Any

import numpy as np

from feedline.core import dim
from feedline.core.dim import Dim, Size, Symbol
from feedline.graph.node import Node, Pick
from feedline.graph.sizes import SYMBOLIC, CheckSize
from feedline.graph.trace import as_tensor
from feedline.ops.common.checks import AtMost
from feedline.ops.numpy.ufuncs import IntegerCast, Ufunc
from feedline.ops.random.draws import Integers

_SUMS: dict[np.ufunc, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
}
_DEPTH = 12  # How far back a value is followed.


class Ranges:
    """Writes integers as expressions in sizes and in stand-ins, whose least and greatest values it keeps."""

    def __init__(self, *, may_wrap: bool = True) -> None:
        """Without `may_wrap`, it tells what an expression is meant to be, for a guard to check."""
        self._may_wrap = may_wrap
        self._values: dict[Node, Size] = {}
        self._limits: dict[Symbol, tuple[Size, Size]] = {}  # What to add to reach each. Oldest first.

    def value(self, number: Any) -> Size:
        if isinstance(number, int | Dim):
            return number.plain() if isinstance(number, Dim) else number
        return self._of(as_tensor(number).node, _DEPTH)

    def is_size(self, value: Size) -> bool:
        """Whether `value` is free of stand-ins, and so can be part of a spec."""
        return not any(symbol in self._limits for symbol in dim.symbols(value))

    def at_most(self, small: Size, large: Size) -> bool:
        """Whether `small <= large` for every element."""
        gap = large - small
        for symbol, (low, high) in reversed(self._limits.items()):
            if isinstance(gap, Dim) and symbol in dim.symbols(gap):
                if any(symbol in atoms and len(atoms) > 1 for atoms in gap.terms):
                    return False
                factor = gap.terms[(symbol,)]
                gap += factor * (low if factor > 0 else high)
        return dim.bounds(gap)[0] >= 0

    def _of(self, node: Node, depth: int) -> Size:
        if node not in self._values:
            self._values[node] = self._derived(node, depth)
        return self._values[node]

    def _derived(self, node: Node, depth: int) -> Size:
        op, dtype = node.op, node.spec.dtype
        if node.value is not None:
            return int(node.value)
        if node.size is not None and isinstance(op, CheckSize | AtMost | Pick):
            return node.size
        if node.lengths:
            return next(iter(node.lengths))
        least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        operands = node.inputs[1:3] if isinstance(op, Integers) else node.inputs
        if depth and operands and all(x.spec.dtype.kind in "iu" and not x.spec.rank for x in operands):
            values = [self._of(x, depth - 1) for x in operands]
            if isinstance(op, Integers):
                return self._between(values[0], values[1] - (not op.endpoint))
            if isinstance(op, Ufunc) and op.ufunc is np.remainder and self.at_most(1, values[1]):
                return self._between(0, values[1] - 1)
            if (
                not self._may_wrap
                and getattr(op, "ufunc", None) in SYMBOLIC
                and all(map(self.is_size, values))
            ):
                return SYMBOLIC[op.ufunc](*values)  # type: ignore[attr-defined]
            if isinstance(op, IntegerCast) or (isinstance(op, Ufunc) and op.ufunc in _SUMS):
                value = _SUMS[op.ufunc](*values) if isinstance(op, Ufunc) else values[0]
                # Narrow integers may wrap around. In int64, whatever is proved to lie in an axis has not.
                is_wide = dtype == np.int64 or not self._may_wrap
                if is_wide or (self.at_most(least, value) and self.at_most(value, most)):
                    return value
        return self._between(least, most)

    def _between(self, low: Size, high: Size) -> Size:
        stand_in = Dim()
        assert stand_in.symbol
        self._limits[stand_in.symbol] = low - stand_in, high - stand_in
        return stand_in
