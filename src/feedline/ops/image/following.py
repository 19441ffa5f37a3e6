"""Having a scene's masks, boxes and keypoints follow its image.

A move is described as `affine` takes it: the matrix from a place in the result to that in the source.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import DataError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply
from feedline.ops.image.layout import sides_of
from feedline.ops.image.scene import Scene, checked, each_part, follows_boxes, mask_has_channels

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
        mask_fill: For masks other than those of instances, which are filled with 0.
    """
    if not isinstance(given, Scene):
        return image
    scene, move = checked(verb, given), [*sides_of(image), *matrix]
    if scene.boxes is not None:
        if min_visible is not None and scene.boxes.ndim != 2:
            problem = f"{verb} may drop boxes, so it takes one Scene with [n, 4], not {scene.boxes.spec}."
            raise ShapeError(problem, "Apply it before batch.")
        op = MoveBoxes(scene.box_format, cuts=min_visible is not None)
        needed = min_visible if op.cuts else 0
        boxes, survived = apply(op, scene.boxes, needed, *sides_of(scene.image), *move)
        scene = scene.replace(boxes=boxes)
        scene = scene.select(survived) if op.cuts else scene

    def follow(part: str, x: Tensor) -> Tensor:
        if part == "keypoints":
            return apply(MovePoints(cuts=min_visible is not None), x, *move)
        if part != "masks":
            return x
        fill = 0 if follows_boxes(scene, part, x) else mask_fill
        return move_mask(x, fill) if mask_has_channels(scene, x) else move_mask(x[..., None], fill)[..., 0]

    return each_part(scene, follow).replace(image=image)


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
        linear, shift = (each[owners] for each in _forwards(numbers[:, 5:]))
        ends = linear * first[:, None], linear * last[:, None]
        first, last = np.minimum(*ends).sum(axis=2) + shift, np.maximum(*ends).sum(axis=2) + shift
        area = (last - first).prod(axis=1)
        if self.cuts:
            first, last = (corner.clip(0, new_size[:, ::-1]) for corner in (first, last))
        sides = last - first
        survived = (sides > SLIVER).all(axis=1) & ((sides + SLIVER).prod(axis=1) >= needed[:, 0] * area)
        moved = _formatted(first, last, self.box_format, new_size).astype(given.dtype)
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
        linear, shift = (each[owners] for each in _forwards(numbers[:, 2:]))
        places = (linear * (moved[:, None, :2].astype(np.float64) + 0.5)).sum(axis=2) + shift
        moved[:, :2] = places - 0.5
        if self.cuts:
            moved[((places < 0) | (places > numbers[owners, 1::-1])).any(axis=1), 2:] = 0
        return replace(points, values=moved.reshape(-1))


def corners_of(boxes: np.ndarray, box_format: str, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `x, y` of each box's first and last corner, in an image of that height and width."""
    first, second = np.split(boxes.astype(np.float64), 2, axis=1)
    if box_format == "rel_yxyx":
        return (first * size)[:, ::-1], (second * size)[:, ::-1]
    if box_format == "cxcywh":
        return first - second / 2, first + second / 2
    return first, first + second if box_format == "xywh" else second


def _formatted(first: np.ndarray, last: np.ndarray, box_format: str, size: np.ndarray) -> np.ndarray:
    if box_format == "rel_yxyx":
        return np.hstack([first[:, ::-1], last[:, ::-1]]) / np.tile(size.clip(1), 2)
    if box_format == "cxcywh":
        return np.hstack([(first + last) / 2, last - first])
    return np.hstack([first, last - first if box_format == "xywh" else last])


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
