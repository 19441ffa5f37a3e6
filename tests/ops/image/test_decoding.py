import io
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import feedline as fl
from feedline.core import buffers
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.ops.image import decode, to_grayscale

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
PIXELS = np.random.default_rng(0).integers(0, 256, (37, 52, 4), np.uint8)
KINDS = [
    *[("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")],
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "RGB", {"keep_rgb": True}),
    ("JPEG", "RGB", {"restart_marker_rows": 1}),
    *[("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {}),
    ("WEBP", "RGB", {"lossless": True}),
    ("GIF", "P", {}),
    *[("BMP", mode, {}) for mode in ("RGB", "P", "1")],
    *[("TIFF", mode, {}) for mode in ("RGB", "CMYK", "1")],
    ("TIFF", "RGBA", {"compression": "tiff_lzw"}),
    ("AVIF", "RGB", {"speed": 10}),
    ("AVIF", "RGBA", {"speed": 10}),
]


def encoded(kind="JPEG", mode="RGB", pixels=PIXELS, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def by_pillow(data, channels=3):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert("RGBA").convert(MODES[channels]))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("kind", "mode", "options"), KINDS)
def test_every_kind_has_pillows_pixels(kind, mode, options, channels):
    data = encoded(kind, mode, **options)
    pixels = to_grayscale(decode(data)) if (mode, channels) == ("P", 1) else decode(data, channels)
    np.testing.assert_array_equal(pixels, by_pillow(data, channels), strict=True)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
def test_the_narrowest_jpegs(width):
    data = encoded(pixels=PIXELS[:, :width])
    np.testing.assert_array_equal(decode(data), by_pillow(data))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_gives_its_first_frame(kind):
    data = encoded(kind, save_all=True, append_images=[Image.new("RGB", (52, 37))])
    np.testing.assert_array_equal(decode(data), by_pillow(data))
    assert decode(data).std() > 10


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_odd_files_have_pillows_pixels_or_an_error(shared, channels):
    refused = set()
    for path in sorted((shared / "images").glob("*/*")):
        data = path.read_bytes()
        try:
            pixels = decode(data, channels)
        except DataError as error:
            if channels != 1 or "decode_mask" not in error.advice:
                assert str(error).startswith("cannot decode the image: ")
                refused.add(path.stem)
            continue
        # Pillow mishandles 16 bits, and the transparent shade of 4-bit grey.
        if not path.stem.endswith("16") and (path.stem, channels) != ("tbbn0g04", 4):
            np.testing.assert_array_equal(pixels, by_pillow(data, channels), path.name)
    damaged = {path.stem for path in (shared / "images").glob("*/x*.png")}
    assert len(damaged) == 14
    assert refused == damaged | {"baseline_32x32x8_dnl", "progressive_huffman_32x32x12_ycbcr_interleaved"}


