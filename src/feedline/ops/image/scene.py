"""`Scene`: an image, and the masks, boxes and keypoints that are in it."""

import collections
import functools
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from feedline.core import arguments, tree
from feedline.core.column import Column, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, ShapeError, public
from feedline.core.ragged import Ragged
from feedline.core.text import did_you_mean, listing
from feedline.graph.node import Node
from feedline.graph.sizes import Expect, as_size, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.image.box_formats import BOX_FORMATS, InUnits
from feedline.ops.image.layout import as_image, has_channels

PARTS = ("image", "masks", "boxes", "keypoints", "labels")


class Scene(tuple[Any, ...]):
    """An image and what is marked in it. A geometry op moves all of it, and a colour op changes the image.

    It is a named tuple of the parts that were given, so it passes through every stage, and into PyTorch and
    JAX. A part is `scene.boxes`, which is None if it is absent, or `scene["boxes"]`. `dict(scene)` has all.

    Args:
        image: `[height, width, channels]`, after any frames.
        masks: `[height, width]`, or `[n, height, width]` with one for each box. Either may end in channels.
            It may also be a dict or tuple of such arrays, as may `keypoints` and `labels`.
        boxes: `[n, 4]`. Integers become float32.
        keypoints: `[k, 2]` of `x, y`, or `[n, k, 2]` with a set for each box. The first pixel's centre is
            `0, 0`. A third column is the visibility, which becomes 0 when the point leaves the picture.
        labels: `[n, ...]`, with an entry for each box, or a scalar for the whole image.
        box_format: `"xyxy"`, `"xywh"` or `"cxcywh"`, in pixels from the image's corner; or TensorFlow's
            `"rel_yxyx"`, in fractions of its size.
    """

    __slots__ = ()
    image: Any
    masks: Any = None
    boxes: Any = None
    keypoints: Any = None
    labels: Any = None
    box_format = "xyxy"
    _fields: ClassVar[tuple[str, ...]]

    @public
    def __new__(
        cls, image: Any, *, masks: Any = None, boxes: Any = None, keypoints: Any = None, labels: Any = None,
        box_format: str = "xyxy",
    ) -> "Scene":  # fmt: skip
        given = dict(zip(PARTS, (image, masks, boxes, keypoints, labels), strict=True))
        scene = of_parts(given, arguments.choice("box_format", box_format, BOX_FORMATS))
        # Otherwise it holds specs, fills or the rows of a whole dataset, and the ops check it.
        is_one = isinstance(image, np.ndarray) and not any(isinstance(x, Ragged) for x in tree.leaves(scene))
        return _built(scene, box_format) if isinstance(image, Tensor) or is_one else scene

    @public
    def replace(self, **parts: Any) -> "Scene":
        """The scene with other parts, or without those that are None. The next op checks that they fit."""
        if unknown := [name for name in parts if name not in PARTS]:
            hint = did_you_mean(unknown[0], PARTS)
            raise ArgumentError(f"a Scene has no part {unknown[0]!r}.{hint}", f"It has {listing(PARTS)}.")
        return of_parts(dict(self) | parts, self.box_format)

    @traced
    def select(self, which: Any) -> "Scene":
        """Some of the boxes, with their labels, masks and keypoints: `which` is `bool[n]`, or numbers."""
        scene, which = checked("select", self), as_tensor(which)
        if scene.boxes is None or scene.boxes.ndim != 2 or which.ndim != 1:
            raise ShapeError(f"select takes a vector and a Scene with boxes of [n, 4], not {which.spec}.")
        return each_part(scene, lambda part, x: x[which] if follows_boxes(scene, part, x) else x)

    def keys(self) -> tuple[str, ...]:
        return self._fields

    @public
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._fields:
            raise KeyError(f"this Scene has {listing(self._fields)}, but no {key!r}")
        return getattr(self, key) if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]!r}" for name in self._fields]
        return (
            f"Scene({', '.join(shown + [f'box_format={self.box_format!r}'] * (self.box_format != 'xyxy'))})"
        )


def of_parts(parts: dict[str, Any], box_format: str) -> Scene:
    """A scene, unchecked."""
    names = [name for name in PARTS if name == "image" or parts.get(name) is not None]
    return _kind(box_format, *names)(*(_plain(parts[name]) for name in names))


def _plain(part: Any) -> Any:
    """The dicts that `map` gives out are no trees, and a tuple of Python's numbers is meant as an array."""
    if isinstance(part, dict):
        return {key: _plain(value) for key, value in part.items()}
    is_array = isinstance(part, tuple) and all(isinstance(leaf, numbers.Number) for leaf in tree.leaves(part))
    return list(part) if is_array else part


@functools.cache
def _kind(box_format: str, *names: str) -> Any:
    """A named tuple's class is all that outlasts a stage, so it holds which parts there are."""
    fields = collections.namedtuple("Scene", names)  # type: ignore[misc]
    name = " ".join(["Scene", box_format, *names])
    body = {"__slots__": (), "__qualname__": name, "__repr__": Scene.__repr__, "box_format": box_format}
    return type("Scene", (fields, Scene), body)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """How pickle finds one of those classes."""
        if not name.startswith("Scene "):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _kind(*name.split()[1:])


def picture(verb: str, image: Any) -> Tensor:
    """An image, or the image of a scene."""
    return as_image(verb, image.image if isinstance(image, Scene) else image)


def showing(given: Any, image: Tensor) -> Any:
    """A colour op's result: `image`, in the scene if one was `given`."""
    return given.replace(image=image) if isinstance(given, Scene) else image


