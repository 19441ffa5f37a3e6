"""`resize` and `resize_shorter`, and the op that resizes any box of an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import GuardError, ShapeError
from feedline.core.jobs import run_jobs
from feedline.core.spec import Spec
from feedline.formats.images.files import whole_boxes
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.image import resampling
from feedline.ops.image.decoding import INTEGER, sides_of


@traced
def resize(image: Any, height: Any, width: Any, *, method: str = "bilinear", antialias: bool = True) -> Any:
    """Resize an image to `height` by `width`, keeping its dtype.

    Args:
        image: `[height, width, channels]`, with any axes before those.
        height: An int, or a traced integer.
        width: The same.
        method: "nearest", "bilinear", "bicubic" or "area". "nearest" takes any dtype, and suits masks.
            The others take floats and integers of up to 16 bits, and compute in float32.
        antialias: If true the result is within one level of Pillow's (whose name for "area" is `BOX`),
            and otherwise within one level of `tf.image.resize`'s.
    """
    return resize_box(as_image(image, "resize"), (), height, width, method, antialias)


@traced
def resize_shorter(image: Any, size: Any, *, method: str = "bilinear", antialias: bool = True) -> Any:
    """Resize an image so that its shorter side is `size`. The longer is rounded down, as in torchvision.

    The other arguments are those of `resize`.
    """
    image, size = as_image(image, "resize_shorter"), as_size(size, "size", 1)
    height, width = apply(ScaledSides(), *sides_of(image), size)
    return resize_box(image, (), height, width, method, antialias)


def as_image(image: Any, verb: str) -> Tensor:
    image = as_tensor(image)
    if image.spec.is_bytes:
        raise ShapeError(f"{verb} takes pixels, not {image.spec}.", "Decode it first: fl.image.decode(x)")
    if image.ndim < 3:
        advice = "Give it an axis of channels: image[..., None]" if image.ndim == 2 else ""
        raise ShapeError(f"{verb} takes an image [height, width, channels], not {image.spec}.", advice)
    return image


def resize_box(
    image: Tensor, box: tuple[Tensor, ...], height: Any, width: Any, method: str, antialias: bool
) -> Tensor:
    """Resize the `box` (top, left, height, width) of `image`, or all of it if `box` is empty."""
    op = Resize(
        arguments.choice("method", method, resampling.METHODS), arguments.flag("antialias", antialias)
    )
    return apply(op, image, as_size(height, "height", 1), as_size(width, "width", 1), *box)


@dataclass(frozen=True)
class ScaledSides(Op):
    def infer(self, height: Node, width: Node, size: Node) -> tuple[Spec, ...]:
        return INTEGER, INTEGER

    def run(self, height: Column, width: Column, size: Column) -> tuple[Column, ...]:
        old = np.maximum([height.dense().values, width.dense().values], 1)  # `Resize` refuses an empty image.
        return tuple(map(DenseColumn, old * size.dense().values // old.min(axis=0)))


@dataclass(frozen=True)
class Resize(Op):
    """Its inputs are the image, the new height and width, and perhaps the four numbers of a box."""

    method: str
    antialias: bool

    def infer(self, image: Node, height: Node, width: Node, *box: Node) -> Spec:
        dtype, (*outer, old_height, old_width, channels) = image.spec.dtype, image.spec.shape
        if self.method != "nearest" and dtype.kind != "f" and (dtype.kind not in "iu" or dtype.itemsize > 2):
            raise ShapeError(
                f"a {self.method} resize cannot blend the values of {image.spec}.",
                "For a mask, pass method='nearest'. For anything else, convert it: x.astype('float32')",
            )
        if 0 in (old_height, old_width):
            raise ShapeError(f"cannot resize {image.spec}, which has no pixels.")
        return Spec(dtype, (*outer, height.size, width.size, channels))

    def run(self, image: Column, *numbers: Column) -> Column:
        dtype = image.values.dtype
        if self.method == "nearest" or dtype in (np.uint8, np.float32):
            return self._resize(image.ragged(), numbers)
        image = image.packed()
        floats = self._resize(RaggedColumn.of(image.values.astype(np.float32), image.shapes), numbers)
        if dtype.kind != "f":
            floats.values = np.floor(floats.values + 0.5).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        floats.values = floats.values.astype(dtype)
        return floats

    def plan(
        self, boxes: np.ndarray, channels: Any, floats: bool, height: Column, width: Column
    ) -> np.ndarray:
        """A job for each box, which lacks only its addresses and strides."""
        jobs = np.zeros((len(boxes), resampling.FIELDS), np.int64)
        jobs[:, resampling.HEIGHT : resampling.WIDTH + 1] = boxes[:, 2:]
        jobs[:, resampling.CHANNELS] = channels
        jobs[:, resampling.NEW_HEIGHT] = height.dense().values
        jobs[:, resampling.NEW_WIDTH] = width.dense().values
        # A cubic overshoots at edges, and Pillow clips that between its passes, which can move many levels.
        clipped = self.method == "bicubic" and self.antialias
        kind = resampling.FLOATS if floats else resampling.INTEGERS if clipped else resampling.BYTES
        jobs[:, resampling.METHOD : resampling.WORK] = (
            resampling.METHODS.index(self.method),
            self.antialias,
            kind,
        )
        return jobs

    def _resize(self, image: RaggedColumn, numbers: tuple[Column, ...]) -> Column:
        item, shapes = image.values.itemsize, image.shapes
        floats = self.method != "nearest" and item == 4  # For "nearest", each byte of a value is a channel.
        boxes, pixel = boxes_in(shapes[:, -3:-1], numbers[2:]), shapes[:, -1] * item
        jobs = self.plan(boxes, pixel // 4 if floats else pixel, floats, *numbers[:2])
        jobs[:, resampling.ROW_BYTES] = row_bytes = shapes[:, -2] * pixel
        jobs[:, resampling.FRAME_BYTES] = shapes[:, -3] * row_bytes
        jobs[:, resampling.FRAMES] = shapes[:, :-3].prod(axis=1)
        corners = image.starts * item + boxes[:, 0] * row_bytes + boxes[:, 1] * pixel
        jobs[:, resampling.SOURCE] = corners + image.values.ctypes.data
        resized = allocate(jobs, shapes, image.values.dtype)
        stages, _work = resampling.stages(jobs)
        run_jobs(*stages)
        return resized.dense() if resized.is_uniform else resized


def boxes_in(sides: np.ndarray, box: tuple[Column, ...]) -> np.ndarray:
    """`int64[rows, 4]`: the boxes, or the whole images. The kernels rely on this check."""
    boxes = np.array([each.dense().values for each in box], np.int64).T.copy() if box else whole_boxes(sides)
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    wrong = (corners < 0) | (sizes < 1) | (sizes > sides - corners)
    if wrong.any():
        row = int(wrong.any(axis=1).argmax())
        (top, left, height, width), image = boxes[row].tolist(), "an image of {} by {}".format(*sides[row])
        if not sides[row].all():
            raise GuardError(f"cannot resize {image}, which has no pixels.", row=row)
        raise GuardError(
            f"a crop of {height} by {width} at ({top}, {left}) does not fit in {image}.", row=row
        )
    return boxes


def allocate(jobs: np.ndarray, shapes: np.ndarray, dtype: Any) -> RaggedColumn:
    """Room for the results of resizing images of `shapes`. It becomes the target of the `jobs`."""
    shapes = shapes.copy()
    shapes[:, -3:-1] = jobs[:, resampling.NEW_HEIGHT : resampling.NEW_WIDTH + 1]
    total = shapes.prod(axis=1, dtype=float).sum()  # In floats, as sizes from a record could overflow.
    resized = RaggedColumn.of(buffers.empty(int(total), dtype), shapes)
    jobs[:, resampling.TARGET] = resized.starts * resized.values.itemsize + resized.values.ctypes.data
    return resized
