"""Scaling an image's values for a model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.image.geometry import as_image


@traced
def normalize(image: Any, mean: Any, std: Any) -> Any:
    """`(image - mean) / std` in float32. Each is a scalar, or has one value for each channel.

    They are in the image's own units: for uint8, from 0 to 255. Nothing is divided by 255 first.
    """
    image, mean, std = as_image("normalize", image), as_tensor(mean), as_tensor(std)
    for name, values in (("mean", mean), ("std", std)):
        if values.ndim > 1:
            raise ShapeError(f"normalize takes a scalar {name}, or one for each channel, not {values.spec}.")
        if values.spec.shape not in ((), (1,)):
            purpose = f"normalize got a {name} for {values.spec.shape[0]} channels"
            image = expect(image, [*[None] * (image.ndim - 1), values.shape[0]], purpose)
    if std.node.value is not None and not std.node.value.all():
        raise ArgumentError(f"normalize cannot divide by a std of zero: {std.node.value.tolist()}.")
    return (image.astype("float32") - mean.astype("float32")) / std.astype("float32")


@dataclass(frozen=True)
class Standardize(Op):
    def infer(self, image: Node) -> Spec:
        return Spec("float32", image.spec.shape)

    def compute(self, images: np.ndarray) -> np.ndarray:
        out = buffers.empty(images.shape, np.float32)
        if out.size:
            out[...] = images
            _standardize(out.reshape(-1, math.prod(images.shape[-3:])))
        return out


@traced
def standardize(image: Any) -> Any:
    """Each image scaled to a mean of 0 and a variance of 1, in float32.

    As in TensorFlow's `per_image_standardization`, the deviation is at least `1 / sqrt(size)`, so that a
    plain image gives zeros.
    """
    return apply(Standardize(), as_image("standardize", image))


_LANES = 32  # Sums are kept side by side, as a compiler may not reorder one sum of floats to vectorise it.


@kernel
def _standardize(images: np.ndarray) -> None:
    sums, squares = np.empty(_LANES), np.empty(_LANES)
    for image in images:
        size, first = len(image), np.float64(image[0])  # Measuring from a value keeps the variance exact.
        for lane in range(_LANES):
            sums[lane] = squares[lane] = 0
        for start in range(0, size, _LANES):
            part = image[start : start + _LANES]
            for lane in range(len(part)):
                value = part[lane] - first
                sums[lane] += value
                squares[lane] += value * value
        total = total_squares = 0.0
        for lane in range(_LANES):
            total, total_squares = total + sums[lane], total_squares + squares[lane]
        mean = np.float32(first + total / size)
        deviation = np.float32(math.sqrt(max(total_squares / size - (total / size) ** 2, 1 / size)))
        for index in range(size):
            image[index] = (image[index] - mean) / deviation
