"""`random_resized_crop`, and its two halves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn
from feedline.core.kernel import brief_kernel, inline_kernel
from feedline.core.keys import fold, unit
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.trace import apply, next_draw, traced
from feedline.ops.image.decoding import INTEGER
from feedline.ops.image.layout import sides_of
from feedline.ops.image.resizing import resize_box
from feedline.ops.image.scene import picture

_TRIES = 10


@traced
def random_resized_crop(
    image: Any,
    height: Any,
    width: Any,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    method: str = "bilinear",
    antialias: bool = True,
    seed: int | None = None,
) -> Any:
    """Crop a random box and resize it to `height` by `width`, as torchvision's `RandomResizedCrop` does.

    It is `resized_crop` on the result of `random_crop_box`. Straight after `decode`, only the box is decoded.
    """
    box = random_crop_box(picture("random_resized_crop", image), scale=scale, ratio=ratio)
    return resize_box("random_resized_crop", image, box, height, width, method, antialias)


@traced
def random_crop_box(
    image: Any,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    seed: int | None = None,
) -> Any:
    """A random box in the image, with the distribution of torchvision's `RandomResizedCrop`.

    If ten draws in a row do not fit, it is the largest central box whose ratio is in range.

    Args:
        image: `[height, width, channels]`. Axes before those are frames, which share the box.
        scale: The range of the box's share of the area, which is drawn uniformly.
        ratio: The range of its width over its height, whose logarithm is drawn uniformly.
        seed: Fixes the draw on real arrays.

    Returns:
        The integers `top, left, height, width`.
    """
    key, draw = next_draw()
    scale, ratio = arguments.interval("scale", scale, 0, 1e6), arguments.interval("ratio", ratio, 1e-6, 1e6)
    return apply(RandomBox(scale, ratio, draw), *sides_of(picture("random_crop_box", image)), key)


@traced
def resized_crop(
    image: Any,
    top: Any,
    left: Any,
    crop_height: Any,
    crop_width: Any,
    height: Any,
    width: Any,
    *,
    method: str = "bilinear",
    antialias: bool = True,
) -> Any:
    """Crop a box, which must lie in the image, and `resize` it to `height` by `width`, in one pass."""
    corner = as_size(top, "top"), as_size(left, "left")
    box = (*corner, as_size(crop_height, "crop_height", 1), as_size(crop_width, "crop_width", 1))
    return resize_box("resized_crop", image, box, height, width, method, antialias)


@dataclass(frozen=True)
class RandomBox(Op):
    scale: tuple[float, float]
    ratio: tuple[float, float]
    draw: int

    def infer(self, height: Node, width: Node, key: Node) -> tuple[Spec, ...]:
        return (INTEGER,) * 4

    def run(self, height: Column, width: Column, keys: Column) -> tuple[Column, ...]:
        sides, boxes = (
            np.array([height.dense().values, width.dense().values]),
            np.empty((4, keys.rows), np.int64),
        )
        _draw_boxes(sides, keys.dense().values.copy(), self.draw, self.scale, self.ratio, boxes)
        return tuple(map(DenseColumn, boxes))


@brief_kernel
def _draw_boxes(
    sides: np.ndarray,
    keys: np.ndarray,
    draw: int,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    boxes: np.ndarray,
) -> None:
    for row in range(len(keys)):
        key, height, width = fold(keys[row], draw), sides[0, row], sides[1, row]
        for attempt in range(_TRIES):
            area = height * width * _between(scale[0], scale[1], key, 2 * attempt + 2)
            aspect = math.exp(_between(math.log(ratio[0]), math.log(ratio[1]), key, 2 * attempt + 3))
            tall, wide = int(math.sqrt(area / aspect) + 0.5), int(math.sqrt(area * aspect) + 0.5)
            if 0 < tall <= height and 0 < wide <= width:
                down, across = (
                    _between(0.0, height - tall + 1.0, key, 0),
                    _between(0.0, width - wide + 1.0, key, 1),
                )
                break
        else:
            tall = min(max(int(width / ratio[0] + 0.5), 1), height)
            wide = min(max(int(height * ratio[1] + 0.5), 1), width)
            down, across = (height - tall) / 2, (width - wide) / 2
        boxes[0, row], boxes[1, row], boxes[2, row], boxes[3, row] = int(down), int(across), tall, wide


@inline_kernel
def _between(low: float, high: float, key: np.uint64, index: int) -> float:
    return low + (high - low) * unit(fold(key, index))
