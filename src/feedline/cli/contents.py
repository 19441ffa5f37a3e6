"""What a feature's values really are, and the code that decodes them."""

import io
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.cli import layout
from feedline.cli.layout import Layout
from feedline.core.errors import FeedlineError
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.formats.audio.sound import Sound
from feedline.formats.tfrecord.tensor_proto import describe

_IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF")
_SHOWN = 60  # Characters of a text.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # Those that no text has. Colour codes do occur.
_SIDES = (r"height|rows|h", r"width|col(umn)?s|w")


@dataclass(frozen=True)
class Content:
    kind: str  # "JPEG", "PNG", "text", "serialized tensor", "raw pixels", "binary" and so on.
    detail: str = ""
    code: str = ""  # An expression on `example` that decodes it.
    images: Sequence[np.ndarray] = field(default=(), repr=False)  # Raw pixels, in their layout.

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.kind, self.detail]))


class _Picture(NamedTuple):
    format: str
    height: int
    width: int
    mode: str  # Pillow's.


def preview(data: bytes) -> str:
    """One byte string, in a few words."""
    size = counted(len(data), "byte")
    if picture := _picture(data):
        return f"<{picture.format}, {picture.height} x {picture.width}, {size}>"
    if sound := _sound(data):
        return f"<sound, {sound.rate:,} Hz, {counted(sound.channels, 'channel')}, {size}>"
    if spec := describe(data):
        return f"<serialized tensor, {spec}>"
    if (text := _text(data)) is not None:
        return repr(text) if len(text) <= _SHOWN else f"{text[:_SHOWN]!r}... ({size})"
    return f"<{size}: {data[:12].hex(' ')}{' ...' * (len(data) > 12)}>"


def of_strings(source: str, strings: Sequence[bytes], one_size: bool) -> Content:
    """What a sample of non-empty strings is. `source` is the code for one of them."""
    if not strings:
        return Content("empty")
    if len(pictures := list(filter(None, map(_picture, strings)))) == len(strings):
        return _of_pictures(source, pictures)
    if len(sounds := list(filter(None, map(_sound, strings)))) == len(strings):
        rates = sorted({sound.rate for sound in sounds})
        rate = f", rate={rates[-1]}" * (len(rates) > 1)
        return Content("sound", f"{_span(rates)} Hz", f"fl.audio.decode({source}{rate})")
    if len(specs := list(filter(None, map(describe, strings)))) == len(strings):
        if len({(spec.dtype, spec.rank) for spec in specs}) > 1:
            return Content("serialized tensor", "of several dtypes or ranks")
        sizes = [set(each) for each in zip(*(spec.shape for spec in specs), strict=True)]
        # If the sample agrees while the strings' sizes differ, it has missed the axis that varies.
        trusted = one_size or any(len(each) > 1 for each in sizes)
        spec = Spec(specs[0].dtype, [min(each) if trusted and len(each) == 1 else None for each in sizes])
        return Content("serialized tensor", str(spec), f"fl.parse_tensor({source}, '{spec}')")
    if all(_text(each) is not None for each in strings):
        return Content("text", f"such as {preview(strings[0])}")
    return Content("binary")


def _of_pictures(source: str, pictures: Sequence[_Picture]) -> Content:
    formats, heights, widths, modes = zip(*pictures, strict=True)
    kind, size = " and ".join(sorted(set(formats))), f"{_span(heights)} x {_span(widths)}"
    if {"I", "F"} & set(modes):  # They are no pixels, to `decode`.
        return Content(kind, f"{size}, of floats or wide integers")
    deep = {mode for mode in modes if mode.startswith("I;16")}
    is_grey = set(modes) <= {"1", "L", *deep}
    options = ", channels=1" * is_grey + ", dtype='uint16'" * bool(deep)
    detail = size + ", grey" * is_grey + ", 16 bits" * bool(deep)
    return Content(kind, detail, f"fl.image.decode({source}{options})")


