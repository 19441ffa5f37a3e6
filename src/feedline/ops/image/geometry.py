"""Cropping, padding and flipping images: `[height, width, channels]`, after any batch or frame axes."""

from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.errors import ArgumentError, ShapeError
from feedline.graph.sizes import as_dim
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, traced
from feedline.ops import random
from feedline.ops.common.checks import given_at_most, plain_size
from feedline.ops.numpy.arranging import dense_tensor
from feedline.ops.numpy.padding import as_fill
from feedline.ops.window.axes import Axis, whole
from feedline.ops.window.building import move

_SIDES = ("height", "width")


def as_image(name: str, image: Any) -> Tensor:
    """`image` as a traced tensor of numbers, whose last axes are height, width and channels."""
    image = dense_tensor(name, image)
    if image.spec.is_bytes:
        advice = "Decode it first: fl.image.decode(data), or fl.decode_raw(data, 'uint8').reshape(...)."
        raise ShapeError(f"{name} takes pixels, not {image.spec}.", advice)
    if image.ndim < 3:
        advice = (
            "Add a channel: image[..., None]" if image.ndim == 2 else "Give it its shape: x.reshape(h, w, c)"
        )
        raise ShapeError(f"{name} takes an image of [height, width, channels], not {image.spec}.", advice)
    first, middle, last = image.spec.shape[-3:]
    if first in (1, 3) and all(not isinstance(size, int) or size >= 16 for size in (middle, last)):
        advice = "Move the channels last: np.moveaxis(image, -3, -1). Put them first again at the end."
        raise ShapeError(
            f"{name} takes [height, width, channels], but {image.spec} has its channels first.", advice
        )
    return image


@traced
def crop(image: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    """The `height` by `width` pixels whose first is at `top`, `left`. The box must lie inside the image."""
    image, box = as_image("crop", image), []
    corners = ((top, "top", height), (left, "left", width))
    for side, length, (start, corner, size) in zip(_SIDES, image.shape[-3:-1], corners, strict=True):
        start, size = as_dim(start, corner), as_dim(size, side)
        problem = (
            f"crop: the box leaves the image, whose {side} is {{3}}: {corner} is {{0}} and {side} is {{2}}."
        )
        advice = "Make the box smaller, or pad the image first: np.pad or fl.image.crop_or_pad."
        box.append((given_at_most(start, (start, length - size, size, length), problem, advice), size))
    return _boxed("crop", image, box)


@traced
def center_crop(image: Any, height: Any, width: Any) -> Any:
    """The middle `height` by `width` pixels. Where a margin is odd, the top or left gets less of it."""
    image = as_image("center_crop", image)
    box = [(spare // 2, size) for spare, size in _margins("center_crop", image, height, width)]
    return _boxed("center_crop", image, box)


@traced
def random_crop(image: Any, height: Any, width: Any, *, seed: int | None = None) -> Any:
    """`height` by `width` pixels, equally likely from any place. Leading axes, such as frames, share it."""
    image = as_image("random_crop", image)
    margins = _margins("random_crop", image, height, width)
    return _boxed(
        "random_crop", image, [(random.integers(spare, endpoint=True), size) for spare, size in margins]
    )


@traced
def crop_or_pad(image: Any, height: Any, width: Any, *, fill: Any = 0) -> Any:
    """The image, centred in `height` by `width`: each side is cropped, or padded with `fill`.

    It equals TensorFlow's `resize_with_crop_or_pad`.
    """
    image = as_image("crop_or_pad", image)
    axes = whole(image.ndim)
    for at, side, length, size in zip((-3, -2), _SIDES, image.shape[-3:-1], (height, width), strict=True):
        size = as_dim(size, side)
        if plain_size(spare := length - size) != 0:
            start = (spare + (spare < 0)) // 2  # Towards zero.
            axes[at] = axes[at].take(start, size, pads=dim.bounds(plain_size(spare))[0] < 0)
    return move("crop_or_pad", image, axes, fill=as_fill(fill, image.spec))


@traced
def flip(image: Any, *, vertical: bool = False, where: Any = True) -> Any:
    """The image mirrored left to right, or with `vertical`, top to bottom.

    Args:
        image: The image.
        vertical: Whether to turn it upside down instead.
        where: A boolean, which may be traced: flip only if it is true. Boxes can then follow the same draw.
    """
    return _flipped("flip", image, vertical, where)


@traced
def random_flip(image: Any, *, vertical: bool = False, p: Any = 0.5, seed: int | None = None) -> Any:
    """The image, flipped with the probability `p`. Leading axes, such as frames, share the draw."""
    p = p if isinstance(p, Tensor) and not p.ndim else arguments.number("p", p, 0, 1)
    return _flipped("random_flip", image, vertical, random.bernoulli(p))


def _flipped(name: str, image: Any, vertical: bool, where: Any) -> Tensor:
    image, where = as_image(name, image), as_tensor(where)
    if where.ndim or where.dtype != np.bool_:
        raise ArgumentError(f"where must be one boolean (rank 0), not {where.spec}.")
    axes, at = whole(image.ndim), -3 if arguments.flag("vertical", vertical) else -2
    axes[at] = axes[at].flip(where)
    return move(name, image, axes)


def _margins(name: str, image: Tensor, height: Any, width: Any) -> list[tuple[Any, Any]]:
    """For each side, how much a crop leaves over, and its size."""
    margins = []
    for side, length, size in zip(_SIDES, image.shape[-3:-1], (height, width), strict=True):
        size = as_dim(size, side)
        problem = f"{name}: the crop's {side} is {{0}}, but the image's is only {{1}}."
        advice = "Enlarge the image first: fl.image.resize_shorter or fl.image.crop_or_pad."
        margins.append((given_at_most(length - size, (size, length), problem, advice), size))
    return margins


def _boxed(name: str, image: Tensor, box: list[tuple[Any, Any]]) -> Tensor:
    rows, columns = (Axis(image.ndim + at).take(*side) for at, side in zip((-3, -2), box, strict=True))
    return move(name, image, [*whole(image.ndim - 3), rows, columns, Axis(image.ndim - 1)])
