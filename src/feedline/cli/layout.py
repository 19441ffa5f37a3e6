"""Telling from raw pixels how they are laid out. Pictures are smooth, and only in their own layout."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

SAMPLE = 16  # Images are enough to tell.
CLEARLY = 1.25  # How much rougher a layout must be to count as wrong. On photographs it is 1.5 to 4.

_SMALLEST_SIDE = 8
_WIDEST = 2.5  # The most oblong picture to guess at.
_SMOOTH = 0.7  # Neighbours in a picture differ by less than this share of what any two pixels do.


class Layout(NamedTuple):
    height: int
    width: int
    channels: int
    planar: bool  # Channel by channel, rather than pixel by pixel.

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Layout | None":
        """What an array whose shape ends so claims to be, if that is a colour image."""
        if len(shape) >= 3:
            first, middle, last = shape[-3:]
            for layout in (cls(first, middle, last, False), cls(middle, last, first, True)):
                if layout.channels in (3, 4) and min(layout.height, layout.width) >= _SMALLEST_SIDE:
                    return layout
        return None

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    def changed(self, reorder: bool, turn: bool) -> "Layout":
        """With the channels on the other side, or the height and width exchanged."""
        height, width = (self.width, self.height) if turn else (self.height, self.width)
        return Layout(height, width, self.channels, self.planar != reorder)

    def image(self, values: np.ndarray) -> np.ndarray:
        """`values` as `[height, width, channels]`."""
        if self.planar:
            return values.reshape(self.channels, self.height, self.width).transpose(1, 2, 0)
        return values.reshape(self.height, self.width, self.channels)


Sample = Sequence[tuple[np.ndarray, Layout]]  # Some images' values, each with a layout to try.


def roughness(sample: Sample) -> np.ndarray:
    """For each image, the mean difference between neighbouring pixels."""
    return np.array([np.mean(_steps(_floats(*each))) for each in sample])


def times_rougher(sample: Sample, other: Sample) -> float:
    """How much rougher the typical image is in `sample` than in `other`. Blank ones do not count."""
    ours, theirs = roughness(sample), roughness(other)
    ratios = ours[ours > 0] / np.maximum(theirs, ours / 100)[ours > 0]
    return float(np.median(ratios)) if ratios.size else 1.0


def is_picture(sample: Sample) -> bool:
    """Whether it is smooth both down and across. Noise is neither, and a folded signal is only one."""
    steps, spread = np.zeros(2), 0.0
    for image in (_floats(*each) for each in sample):
        pixels = image.reshape(-1, image.shape[-1])
        others = pixels[np.random.default_rng(0).integers(len(pixels), size=len(pixels))]
        steps, spread = steps + _steps(image), spread + abs(pixels - others).mean()
    return bool(steps.max() < _SMOOTH * spread or not steps.any())


def guess(images: Sequence[np.ndarray]) -> Layout | None:
    """The layout in which these flat arrays of one size are pictures, if there is one."""
    few = images[: max(2, 2**19 // max(images[0].size, 1))]
    layouts = [each for each in _possible(images[0].size) if not each.planar or _has_seams(few, each)]
    best = min(layouts, key=lambda each: roughness([(image, each) for image in few]).sum(), default=None)
    return best if best and is_picture([(image, best) for image in images]) else None


def _possible(size: int) -> Iterator[Layout]:
    for channels, planar in ((3, False), (3, True), (1, False), (4, False), (4, True)):
        area = size / channels
        for height in range(
            max(_SMALLEST_SIDE, int(math.sqrt(area / _WIDEST))), int(math.sqrt(area * _WIDEST)) + 1
        ):
            if area % height == 0 and area // height >= _SMALLEST_SIDE:
                yield Layout(height, int(area // height), channels, planar)


def _has_seams(images: Sequence[np.ndarray], layout: Layout) -> bool:
    """Whether the picture breaks off between planes. If it goes on, the planes are one tall grey image."""
    pictures = np.stack([_floats(image, layout) for image in images])
    seams = abs(pictures[:, -1, :, :-1] - pictures[:, 0, :, 1:]).mean()
    return bool(seams > 1.5 * abs(np.diff(pictures, axis=1)).mean())


def _floats(values: np.ndarray, layout: Layout) -> np.ndarray:
    return np.nan_to_num(layout.image(values).astype(np.float64), posinf=0, neginf=0)


def _steps(image: np.ndarray) -> list[float]:
    return [abs(np.diff(image, axis=axis)).mean() for axis in (0, 1)]