def thumbnail(image: bytes | np.ndarray, side: int) -> np.ndarray | None:
    """An image file or raw pixels as a small RGB square, or None if it is no image."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            if isinstance(image, bytes):
                opened: Image.Image = Image.open(io.BytesIO(image), formats=_IMAGE_FORMATS)
                opened.draft("RGB", (side, side))
            else:
                opened = Image.fromarray(image.squeeze())
            return np.asarray(ImageOps.pad(opened.convert("RGB"), (side, side)))
    except Exception:
        return None


def of_pixels(name: str, records: Mapping[str, Sequence[Any]], one_size: bool) -> Content | None:
    """The feature `name` as raw pixels, if it is that. `records` has each feature's first values."""
    is_bytes = records[name][0].dtype == object
    flat = [np.frombuffer(bytes(each), np.uint8) if is_bytes else each for each in records[name]]
    source = f"fl.decode_raw(example[{name!r}], 'uint8')" if is_bytes else f"example[{name!r}]"
    if stated := _stated_layouts(name, flat, records):
        layouts, height, width = stated
        size = f"{_span([each.height for each in layouts])} x {_span([each.width for each in layouts])}"
    elif one_size and (is_bytes or _may_be_pixels(np.stack(flat))) and (guessed := layout.guess(flat)):
        layouts, height, width = [guessed] * len(flat), str(guessed.height), str(guessed.width)
        size = f"likely {height} x {width}"
    else:
        return None
    channels, planar = layouts[0].channels, layouts[0].planar
    if planar:
        order = ", stored channel by channel (CHW)"
        code = f"{source}.reshape({channels}, {height}, {width}).transpose(1, 2, 0)"
    else:
        order = ", stored pixel by pixel (HWC)" * (channels > 1)
        code = f"{source}.reshape({height}, {width}, {channels})"
    return Content("raw pixels", f"{size} x {channels}{order}", code, list(map(Layout.image, layouts, flat)))


def _stated_layouts(
    name: str, flat: list[np.ndarray], records: Mapping[str, Sequence[Any]]
) -> tuple[list[Layout], str, str] | None:
    """The layouts that other features' sizes give, and the code for the height and the width."""
    integers = {key: np.array(each) for key, each in records.items() if _are_sizes(each) and key != name}
    heights, widths = (
        {
            f"example[{key!r}]": sizes
            for key, sizes in integers.items()
            if sizes.ndim == 1 and re.search(rf"(^|[\W_])({words})$", key, re.IGNORECASE)
        }
        for words in _SIDES
    )
    pairs = [(height, width) for height in heights.items() for width in widths.items()]
    for key, sizes in integers.items():
        if sizes.ndim == 2 and re.search("shape|size", key, re.IGNORECASE):
            axes = [(f"example[{key!r}][{axis}]", column) for axis, column in enumerate(sizes.T)]
            pairs += itertools.pairwise(axes)
    for (height, rows), (width, columns) in pairs:
        channels = set(np.array([each.size for each in flat]) / (rows * columns))
        if channels in ({1}, {3}, {4}) and min(rows.min(), columns.min()) > 4:
            count = int(channels.pop())
            layouts = [Layout(int(h), int(w), count, False) for h, w in zip(rows, columns, strict=True)]
            planar = [each.changed(reorder=True, turn=False) for each in layouts]
            ratio = layout.times_rougher(*(list(zip(flat, each, strict=True)) for each in (layouts, planar)))
            return planar if ratio > layout.CLEARLY else layouts, height, width
    return None


def _are_sizes(values: Sequence[Any]) -> bool:
    def is_size(value: Any) -> bool:
        is_short = getattr(value, "shape", None) in ((), (2,), (3,))
        return value.dtype.kind in "iu" and is_short and bool(np.all(value > 0))

    return all(map(is_size, values)) and len({each.shape for each in values}) == 1


def _may_be_pixels(values: np.ndarray) -> bool:
    """Padded token ids and masks are smooth too, but their values give them away."""
    return (
        values.dtype.kind in "iuf" and bool(abs(values).max(initial=0) <= 255) and len(np.unique(values)) > 32
    )


def _picture(data: bytes) -> _Picture | None:
    from PIL import Image

    try:  # Only the header is read. On anything else than an image, Pillow can fail in any way.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image,
        ):
            return _Picture(str(image.format), image.height, image.width, image.mode)
    except Exception:
        return None


def _sound(data: bytes) -> Sound | None:
    try:
        return Sound(data)
    except FeedlineError:  # It is none, or the extra is missing.
        return None


def _text(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return None if len(_CONTROLS.findall(text)) > len(text) // 20 else text


def _span(sizes: Sequence[int]) -> str:
    return str(sizes[0]) if min(sizes) == max(sizes) else f"{min(sizes)}-{max(sizes)}"
