"""Drawing a scene's masks, boxes and keypoints over its image."""

import colorsys
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import tree
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.core.text import printable
from feedline.core.tree import Tree
from feedline.ops.image import Scene
from feedline.ops.image.box_formats import corners_of
from feedline.ops.image.layout import has_channels

_TINT = 0.45
_DOT = 2  # A keypoint's radius, in pixels.


@dataclass(frozen=True)
class Marks:
    """The numbers of an element's leaves that are drawn over one image.

    Attributes:
        depths: For each of those leaves, how many of its first axes are those of a batch or a clip.
        frames: For the masks of instances in a clip, how many of those axes come after the instances'.
        box_format: None for a dict, whose boxes are `xyxy` or, if they are all fractions, TensorFlow's.
    """

    masks: list[int]
    boxes: list[int]
    keypoints: list[int]
    labels: list[int]
    depths: dict[int, int]
    frames: dict[int, int]
    box_format: str | None

    def drawn(self, tile: Any, sides: tuple[int, ...], row: list[Any], named: Callable[[int], str]) -> Any:
        """`tile`, which shows an image with these `sides`, with the marks that `row` holds."""
        from PIL import Image, ImageDraw, ImageFont

        pixels, scale = np.array(tile.convert("RGB")), np.divide(tile.size, sides[::-1])
        for leaf in self.masks:
            box_count = len(row[self.boxes[0]]) if self.boxes else None
            _tint(pixels, _regions(np.asarray(row[leaf]), sides, box_count))
        pen, font = ImageDraw.Draw(tile := Image.fromarray(pixels)), ImageFont.load_default(10)
        arrays = (row[leaf] for leaf in self.labels if isinstance(row[leaf], np.ndarray))
        labels: Any = next((each for each in arrays if each.ndim == 1 and each.dtype.kind in "iu"), [])
        for boxes in (row[leaf].reshape(-1, 4) for leaf in self.boxes):
            box_format = self.box_format or ("rel_yxyx" if (boxes <= 1).all() else "xyxy")
            corners = zip(*corners_of(boxes, box_format, np.array(sides)), strict=True)
            for at, (first, last) in enumerate(corners):
                if (first < last).all():  # Padding has no area.
                    label, corner = labels[at] if at < len(labels) else None, (first * scale).clip(0, 1e6)
                    colour = _colour(at + 1 if label is None else label + 1)
                    opposite = np.maximum((last * scale - 1).clip(0, 1e6), corner)
                    pen.rectangle([*corner, *opposite], outline=colour)
                    if label is not None:
                        pen.text((corner[0] + 2, corner[1]), printable(named(label)[:40]), colour, font)
        for points in (row[leaf] for leaf in self.keypoints):
            for x, y, *visibility in points.reshape(-1, points.shape[-1]).tolist():
                if all(visibility) and 0 <= x + 0.5 <= sides[1] and 0 <= y + 0.5 <= sides[0]:
                    centre = np.add((x, y), 0.5) * scale
                    pen.ellipse([*centre - _DOT, *centre + _DOT], "yellow", "black")
        return tile


def scenes_in(spec: Tree) -> dict[int, Marks]:
    """By the leaf of each image that has marks: in a `Scene`, or in a dict with a scene's names."""
    specs = tree.leaves(spec)
    return dict(_found(tree.like(spec, range(len(specs))), specs))


def _found(leaves: Tree, specs: list[Spec]) -> Iterator[tuple[int, Marks]]:
    if not isinstance(leaves, dict | tuple):
        return
    parts = dict(leaves) if isinstance(leaves, Scene | dict) else {}
    if isinstance(image := parts.get("image"), int) and specs[image].rank >= 3:

        def numbers(widths: tuple[int, ...], *names: str) -> list[int]:
            held = tree.leaves(tuple(parts[name] for name in names if name in parts))
            fit = [leaf for leaf in held if specs[leaf].rank >= 2 and specs[leaf].dtype.kind in "biuf"]
            return [leaf for leaf in fit if not widths or specs[leaf].shape[-1] in widths]

        masks = numbers((), "masks", "mask")
        boxes = numbers((4,), "boxes")
        points = numbers((2, 3), "keypoints")
        labels = tree.leaves(parts["labels"]) if boxes and "labels" in parts else []
        outer = specs[image].rank - 3
        masks = [leaf for leaf in masks if isinstance(leaves, Scene) or specs[leaf].rank >= outer + 2]
        depths = {leaf: min(outer, specs[leaf].rank - 2) for leaf in boxes}
        own = depths[boxes[0]] if boxes else outer  # Less, where a clip's frames share their boxes.
        depths |= {leaf: min(own, specs[leaf].rank - 2) for leaf in points}
        depths |= {leaf: min(own, specs[leaf].rank) for leaf in labels}
        leading = {leaf: _leading_axes(specs[leaf], specs[image]) for leaf in masks}
        depths |= {leaf: min(outer, count) for leaf, count in leading.items()}
        frames = {leaf: outer - own for leaf, count in leading.items() if count > outer}
        if depths:
            box_format = getattr(leaves, "box_format", None)
            yield image, Marks(masks, boxes, points, labels, depths, frames, box_format)
            return
    for child in leaves.values() if isinstance(leaves, dict) else leaves:
        yield from _found(child, specs)


def _leading_axes(mask: Spec, image: Spec) -> int:
    """How many come before the height."""
    with contextlib.suppress(ShapeError):
        return mask.rank - 2 - has_channels(mask, image.shape[-3:-1], None)
    return mask.rank - 2


def _regions(mask: np.ndarray, sides: tuple[int, ...], boxes: int | None) -> np.ndarray:
    """One number for each pixel: its class, or else which of several layers it is in. 0 is the background."""
    with contextlib.suppress(ShapeError):
        mask = np.moveaxis(mask, -1, 0) if has_channels(Spec(mask.dtype, mask.shape), sides, boxes) else mask
    layers = np.nan_to_num(mask).reshape(-1, *mask.shape[-2:]) if mask.size else np.zeros((1, 1, 1), int)
    if len(layers) == 1:
        only = layers[0]
        return only.round().clip(-(2**31), 2**31).astype(np.int64) if only.dtype.kind == "f" else only
    return np.where((layers > 0.5).any(axis=0), (layers > 0.5).argmax(axis=0) + 1, 0)


def _tint(pixels: np.ndarray, regions: np.ndarray) -> None:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(pixels.shape, regions.shape, strict=False)
    )
    numbers, which = np.unique(regions := regions[rows][:, columns], return_inverse=True)
    colours = np.array([_colour(int(number)) for number in numbers])[which]
    pixels[regions != 0] = (pixels * (1 - _TINT) + colours * _TINT)[regions != 0]


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any few hues far apart."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(0.618034 * (number - 1) % 1, 1, 1))
