"""Random erasing (Zhong et al., 2020), with torchvision's distribution of rectangles."""

import math
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.kernel import kernel
from feedline.core.keys import fold, unit
from feedline.core.memory import address_of, copy_bytes
from feedline.graph.trace import traced
from feedline.ops import random
from feedline.ops.image.per_image import Amount, fill_amounts, fill_pixel, per_image, repeat_pixel
from feedline.ops.image.scene import picture

_TRIES = 10
_KEYS = 2**53  # As many as a float64 amount can tell apart.


@traced
def random_erase(
    image: Any,
    p: Any = 0.5,
    *,
    scale: tuple[float, float] = (0.02, 0.33),
    ratio: tuple[float, float] = (0.3, 3.3),
    fill: Any = 0,
    seed: int | None = None,
) -> Any:
    """With probability `p`, paint over one rectangle of a uint8 or float32 image.

    Args:
        image: `[height, width, channels]`.
        p: The probability. It may be traced.
        scale: The range of the rectangle's share of the area.
        ratio: The range of its height over its width. If ten draws do not fit, nothing is erased.
        fill: The paint: a number, or one for each channel.
        seed: Makes the draws repeatable on real arrays.
    """
    amounts = [Amount("key", random.integers(0, _KEYS), 0, _KEYS), Amount("p", p, 0, 1)]
    amounts += [Amount("scale", end) for end in arguments.interval("scale", scale, 0, 1)]
    amounts += [Amount("ratio", end) for end in arguments.interval("ratio", ratio, 1e-6, 1e6)]
    return per_image(
        "random_erase", _erase, image, *amounts, *fill_amounts(fill, picture("random_erase", image))
    )


@kernel
def _erase(source: np.ndarray, target: np.ndarray, plan: np.ndarray, amounts: np.ndarray) -> None:
    for image, (at, to, height, width, channels) in enumerate(plan):
        copy_bytes(
            address_of(target[to:]), address_of(source[at:]), height * width * channels * source.itemsize
        )
        key = np.uint64(amounts[image, 0])
        p, least, most, widest, tallest = amounts[image, 1:6]
        for attempt in range(_TRIES if unit(fold(key, 0)) < p else 0):
            area = height * width * (least + (most - least) * unit(fold(key, 3 + 2 * attempt)))
            ratio = widest * (tallest / widest) ** unit(fold(key, 4 + 2 * attempt))
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < rows < height and 0 < columns < width:
                top = np.int64(unit(fold(key, 1)) * (height - rows + 1))
                left = np.int64(unit(fold(key, 2)) * (width - columns + 1))
                line = target[to + (top * width + left) * channels :][: columns * channels]
                fill_pixel(line[:channels], amounts[image, 6:])
                repeat_pixel(line, channels)
                for row in range(1, rows):
                    below = address_of(line) + row * width * channels * line.itemsize
                    copy_bytes(below, address_of(line), len(line) * line.itemsize)
                break
