"""`decode`: from encoded bytes to pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import DataError, GuardError, ShapeError
from feedline.core.spec import Spec, as_dtype
from feedline.formats.images.files import MAX_PIXELS, ImageFiles
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced

INTEGER = Spec("int64", ())


@traced
def decode(
    data: Any, channels: int = 3, *, dtype: Any = "uint8", orient: bool = False, max_pixels: int = MAX_PIXELS
) -> Any:
    """Decode a JPEG, PNG, WebP, GIF (its first frame) or BMP file, told apart by content.

    The pixels are Pillow's. A file that is damaged or cut short raises a `DataError`. A JPEG has no checksum,
    so changed bytes that still make a whole image are not noticed.

    Args:
        data: The file's bytes, or a vector of them: frames of one size.
        channels: 1 for grey, 3 for RGB or 4 for RGBA, whatever the file holds. Alpha is dropped, not blended.
        dtype: "uint8" keeps the high byte of a 16-bit PNG. "uint16" keeps both, and scales others by 257.
        orient: Turn the image as its EXIF orientation says. Boxes stored with it may then no longer fit.
        max_pixels: A file whose header declares more is refused, before any memory is taken for it.

    Returns:
        `[height, width, channels]`, after the axes that `data` has.
    """
    op = Decode(
        arguments.choice("channels", arguments.integer("channels", channels, None), (1, 3, 4)),
        arguments.choice("dtype", as_dtype(dtype).name, ("uint8", "uint16")),
        arguments.flag("orient", orient),
        arguments.integer("max_pixels", max_pixels, 1),
    )
    return apply(op, data)


@dataclass(frozen=True)
class Decode(Op):
    channels: int
    dtype: str
    orient: bool
    max_pixels: int
    takes = "bytes"

    def infer(self, data: Node) -> Spec:
        if not data.spec.is_bytes:
            raise ShapeError(
                f"decode takes the bytes of an image file, not {data.spec}.",
                "Pixels need no decoding. For a file on disk, pass open(path, 'rb').read().",
            )
        return Spec(self.dtype, (*data.spec.shape, Dim("height"), Dim("width"), self.channels))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        """From the header, so that a crop is known before the pixels are."""
        if self.orient or node.spec.rank != 3:
            return {}
        return dict(enumerate(apply(Measure(self.max_pixels), Tensor(node.inputs[0]))))

    def run(self, data: Column) -> Column:
        if not data.shapes.shape[1]:
            return self._decode(data)
        counts = data.sizes
        firsts, owners = counts.cumsum() - counts, np.repeat(np.arange(data.rows), counts)
        try:
            frames = self._decode(data)
            _check_one_size(frames.shapes, firsts[owners])
        except DataError as error:
            frame, error.row = error.row or 0, int(owners[error.row or 0])
            error.problem = f"frame {frame - firsts[error.row]}: {error.problem}"
            raise
        shapes = np.full((data.rows, 3), (0, 0, self.channels))
        shapes[owners] = frames.shapes
        return RaggedColumn.of(frames.values, np.column_stack([data.shapes, shapes]))

    def _decode(self, data: Column) -> RaggedColumn:
        files = ImageFiles(entries(data), self.max_pixels)
        images = files.decode(self.channels, self.dtype)
        if self.orient:
            files.turn_upright(images)
        return images


@dataclass(frozen=True)
class Measure(Op):
    """The height and width that a file's header declares."""

    max_pixels: int
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        return INTEGER, INTEGER

    def run(self, data: Column) -> tuple[Column, ...]:
        return tuple(map(DenseColumn, ImageFiles(entries(data), self.max_pixels).sizes.T))


def sides_of(image: Tensor) -> list[Tensor]:
    """The height and width, as int64 scalars."""
    return [as_tensor(np.int64(side) if isinstance(side, int) else side) for side in image.shape[-3:-1]]


def _check_one_size(shapes: np.ndarray, firsts: np.ndarray) -> None:
    for frame in np.flatnonzero((shapes != shapes[firsts]).any(axis=1))[:1].tolist():
        raise GuardError(
            f"its shape is {shapes[frame].tolist()}, but frame 0 has {shapes[firsts[frame]].tolist()}.",
            "Frames that are decoded together need one size. If they are a batch, decode before batching.",
            row=frame,
        )
