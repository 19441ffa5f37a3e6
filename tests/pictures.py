"""Image files, as Pillow writes them."""

import io

import numpy as np
from PIL import Image


def saved(image, kind="PNG", **options):
    """The bytes of a file that holds an array of pixels, or a Pillow image."""
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()
