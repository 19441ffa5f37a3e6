"""RandAugment (Cubuk et al., 2020), with torchvision's fourteen transforms and their strengths."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn
from feedline.core.kernel import brief_kernel, inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, traced
from feedline.ops import random
from feedline.ops.image import sampling, tone, warp
from feedline.ops.image.layout import sides_of
from feedline.ops.image.per_image import Amount, fill_amounts, per_image
from feedline.ops.image.scene import picture

SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE, BRIGHTNESS, COLOR, CONTRAST, SHARPNESS = range(9)
POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, IDENTITY, COUNT = range(9, 15)
MAX_MAGNITUDE = 30


@traced
def rand_augment(
    image: Any,
    num_ops: int = 2,
    magnitude: Any = 9,
    *,
    method: str = "nearest",
    fill: Any = 0,
    mask_fill: Any = 0,
    seed: int | None = None,
) -> Any:
    """Apply `num_ops` transforms to a uint8 image, each drawn from fourteen, in a random direction.

    Args:
        image: With 1 or 3 channels, or a `Scene` of such an image.
        num_ops: How many transforms follow one another.
        magnitude: Their strength, from 0 to 30. It may be traced.
        method: How a warp samples: `"nearest"` or `"bilinear"`.
        fill: What a warp leaves beyond the image's edges: a number, or one for each channel.
        mask_fill: The same for a scene's masks.
        seed: Makes the draws repeatable on real arrays.
    """
    smooth = Amount("method", warp.METHODS.index(arguments.choice("method", method, warp.METHODS)))
    amounts = [Amount("magnitude", magnitude, 0, MAX_MAGNITUDE), smooth]
    amounts += fill_amounts(fill, picture("rand_augment", image))
    for _ in range(arguments.integer("num_ops", num_ops)):
        drawn = Amount("draw", random.integers(0, 2 * COUNT))
        before = picture("rand_augment", image)
        after = per_image(
            "rand_augment", _transform, before, drawn, *amounts, dtypes=["uint8"], channels=[1, 3]
        )
        matrix = apply(DrawnMatrix(), drawn.value, amounts[0].checked(), *sides_of(before))
        image = warp.follow_warp("rand_augment", image, after, matrix, mask_fill)
    return image


@dataclass(frozen=True)
class DrawnMatrix(Op):
    """How a step moves the picture, for masks and boxes to follow."""

    def infer(self, drawn: Node, magnitude: Node, height: Node, width: Node) -> tuple[Spec, ...]:
        return (Spec("float64", ()),) * 6

    def run(self, *columns: Column) -> tuple[Column, ...]:
        matrices = np.empty((6, columns[0].rows))
        _matrices(np.array([column.dense().values for column in columns], np.float64), matrices)
        return tuple(map(DenseColumn, matrices))


@brief_kernel
def _matrices(numbers: np.ndarray, matrices: np.ndarray) -> None:
    for row in range(numbers.shape[1]):
        drawn, level = np.int64(numbers[0, row]), numbers[1, row] / MAX_MAGNITUDE
        height, width = np.int64(numbers[2, row]), np.int64(numbers[3, row])
        for index, entry in enumerate(_matrix(drawn // 2, -level if drawn % 2 else level, height, width)):
            matrices[index, row] = entry


@kernel
def _transform(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """The amounts are the draw (a transform and a sign), the magnitude, the method and the fill."""
    given = np.empty((1, amounts.shape[1] - 3 + sampling.FILL))
    for image, (at, to, height, width, channels) in enumerate(plan):
        drawn, level = np.int64(amounts[image, 0]), amounts[image, 1] / MAX_MAGNITUDE
        choice, signed = drawn // 2, -level if drawn % 2 else level
        args = source, target, plan[image : image + 1], given
        given[0, 0] = 1 + 0.9 * signed
        if choice <= ROTATE:
            for index, entry in enumerate(_matrix(choice, signed, height, width)):
                given[0, index] = entry
            given[0, sampling.SIDES], given[0, sampling.SIDES + 1] = height, width
            for index in range(3, amounts.shape[1]):
                given[0, index - 3 + sampling.FILL] = amounts[image, index]
            if amounts[image, 2]:
                sampling.bilinear_images(*args)
            else:
                sampling.nearest_images(*args)
        elif choice == BRIGHTNESS:
            tone.brightness_images(*args)
        elif choice == COLOR:
            tone.color_images(*args)
        elif choice == CONTRAST:
            tone.contrast_images(*args)
        elif choice == SHARPNESS:
            tone.sharpness_images(*args)
        elif choice == POSTERIZE:
            given[0, 0] = 8 - np.rint(4 * level)
            tone.posterize_images(*args)
        elif choice == SOLARIZE:
            given[0, 0] = 255 * (1 - level)
            tone.solarize_images(*args)
        elif choice == AUTOCONTRAST:
            tone.autocontrast_images(*args)
        elif choice == EQUALIZE:
            tone.equalize_images(*args)
        else:
            copy_bytes(address_of(target) + to, address_of(source) + at, height * width * channels)


@inline_kernel
def _matrix(choice: int, strength: float, height: int, width: int) -> tuple[Any, ...]:
    if choice == ROTATE:
        angle = math.radians(30 * strength)
        return warp.rotation(math.cos(angle), math.sin(angle), height, width)
    slope, shift = 0.3 * strength, 150 / 331 * strength
    b, c = slope * (choice == SHEAR_X), np.trunc(shift * width) * (choice == TRANSLATE_X)
    d, f = slope * (choice == SHEAR_Y), np.trunc(shift * height) * (choice == TRANSLATE_Y)
    return 1.0, b, c, d, 1.0, f
