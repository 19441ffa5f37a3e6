"""Which axes of an image, or of a mask, are its height and width."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import dim
from feedline.core.dim import Size
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor
from feedline.ops.numpy.arranging import dense_tensor


def as_image(name: str, image: Any) -> Tensor:
    """`image` as a traced tensor of numbers, whose last axes are height, width and channels."""
    image = dense_tensor(name, one_array(name, image))
    if image.spec.is_bytes:
        advice = "Decode it first: fl.image.decode(data), or fl.decode_raw(data, 'uint8').reshape(...)."
        raise ShapeError(f"{name} takes pixels, not {image.spec}.", advice)
    if image.ndim < 3:
        advice = "Give it its shape: x.reshape(h, w, c)"
        if image.ndim == 2:
            advice = (
                "Add a channel: image[..., None]\n"
                "For a mask, whose numbers must not blend: fl.image.Scene(image, masks=mask)"
            )
        raise ShapeError(f"{name} takes an image of [height, width, channels], not {image.spec}.", advice)
    first, middle, last = image.spec.shape[-3:]
    if first in (1, 3) and all(not isinstance(size, int) or size >= 16 for size in (middle, last)):
        advice = "Move the channels last: np.moveaxis(image, -3, -1). Put them first again at the end."
        raise ShapeError(
            f"{name} takes [height, width, channels], but {image.spec} has its channels first.", advice
        )
    return image


def one_array(name: str, value: Any) -> Any:
    """NumPy would stack a tuple, and an image's mask would then be treated as a second picture."""
    if isinstance(value, tuple | dict):
        raise ShapeError(
            f"{name} takes one array, not a {'dict' if isinstance(value, dict) else type(value).__name__}.",
            "To move an image with its masks or boxes: fl.image.Scene(image, masks=..., boxes=...)\n"
            "For the frames of a clip:                 np.stack(frames)",
        )
    return value


def sides_of(image: Tensor) -> list[Tensor]:
    """The height and width, as int64 scalars."""
    return [as_tensor(np.int64(side) if isinstance(side, int) else side) for side in image.shape[-3:-1]]


def has_channels(mask: Spec, sides: Sequence[Size], boxes: Size | None) -> bool:
    """Whether a mask ends in `height, width, channels` rather than `height, width`.

    `sides` are the image's, and `boxes` is how many boxes it has.
    """
    if mask.rank < 3:
        return False
    first, middle, last = mask.shape[-3:]
    with_channels, without = (_fit(pair, sides) for pair in ((first, middle), (middle, last)))
    if with_channels != without:
        return with_channels > without
    if last == 1 or first == boxes:
        return last == 1
    if with_channels == 2:
        advice = "Give instance masks as [n, height, width, 1], and several layers as a tuple of masks."
        raise ShapeError(f"cannot tell which axes of the masks {mask} are the height and width.", advice)
    if isinstance(first, int) and isinstance(middle, int) and isinstance(last, int):
        return last < min(first, middle)
    return isinstance(last, int) and not isinstance(middle, int)


def _fit(sizes: Sequence[Size], sides: Sequence[Size]) -> int:
    """2 if they are surely equal, 1 if they may be, and 0 if not."""
    verdicts = set(map(dim.equal, sizes, sides))
    return 0 if False in verdicts else 1 if None in verdicts else 2
