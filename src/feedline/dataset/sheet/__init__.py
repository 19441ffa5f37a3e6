"""Contact sheets: what a pipeline's images look like, with their labels."""

import contextlib
import functools
import io
import itertools
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.dim import Size
from feedline.core.errors import ArgumentError, DataError, ShapeError, public
from feedline.core.spec import Spec
from feedline.core.storage import replacing
from feedline.core.tree import Tree
from feedline.dataset.sheet import marks
from feedline.dataset.sheet.captions import ClassNames, caption_of, class_name
from feedline.dataset.sheet.grid import laid_out, tile_of
from feedline.ops.image import decode

MAX_COUNT = 1024
_TILE, _SCENE_TILE = 160, 256  # In pixels.
_SAMPLE = 4  # How many byte strings of a leaf are tried as images, as the first may be damaged.


class Sheet:
    """A picture that a notebook displays.

    Attributes:
        image: The picture, as a Pillow image.
        captions: The lines under each element's images.
    """

    def __init__(self, image: Any, captions: list[list[str]]) -> None:
        self.image = image
        self.captions = captions

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a PNG file."""
        if Path(path).suffix.lower() != ".png":
            advice = "Write 'sheet.png', or for another format, sheet.image.save(path)."
            raise ArgumentError(
                f"a contact sheet is saved as PNG, but the path is {os.fspath(path)!r}.", advice
            )
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(self._repr_png_())

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as file:
            self.image.save(file, "PNG")
            return file.getvalue()

    def __repr__(self) -> str:
        return f"Sheet of {len(self.captions)}: display it in a notebook, or call .save('sheet.png')"


@public
def contact_sheet(
    elements: Iterable[Tree], spec: Tree, class_names: ClassNames = None, count: int = 16
) -> Sheet:
    """The first `count` images of `elements`, which may be batches. Those of one element are side by side."""
    if arguments.integer("count", count, 1) > MAX_COUNT:
        raise ArgumentError(f"a contact sheet holds at most {MAX_COUNT:,} elements, not {count:,}.")
    leaves = map(tree.leaves, elements)
    if not (sample := list(itertools.islice(leaves, _SAMPLE))):
        raise DataError("there is nothing to show: the dataset is empty.")
    scenes = marks.scenes_in(spec)
    drawn_over = {leaf: depth for scene in scenes.values() for leaf, depth in scene.depths.items()}
    depths = _image_leaves(spec, sample, drawn_over)
    frames = {leaf: axes for scene in scenes.values() for leaf, axes in scene.frames.items()}
    singly = _unbatched(itertools.chain(sample, leaves), depths, drawn_over, frames)
    rows = list(itertools.islice(singly, count))
    if not rows:
        raise DataError("there is nothing to show: no element holds an image.")
    tiles = [_displayable([_pixels(row[leaf]) for row in rows]) for leaf in depths]
    others = {name: leaf for leaf, name in enumerate(tree.names(spec)) if leaf not in depths | drawn_over}
    captions = [caption_of({name: row[leaf] for name, leaf in others.items()}, class_names) for row in rows]
    side = _SCENE_TILE if scenes else _TILE

    def view(leaf: int, pixels: np.ndarray | None, row: list[Any]) -> Any:
        if pixels is None or not pixels.size:
            return "cannot be decoded" if pixels is None else "empty"
        tile, names = tile_of(pixels, side), class_names if isinstance(class_names, Sequence) else ()
        if leaf not in scenes:
            return tile
        return scenes[leaf].drawn(tile, pixels.shape[:2], row, functools.partial(class_name, names))

    cells = [
        list(map(view, depths, images, itertools.repeat(row)))
        for row, *images in zip(rows, *tiles, strict=True)
    ]
    return Sheet(laid_out(cells, captions, side), captions)


def _image_leaves(spec: Tree, sample: list[list[Any]], drawn_over: Container[int]) -> dict[int, int]:
    """The leaves that hold images, each with its number of axes before the image's own."""
    sure, possible = {}, {}
    for leaf, each in enumerate(tree.leaves(spec)):
        if leaf in drawn_over or each.dtype.kind == "c":
            continue
        if each.is_bytes:
            strings = (string for row in sample for string in _strings(row[leaf]))
            if any(_pixels(string) is not None for string in itertools.islice(strings, _SAMPLE)):
                sure[leaf] = each.rank
        elif _channel_axis(each.shape, each.dtype) is not None:
            sure[leaf] = each.rank - 3
        elif _may_be_grey(each):
            possible[leaf] = each.rank - 2
    if not (sure or possible):
        raise ShapeError(
            f"there is nothing to show: no leaf of {spec} looks like an image.",
            "An image is an encoded file, or an array with its 1 or 3 channels first, last or left out.\n"
            "Give raw bytes their shape first: fl.decode_raw(x, 'uint8').reshape(height, width, 3)",
        )
    return sure or dict([max(possible.items(), key=lambda item: item[1])])


