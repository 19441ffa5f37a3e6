"""Having a scene's masks, boxes and keypoints follow its image.

A move is described as `affine` takes it: the matrix from a place in the result to that in the source.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.spec import Spec
from feedline.core.text import listing
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply
from feedline.ops.image.box_formats import corners_of, formatted
from feedline.ops.image.layout import sides_of
from feedline.ops.image.scene import Scene, checked, each_part, follows_boxes, mask_has_channels
from feedline.ops.numpy.padding import as_fill

SLIVER = 0.001  # Of a pixel: what float32 leaves of a box that only touches the picture.


def followed(
    verb: str,
    given: Any,
    image: Tensor,
    matrix: Sequence[Any],
    move_mask: Callable[[Tensor, Any], Tensor],
    *,
    min_visible: Any = None,
    mask_fill: Any = 0,
) -> Any:
    """A geometry op's result: `image` or, if a scene was `given`, the scene that has moved with it.

    Args:
        verb: The op, for messages.
        given: Its argument.
        image: The moved image.
        matrix: Six numbers, which may be traced.
        move_mask: Takes a mask with a channel axis, and what to fill it with.
        min_visible: If the op can cut the picture, the share of a box that must remain for it to survive.
        mask_fill: See `mask_fills`.
    """
    if not isinstance(given, Scene):
        return image
    scene = checked(verb, given)
    move = [*sides_of(scene.image), *sides_of(image), *matrix]
    if scene.boxes is not None:
        if min_visible is not None and scene.boxes.ndim != 2:
            problem = f"{verb} may drop boxes, so it takes one Scene with [n, 4], not {scene.boxes.spec}."
            advice = "For a clip, give the boxes of all frames as [n, 4], and each one's frame as a label."
            raise ShapeError(problem, f"Apply it before batch.\n{advice}")
        op = MoveBoxes(scene.box_format, cuts=min_visible is not None)
        needed = min_visible if op.cuts else 0
        boxes, survived = apply(op, scene.boxes, needed, *move)
        scene = scene.replace(boxes=boxes)
        scene = scene.select(survived) if op.cuts else scene

    fills = iter(mask_fills(scene, mask_fill))

    def follow(part: str, x: Tensor) -> Tensor:
        if part == "keypoints":
            return apply(MovePoints(cuts=min_visible is not None), x, *move)
        if part != "masks":
            return x
        fill = next(fills)
        return move_mask(x, fill) if mask_has_channels(scene, x) else move_mask(x[..., None], fill)[..., 0]

    return each_part(scene, follow).replace(image=image)


def mask_fills(scene: Scene, given: Any) -> list[Any]:
    """What pads each of the masks, in the order of their leaves: `given`, or 0 for those of instances.

    A dict gives some of them a fill by name, and the others 0.
    """
    masks = {} if scene.masks is None else scene.masks
    names = tree.names(masks)
    if isinstance(given, dict) and (unknown := [name for name in given if name not in names]):
        raise ArgumentError(f"mask_fill names {listing(unknown)}, but the masks are {listing(names)}.")
    fills = []
    for name, mask in zip(names, tree.leaves(masks), strict=True):
        fill = given.get(name, 0) if isinstance(given, dict) else given
        fills.append(0 if follows_boxes(scene, "masks", mask) else fill)
        try:  # A warp would convert it, and make True of 255.
            for each in fill if isinstance(fill, list | tuple) or np.ndim(fill) else fills[-1:]:
                as_fill(each, mask.spec)
        except ArgumentError as error:
            advice = "Each of several masks may have its own: mask_fill={'classes': 255}"
            raise ArgumentError(f"mask_fill: {error.problem}", advice) from None
    return fills


@dataclass(frozen=True)
class MoveBoxes(Op):
    """Each box becomes the smallest that holds its moved corners. Also gives which survive."""

    box_format: str
    cuts: bool

    def infer(self, boxes: Node, *numbers: Node) -> tuple[Spec, ...]:
        return boxes.spec, Spec("bool", boxes.spec.shape[:-1])

    def run(self, boxes: Column, *columns: Column) -> tuple[Column, ...]:
        boxes, numbers = boxes.packed(), _table(columns)
        owners = np.arange(boxes.rows).repeat(boxes.sizes // 4)
        needed, old_size, new_size = np.split(numbers[owners, :5], [1, 3], axis=1)
        given = boxes.values.reshape(-1, 4)
        first, last = corners_of(given, self.box_format, old_size)
        if (wrong := ~((first <= last) & np.isfinite(last - first)).all(axis=1)).any():
            raise DataError(
                f"{given[wrong][0].tolist()} is not a box in the format {self.box_format!r}.",
                "Give the format that the boxes have: Scene(..., box_format='xywh')",
                row=int(owners[wrong][0]),
            )
        if self.cuts:  # What lies beyond the source is padding, or another picture of a mosaic.
            first, last = (corner.clip(0, old_size[:, ::-1]) for corner in (first, last))
        had_area = (last > first).all(axis=1)
        linear, shift = (each[owners] for each in _forwards(numbers[:, 5:]))
        ends = linear * first[:, None], linear * last[:, None]
        first, last = np.minimum(*ends).sum(axis=2) + shift, np.maximum(*ends).sum(axis=2) + shift
        area = (last - first).prod(axis=1)
        if self.cuts:
            first, last = (corner.clip(0, new_size[:, ::-1]) for corner in (first, last))
        sides = last - first
        survived = had_area & (sides > SLIVER).all(axis=1)
        survived &= (sides + SLIVER).prod(axis=1) >= needed[:, 0] * area
        moved = formatted(first, last, self.box_format, new_size).astype(given.dtype)
        return replace(boxes, values=moved.reshape(-1)), RaggedColumn.of(survived, boxes.shapes[:, :-1])


@dataclass(frozen=True)
class MovePoints(Op):
    cuts: bool

    def infer(self, points: Node, *numbers: Node) -> Spec:
        return points.spec

    def run(self, points: Column, *columns: Column) -> Column:
        points, numbers = points.packed(), _table(columns)
        moved = points.values.reshape(-1, points.shapes[0, -1]).copy()
        owners = np.arange(points.rows).repeat(points.sizes // moved.shape[1])
        linear, shift = (each[owners] for each in _forwards(numbers[:, 4:]))
        before = moved[:, :2].astype(np.float64) + 0.5
        after = (linear * before[:, None]).sum(axis=2) + shift
        moved[:, :2] = after - 0.5
        if self.cuts:
            places, sizes = np.hstack([before, after]), numbers[owners][:, [1, 0, 3, 2]]
            moved[~((places >= 0) & (places <= sizes)).all(axis=1), 2:] = 0
        return replace(points, values=moved.reshape(-1))


def _table(columns: Sequence[Column]) -> np.ndarray:
    return np.array([column.dense().values for column in columns], np.float64).T


def _forwards(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of each matrix, as `[rows, 2, 2]` and a shift."""
    a, b, c, d, e, f = matrices.T
    if (flat := (determinant := a * e - b * d) == 0).any():
        row = int(flat.argmax())
        raise DataError(
            f"boxes cannot follow the matrix {matrices[row].tolist()}: it has no inverse.", row=row
        )
    inverse = (np.array([[e, -b, b * f - c * e], [-d, a, c * d - a * f]]) / determinant).transpose(2, 0, 1)
    return inverse[..., :2], inverse[..., 2]
