"""A column of encoded images: their sizes from the headers, and then their pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import DataError
from feedline.core.jobs import run_jobs
from feedline.formats.images import libraries, masks, pillow
from feedline.formats.images.jpeg import decoder, header

MAX_PIXELS = 2**27  # Above a photograph of 108 megapixels. Its colours take 384 MB.

# For each EXIF orientation: whether to swap the axes, and then the steps down and across.
_UPRIGHT = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip


class ImageFiles:
    """The images in a column of `uint8[?]`. Making one reads the headers alone. Errors carry their row.

    Attributes:
        headers: Each file as the JPEG kernels see it.
        sizes: `int64[rows, 2]`, each height and width as stored.
    """

    def __init__(self, strings: Column, max_pixels: int = MAX_PIXELS) -> None:
        self.strings = strings = strings.ragged()
        self.headers = np.zeros((strings.rows, header.FIELDS), np.int64)
        header.read_headers(strings.starts + strings.values.ctypes.data, strings.sizes.copy(), self.headers)
        self.sizes = self.headers[:, : header.WIDTH + 1].copy()
        pixels = self.sizes[:, 0] * self.sizes[:, 1]
        if pixels.all() and pixels.max(initial=0) <= max_pixels:
            return
        for row, (height, width) in enumerate(self.sizes.tolist()):
            if not height * width:
                self.sizes[row] = height, width = self._ask(libraries.measure, row)
            if height * width > max_pixels:
                raise DataError(
                    f"cannot decode the image: its header declares {height:,} by {width:,} pixels, "
                    f"and the limit is {max_pixels:,} in all.",
                    f"If it really is that large, pass max_pixels={height * width:_} where it is decoded.",
                    row=row,
                )

    def decode(self, channels: int, dtype: Any = np.uint8, *, spare_masks: bool = False) -> RaggedColumn:
        """All the pixels. In uint16, files of 8 bits are scaled to the full range."""
        shapes = np.column_stack([self.sizes, np.full(len(self.sizes), channels)])
        images = RaggedColumn.of(buffers.empty(int(shapes.prod(axis=1).sum()), np.uint8), shapes)
        left = list(range(images.rows))
        if self.headers[:, header.SCAN].any():
            targets = images.starts + images.values.ctypes.data
            left = run_jobs(decoder.phase(self.headers, whole_boxes(self.sizes), channels, targets))
        if images.values.dtype != dtype:
            images.values = images.values * np.uint16(257)
        for row in left:
            images.row(row)[...] = self.decode_by_library(row, channels, dtype, spare_masks)
        return images

    def decode_by_library(self, row: int, channels: int, dtype: Any, spare_masks: bool) -> np.ndarray:
        """One image that the kernels declined."""
        if self.headers[row, header.DAMAGED]:
            raise pillow.damaged("JPEG", "its coded data is garbled", row)
        shape = (*self.sizes[row].tolist(), channels)
        return self._ask(libraries.decode, row, shape, dtype, spare_masks=spare_masks)

    def stored_numbers(self) -> RaggedColumn:
        """`int32[height, width]` for each file."""
        numbers = RaggedColumn.of(buffers.empty(int(self.sizes.prod(axis=1).sum()), np.int32), self.sizes)
        for row in range(numbers.rows):
            self._ask(masks.decode, row, numbers.row(row))
        return numbers

    def upright_sizes(self) -> np.ndarray:
        """The sizes after `turn_upright`."""
        swapped = [self._ask(libraries.orientation, row) > 4 for row in range(len(self.sizes))]
        return np.where(np.array(swapped, bool)[:, None], self.sizes[:, ::-1], self.sizes)

    def turn_upright(self, images: RaggedColumn) -> None:
        """Apply each file's EXIF orientation to what `decode` gave, in place."""
        for row in range(images.rows):
            if turn := _UPRIGHT.get(self._ask(libraries.orientation, row)):
                swap, down, across = turn
                upright = images.row(row).swapaxes(0, int(swap))[::down, ::across].copy()
                images.shapes[row] = upright.shape
                images.row(row)[...] = upright

    def _ask(self, question: Callable[..., Any], row: int, *args: Any, **options: Any) -> Any:
        try:
            return question(self.strings.row(row).tobytes(), *args, **options)
        except DataError as error:
            error.row = row
            raise


def whole_boxes(sizes: np.ndarray) -> np.ndarray:
    """For each height and width, the box (top, left, height, width) of the whole image."""
    boxes = np.zeros((len(sizes), 4), np.int64)
    boxes[:, 2:] = sizes
    return boxes
