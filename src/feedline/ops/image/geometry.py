"""Cropping, padding and flipping images: `[height, width, channels]`, after any batch or frame axes."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline.core import arguments, dim
from feedline.core.errors import ArgumentError
from feedline.graph.sizes import as_dim
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor, traced
from feedline.ops import random
from feedline.ops.common.checks import given_at_most, plain_size
from feedline.ops.image.following import followed
from feedline.ops.image.scene import picture
from feedline.ops.numpy.padding import as_fill
from feedline.ops.window.axes import whole
from feedline.ops.window.building import move

_SIDES = ("height", "width")

# Along one axis: the first position, how many, and whether they may reach beyond it. None for all of it.
Span: TypeAlias = tuple[Any, Any, bool] | None


@traced
def crop(image: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    """The `height` by `width` pixels whose first is at `top`, `left`. The box must lie inside the image."""
    sides, box = picture("crop", image).shape[-3:-1], []
    corners = ((top, "top", height), (left, "left", width))
    for side, length, (start, corner, size) in zip(_SIDES, sides, corners, strict=True):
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
    box = [(spare // 2, size) for spare, size in _margins("center_crop", image, height, width)]
    return _boxed("center_crop", image, box)


@traced
def random_crop(image: Any, height: Any, width: Any, *, seed: int | None = None) -> Any:
    """`height` by `width` pixels, equally likely from any place. Leading axes, such as frames, share it."""
    margins = _margins("random_crop", image, height, width)
    return _boxed(
        "random_crop", image, [(random.integers(spare, endpoint=True), size) for spare, size in margins]
    )


@traced
def crop_or_pad(image: Any, height: Any, width: Any, *, fill: Any = 0, mask_fill: Any = 0) -> Any:
    """The image, centred in `height` by `width`: each side is cropped, or padded with `fill`.

    It equals TensorFlow's `resize_with_crop_or_pad`. A scene's masks are padded with `mask_fill`.
    """
    spans = centred("crop_or_pad", image, height, width)
    return windowed("crop_or_pad", image, spans, fill, mask_fill=mask_fill, min_visible=0)


@traced
def flip(image: Any, *, vertical: bool = False, where: Any = True) -> Any:
    """The image mirrored left to right, or with `vertical`, top to bottom.

    Args:
        image: The image.
        vertical: Whether to turn it upside down instead.
        where: A boolean, which may be traced: flip only if it is true.
    """
    return _flipped("flip", image, vertical, where)


@traced
def random_flip(image: Any, *, vertical: bool = False, p: Any = 0.5, seed: int | None = None) -> Any:
    """The image, flipped with the probability `p`. Leading axes, such as frames, share the draw."""
    p = p if isinstance(p, Tensor) and not p.ndim else arguments.number("p", p, 0, 1)
    return _flipped("random_flip", image, vertical, random.bernoulli(p))


def _flipped(name: str, given: Any, vertical: bool, where: Any) -> Any:
    image, where = picture(name, given), as_tensor(where)
    if where.ndim or where.dtype != np.bool_:
        raise ArgumentError(f"where must be one boolean (rank 0), not {where.spec}.")
    at = -3 if arguments.flag("vertical", vertical) else -2

    def mirrored(x: Tensor, fill: Any = None) -> Tensor:
        axes = whole(x.ndim)
        axes[at] = axes[at].flip(where)
        return move(name, x, axes)

    sign, shift = np.where(where, -1, 1), np.where(where, image.shape[at], 0)
    matrix = (1, 0, 0, 0, sign, shift) if vertical else (sign, 0, shift, 0, 1, 0)
    return followed(name, given, mirrored(image), matrix, mirrored)


def centred(name: str, image: Any, height: Any, width: Any) -> list[Span]:
    """The window of that size whose centre is the image's."""
    spans: list[Span] = []
    for side, length, size in zip(_SIDES, picture(name, image).shape[-3:-1], (height, width), strict=True):
        spare = length - (size := as_dim(size, side))
        start = (spare + (spare < 0)) // 2  # Towards zero.
        spans.append((start, size, dim.bounds(plain_size(spare))[0] < 0) if plain_size(spare) != 0 else None)
    return spans


def _margins(name: str, image: Any, height: Any, width: Any) -> list[tuple[Any, Any]]:
    """For each side, how much a crop leaves over, and its size."""
    margins = []
    for side, length, size in zip(_SIDES, picture(name, image).shape[-3:-1], (height, width), strict=True):
        size = as_dim(size, side)
        problem = f"{name}: the crop's {side} is {{0}}, but the image's is only {{1}}."
        advice = "Enlarge the image first: fl.image.resize_shorter or fl.image.crop_or_pad."
        margins.append((given_at_most(length - size, (size, length), problem, advice), size))
    return margins


def _boxed(name: str, given: Any, box: list[tuple[Any, Any]]) -> Any:
    return windowed(name, given, [(start, size, False) for start, size in box], min_visible=0)


def windowed(name: str, given: Any, spans: Sequence[Span], fill: Any = 0, **options: Any) -> Any:
    """An image or a scene through a window. `options` are those of `followed`."""
    top, left = (span[0] if span else 0 for span in spans)
    image = window_on(name, picture(name, given), spans, fill)
    return followed(
        name,
        given,
        image,
        (1, 0, left, 0, 1, top),
        lambda x, fill: window_on(name, x, spans, fill),
        **options,
    )


def window_on(name: str, image: Tensor, spans: Iterable[Span], fill: Any) -> Tensor:
    axes = whole(image.ndim)
    for at, span in zip((-3, -2), spans, strict=True):
        axes[at] = axes[at].take(span[0], span[1], pads=span[2]) if span else axes[at]
    return move(name, image, axes, fill=as_fill(fill, image.spec))