def each_part(scene: Scene, fn: Callable[[str, Tensor], Any]) -> Scene:
    """The scene with `fn(part, array)` in the place of each array."""
    return scene.replace(
        **{part: tree.map_leaves(functools.partial(fn, part), scene[part]) for part in dict(scene)}
    )


def mask_has_channels(scene: Scene, mask: Tensor) -> bool:
    count = scene.boxes.spec.shape[-2] if scene.boxes is not None else None
    return has_channels(mask.spec, scene.image.spec.shape[-3:-1], count)


def follows_boxes(scene: Scene, part: str, x: Tensor) -> bool:
    """Whether the first axis of an array has an entry for each box."""
    if scene.boxes is None or scene.boxes.ndim != 2:
        return False
    if part == "masks":
        return x.ndim - mask_has_channels(scene, x) >= scene.image.ndim
    return x.ndim >= {"image": np.inf, "boxes": 2, "keypoints": 3, "labels": 1}[part]


def checked(verb: str, scene: Scene) -> Scene:
    """The scene as tensors that are known, or guarded, to fit together."""
    scene = scene.replace(image=picture(verb, scene))
    if scene.boxes is not None:
        scene = scene.replace(boxes=_coordinates("boxes", scene.boxes, (4,)))

    def fitted(part: str, value: Any) -> Tensor:
        if part == "labels" and isinstance(value, list) and not value:  # NumPy would make it float64.
            value = np.empty(0, np.int64)
        x = _coordinates(part, value, (2, 3)) if part == "keypoints" else as_tensor(value)
        if part == "masks":
            x = _covering(scene, x)
        if follows_boxes(scene, part, x):
            return _sized(x, {0: scene.boxes.shape[0]}, f"a Scene needs an entry of its {part} for each box")
        return x

    return each_part(scene, fitted)


@traced
def _built(scene: Scene, box_format: str) -> Scene:
    """The format is an argument, so that a saved state notices when it changes."""
    scene = checked("Scene", scene)
    return scene if scene.boxes is None else scene.replace(boxes=apply(InUnits(box_format), scene.boxes))


def _coordinates(part: str, value: Any, widths: tuple[int, ...]) -> Tensor:
    x = as_tensor(value)
    if x.spec.shape == (0,):  # An empty list.
        x = as_tensor(np.empty((0, widths[0]), np.float32))
    if x.spec.is_nested:
        raise ShapeError(
            f"a Scene's {part} cannot be ragged, as {x.spec} is.", "Move it before ragged_batch."
        )
    width = x.spec.shape[-1] if x.ndim > 1 else None
    if x.dtype.kind not in "iuf" or (width not in widths and not isinstance(width, Dim)):
        raise ShapeError(
            f"a Scene's {part} are rows of {' or '.join(map(str, widths))} numbers, not {x.spec}.",
            f"If they are flat: {part}.reshape(-1, {widths[0]}). Give further columns as labels.",
        )
    x = expect(x, [*[None] * (x.ndim - 1), width if width in widths else widths[0]], f"a Scene's {part}")
    return x if x.dtype.kind == "f" else x.astype("float32")


def _covering(scene: Scene, mask: Tensor) -> Tensor:
    if mask.ndim < 2 or mask.spec.is_bytes or mask.spec.is_nested:
        advice = "Decode it first: fl.image.decode_mask(data)" if mask.spec.is_bytes else ""
        raise ShapeError(f"a Scene's masks are numbers with a height and a width, not {mask.spec}.", advice)
    channels, frames = mask_has_channels(scene, mask), scene.image.shape[:-3]
    count = None if scene.boxes is None else scene.boxes.spec.shape[-2]
    if channels and isinstance(count, Dim) and mask.spec.shape[-1] == count:
        advice = "Move them there: np.moveaxis(masks, -1, 0)"
        raise ShapeError(
            f"a Scene's masks have their instances first, but {mask.spec} has them last.", advice
        )
    first = mask.ndim - 2 - channels
    sides = dict(enumerate(scene.image.shape[-3:-1], first))
    mask = _sized(mask, sides, "a Scene's masks must have the height and width of its image")
    purpose = "a clip's masks are [frames, height, width], or [n, frames, height, width] for instances"
    return _sized(mask, dict(enumerate(frames[:first])), purpose) if first <= len(frames) else mask


def _sized(x: Tensor, sizes: dict[int, Any], purpose: str) -> Tensor:
    wanted = {axis: as_size(size) for axis, size in sizes.items()}
    axes = tuple(axis for axis, size in wanted.items() if size.node.size != x.spec.shape[axis])
    return apply(Sized(axes, purpose), x, *map(wanted.get, axes)) if axes else x


@dataclass(frozen=True)
class Sized(Expect):
    def lengths(self, node: Node) -> dict[int, Tensor]:
        """So that the size of a mask does not need its pixels."""
        sizes = dict(enumerate(map(as_tensor, Tensor(node.inputs[0]).shape[: len(node.spec.outer)])))
        return sizes | dict(zip(self.axes, map(Tensor, node.inputs[1:]), strict=True))

    def run(self, x: Column, *sizes: Column) -> Column:
        """An empty list of masks, as a table or JSON stores it, has no height or width of its own."""
        if 0 not in self.axes and (is_empty := ~x.shapes.any(axis=1)).any():
            x, shapes = x.ragged(), x.shapes.copy()
            for axis, size in zip(self.axes, sizes, strict=True):
                shapes[is_empty, axis] = size.dense().values[is_empty]
            x = RaggedColumn(x.values, shapes, x.starts)
        return super().run(x, *sizes)
