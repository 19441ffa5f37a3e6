"""Scaling an image's values for a model."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.kernel import Kernel, kernel
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.image.scene import picture, showing


@traced
def normalize(image: Any, mean: Any, std: Any) -> Any:
    """`(image - mean) / std` in float32. Each is a scalar, or has one value for each channel.

    They are in the image's own units: for uint8, from 0 to 255. Nothing is divided by 255 first.
    """
    given, image, mean, std = image, picture("normalize", image), as_tensor(mean), as_tensor(std)
    for name, values in (("mean", mean), ("std", std)):
        if values.ndim > 1:
            raise ShapeError(f"normalize takes a scalar {name}, or one for each channel, not {values.spec}.")
        if values.spec.shape not in ((), (1,)):
            purpose = f"normalize got a {name} for {values.spec.shape[0]} channels"
            image = expect(image, [*[None] * (image.ndim - 1), values.shape[0]], purpose)
    if std.node.value is not None and not std.node.value.all():
        raise ArgumentError(f"normalize cannot divide by a std of zero: {std.node.value.tolist()}.")
    return showing(given, (image.astype("float32") - mean.astype("float32")) / std.astype("float32"))


@dataclass(frozen=True)
class Standardize(Op):
    def infer(self, image: Node) -> Spec:
        return Spec("float32", image.spec.shape)

    def compute(self, images: np.ndarray) -> np.ndarray:
        out = buffers.empty(images.shape, np.float32)
        if out.size:
            dtype = np.uint8 if images.dtype == np.uint8 else np.float32
            rows = np.require(images, dtype, ["C", "W"]).reshape(-1, math.prod(images.shape[-3:]))
            _standardize(rows, out.reshape(rows.shape))
        return out


@traced
def standardize(image: Any) -> Any:
    """Each image scaled to a mean of 0 and a variance of 1, in float32.

    As in TensorFlow's `per_image_standardization`, the deviation is at least `1 / sqrt(size)`, so that a
    plain image gives zeros.
    """
    return showing(image, apply(Standardize(), picture("standardize", image)))


@kernel
def _standardize(images: np.ndarray, out: np.ndarray) -> None:
    size = images.shape[1]
    for row in range(len(images)):
        image, result, first = images[row], out[row], np.float64(images[row, 0])
        offset, square = _moments(image, first)
        mean, deviation = np.float32(first + offset), np.float32(math.sqrt(max(square - offset**2, 1 / size)))
        for index in range(size):
            result[index] = (np.float32(image[index]) - mean) / deviation


@functools.partial(Kernel, fastmath={"reassoc"})  # A sum is vectorised only if it may be reordered.
def _moments(values: np.ndarray, origin: float) -> tuple[float, float]:
    """The mean distance from `origin`, and its mean square. Near the values, these lose no precision."""
    total = squares = 0.0
    for index in range(len(values)):
        distance = values[index] - origin
        total += distance
        squares += distance * distance
    return total / len(values), squares / len(values)
