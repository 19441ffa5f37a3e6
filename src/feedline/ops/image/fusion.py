"""Rewrites that take each image through decode, crop, resize and a window before starting on the next.

Only the crop is decoded, one image's pixels exist at a time, and each step finds them in the CPU's cache.
The window stands for whatever follows the resize: flips, crops, normalising and transposes.
What it does not show is not resized.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, RaggedColumn, entries
from feedline.core.jobs import Phase, run_jobs
from feedline.formats.images.files import ImageFiles
from feedline.formats.images.jpeg import decoder
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import constant
from feedline.ops.image import regions, resampling, sampling
from feedline.ops.image.decoding import Decode
from feedline.ops.image.mosaic import CORNERS, Mosaic
from feedline.ops.image.resizing import Resize, allocate, boxes_in, resized_shapes
from feedline.ops.image.warp import Warp
from feedline.ops.numpy.reshaping import Reshape
from feedline.ops.raw import DecodeRaw
from feedline.ops.video import decoding as video
from feedline.ops.window import copying
from feedline.ops.window.axes import TAKE, Axis, Ref, whole
from feedline.ops.window.op import Window


def resize_a_crop_in_place(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A crop before a resize becomes the box that it reads."""
    if not isinstance(node.op, Resize) or len(node.inputs) > 3 or is_shared(crop := node.inputs[0]):
        return None
    if not (box := _box_of(crop)) or _lies_as_bytes(crop.inputs[0]):
        return None
    return replace(node, inputs=(crop.inputs[0], *node.inputs[1:], *box))


