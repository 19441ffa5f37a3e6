"""Moving boxes by hand, where a `Scene` would do it.

Boxes are `[..., 4]`, as `ymin, xmin, ymax, xmax` in fractions of the image. So a resize leaves them alone.
"""

from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ShapeError
from feedline.graph.sizes import as_size, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, traced
from feedline.ops.image.following import SLIVER
from feedline.ops.image.layout import as_image, sides_of
from feedline.ops.image.per_image import Amount


@traced
def crop_boxes(
    boxes: Any, image: Any, top: Any, left: Any, height: Any, width: Any, *, min_visible: Any = 0.0
) -> tuple[Any, Any]:
    """The boxes as seen through a window on `image`, cut at its edges.

    Args:
        boxes: Floats, `[n, 4]`.
        image: The image before the crop. Only its size is used.
        top: The window's first row. The window may reach outside the image, which stands for padding.
        left: Its first column.
        height: Its height in pixels.
        width: Its width in pixels.
        min_visible: The share of a box's area that must remain for it to survive.

    Returns:
        All `n` boxes, and `bool[n]`: which survive. One with no area left never does.
    """
    boxes, image = _as_boxes("crop_boxes", boxes), as_image("crop_boxes", image)
    corner = _both_corners(Amount("top", top).checked(), Amount("left", left).checked())
    window = _both_corners(as_size(height, "height", 1), as_size(width, "width", 1))
    moved = boxes * _both_corners(*sides_of(image)) - corner
    cut = np.clip(moved, 0, window)
    sides, whole = cut[..., 2:] - cut[..., :2], moved[..., 2:] - moved[..., :2]
    needed = Amount("min_visible", min_visible, 0, 1).checked() * whole.prod(axis=-1)
    survived = (sides > SLIVER).all(axis=-1) & ((sides + SLIVER).prod(axis=-1) >= needed)
    return (cut / window).astype(boxes.dtype), survived


@traced
def flip_boxes(boxes: Any, *, vertical: bool = False, where: Any = True) -> Any:
    """The boxes of an image that `flip` has mirrored. Give both the same `where`."""
    boxes = _as_boxes("flip_boxes", boxes)
    ymin, xmin, ymax, xmax = (boxes[..., corner] for corner in range(4))
    vertical = arguments.flag("vertical", vertical)
    corners = [1 - ymax, xmin, 1 - ymin, xmax] if vertical else [ymin, 1 - xmax, ymax, 1 - xmin]
    if as_tensor(where).spec != "bool[]":
        raise ShapeError(f"where must be bool[], not {as_tensor(where).spec}.")
    return np.where(where, np.stack(corners, axis=-1), boxes)


def _as_boxes(verb: str, boxes: Any) -> Tensor:
    boxes = as_tensor(boxes)
    if boxes.dtype.kind != "f" or not boxes.ndim:
        advice = "Divide pixel coordinates by the image's height and width."
        raise ShapeError(f"{verb} takes [n, 4] fractions of the image, not {boxes.spec}.", advice)
    return expect(boxes, [None] * (boxes.ndim - 1) + [4], f"{verb} takes rows of ymin, xmin, ymax, xmax")


def _both_corners(y: Any, x: Any) -> Any:
    return np.stack([as_tensor(value) for value in (y, x, y, x)]).astype("float64")
