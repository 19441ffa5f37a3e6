"""The numbers that an image file stores, rather than the colours that they stand for."""

from typing import Any

import numpy as np

from feedline.core.errors import DataError
from feedline.formats.images import libraries, png
from feedline.formats.images.jpeg import fallback
from feedline.formats.images.pillow import reading


def decode(data: bytes, out: np.ndarray) -> None:
    """Fill `out`, which has the height and width that were measured."""
    with reading(data) as kind:
        if kind == "PNG" and png.read_numbers(data, out):
            return
        if kind == "JPEG":
            samples = fallback.decode(data, 3)
        else:
            deep = libraries.deep_samples(kind, data, image := libraries.checked(kind, data))
            samples = _stored(kind, data, image) if deep is None else deep
        if samples.shape[2] > 2 and (samples[..., 1:3] != samples[..., :1]).any():
            raise DataError(
                f"this {kind} holds colours, where a mask has one number for each pixel.",
                "Pack each colour into a number, and look it up among those of the classes:\n"
                "fl.lookup(fl.image.decode(x).astype('int32') @ [65536, 256, 1], [0x000000, 0x800000, ...])",
            )
        if samples.shape[2] in (2, 4) and np.ptp(samples[..., -1]) and not np.ptp(samples[..., 0]):
            raise DataError(
                f"this {kind} has one shade throughout, and only its transparency varies.",
                "If that is the mask, write fl.image.decode(x, channels=4)[..., 3].",
            )
        out[...] = libraries.as_measured(samples[..., 0], out.shape)


def _stored(kind: str, data: bytes, image: Any) -> np.ndarray:
    """Pillow stretches grey of under 8 bits to a byte, and inverts a TIFF in which 0 is white."""
    if image.mode == "F":
        raise DataError(
            f"this {kind} holds floats, not integers.", "Read it with Pillow in ds.map_python(fn)."
        )
    tags = image.tag_v2 if kind == "TIFF" else {}
    bits = (
        data[png.DEPTH] if kind == "PNG" else max(tags.get(libraries.BITS, [1 if image.mode == "1" else 8]))
    )
    if bits > 8 and image.mode != "I":
        raise ValueError("Pillow reads only 8 bits of its colours")
    samples = np.atleast_3d(image.convert({"1": "L", "CMYK": "RGB"}.get(image.mode, image.mode)))
    if image.mode not in ("1", "L"):
        return samples
    samples = ~samples if tags.get(libraries.PHOTOMETRIC) == 0 else samples
    return samples if bits == 8 else samples // (255 // (2**bits - 1))
