"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): each image of a batch with the one before it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.errors import GuardError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import read_only
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, current, traced
from feedline.ops import random
from feedline.ops.image.layout import one_array
from feedline.ops.image.per_image import put
from feedline.ops.image.scene import Scene


@traced
def mixup(images: Any, labels: Any, alpha: float = 0.2, *, seed: int | None = None) -> tuple[Any, Any]:
    """Blend each image and its label with the one before it in the batch. Use it in a `map` after `batch`.

    The copies that `pad_remainder` adds are passed over.

    Args:
        images: A uint8 or float32 batch, with its channels first or last.
        labels: `float32[batch, classes]`, as `fl.one_hot` gives.
        alpha: Each image keeps a share of itself that is drawn from Beta(alpha, alpha), once for the batch.
        seed: Makes the draw repeatable on real arrays.

    Returns:
        The images and the labels, with their shapes and dtypes.
    """
    images, labels, partners = _batches("mixup", images, labels)
    share = _share(alpha)
    return apply(Blend(), images, partners, share), apply(Blend(), labels, partners, share)


@traced
def cutmix(
    images: Any, labels: Any, alpha: float = 1.0, *, channels_first: bool = False, seed: int | None = None
) -> tuple[Any, Any]:
    """Paste into each image a rectangle of the one before it, and blend their labels by area.

    One rectangle serves the batch. Its centre is uniform, its share of the area is drawn from
    Beta(alpha, alpha), and it is then cut at the image's edges. The rest is as for `mixup`.
    """
    images, labels, partners = _batches("cutmix", images, labels)
    axis = images.ndim - (2 if arguments.flag("channels_first", channels_first) else 3)
    if images.ndim < 4:
        raise ShapeError(f"cutmix takes [batch, height, width, channels], not {images.spec}.")
    if images.spec.shape[axis] in (1, 3) and not channels_first and images.spec.shape[-1] not in (1, 3):
        raise ShapeError(f"the channels of {images.spec} seem to come first.", "Pass channels_first=True.")
    reach, pasted, edges = np.sqrt(_share(alpha)) / 2, 1.0, []
    for size in images.shape[axis : axis + 2]:
        centre, half = random.integers(0, size), (reach * size).astype("int64")
        edges += [np.maximum(centre - half, 0), np.minimum(centre + half, size)]
        pasted = pasted * (edges[-1] - edges[-2]) / size
    return apply(Paste(axis), images, partners, *edges), apply(Blend(), labels, partners, 1 - pasted)


@dataclass(frozen=True)
class Partners(Op):
    """For each label, the row that it is mixed with. A second input tells which rows are real."""

    def infer(self, labels: Node, *real: Node) -> Spec:
        return Spec("int64", labels.spec.shape[:1])

    def compute(self, labels: np.ndarray, *real: np.ndarray) -> np.ndarray:
        count = labels.shape[1]
        partners = np.tile(np.roll(np.arange(count), 1), (len(labels), 1))
        for row, is_real in enumerate(real[0] if real else ()):
            if count == len(is_real):
                partners[row] = np.arange(count)
                partners[row, is_real] = np.roll(np.flatnonzero(is_real), 1)
            elif count != is_real.sum() and not is_real.all():
                raise GuardError(
                    f"cannot tell the padding among {count} images, as the batch had {len(is_real)} rows.",
                    "Mix the images before their number changes, or batch without pad_remainder.",
                    row=row,
                )
        return partners


@dataclass(frozen=True)
class Blend(Op):
    """`share * x + (1 - share) * x[partners]`, in one pass."""

    def infer(self, x: Node, partners: Node, share: Node) -> Spec:
        return x.spec

    def compute(self, x: np.ndarray, partners: np.ndarray, share: np.ndarray) -> np.ndarray:
        out = buffers.empty(x.shape, x.dtype)
        flat = read_only(np.ascontiguousarray(x).reshape(*x.shape[:2], x[:1, :1].size))
        _blend(flat, out.reshape(flat.shape), partners.copy(), share.astype(np.float32))
        return out


@dataclass(frozen=True)
class Paste(Op):
    axis: int  # Of the height. The width follows it.
    sizes_from = 2

    def infer(self, x: Node, partners: Node, *edges: Node) -> Spec:
        return x.spec

    def compute(
        self, x: np.ndarray, partners: np.ndarray, top: int, bottom: int, left: int, right: int
    ) -> np.ndarray:
        out = buffers.empty(x.shape, x.dtype)
        out[...] = x
        box = (*[slice(None)] * (self.axis + 1), slice(top, bottom), slice(left, right))
        out[box] = x[box][np.arange(len(x))[:, None], partners]
        return out


def _batches(verb: str, images: Any, labels: Any) -> tuple[Tensor, Tensor, Tensor]:
    if isinstance(images, Scene):
        advice = "Pass scene.image and one-hot labels. To join scenes: fl.image.mosaic"
        raise ShapeError(f"{verb} cannot mix the marks of a Scene.", advice)
    images, labels = as_tensor(one_array(verb, images)), as_tensor(labels)
    if images.dtype.name not in ("uint8", "float32"):
        raise ShapeError(f"{verb} takes uint8 or float32 images, not {images.spec}.")
    if labels.dtype != np.float32 or labels.ndim < 2 or not images.ndim:
        raise ShapeError(
            f"{verb} takes images and float32[batch, classes], not {images.spec} and {labels.spec}.",
            "Call it in a map after batch, with fl.one_hot(label, classes) as the labels.",
        )
    labels, real = expect(labels, images.shape[:1], f"{verb} needs a label for each image"), current().real
    current().mixes = real is not None
    return images, labels, apply(Partners(), labels, *([] if real is None else [real]))


def _share(alpha: float) -> Any:
    alpha = arguments.number("alpha", alpha, 1e-6, 1e6)
    return random.beta(alpha, alpha)


@kernel
def _blend(x: np.ndarray, out: np.ndarray, partners: np.ndarray, shares: np.ndarray) -> None:
    for batch, share in enumerate(shares):
        for image in range(x.shape[1]):
            own, other, result = x[batch, image], x[batch, partners[batch, image]], out[batch, image]
            for index in range(len(own)):
                mixed = share * np.float32(own[index]) + (np.float32(1) - share) * np.float32(other[index])
                put(result, index, mixed)
