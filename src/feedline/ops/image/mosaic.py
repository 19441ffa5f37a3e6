"""Mosaic (Bochkovskiy et al., 2020): four pictures that meet at a random point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, dim, tree
from feedline.core.column import Column
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops import random
from feedline.ops.common.allocation import allocated
from feedline.ops.image.following import followed
from feedline.ops.image.geometry import window_on
from feedline.ops.image.layout import sides_of
from feedline.ops.image.per_image import fill_amounts
from feedline.ops.image.scene import Scene, checked, mask_has_channels, picture

_CORNERS = (True, True), (True, False), (False, True), (False, False)  # Whether each is above, and left.


@traced
def mosaic(
    scenes: Any,
    height: Any,
    width: Any = None,
    *,
    center: tuple[float, float] = (0.25, 0.75),
    fill: Any = 0,
    mask_fill: Any = 0,
    seed: int | None = None,
) -> Any:
    """Lay four scenes, or four images, on one canvas, so that a corner of each touches a random point.

    They keep their sizes, and are cut at the canvas's edges. Their boxes, labels and keypoints are joined.

    Args:
        scenes: For the top left, top right, bottom left and bottom right, as `fl.zip` gives them.
        height: The canvas's.
        width: The same. By default it is square.
        center: The range of the point along each axis, as fractions of the canvas.
        fill: What the rest of the canvas holds: a number, or one for each channel.
        mask_fill: The same for masks. Those of instances are filled with 0.
        seed: Makes the draw repeatable on real arrays.
    """
    if not isinstance(scenes, tuple | list) or isinstance(scenes, Scene) or len(scenes) != 4:
        advice = "Zip them first: fl.zip(tuple(ds.shuffle(seed=seed) for seed in range(4)))"
        raise ArgumentError("mosaic takes a tuple of four scenes, or of four images.", advice)
    sides = as_size(height, "height", 1), as_size(height if width is None else width, "width", 1)
    low, high = arguments.interval("center", center, 0, 1)
    point = [(side * random.uniform(low, high) + 0.5).astype("int64") for side in sides]
    image = _pasted([picture("mosaic", each) for each in scenes], sides, point, fill)
    if not any(isinstance(each, Scene) for each in scenes):
        return image
    if len({tree.flatten(each)[1] for each in scenes}) > 1:
        raise ShapeError(f"the four scenes of a mosaic must have the same parts and box_format: {scenes}.")
    scenes = [checked("mosaic", each) for each in scenes]
    placed = [_placed(*each, image, point) for each in zip(scenes, _CORNERS, strict=True)]

    def joined_masks(*masks: Tensor) -> Tensor:
        before, after = masks[:4], masks[4:]
        channels = mask_has_channels(scenes[0], before[0])
        if before[0].ndim - channels >= image.ndim:
            return np.concatenate(after)  # type: ignore[return-value]
        pasted = _pasted([mask if channels else mask[..., None] for mask in before], sides, point, mask_fill)
        return pasted if channels else pasted[..., 0]

    def joined(part: str) -> Any:
        if part == "masks":
            return tree.map_leaves(joined_masks, *(each.masks for each in scenes + placed))
        return tree.map_leaves(_in_turn, *(each[part] for each in placed))

    return placed[0].replace(**{part: joined(part) for part in dict(placed[0]) if part != "image"})


def _in_turn(*parts: Any) -> Any:
    return np.concatenate(parts) if parts[0].ndim else np.stack(parts)


def _placed(scene: Scene, corner: tuple[bool, bool], canvas: Tensor, point: Sequence[Tensor]) -> Scene:
    """The scene as if it were alone on the canvas."""
    top, left = (
        side * ends - at for side, ends, at in zip(sides_of(scene.image), corner, point, strict=True)
    )

    def move_mask(mask: Tensor, fill: Any) -> Tensor:
        return window_on(
            "mosaic", mask, zip((top, left), canvas.shape[-3:-1], (True, True), strict=True), fill
        )

    return followed("mosaic", scene, canvas, (1, 0, left, 0, 1, top), move_mask, min_visible=0)


def _pasted(images: Sequence[Tensor], sides: Sequence[Tensor], point: Sequence[Tensor], fill: Any) -> Tensor:
    values = as_tensor([each.checked() for each in fill_amounts(fill, images[0])])
    return apply(Mosaic(), *images, values.astype(images[0].dtype), *sides, *point)


@dataclass(frozen=True)
class Mosaic(Op):
    """Its inputs are four images, the fill, the canvas's height and width, and the point's row and column."""

    def infer(self, *inputs: Node) -> Spec:
        first, *others = (node.spec for node in inputs[:4])
        for other in others:
            sizes = zip(_beside(first.shape), _beside(other.shape), strict=False)
            if (first.dtype, first.rank) != (other.dtype, other.rank) or any(
                dim.equal(*pair) is False for pair in sizes
            ):
                raise ShapeError(f"mosaic cannot lay {first} beside {other}: only their sizes may differ.")
        return Spec(first.dtype, (*first.shape[:-3], inputs[5].size, inputs[6].size, first.shape[-1]))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate(map(Tensor, node.inputs[5:7]), node.spec.rank - 3))

    def run(self, *columns: Column) -> Column:
        images, fills = columns[:4], columns[4]
        numbers = np.column_stack([column.dense().values for column in columns[5:]])
        shapes = images[0].shapes.copy()
        shapes[:, -3:-1] = numbers[:, :2]
        result = allocated(shapes, fills.values.dtype)
        for row, (height, width, y, x) in enumerate(numbers.tolist()):
            canvas = result.row(row)
            blank = np.full((width, canvas.shape[-1]), fills.row(row))  # A whole line is copied quickly.
            for column, (above, is_left) in zip(images, _CORNERS, strict=True):
                image = column.row(row)
                if _beside(image.shape) != _beside(canvas.shape):
                    found = f"{list(images[0].row(row).shape)} beside {list(image.shape)}"
                    raise GuardError(f"mosaic cannot lay {found}: only their sizes may differ.", row=row)
                quarter = canvas[
                    ..., slice(y) if above else slice(y, height), slice(x) if is_left else slice(x, width), :
                ]
                _paste(quarter, image, above, is_left, blank)
        return result


def _paste(quarter: np.ndarray, image: np.ndarray, above: bool, is_left: bool, blank: np.ndarray) -> None:
    """Both are mirrored as need be, to meet at their first pixel. NumPy copies forwards anyway."""
    mirror = ..., slice(None, None, -1 if above else 1), slice(None, None, -1 if is_left else 1), slice(None)
    quarter, image, blank = quarter[mirror], image[mirror], blank[mirror[2]][: quarter.shape[-2]]
    height, width = np.minimum(quarter.shape[-3:-1], image.shape[-3:-1])
    quarter[..., :height, :width, :] = image[..., :height, :width, :]
    quarter[..., :height, width:, :] = blank[width:]
    quarter[..., height:, :, :] = blank


def _beside(shape: Sequence[Any]) -> list[Any]:
    """All but the height and width."""
    return [*shape[:-3], shape[-1]]