@pytest.mark.parametrize(("kind", "mode", "options"), KINDS)
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, of a TIFF's cut tags.
def test_a_cut_file_is_refused(kind, mode, options, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = encoded(kind, mode, **options)
    for size in [*range(0, 40, 3), *range(40, len(data) - 8, len(data) // 20)]:
        with pytest.raises(DataError, match="cannot decode the image"):
            decode(data[:size])


def test_garbled_pixels_under_a_right_checksum_are_refused_whatever_pillow_is_told(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = bytearray(encoded("PNG"))
    start = data.index(b"IDAT")
    stop = start + 4 + int.from_bytes(data[start - 4 : start])
    data[start + 6] = 0xFF  # No deflate block is of this type.
    struct.pack_into(">I", data, stop, zlib.crc32(data[start:stop]))
    assert not by_pillow(data).any()
    with pytest.raises(DataError, match="PNG is damaged"):
        decode(bytes(data))


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}, {"restart_marker_rows": 1}])
def test_a_cut_jpeg_is_never_half_filled(options, ending, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As many training scripts set it.
    with pytest.raises(DataError, match=r"JPEG is damaged.*(cut short|premature end)"):
        decode(encoded(**options)[:-100] + ending)


@pytest.mark.parametrize("progressive", [False, True])
def test_quirks_are_accepted_but_hide_no_cut(progressive):
    data = encoded(progressive=progressive)
    tables = data.index(b"\xff\xdb")
    for quirky in (
        data + b"trailing \xff\xda bytes",
        data[:-2] + bytes(40) + data[-2:],
        data[:-2] + b"\xff\xff" + data[-2:],
        data[:tables] + b"junk" + data[tables:],
        data[:tables] + b"\xff\xff" + data[tables:],
        data.replace(b"JFIF\0\1", b"JFIF\0\7"),
    ):
        np.testing.assert_array_equal(decode(quirky), by_pillow(data))
        with pytest.raises(DataError, match="JPEG is damaged"):
            decode(quirky[: len(data) - 100] + b"\xff\xd9")


def test_an_end_marker_within_the_header_is_no_quirk():
    with pytest.raises(DataError, match="an end marker lies within its header"):
        decode(encoded().replace(b"\xff\xc0", b"\xff\xd9\xff\xc0", 1))


def test_garbled_data_is_refused_though_pillow_reads_it():
    data = encoded(quality=100)
    garbled = data[:1000] + b"\xff\x00" * 8 + data[1016:]
    assert by_pillow(garbled).shape == (37, 52, 3)
    with pytest.raises(DataError, match="its coded data is garbled"):
        decode(garbled)


def test_what_is_no_image_is_quoted():
    with pytest.raises(
        DataError,
        match=r"not a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF file \(its 6 bytes start with b'<html>'",
    ):
        decode(b"<html>")
    with pytest.raises(DataError, match="it is empty"):
        decode(b"")


@pytest.mark.parametrize(("kind", "mode", "options"), KINDS)
def test_the_limit_on_pixels_is_adjustable(kind, mode, options):
    data = encoded(kind, mode, **options)
    assert decode(data, max_pixels=37 * 52).shape == (37, 52, 3)
    with pytest.raises(
        DataError, match=r"(?s)declares 37 by 52 pixels, and the limit is 1,923.*max_pixels=1_924"
    ):
        decode(data, max_pixels=37 * 52 - 1)


def test_a_gif_is_measured_by_its_frame_before_pillow_makes_a_canvas():
    data = bytearray(encoded("GIF", "P", disposal=2, comment=b"a, comma"))
    struct.pack_into("<HH", data, data.index(b",\0\0\0\0" + struct.pack("<HH", 52, 37)) + 5, 60_000, 50_000)
    with pytest.raises(DataError, match="declares 50,000 by 60,000 pixels"):
        decode(bytes(data))


def test_pillows_own_limit_is_ignored_or_named(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for kind in ("JPEG", "PNG", "BMP"):
        assert decode(encoded(kind, progressive=True)).shape == (37, 52, 3)
    with pytest.raises(DataError, match=r"(?s)Pillow's own limit.*MAX_IMAGE_PIXELS"):
        decode(encoded("GIF", "P", disposal=2))


def test_a_huge_header_is_refused_before_memory_is_taken(monkeypatch):
    monkeypatch.setattr(buffers, "_SMALLEST", 1 << 60)  # Recycled memory is hidden from tracemalloc.
    jpeg, png = bytearray(encoded()), bytearray(encoded("PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    struct.pack_into(">II", png, 16, 60_000, 60_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    decode(encoded())  # Loads the kernels.
    tracemalloc.start()
    for data in (jpeg, png):
        with pytest.raises(DataError, match="declares 60,000 by 60,000 pixels, and the limit is 134,217,728"):
            decode(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 << 20


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied_only_when_asked(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(kind, exif=exif)
    np.testing.assert_array_equal(decode(data), by_pillow(data))
    np.testing.assert_array_equal(
        decode(data, orient=True), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "AVIF"])
def test_the_header_gives_the_upright_size(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(kind, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    files = fl.from_sequence([data], "bytes[]")
    np.testing.assert_array_equal(files.map(lambda x: decode(x, orient=True)).first(), upright)
    assert files.map(lambda x: decode(x, orient=True).shape[:2]).first() == (52, 37)


def test_the_size_of_frames_needs_no_pixels():
    clips = fl.from_sequence([[encoded()[:-100]] * 2, []], "bytes[?]")
    assert list(clips.map(lambda x: decode(x).shape[:3])) == [(2, 37, 52), (0, 0, 0)]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_wide_numbers_are_not_clipped_to_a_byte(dtype):
    data = encoded("TIFF", "F" if dtype == "float32" else "I", np.full((4, 4), 1000, dtype))
    with pytest.raises(DataError, match="floats, or signed or 32-bit integers"):
        decode(data)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_on_request(kind):
    depth = np.random.default_rng(0).integers(0, 65536, (9, 7), np.uint16)
    data = encoded(kind, "I;16", depth)
    np.testing.assert_array_equal(decode(data, 1, dtype="uint16"), depth[..., None], strict=True)
    np.testing.assert_array_equal(decode(data, 3), np.dstack([depth >> 8] * 3))
    np.testing.assert_array_equal(decode(encoded(), dtype="uint16"), by_pillow(encoded()).astype(int) * 257)


def test_a_vector_of_files_gives_frames():
    frames = [encoded(), encoded("PNG"), encoded(quality=20)]
    np.testing.assert_array_equal(decode(frames), np.stack([by_pillow(each) for each in frames]))
    assert decode(np.array([], object)).shape == (0, 0, 0, 3)
    with pytest.raises(DataError, match=r"frame 3: its shape is \[5, 52, 3\], but frame 0 has \[37, 52, 3\]"):
        decode([*frames, encoded(pixels=PIXELS[:5])])
    with pytest.raises(DataError, match="frame 1: cannot decode"):
        decode([frames[0], b"?"])


def test_wrong_arguments():
    with pytest.raises(ArgumentError, match="channels must be one of 1, 3 and 4, not 0"):
        decode(encoded(), 0)
    with pytest.raises(ArgumentError, match="dtype must be one of 'uint8' and 'uint16'"):
        decode(encoded(), dtype="float32")
    with pytest.raises(ShapeError, match=r"takes the bytes of an image file, not uint8\[37, 52, 4\]"):
        decode(PIXELS)


@pytest.mark.parametrize(
    ("options", "marker"), [({"progressive": True}, b"\xff\xc4"), ({"restart_marker_rows": 1}, b"\xff\xd1")]
)
def test_data_left_over_inside_a_jpeg_is_refused(options, marker):
    data = encoded(**options)
    at = data.rindex(marker)
    with pytest.raises(DataError, match=r"JPEG is damaged.*extraneous bytes"):
        decode(data[:at] + bytes(range(1, 60)) + data[at:])


@pytest.mark.parametrize("options", [{"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("quirk", [(b"", b""), (b"\xff\xdb", b"junk\xff\xdb"), (b"JFIF\0\1", b"JFIF\0\7")])
def test_a_gap_across_a_marker_is_refused_whatever_the_header(options, quirk):
    data = encoded(pixels=np.tile(PIXELS, (3, 1, 1)), **options).replace(*quirk, 1)
    first = data.index(b"\xff\xda") + 20
    markers = [first + found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xda]", data[first:])]
    assert len(markers) > 5 and decode(data).shape == (111, 52, 3)
    for at in markers:
        with pytest.raises(DataError, match="JPEG is damaged"):
            decode(data[: at - 70] + data[at + 30 :])
