"""Decoding as TensorFlow Datasets does."""

from typing import Any

import numpy as np

from feedline.formats.images.files import MAX_PIXELS
from feedline.graph.trace import apply, traced
from feedline.ops.image.decoding import Decode


@traced
def decode(data: Any, channels: int, *, dtype: np.dtype) -> Any:
    """A folder's metadata says what its images are, so one channel is brightness whatever the file holds."""
    return apply(Decode(channels, dtype.name, False, MAX_PIXELS, spare_masks=False), data)
