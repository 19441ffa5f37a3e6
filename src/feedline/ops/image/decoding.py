"""`decode` and `decode_mask`: from encoded bytes to pixels."""

import contextlib
from collections.abc import Iterator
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
from feedline.ops.image.layout import one_array

INTEGER = Spec("int64", ())


@traced
def decode(
    data: Any, channels: int = 3, *, dtype: Any = "uint8", orient: bool = False, max_pixels: int = MAX_PIXELS
) -> Any:
    """Decode a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF file (its first frame), told apart by content.

    The pixels are Pillow's. A file that is damaged or cut short raises a `DataError`. A JPEG has no checksum,
    so changed bytes that still make a whole image are not noticed.

    Args:
        data: The file's bytes, or a vector of them: frames of one size.
        channels: 1 for grey, 3 for RGB or 4 for RGBA, whatever the file holds. Alpha is dropped, not blended.
            1 is refused for a palette of colours, and for 16 bits of grey in uint8: see `decode_mask`.
        dtype: "uint8" keeps the high byte of 16 bits. "uint16" keeps both, and scales others by 257.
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
    return apply(op, one_array("decode", data))


@traced
def decode_mask(data: Any, *, max_pixels: int = MAX_PIXELS) -> Any:
    """The numbers that a palette, grey or 16-bit file stores, such as classes, as `int32[height, width]`.

    A file in colour is refused, unless all its pixels are grey. The arguments are those of `decode`.
    """
    return apply(DecodeMask(arguments.integer("max_pixels", max_pixels, 1)), one_array("decode_mask", data))


class FromFiles(Op):
    """An op that makes an array of each file. A vector of files gives frames."""

    takes = "bytes"
    max_pixels: int
    orient: bool

    @property
    def pixel(self) -> Spec:
        raise NotImplementedError

    def each(self, files: ImageFiles) -> RaggedColumn:
        raise NotImplementedError

    def infer(self, data: Node) -> Spec:
        if not data.spec.is_bytes:
            raise ShapeError(
                f"decode takes the bytes of an image file, not {data.spec}.",
                "Pixels need no decoding. For a file on disk, pass open(path, 'rb').read().",
            )
        return Spec(self.pixel.dtype, (*data.spec.shape, Dim("height"), Dim("width"), *self.pixel.shape))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        """From the header, so that a crop is known before the pixels are."""
        data = Tensor(node.inputs[0])
        return dict(
            enumerate([*map(as_tensor, data.shape), *apply(Measure(self.max_pixels, self.orient), data)])
        )

    def run(self, data: Column) -> Column:
        if not data.shapes.shape[1]:
            return self.each(ImageFiles(entries(data), self.max_pixels))
        with _as_frames(data) as owners:
            frames = self.each(ImageFiles(entries(data), self.max_pixels))
            _check_one_size(frames.shapes, owners.searchsorted(owners))
        shapes = np.full((data.rows, 2 + self.pixel.rank), (0, 0, *self.pixel.shape))
        shapes[owners] = frames.shapes
        return RaggedColumn.of(frames.values, np.column_stack([data.shapes, shapes]))


@dataclass(frozen=True)
class Decode(FromFiles):
    channels: int
    dtype: str
    orient: bool
    max_pixels: int
    spare_masks: bool = True

    @property
    def pixel(self) -> Spec:
        return Spec(self.dtype, [self.channels])

    def each(self, files: ImageFiles) -> RaggedColumn:
        images = files.decode(self.channels, self.dtype, spare_masks=self.spare_masks)
        if self.orient:
            files.turn_upright(images)
        return images


@dataclass(frozen=True)
class DecodeMask(FromFiles):
    max_pixels: int
    orient: bool = False

    @property
    def pixel(self) -> Spec:
        return Spec("int32", ())

    def each(self, files: ImageFiles) -> RaggedColumn:
        return files.stored_numbers()


@dataclass(frozen=True)
class Measure(Op):
    """The height and width that a file's header declares. Of several frames, those of the first."""

    max_pixels: int
    orient: bool
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        return INTEGER, INTEGER

    def run(self, data: Column) -> tuple[Column, ...]:
        if not data.shapes.shape[1]:
            return tuple(map(DenseColumn, self._sizes(data).T))
        sizes = np.zeros((data.rows, 2), np.int64)
        with _as_frames(data) as owners:
            sizes[owners] = self._sizes(data)[owners.searchsorted(owners)]
        return tuple(map(DenseColumn, sizes.T))

    def _sizes(self, data: Column) -> np.ndarray:
        files = ImageFiles(entries(data), self.max_pixels)
        return files.upright_sizes() if self.orient else files.sizes


@contextlib.contextmanager
def _as_frames(data: Column) -> Iterator[np.ndarray]:
    """The row that owns each file. An error about a file becomes one about that row."""
    owners = np.repeat(np.arange(data.rows), data.sizes)
    try:
        yield owners
    except DataError as error:
        frame, error.row = error.row or 0, int(owners[error.row or 0])
        error.problem = f"frame {frame - owners.searchsorted(error.row)}: {error.problem}"
        raise


def _check_one_size(shapes: np.ndarray, firsts: np.ndarray) -> None:
    for frame in np.flatnonzero((shapes != shapes[firsts]).any(axis=1))[:1].tolist():
        raise GuardError(
            f"its shape is {shapes[frame].tolist()}, but frame 0 has {shapes[firsts[frame]].tolist()}.",
            "Frames that are decoded together need one size. If they are a batch, decode before batching.",
            row=frame,
        )
