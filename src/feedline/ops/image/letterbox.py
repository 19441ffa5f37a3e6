"""Fitting an image in a frame, with its proportions."""

from typing import Any

import numpy as np

from feedline.graph.sizes import as_size
from feedline.graph.trace import traced
from feedline.ops.image.geometry import centred, windowed
from feedline.ops.image.layout import sides_of
from feedline.ops.image.resizing import resize_box
from feedline.ops.image.scene import picture, showing
from feedline.ops.image.warp import warped


@traced
def letterbox(
    image: Any,
    height: Any,
    width: Any = None,
    *,
    fill: Any = 0,
    mask_fill: Any = 0,
    method: str = "bilinear",
    antialias: bool = True,
) -> Any:
    """Resize an image or a `Scene` to fit in `height` by `width` with its proportions, and centre it there.

    Given a `height` alone, the result is square. The rest is as in `resize` and `affine`.
    """
    frame = as_size(height, "height", 1), as_size(height if width is None else width, "width", 1)
    sides = [np.maximum(side, 1) for side in sides_of(picture("letterbox", image))]
    scale = np.minimum(frame[0] / sides[0], frame[1] / sides[1])
    tall, wide = (np.maximum((side * scale + 0.5).astype("int64"), 1) for side in sides)
    fitted = resize_box("letterbox", image, (), tall, wide, method, antialias)
    spans = centred("letterbox", fitted, *frame)
    if not isinstance(fill, list | tuple) and not np.ndim(fill):
        return windowed("letterbox", fitted, spans, fill, mask_fill=mask_fill)
    top, left = (span[0] if span else 0 for span in spans)  # A window has one fill for all channels.
    coloured = warped(
        "letterbox", picture("letterbox", fitted), (1, 0, left, 0, 1, top), frame, "nearest", fill
    )
    return showing(windowed("letterbox", fitted, spans, mask_fill=mask_fill), coloured)
