"""Opening an image with Pillow, so that whatever is wrong with it is a `DataError`."""

import contextlib
import functools
import importlib
import io
import re
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.errors import DataError, FeedlineError

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(?:....){0,8}?avi[fs]",
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SKIP = 'To drop such records and go on, pass on_error="skip" to the source.'


def damaged(kind: str, reason: str, row: int | None = None) -> DataError:
    problem = f"cannot decode the image: the {kind} is damaged, or of an unsupported kind ({reason})."
    return DataError(problem, _SKIP, row=row)


@contextlib.contextmanager
def reading(data: bytes) -> Iterator[str]:
    """The kind of image that `data` is. Whatever a library raises about it becomes a `DataError`."""
    kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    if kind is None:
        found = f"its {len(data):,} bytes start with {data[:12]!r}" if data else "it is empty"
        raise DataError(
            f"cannot decode the image: it is not a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF file ({found}).",
            f"If it holds raw pixels, write fl.decode_raw(x, 'uint8').reshape(height, width, 3).\n{_SKIP}",
        )
    try:
        yield kind
    except (MemoryError, FeedlineError):
        raise
    except Exception as error:  # Pillow raises nearly every kind.
        from PIL import Image

        if isinstance(error, Image.DecompressionBombError):  # Some of its readers check for themselves.
            problem = f"cannot decode the image: this {kind} has more pixels than Pillow's own limit allows."
            raise DataError(problem, "Raise PIL.Image.MAX_IMAGE_PIXELS, or set it to None.") from None
        raise damaged(kind, str(error).rstrip(".") or type(error).__name__) from None


def opened(kind: str, data: bytes) -> Any:
    """Like `Image.open`, without its global limit on pixels, and with the reason if it fails."""
    return _reader(kind)(io.BytesIO(data))


def converted(image: Any, channels: int) -> np.ndarray:
    """Grey, RGB or RGBA, in uint8."""
    if channels != 4:
        image.load()
        image.info.pop("transparency", None)  # It is dropped either way, but Pillow would warn.
    return np.asarray(image if image.mode == _MODES[channels] else image.convert(_MODES[channels]))


@functools.cache
def _reader(kind: str) -> type:
    """Pillow's class for a kind of file, deaf to `LOAD_TRUNCATED_IMAGES`.

    Many training scripts set that, and Pillow then leaves the rest of a damaged image blank. Clearing it
    would change their other threads, so this class runs Pillow's own `load` on a copy of its globals.
    """
    from PIL import ImageFile, features

    if kind == "AVIF" and "avif" not in features.get_supported_modules():
        raise FeedlineError("this Pillow cannot read AVIF files.", "pip install 'pillow>=11.3'")
    name, load = "WebP" if kind == "WebP" else kind.title(), ImageFile.ImageFile.load
    plugin = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    settings = vars(ImageFile) | {"LOAD_TRUNCATED_IMAGES": False}
    strict_load = types.FunctionType(load.__code__, settings, "load", load.__defaults__, load.__closure__)
    return type(plugin.__name__, (plugin, type("Strict", (ImageFile.ImageFile,), {"load": strict_load})), {})