def crop_frames_as_they_come(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A crop of a video's frames becomes the box that is kept of each."""
    if (
        not (box := _box_of(node))
        or is_shared(frames := node.inputs[0])
        or not isinstance(frames.op, video.Decode)
    ):
        return None
    if any(corner.value != 0 for corner in frames.inputs[-4:-2]):
        return None
    return replace(frames, spec=node.spec, inputs=(*frames.inputs[:-4], *box))


def decode_only_the_box(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    if not isinstance(node.op, Resize) or is_shared(image := node.inputs[0]):
        return None
    if (
        not isinstance(image.op, Decode)
        or image.spec.rank != 3
        or image.spec.dtype != np.uint8
        or image.op.orient
    ):
        return None
    return replace(
        node, op=OnePass(node.op, len(node.inputs), image.op), inputs=(*image.inputs, *node.inputs[1:])
    )


def resize_into_the_window(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    if not isinstance(node.op, Window) or is_shared(image := node.inputs[0]):
        return None
    if (before := _as_one_pass(image)) is None:
        return None
    return replace(node, op=replace(before, window=node.op), inputs=(*image.inputs, *node.inputs[1:]))


def make_only_what_is_warped(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A warp often sees under half of the mosaic, or of the resized image, that it is given."""

    def restricted(image: Node, op: Op, *inputs: Node) -> Node:
        """`image`, made only in the region that `op` gives."""
        region, before = Node(op, inputs, regions.REGION, image.origin), _as_one_pass(image)
        if is_shared(image):
            return image
        if before:
            return replace(image, op=before, inputs=(*image.inputs, region))
        if not isinstance(image.op, Mosaic) or len(image.inputs) > Mosaic.INPUTS:
            return image
        point = image.inputs[-2:]
        tiles = [
            restricted(tile, regions.TileRegion(corner), region, *point, *tile.inputs[1:3])
            if _as_one_pass(tile)
            else tile
            for tile, corner in zip(image.inputs, CORNERS, strict=False)
        ]
        return replace(image, inputs=(*tiles, *image.inputs[4:], region))

    if not isinstance(node.op, Warp):
        return None
    image = restricted(node.inputs[0], regions.WarpRegion(), *node.inputs[1:][: sampling.FILL])
    return None if image is node.inputs[0] else replace(node, inputs=(image, *node.inputs[1:]))


def _as_one_pass(image: Node) -> "OnePass | None":
    """The op of a resize that nothing after it has joined yet."""
    op = image.op
    if isinstance(op, Resize) and (op.method == "nearest" or image.spec.dtype in (np.uint8, np.float32)):
        return OnePass(op, len(image.inputs))
    return op if isinstance(op, OnePass) and not op.window and len(image.inputs) == op.resize_inputs else None


@dataclass(frozen=True, eq=False)
class OnePass(Op):
    """Its inputs are the file or the image, the rest of those of `resize`, and the rest of the window's.

    Without a window, a last input is the region of the result that is needed.
    """

    resize: Resize
    resize_inputs: int
    decode: Decode | None = None
    window: Window | None = None

    def describe(self, node: Node) -> str:
        names = ["decode"] * bool(self.decode) + ["crop"] * (self.resize_inputs > 3) + ["resize"]
        return (
            f"{', '.join(names + list(self.window.names if self.window else ()))}: one pass over each image"
        )

    def run(self, source: Column, *others: Column) -> Column:
        numbers, later = others[: self.resize_inputs - 1], others[self.resize_inputs - 1 :]
        if self.decode is None:
            source = source.ragged()
            jobs = self.resize.jobs_on(source, numbers)
            out, after = self._allocate(jobs, source.shapes, source.values.dtype, later)
            run_jobs(*resampling.phases(jobs), *after)
            return out
        files, channels = ImageFiles(entries(source), self.decode.max_pixels), self.decode.channels
        boxes = boxes_in(files.sizes, numbers[2:])
        jobs = self.resize.jobs(boxes, channels, False, *numbers[:2])
        out, after = self._allocate(jobs, np.full((source.rows, 3), channels), np.dtype(np.uint8), later)
        first, stop = np.split(jobs[:, resampling.OLD_TOP :], 2, axis=1)
        boxes, pixels = np.hstack([boxes[:, :2] + first, stop - first]), resampling.share_source(jobs)
        phases = [*resampling.phases(jobs), *after]
        for row in run_jobs(decoder.phase(files.headers, boxes, channels, pixels.ctypes.data), *phases):
            top, left, height, width = boxes[row].tolist()
            image = files.decode_by_library(row, channels, np.uint8, self.decode.spare_masks)
            crop = image[top : top + height, left : left + width]
            pixels[: crop.size].reshape(crop.shape)[...] = crop
            run_jobs(*(phase._replace(jobs=phase.jobs[row : row + 1]) for phase in phases))
        return out

    def _allocate(
        self, jobs: np.ndarray, shapes: np.ndarray, dtype: np.dtype, inputs: tuple[Column, ...]
    ) -> tuple[Column, list[Phase]]:
        """Room for the result, and any phase that follows the resize. The `jobs` get targets and regions."""
        shapes = resized_shapes(shapes, jobs)
        if self.window is None:
            if inputs:
                resampling.restrict(jobs, inputs[0].dense().values)
            return allocate(jobs, shapes, dtype), []
        resized = buffers.empty(int(shapes.prod(axis=1).max()), dtype)
        jobs[:, resampling.TARGET] = resized.ctypes.data
        columns = (RaggedColumn(resized, shapes, np.zeros(len(jobs), np.int64)), *inputs)
        resampling.restrict(jobs, regions.seen_through(self.window, columns))
        out = self.window.allocate(columns, dtype)
        plan = self.window.plan(columns, out.values.itemsize)
        copies, sizes = np.zeros((len(jobs), copying.TARGET + 1), np.int64), out.sizes * out.values.itemsize
        copies[:, copying.PLAN : copying.UNIT] = plan.address, 0, 1, resized.ctypes.data
        copies[:, copying.FIRST_ROW] = np.arange(len(jobs))
        copies[:, copying.TARGET] = sizes.cumsum() - sizes + out.values.ctypes.data
        return out, [Phase(copying.copy_rows, copies, (plan, resized))]


def _box_of(crop: Node) -> list[Node] | None:
    """The top, left, height and width, if the node does nothing but crop an image."""
    window = crop.op
    if not isinstance(window, Window) or window.hidden or window.table or len(window.axes) < 3:
        return None
    uncropped = [*window.axes[:-3], *(Axis(axis.source) for axis in window.axes[-3:-1]), window.axes[-1]]
    if uncropped != whole(crop.inputs[0].spec.rank) or not all(map(_is_crop, window.axes[-3:-1])):
        return None
    (top, height, _), (left, width, _) = (axis.steps[0].numbers for axis in window.axes[-3:-1])
    return [
        crop.inputs[n.index] if isinstance(n, Ref) else constant(np.int64(n))
        for n in (top, left, height, width)
    ]


def _lies_as_bytes(node: Node) -> bool:
    """Whether `read_in_place` has left wide values as bytes, which only a window can read."""
    while isinstance(node.op, Reshape):
        node = node.inputs[0]
    return isinstance(node.op, DecodeRaw) and node.op.in_place


def _is_crop(axis: Axis) -> bool:
    return [(step.kind, step.numbers[2:], step.pads) for step in axis.steps] == [(TAKE, (1,), False)]
