"""The ops that reduce axes. Floats are added in NumPy's order, whatever the rows' layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import GuardError, ShapeError
from feedline.core.spec import Spec, kind_of
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.ops.common.along import AlongAxis, OnLastAxes, padded_vectors, plain_layout

_LONG_ROW = 8192  # From here on, a call for each row costs next to nothing.
_WIDE = 16
_SHORT = 8  # NumPy adds fewer values than this from left to right, and slowly.
_IF_EMPTY = "Give it a value for that case: x.max(initial=0). Or drop such elements with ds.filter."


@dataclass(frozen=True)
class Reduce(OnLastAxes):
    ufunc: np.ufunc
    axes: tuple[int, ...]  # In order, and counted from the end.
    keepdims: bool
    dtype: np.dtype
    initial: Any = None

    @property
    def core(self) -> int:
        return -self.axes[0]

    def infer(self, x: Node) -> Spec:
        if self._start is None and any(x.spec.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"{x.spec} is empty, and has no {self.ufunc.__name__}.", _IF_EMPTY)
        return Spec(self.dtype, _reduced(x.spec.shape, self.axes, self.keepdims))

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self._start is None and not all(x.shape[axis] for axis in self.axes):
            raise GuardError(f"an empty array has no {self.ufunc.__name__}.", _IF_EMPTY, row=0)
        options = {} if self.initial is None else {"initial": self.initial}
        with np.errstate(all="ignore"):
            if (
                self.axes == (-1,)
                and 1 < x.shape[-1] < _SHORT
                and self.dtype.char not in "eFD"
                and not options
            ):
                return self._by_channel(x)[..., None] if self.keepdims else self._by_channel(x)
            return self.ufunc.reduce(
                plain_layout(x), self.axes, self.dtype, keepdims=self.keepdims, **options
            )

    def run_ragged(self, x: Column) -> Column:
        """Reductions over the leading axes, when no others vary."""
        shapes, count = x.shapes, len(self.axes)
        trail, counts = shapes[0, count:], shapes[:, :count].prod(axis=1)
        leading = self.axes == tuple(range(-shapes.shape[1], count - shapes.shape[1]))
        if not leading or (shapes[:, count:] != trail).any() or not 0 < x.sizes.max() < _LONG_ROW * _WIDE:
            return Op.run(self, x)
        if (self._start is None and not counts.all()) or counts.max() > _LONG_ROW or self.dtype.kind == "c":
            return Op.run(self, x)
        flat, width = x.packed(), int(trail.prod())
        with np.errstate(all="ignore"):
            if width == 1 or (width < _WIDE and not self._rounds):
                out = self._by_segment(flat, counts, width)
            elif counts.max() <= x.rows:
                out = self._by_step(flat, counts, width)
            else:
                return Op.run(self, x)
        return DenseColumn(out.reshape(x.rows, *_reduced(shapes[0].tolist(), self.axes, self.keepdims)))

    @property
    def _start(self) -> Any:
        return self.ufunc.identity if self.initial is None else self.initial

    @property
    def _rounds(self) -> bool:
        """Whether the result depends on the order of the steps."""
        return kind_of(self.dtype) in "fc" and self.ufunc in (np.add, np.multiply)

    def _by_channel(self, x: np.ndarray) -> np.ndarray:
        out = self.ufunc(x[..., 0], x[..., 1], dtype=self.dtype, casting="unsafe")
        for channel in range(2, x.shape[-1]):
            self.ufunc(out, x[..., channel], out=out, dtype=self.dtype, casting="unsafe")
        return out

    def _by_segment(self, flat: RaggedColumn, counts: np.ndarray, width: int) -> np.ndarray:
        values, starts = flat.values.reshape(-1, width), counts.cumsum() - counts
        # Starting each row with this value serves empty rows, and gives floats the order that `reduce` has.
        if self.initial is not None or self._rounds or not counts.all():
            values = np.insert(values.astype(self.dtype, copy=False), starts, self._start, axis=0)
            starts = starts + np.arange(flat.rows)
        return self.ufunc.reduceat(values, starts, 0, self.dtype)

    def _by_step(self, flat: RaggedColumn, counts: np.ndarray, width: int) -> np.ndarray:
        """All rows' first entries, then their second ones, and so on: NumPy's order for an outer axis."""
        values, starts = flat.values.reshape(-1, width), counts.cumsum() - counts
        out = values[starts] if self._start is None else np.full((flat.rows, width), self._start, self.dtype)
        for step in range(counts.max()):
            rows = np.flatnonzero(counts > step)
            out[rows] = self.ufunc(out[rows], values[starts[rows] + step], dtype=self.dtype, casting="unsafe")
        return out


@dataclass(frozen=True)
class ArgExtreme(AlongAxis):
    function: Callable[..., np.ndarray]
    keepdims: bool

    def infer(self, x: Node) -> Spec:
        if x.spec.shape[self.axis] == 0:
            raise ShapeError(f"{x.spec} is empty, and has no {self.function.__name__}.")
        return Spec("int64", _reduced(x.spec.shape, (self.axis,), self.keepdims))

    def compute(self, x: np.ndarray) -> np.ndarray:
        if not x.shape[self.axis]:
            advice = "Drop such elements with ds.filter, or branch on x.shape with fl.cond."
            raise GuardError(f"an empty array has no {self.function.__name__}.", advice, row=0)
        return self.function(x, self.axis, keepdims=self.keepdims)

    def run_ragged(self, x: Column) -> Column:
        least = self.function is np.argmin
        if not x.sizes.all() or (found := padded_vectors(x, largest=least)) is None:
            return Op.run(self, x)
        values, valid = found
        if least and values.dtype.kind == "f":  # NaN sorts last, but `argmin` picks it first.
            values[~valid] = np.inf
        return DenseColumn(self.compute(values))


def _reduced(shape: Any, axes: tuple[int, ...], keepdims: bool) -> list[Any]:
    sizes = enumerate(shape, -len(shape))
    return [1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes]