def _channel_axis(shape: Sequence[Size], dtype: np.dtype) -> int | None:
    counts = (1, 3, 4) if dtype == np.uint8 else (1, 3)  # Four floats are likelier a box than RGBA.
    return next((axis for axis in (-1, -3) if len(shape) >= 3 and shape[axis] in counts), None)


def _may_be_grey(spec: Spec) -> bool:
    wide = all(not isinstance(size, int) or size > 4 for size in spec.shape[-2:])
    return (
        spec.rank >= 2 and wide and (spec.dtype.kind == "f" or spec.dtype.name in ("uint8", "uint16", "bool"))
    )


def _strings(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    else:
        for each in value.flat if isinstance(value, np.ndarray) else value:
            yield from _strings(each)


def _unbatched(
    elements: Iterable[list[Any]], depths: dict[int, int], marked: dict[int, int], frames: dict[int, int]
) -> Iterator[list[Any]]:
    """The leaves for each image. Those that have an entry for each of a batch or clip are split with it."""
    known = depths | marked
    for leaves in elements:
        lengths = [len(leaves[leaf]) for leaf, depth in depths.items() if depth]
        if not lengths:
            yield leaves
            continue
        split = [
            known[leaf] > 0 if leaf in known else _length(value) == lengths[0]
            for leaf, value in enumerate(leaves)
        ]
        turned = [
            np.swapaxes(value, 0, 1) if 0 < known.get(leaf, 0) <= frames.get(leaf, 0) else value
            for leaf, value in enumerate(leaves)
        ]
        rows = (
            [value[index] if splits else value for value, splits in zip(turned, split, strict=True)]
            for index in range(min(lengths))
        )
        inner, inner_marked = ({leaf: max(n - 1, 0) for leaf, n in each.items()} for each in (depths, marked))
        yield from _unbatched(rows, inner, inner_marked, frames)


def _length(value: Any) -> int | None:
    return None if isinstance(value, bytes) or getattr(value, "ndim", 1) == 0 else len(value)


def _pixels(value: Any) -> np.ndarray | None:
    """`[height, width, channels]`, or None for bytes that do not decode."""
    if isinstance(value, bytes) or value.dtype == object:
        with contextlib.suppress(DataError):
            return decode(value)
        return None
    return np.moveaxis(np.atleast_3d(value), _channel_axis(value.shape, value.dtype) or -1, -1)


def _displayable(images: list[np.ndarray | None]) -> list[np.ndarray | None]:
    """The images as uint8, all on one scale. Normalised floats are stretched back, channel by channel."""
    found = [image.reshape(-1, image.shape[-1]) for image in images if image is not None and image.size]
    if not found or found[0].dtype == np.uint8:
        return images
    finite = [np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0) for values in found]
    low, high = np.min([v.min(axis=0) for v in finite], 0), np.max([v.max(axis=0) for v in finite], 0)
    for floor, ceiling in ((0, 1), (-1, 1), (0, 255)):  # Colour jitter can overshoot a little.
        if low.min() >= floor - 0.05 * ceiling and 0.1 * ceiling < high.max() <= 1.05 * ceiling:
            low, high = floor, ceiling
            break
    scale = 255 / np.where(high > low, high - low, 1)

    def stretched(image: np.ndarray) -> np.ndarray:
        return np.nan_to_num((image - np.float64(low)) * scale).clip(0, 255).round().astype(np.uint8)

    return [None if image is None else stretched(image) for image in images]
