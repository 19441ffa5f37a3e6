"""`resize` and `resize_shorter`, and the op that resizes any box of an image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import GuardError, ShapeError
from feedline.core.jobs import run_jobs
from feedline.core.spec import Spec
from feedline.formats.images.files import whole_boxes
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, traced
from feedline.ops.common.allocation import allocated
from feedline.ops.image import resampling
from feedline.ops.image.decoding import INTEGER
from feedline.ops.image.following import followed
from feedline.ops.image.layout import sides_of
from feedline.ops.image.scene import picture

MAX_VALUES = 2**32  # In one element's result.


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
    return resize_box("resize", image, (), height, width, method, antialias)


@traced
def resize_shorter(image: Any, size: Any, *, method: str = "bilinear", antialias: bool = True) -> Any:
    """Resize an image so that its shorter side is `size`. The longer is rounded down, as in torchvision.

    The other arguments are those of `resize`.
    """
    sides = sides_of(picture("resize_shorter", image))
    height, width = apply(ScaledSides(), *sides, as_size(size, "size", 1))
    return resize_box("resize_shorter", image, (), height, width, method, antialias)


def resize_box(
    verb: str, given: Any, box: tuple[Tensor, ...], height: Any, width: Any, method: str, antialias: bool
) -> Any:
    """Resize the `box` (top, left, height, width) of an image or a scene, or all of it if `box` is empty."""
    image = picture(verb, given)
    op = Resize(
        arguments.choice("method", method, resampling.METHODS), arguments.flag("antialias", antialias)
    )
    numbers = as_size(height, "height", 1), as_size(width, "width", 1), *box
    resized = apply(op, image, *numbers)
    top, left, tall, wide = box or (as_size(0), as_size(0), *sides_of(image))
    return followed(
        verb,
        given,
        resized,
        (wide / numbers[1], 0, left, 0, tall / numbers[0], top),
        lambda mask, _: apply(replace(op, method="nearest"), mask, *numbers),
        min_visible=0 if box else None,
    )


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

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return {node.spec.rank - 3 + at: Tensor(size) for at, size in enumerate(node.inputs[1:3])}

    def run(self, image: Column, *numbers: Column) -> Column:
        dtype = image.values.dtype
        if self.method != "nearest" and dtype not in (np.uint8, np.float32):
            floats = self.run(replace(image, values=image.values.astype(np.float32)), *numbers)
            if dtype.kind != "f":
                floats.values = np.floor(floats.values + 0.5).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            return replace(floats, values=floats.values.astype(dtype))
        image = image.ragged()
        jobs = self.jobs_on(image, numbers)
        resized = allocate(jobs, resized_shapes(image.shapes, jobs), dtype)
        run_jobs(*resampling.phases(jobs))
        return resized

    def jobs(
        self, boxes: np.ndarray, channels: Any, floats: bool, height: Column, width: Column
    ) -> np.ndarray:
        """A job for each box, which lacks only its addresses and strides."""
        jobs = np.zeros((len(boxes), resampling.FIELDS), np.int64)
        jobs[:, resampling.HEIGHT : resampling.WIDTH + 1] = boxes[:, 2:]
        jobs[:, resampling.FRAMES], jobs[:, resampling.CHANNELS] = 1, channels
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
        resampling.restrict(jobs)
        return jobs

    def jobs_on(self, image: RaggedColumn, numbers: tuple[Column, ...]) -> np.ndarray:
        """Jobs that read from `image`, and lack only their targets."""
        item, shapes = image.values.itemsize, image.shapes
        floats = self.method != "nearest" and item == 4  # For "nearest", each byte of a value is a channel.
        boxes, pixel = boxes_in(shapes[:, -3:-1], numbers[2:]), shapes[:, -1] * item
        jobs = self.jobs(boxes, pixel // 4 if floats else pixel, floats, *numbers[:2])
        jobs[:, resampling.ROW_BYTES] = row_bytes = shapes[:, -2] * pixel
        jobs[:, resampling.FRAME_BYTES] = shapes[:, -3] * row_bytes
        jobs[:, resampling.FRAMES] = shapes[:, :-3].prod(axis=1)
        corners = image.starts * item + boxes[:, 0] * row_bytes + boxes[:, 1] * pixel
        jobs[:, resampling.SOURCE] = corners + image.values.ctypes.data
        return jobs


def boxes_in(sides: np.ndarray, box: tuple[Column, ...]) -> np.ndarray:
    """`int64[rows, 4]`: the boxes, or the whole images. The kernels rely on this check."""
    boxes = np.array([each.dense().values for each in box], np.int64).T.copy() if box else whole_boxes(sides)
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    wrong = (corners < 0) | (sizes < 1) | (sizes > sides - corners)
    if wrong.any():
        row = int(wrong.any(axis=1).argmax())
        (top, left, height, width), image = boxes[row].tolist(), "an image of {} by {}".format(*sides[row])
        if not height * width:
            raise GuardError(f"cannot resize an image of {height} by {width}, which has no pixels.", row=row)
        raise GuardError(
            f"a crop of {height} by {width} at ({top}, {left}) does not fit in {image}.", row=row
        )
    return boxes


def resized_shapes(shapes: np.ndarray, jobs: np.ndarray) -> np.ndarray:
    """What `jobs` make of images of these shapes."""
    shapes = shapes.copy()
    shapes[:, -3:-1] = jobs[:, resampling.NEW_HEIGHT : resampling.NEW_WIDTH + 1]
    counts = np.maximum(shapes, 1).prod(axis=1, dtype=float)  # Sizes read from a record could overflow.
    if counts.max() > MAX_VALUES:
        row = int((counts > MAX_VALUES).argmax())
        problem = f"cannot resize to the shape {shapes[row].tolist()}: the limit is {MAX_VALUES:,} values."
        raise GuardError(problem, row=row)
    return shapes


def allocate(jobs: np.ndarray, shapes: np.ndarray, dtype: Any) -> Column:
    """Room for the results, which becomes the target of the `jobs`."""
    resized = allocated(shapes, np.dtype(dtype))
    sizes = resized.sizes * resized.values.itemsize
    jobs[:, resampling.TARGET] = sizes.cumsum() - sizes + resized.values.ctypes.data
    return resized
