"""RandAugment (Cubuk et al., 2020), with torchvision's fourteen transforms and their strengths."""

import math
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.graph.trace import traced
from feedline.ops import random
from feedline.ops.image import tone, warp
from feedline.ops.image.per_image import Amount, fill_amounts, per_image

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
    seed: int | None = None,
) -> Any:
    """Apply `num_ops` transforms to a uint8 image, each drawn from fourteen, in a random direction.

    Args:
        image: With 1 or 3 channels.
        num_ops: How many transforms follow one another.
        magnitude: Their strength, from 0 to 30. It may be traced.
        method: How a warp samples: `"nearest"` or `"bilinear"`.
        fill: What a warp leaves beyond the image's edges: a number, or one for each channel.
        seed: Makes the draws repeatable on real arrays.
    """
    smooth = Amount("method", warp.METHODS.index(arguments.choice("method", method, warp.METHODS)))
    amounts = [Amount("magnitude", magnitude, 0, MAX_MAGNITUDE), smooth, *fill_amounts(fill, image)]
    for _ in range(arguments.integer("num_ops", num_ops)):
        drawn = Amount("draw", random.integers(0, 2 * COUNT))
        image = per_image(
            "rand_augment", _transform, image, drawn, *amounts, dtypes=["uint8"], channels=[1, 3]
        )
    return image


@kernel
def _transform(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    """The amounts are the draw (a transform and a sign), the magnitude, the method and the fill."""
    given = np.empty((1, amounts.shape[1] + 3))
    for image, (at, to, height, width, channels) in enumerate(plan):
        drawn, level = np.int64(amounts[image, 0]), amounts[image, 1] / MAX_MAGNITUDE
        choice, signed = drawn // 2, -level if drawn % 2 else level
        args = source, target, plan[image : image + 1], given
        given[0, 0] = 1 + 0.9 * signed
        if choice <= ROTATE:
            for index, entry in enumerate(_matrix(choice, signed, height, width)):
                given[0, index] = entry
            for index in range(3, amounts.shape[1]):
                given[0, index + 3] = amounts[image, index]
            if amounts[image, 2]:
                warp.bilinear_images(*args)
            else:
                warp.nearest_images(*args)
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
