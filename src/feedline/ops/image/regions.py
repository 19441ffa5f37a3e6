"""The part of an image that a later op reads, so that the rest need not be made.

A region is `int64[rows, 2, 2]`: the first row and column, and then those after the last. It may be too large.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn
from feedline.core.spec import Spec
from feedline.graph.op import Op
from feedline.ops.window.axes import FLIP, SHARE, Axis, Ref
from feedline.ops.window.op import Window

REGION = Spec("int64", (2, 2))
_FAR = 2**40


def seen_through(window: Window, columns: Sequence[Column]) -> np.ndarray:
    """What a window shows of its source. It reads the shapes of that, and the values of its other inputs."""
    shapes = columns[0].shapes
    region = np.stack([np.zeros_like(shapes[:, -3:-1]), shapes[:, -3:-1]], axis=1)
    for side, source in enumerate(range(shapes.shape[1] - 3, shapes.shape[1] - 1)):
        axes = [axis for axis in window.hidden + window.axes if axis.source == source]
        if len(axes) == 1 and all(step.kind != SHARE for step in axes[0].steps):
            region[:, 0, side], region[:, 1, side] = _span(axes[0], shapes[:, source], columns)
    return region


def _span(axis: Axis, size: Any, columns: Sequence[Column]) -> tuple[Any, Any]:
    origin: Any = 0  # Where the first position lies in the source.
    pace: Any = 1
    for step in axis.steps:
        numbers = [columns[n.index].dense().values if isinstance(n, Ref) else n for n in step.numbers]
        if step.kind == FLIP:
            origin, pace = origin + numbers[0] * pace * (size - 1), np.where(numbers[0], -pace, pace)
        else:
            origin, size, pace = origin + numbers[0] * pace, numbers[1], pace * numbers[2]
    last = origin + pace * (size - 1)
    return np.minimum(origin, last), np.maximum(origin, last) + 1


@dataclass(frozen=True)
class WarpRegion(Op):
    """Its inputs are a warp's matrix, and the height and width of its result."""

    def compute(self, *numbers: np.ndarray) -> np.ndarray:
        a, b, c, d, e, f, height, width = np.array(numbers, np.float64)
        with np.errstate(all="ignore"):  # The warp refuses a matrix that is out of range.
            corners = [(d * x + e * y + f, a * x + b * y + c) for x in (0, width) for y in (0, height)]
            margin = 2 + (height + width) / 2**16  # For a neighbour, and for the drift of fixed point.
            region = np.array([np.min(corners, axis=0) - margin, np.max(corners, axis=0) + margin])
        return np.nan_to_num(region).clip(-_FAR, _FAR).astype(np.int64).transpose(2, 0, 1)


@dataclass(frozen=True)
class TileRegion(Op):
    """From a region of a mosaic, its point, and the height and width of the image at one corner."""

    ends_at_point: tuple[bool, bool]

    def run(self, region: Column, *columns: Column) -> Column:
        point, sides = np.split(np.column_stack([column.dense().values for column in columns]), 2, axis=1)
        return DenseColumn(region.dense().values + (sides * self.ends_at_point - point)[:, None])
