"""The encodings of the columns of a Mosaic dataset."""

import functools
import itertools
import re
import struct

import numpy as np

from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.formats.samples.members import Encoding

_DTYPES = {
    bits + code: f"{kind}{bits}"
    for bits in (8, 16, 32, 64)
    for code, kind in enumerate(("uint", "int", "float"))
    if (kind, bits) != ("float", 8)
}
_NUMBER = "|".join(_DTYPES.values())


def encoding_of(name: str) -> Encoding | DataError:
    if name in _NAMED:
        return _NAMED[name]
    if name in _DTYPES.values():
        return Encoding(spec=Spec(name, []))
    if found := re.fullmatch(rf"ndarray(?::|:({_NUMBER})(?::(\d+(?:, ?\d+)*))?)?", name):
        dtype, shape = found.groups()
        return (
            Encoding(spec=Spec(f"{dtype}[{shape}]")) if shape else Encoding(functools.partial(_array, dtype))
        )
    if name == "pkl":
        advice = "Leave it out of `features`, or write it in another encoding."
        return DataError("the column is pickled, and nothing that is read from a data file is run.", advice)
    return DataError(f"the column has the unknown encoding {name!r}.", "Leave it out of `features`.")


def _array(dtype: str | None, data: bytes) -> np.ndarray:
    """After any dtype code come the rank and the width of a size in one byte, the sizes, and the values."""
    at = dtype is None
    if len(data) <= at or not (dtype := dtype or _DTYPES.get(data[0])):
        raise ValueError("the array's header is damaged")
    shape = np.frombuffer(data, f"<u{1 << (data[at] & 3)}", data[at] >> 2, at + 1)
    return np.frombuffer(data, dtype, offset=at + 1 + shape.nbytes).reshape(shape.tolist())


def _pixels(data: bytes) -> np.ndarray:
    from PIL import Image

    width, height, length = struct.unpack("<3I", data[:12].ljust(12, b"\0"))
    mode, raw = data[12 : 12 + length].decode(), data[12 + length :]
    if mode not in Image.MODES or width * height > 8 * len(raw):
        raise ValueError("the image's header is damaged")
    return np.asarray(Image.frombytes(mode, (width, height), raw))


def _strings(data: bytes, at: int = 4) -> list[bytes]:
    """From `at`: their count, each one's size, and then they."""
    sizes = np.frombuffer(data, "<u4", int.from_bytes(data[at : at + 4], "little"), at + 4)
    edges = list(itertools.accumulate(sizes.tolist(), initial=at + 4 + sizes.nbytes))
    if edges[-1] != len(data):
        raise ValueError("the sizes of the list's entries do not add up")
    return [data[start:stop] for start, stop in itertools.pairwise(edges)]


def _pixels_of_each(data: bytes) -> list[np.ndarray]:
    return list(map(_pixels, _strings(data)))


_NAMED = {
    **dict.fromkeys(("bytes", "str", "str_decimal", "jpeg", "png"), Encoding()),
    **dict.fromkeys(("list[jpeg]", "list[png]"), Encoding(_strings, Spec("bytes[?]"))),
    **dict.fromkeys(
        ("jpeg_array", "jpegarray"), Encoding(functools.partial(_strings, at=0), Spec("bytes[?]"))
    ),
    "int": Encoding(spec=Spec("int64[]")),
    "str_int": Encoding(int, Spec("int64[]")),
    "str_float": Encoding(float, Spec("float64[]")),
    "json": Encoding(is_json=True),
    "pil": Encoding(_pixels),
    "list[pil]": Encoding(_pixels_of_each),
}
