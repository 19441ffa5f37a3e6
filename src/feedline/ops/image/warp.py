"""Affine warps, as Pillow's `Image.transform` makes them. The result has the image's dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.kernel import inline_kernel
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops import random
from feedline.ops.image import sampling
from feedline.ops.image.following import followed
from feedline.ops.image.per_image import Amount, PerImage, fill_amounts, run_kernel
from feedline.ops.image.scene import picture

METHODS = ("nearest", "bilinear")
_LIMIT = 1e6  # With this, positions in fixed point cannot overflow.


@traced
def affine(image: Any, matrix: Any, *, method: str = "nearest", fill: Any = 0, mask_fill: Any = 0) -> Any:
    """Warp an image: the result at `(x, y)` is the image at `(a*x + b*y + c, d*x + e*y + f)`.

    Args:
        image: An image or a `Scene`.
        matrix: `(a, b, c, d, e, f)`, or the same as `[2, 3]`. The origin is the top left corner.
        method: `"nearest"`, for any dtype, or `"bilinear"`, for uint8 and float32.
        fill: The value beyond the image's edges: a number, or one for each channel.
        mask_fill: The same for a scene's masks, or a dict of that by name. Instances are filled with 0.
    """
    shape = as_tensor(matrix).spec.shape
    if shape not in ((6,), (2, 3)):
        raise ShapeError(f"matrix must have the shape [6] or [2, 3], not {list(shape)}.")
    entries = list(matrix) if len(shape) == 1 else [*matrix[0], *matrix[1]]
    return _warp("affine", image, entries, picture("affine", image).shape[-3:-1], method, fill, mask_fill)


@traced
def rotate(image: Any, degrees: Any, *, method: str = "nearest", fill: Any = 0, mask_fill: Any = 0) -> Any:
    """Rotate counter-clockwise about the centre. The other arguments are those of `affine`."""
    radians = np.float64(math.pi / 180) * Amount("degrees", degrees).checked()
    height, width = picture("rotate", image).shape[-3:-1]
    matrix = rotation.function(np.cos(radians), np.sin(radians), height, width)
    return affine(image, matrix, method=method, fill=fill, mask_fill=mask_fill)


@traced
def shear(
    image: Any, x: Any = 0, y: Any = 0, *, method: str = "nearest", fill: Any = 0, mask_fill: Any = 0
) -> Any:
    """Slide each row left by `x` times its distance from the top, and each column up by `y` likewise."""
    x, y = Amount("x", x).checked(), Amount("y", y).checked()
    return affine(image, (1, x, 0, y, 1, 0), method=method, fill=fill, mask_fill=mask_fill)


@traced
def translate(
    image: Any, x: Any = 0, y: Any = 0, *, method: str = "nearest", fill: Any = 0, mask_fill: Any = 0
) -> Any:
    """Move the picture `x` pixels to the right, and `y` down."""
    x, y = Amount("x", x).checked(), Amount("y", y).checked()
    return affine(image, (1, 0, 0.0 - x, 0, 1, 0.0 - y), method=method, fill=fill, mask_fill=mask_fill)


@traced
def random_affine(
    image: Any,
    height: Any = None,
    width: Any = None,
    *,
    degrees: Any = 0,
    scale: tuple[float, float] = (1, 1),
    shear: Any = 0,
    translate: Any = 0,
    method: str = "bilinear",
    fill: Any = 0,
    mask_fill: Any = 0,
    min_visible: Any = 0,
    seed: int | None = None,
) -> Any:
    """Scale, shear and rotate about the centre, and then shift, each by an amount that is drawn uniformly.

    Args:
        image: An image or a `Scene`.
        height: The result's, by default the image's. The two centres meet before the shift.
        width: The same. Given a `height` alone, the result is square.
        degrees: How far it may turn either way, or a range (low, high), counter-clockwise.
        scale: The range of the factor by which it grows.
        shear: As `degrees`, for the slant along each axis.
        translate: How far it may shift either way, as a fraction of the result's size, or a pair (x, y).
        method: As in `affine`.
        fill: As in `affine`.
        mask_fill: As in `affine`.
        min_visible: The share of a box's area that must remain for it to survive.
        seed: Makes the draws repeatable on real arrays.
    """
    old_height, old_width = picture("random_affine", image).shape[-3:-1]
    if width is None:
        width = old_width if height is None else height
    height, width = as_size(old_height if height is None else height, "height"), as_size(width, "width")
    if np.shape(translate) not in ((), (2,)):
        raise ArgumentError(f"translate must be a fraction, or a pair (x, y), not {translate!r}.")
    reach = [arguments.number("translate", each, 0, 1e3) for each in np.broadcast_to(translate, 2)]
    turns, slants = _radians("degrees", degrees, 1e6), _radians("shear", shear, 89)
    low, high = np.transpose(
        [turns, slants, slants, arguments.interval("scale", scale, 1e-3, 1e3), (-1, 1), (-1, 1)]
    )
    turn, slant_x, slant_y, size, shift_x, shift_y = random.uniform(low, high)
    # Backwards from the result: turn back, undo the slant along x and then that along y, and shrink.
    cos, sin, p, q = np.cos(turn) / size, np.sin(turn) / size, np.tan(slant_x), np.tan(slant_y)
    a, b = cos + p * sin, p * cos - sin
    d, e = sin + q * a, cos + q * b
    x, y = width * (0.5 + reach[0] * shift_x), height * (0.5 + reach[1] * shift_y)
    matrix = a, b, old_width / 2 - a * x - b * y, d, e, old_height / 2 - d * x - e * y
    needed = Amount("min_visible", min_visible, 0, 1).checked()
    return _warp("random_affine", image, matrix, (height, width), method, fill, mask_fill, needed)


def _radians(name: str, degrees: Any, most: float) -> np.ndarray:
    pair = degrees if np.ndim(degrees) else np.array([-1, 1]) * arguments.number(name, degrees, 0, most)
    return np.radians(arguments.interval(name, pair, -most, most))


def _warp(
    verb: str, given: Any, matrix: Sequence[Any], sides: Sequence[Any], method: str, fill: Any,
    mask_fill: Any, min_visible: Any = 0,
) -> Any:  # fmt: skip
    image = warped(
        verb, picture(verb, given), matrix, sides, arguments.choice("method", method, METHODS), fill
    )
    return follow_warp(verb, given, image, matrix, mask_fill, min_visible)


def follow_warp(
    verb: str, given: Any, image: Tensor, matrix: Sequence[Any], mask_fill: Any, min_visible: Any = 0
) -> Any:
    """`image`, which `matrix` made of `given`, with whatever else a scene holds."""

    def move_mask(mask: Tensor, fill: Any) -> Tensor:
        return warped(verb, mask, matrix, image.shape[-3:-1], "nearest", fill)

    return followed(verb, given, image, matrix, move_mask, min_visible=min_visible, mask_fill=mask_fill)


def warped(
    verb: str, image: Tensor, matrix: Sequence[Any], sides: Sequence[Any], method: str, fill: Any
) -> Tensor:
    amounts = [Amount("an entry of matrix", entry, -_LIMIT, _LIMIT) for entry in matrix]
    amounts += [*(Amount("a side", as_size(side)) for side in sides), *fill_amounts(fill, image)]
    limits = tuple(amount._replace(value=None) for amount in amounts)
    if method == "nearest":
        op = Warp(verb, sampling.nearest_images, limits, (image.dtype.name,), (), None)
    else:
        op = Warp(verb, sampling.bilinear_images, limits, ("uint8", "float32"), (), None)
    return apply(op, image, *(amount.checked() for amount in amounts))


@dataclass(frozen=True)
class Warp(PerImage):
    def infer(self, image: Node, *amounts: Node) -> Spec:
        *frames, _, _, channels = super().infer(image).shape
        height, width = amounts[sampling.SIDES : sampling.FILL]
        return Spec(image.spec.dtype, (*frames, height.size, width.size, channels))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        sides = node.inputs[1:][sampling.SIDES : sampling.FILL]
        return super().lengths(node) | dict(enumerate(map(Tensor, sides), node.spec.rank - 3))

    def run(self, image: Column, *columns: Column) -> Column:
        source = image.ragged()
        amounts, shapes, dtype = self.amounts(source, columns), source.shapes.copy(), source.values.dtype
        shapes[:, -3:-1] = amounts[:, sampling.SIDES : sampling.FILL]
        if dtype == np.uint8 or self.kernel is sampling.bilinear_images:
            return run_kernel(self.kernel, source, shapes, amounts)
        widen = [*[1] * (shapes.shape[1] - 1), dtype.itemsize]
        raw = RaggedColumn(
            source.values.view(np.uint8), source.shapes * widen, source.starts * dtype.itemsize
        )
        fill = amounts[:, sampling.FILL :].astype(dtype, order="C").view(np.uint8)
        moved = run_kernel(self.kernel, raw, shapes * widen, np.hstack([amounts[:, : sampling.FILL], fill]))
        values = moved.values.reshape(-1).view(dtype)
        is_dense = isinstance(moved, DenseColumn)
        return (
            DenseColumn(values.reshape(moved.rows, *shapes[0]))
            if is_dense
            else RaggedColumn.of(values, shapes)
        )


@inline_kernel
def rotation(cos: Any, sin: Any, height: Any, width: Any) -> tuple[Any, ...]:
    """The matrix that rotates about the centre."""
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
