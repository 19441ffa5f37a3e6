"""Mosaic (Bochkovskiy et al., 2020): four pictures that meet at a random point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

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
from feedline.ops.image.following import followed, mask_fills
from feedline.ops.image.geometry import window_on
from feedline.ops.image.layout import sides_of
from feedline.ops.image.per_image import fill_amounts
from feedline.ops.image.scene import Scene, checked, mask_has_channels, picture

CORNERS = (True, True), (True, False), (False, True), (False, False)  # Whether each is above, and left.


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
        found = "; ".join(
            f"{', '.join(tree.names(each))} in {each.box_format}" if isinstance(each, Scene) else "no Scene"
            for each in scenes
        )
        raise ShapeError(f"the four scenes of a mosaic must have the same parts and box_format: {found}.")
    scenes = [checked("mosaic", each) for each in scenes]
    placed = [_placed(*each, image, point) for each in zip(scenes, CORNERS, strict=True)]
    fills = iter(mask_fills(scenes[0], mask_fill))

    def joined_masks(*masks: Tensor) -> Tensor:
        before, after, own_fill = masks[:4], masks[4:], next(fills)
        channels = mask_has_channels(scenes[0], before[0])
        if before[0].ndim - channels >= image.ndim:
            return np.concatenate(after)  # type: ignore[return-value]
        pasted = _pasted([mask if channels else mask[..., None] for mask in before], sides, point, own_fill)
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
    """Its inputs are four images, the fill, the canvas's height and width, and the point's row and column.

    A rewrite may add the region of the canvas that is needed.
    """

    INPUTS: ClassVar[int] = 9

    def infer(self, *inputs: Node) -> Spec:
        first, *others = (node.spec for node in inputs[:4])
        for other in others:
            sizes = zip(_beside(first.shape), _beside(other.shape), strict=False)
            is_alike = (first.dtype, first.rank) == (other.dtype, other.rank)
            if not is_alike or any(dim.equal(*pair) is False for pair in sizes):
                raise ShapeError(f"mosaic cannot lay {first} beside {other}: only their sizes may differ.")
        return Spec(first.dtype, (*first.shape[:-3], inputs[5].size, inputs[6].size, first.shape[-1]))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate(map(Tensor, node.inputs[5:7]), node.spec.rank - 3))

    def run(self, *columns: Column) -> Column:
        images, fills = columns[:4], columns[4]
        sides, points = np.hsplit(
            np.column_stack([each.dense().values for each in columns[5 : self.INPUTS]]), 2
        )
        shapes = images[0].shapes.copy()
        shapes[:, -3:-1] = sides
        result = allocated(shapes, fills.values.dtype)
        regions = np.stack([0 * sides, sides], axis=1)
        if len(columns) > self.INPUTS:
            regions = columns[-1].dense().values.clip(0, sides[:, None])
        for row, ((first, stop), point) in enumerate(zip(regions.tolist(), points.tolist(), strict=True)):
            canvas = result.row(row)
            blank = np.full(canvas.shape[-2:], fills.row(row))  # A whole line is copied quickly.
            for column, corner in zip(images, CORNERS, strict=True):
                image = column.row(row)
                if _beside(image.shape) != _beside(canvas.shape):
                    found = f"{list(images[0].row(row).shape)} beside {list(image.shape)}"
                    raise GuardError(f"mosaic cannot lay {found}: only their sizes may differ.", row=row)
                rows, across = map(_spans, first, stop, point, image.shape[-3:-1], corner)
                canvas[..., rows.covered, across.covered, :] = image[..., rows.taken, across.taken, :]
                canvas[..., rows.covered, across.bare, :] = blank[across.bare]
                for span in (across.covered, across.bare):
                    canvas[..., rows.bare, span, :] = blank[span]
        return result


class _Spans(NamedTuple):
    """Along one axis of a quarter of the canvas."""

    covered: slice
    bare: slice
    taken: slice  # Of the image.


def _spans(first: int, stop: int, point: int, size: int, ends_at_point: bool) -> _Spans:
    start = point - size * ends_at_point
    low, high = (min(max(edge, first), stop) for edge in (start, start + size))
    bare = slice(first, low) if ends_at_point else slice(high, stop)
    return _Spans(slice(low, high), bare, slice(low - start, high - start))


def _beside(shape: Sequence[Any]) -> list[Any]:
    """All but the height and width."""
    return [*shape[:-3], shape[-1]]
