import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.pictures import saved

CLASSES = np.random.default_rng(0).integers(0, 4, (9, 13), np.uint8)
COLOURS = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]


def with_palette(palette=COLOURS):
    image = Image.fromarray(CLASSES)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("data", "numbers"),
    [
        *[(saved(with_palette(), kind), CLASSES) for kind in ("PNG", "GIF", "BMP", "TIFF")],
        (saved(with_palette(), bits=8, transparency=0), CLASSES),
        *[(saved(CLASSES, kind), CLASSES) for kind in ("PNG", "BMP", "TIFF")],
        *[(saved(CLASSES > 1, kind), CLASSES > 1) for kind in ("PNG", "BMP", "TIFF")],
        *[(saved(CLASSES * np.uint16(9001), kind), CLASSES * np.uint16(9001)) for kind in ("PNG", "TIFF")],
        (saved(CLASSES * np.int32(-70_000), "TIFF"), CLASSES * np.int32(-70_000)),
        (saved(np.dstack([CLASSES, CLASSES + 9])), CLASSES),
        (saved(np.dstack([CLASSES] * 3), "WEBP", lossless=True), CLASSES),
    ],
    ids=lambda value: "",
)
def test_a_mask_has_the_numbers_that_were_saved(data, numbers):
    np.testing.assert_array_equal(fl.image.decode_mask(data), numbers.astype("int32"), strict=True)
    ds = fl.from_sequence([[data, data]], "bytes[2]").map(fl.image.decode_mask)
    assert ds.spec == "int32[2, height, width]"
    np.testing.assert_array_equal(ds.first(), [numbers] * 2)


def test_grey_of_few_bits_is_not_stretched(shared):
    paths = list((shared / "images/pngsuite").glob("[!x]*0g0[124].png"))
    assert paths
    for path in paths:
        top = 2 ** int(path.stem[-1]) - 1
        grey = np.asarray(Image.open(path).convert("L"))
        np.testing.assert_array_equal(fl.image.decode_mask(path.read_bytes()) * (255 // top), grey)


def test_every_filter_depth_and_interlacing_of_png(shared):
    paths = [
        *(shared / "images/pngsuite").glob("[!x]*0g08.png"),
        *(shared / "images/pngsuite").glob("[!x]*3p0?.png"),
    ]
    assert len(paths) > 5
    for path in paths:
        np.testing.assert_array_equal(fl.image.decode_mask(path.read_bytes()), Image.open(path), path.name)


@pytest.mark.parametrize("bits", [1, 4, 8])
def test_lines_with_any_filter(bits):
    lines = np.random.default_rng(0).integers(0, 256, (60, 1 + (13 * bits + 7) // 8), np.uint8)
    lines[:, 0] %= 5

    def file(lines):
        header = struct.pack(">IIBBBBB", 13, 60, bits, 3, 0, 0, 0)
        chunks = b"IHDR" + header, b"PLTE" + bytes(768), b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"
        framed = ((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    np.testing.assert_array_equal(fl.image.decode_mask(file(lines)), Image.open(io.BytesIO(file(lines))))
    for wrong in (lines[:-1], lines | 8):
        for decode in (fl.image.decode_mask, fl.image.decode):
            with pytest.raises(fl.DataError, match="PNG is damaged"):
                decode(file(wrong))


def test_colours_are_refused_and_can_be_looked_up():
    data = saved(with_palette().convert("RGB"))
    with pytest.raises(fl.DataError, match=r"(?s)holds colours.*fl\.lookup"):
        fl.image.decode_mask(data)
    packed = fl.image.decode(data).astype("int32") @ [65536, 256, 1]
    np.testing.assert_array_equal(fl.lookup(packed, [0x000000, 0x800000, 0x008000, 0x808000]), CLASSES)


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
@pytest.mark.parametrize("after", [lambda x: x, lambda x: fl.image.resize(x, 4, 4, method="nearest")])
def test_one_channel_of_a_colour_palette_is_ambiguous(kind, after):
    data = saved(with_palette(), kind)
    with pytest.raises(fl.DataError, match=r"(?s)decode_mask\(x\).*to_grayscale\(fl.image.decode\(x\)\)"):
        fl.from_sequence([data], "bytes[]").map(lambda x: after(fl.image.decode(x, channels=1))).first()
    brightness = fl.image.to_grayscale(fl.image.decode(data))
    np.testing.assert_array_equal(brightness[..., 0], with_palette().convert("L"))


def test_a_grey_palette_gives_its_brightness():
    grey = with_palette([*np.repeat([200, 7, 90, 255], 3).tolist(), 255, 0, 0])
    np.testing.assert_array_equal(fl.image.decode(saved(grey), channels=1)[..., 0], grey.convert("L"))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("step", "channels"), [(60, 1), (9001, 1), (60, 3)])
def test_sixteen_bits_of_grey_do_not_vanish_in_a_byte(kind, step, channels):
    data = saved(CLASSES * np.uint16(step), kind)
    with pytest.raises(fl.DataError, match=r"(?s)decode_mask\(x\).*channels=1, dtype='uint16'"):
        fl.image.decode(data, channels)
    np.testing.assert_array_equal(fl.image.decode(data, 1, dtype="uint16")[..., 0], CLASSES * np.uint16(step))


def test_a_cut_mask_names_its_element():
    data = saved(with_palette())
    with pytest.raises(fl.DataError, match=r"(?s)PNG is damaged.*element 1"):
        list(fl.from_sequence([data, data[:-20]], "bytes[]").map(fl.image.decode_mask))


@pytest.mark.parametrize("shades", [1, 3])
def test_a_mask_in_the_transparency_is_not_read_as_blank(shades):
    data = saved(np.dstack([0 * CLASSES] * shades + [CLASSES]))
    with pytest.raises(fl.DataError, match=r"(?s)only its transparency varies.*channels=4\)\[..., 3\]"):
        fl.image.decode_mask(data)
    np.testing.assert_array_equal(fl.image.decode(data, channels=4)[..., 3], CLASSES)
