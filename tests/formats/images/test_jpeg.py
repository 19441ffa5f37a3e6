"""The JPEG kernels against Pillow's libjpeg. Nothing here can fall back on a library."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from feedline.core.jobs import run_jobs
from feedline.core.values import strings_column
from feedline.formats.images.files import ImageFiles
from feedline.formats.images.jpeg import decoder, header

MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def by_kernels(data, box=None, channels=3):
    """The pixels, or None if the file is declined. Also checks that nothing is written out of bounds."""
    files = ImageFiles(strings_column([data]))
    boxes = np.array([box or (0, 0, *files.sizes[0])])
    pixels = np.full(boxes[0, 2] * boxes[0, 3] * channels + 128, 77, np.uint8)
    phase = decoder.phase(files.headers, boxes, channels, pixels.ctypes.data + 64)
    needed = phase.owned.size
    work = np.full(needed + 4096, 77, np.uint8)
    files.headers[0, header.WORK] = work.ctypes.data
    done = not run_jobs(phase)
    assert (pixels[:64] == 77).all() and (pixels[-64:] == 77).all() and (work[needed:] == 77).all()
    return pixels[64:-64].reshape(*boxes[0, 2:], channels) if done else None


def by_pillow(data, channels=3):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert(MODES[channels]))


def encoded(height, width, roughness=60, mode="RGB", **options):
    rng = np.random.default_rng(height * width)
    ramp = np.add.outer(np.arange(height) * 3, np.arange(width) * 2)[..., None] * [1, 2, 3] % 256
    pixels = (ramp + rng.normal(0, roughness, ramp.shape)).clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


@st.composite
def spans(draw, size):
    start = draw(st.integers(0, size - 1))
    return start, draw(st.integers(1, size - start))


@settings(max_examples=400)
@given(
    st.integers(1, 70),
    st.integers(5, 70),
    st.sampled_from([0, 8, 60, 1000]),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["RGB", "RGB", "L"]),
            "quality": st.sampled_from([1, 30, 75, 95, 100]),
            "subsampling": st.sampled_from([0, 1, 2]),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 5]),
        }
    ),
    st.sampled_from([1, 3, 4]),
    st.data(),
)
def test_any_region_has_pillows_pixels(height, width, roughness, options, channels, choices):
    data = encoded(height, width, roughness, **options)
    (top, tall), (left, wide) = choices.draw(spans(height)), choices.draw(spans(width))
    expected = by_pillow(data, channels)
    np.testing.assert_array_equal(by_kernels(data, None, channels), expected)
    region = by_kernels(data, (top, left, tall, wide), channels)
    np.testing.assert_array_equal(region, expected[top : top + tall, left : left + wide])


def test_real_photographs_have_pillows_pixels(shared):
    photos = [path.read_bytes() for path in sorted((shared / "photos").glob("*.JPEG"))]
    assert len(photos) == 128
    for data in photos:
        np.testing.assert_array_equal(by_kernels(data), by_pillow(data))


@pytest.mark.parametrize("options", [{"progressive": True}, {"mode": "CMYK"}, {"keep_rgb": True}])
def test_other_kinds_are_measured_but_declined(options):
    data = encoded(20, 30, **options)
    assert ImageFiles(strings_column([data])).headers[0, : header.SCAN + 1].tolist() == [20, 30, 0]
    assert by_kernels(data) is None


@pytest.mark.parametrize("options", [{}, {"subsampling": 0, "restart_marker_blocks": 2, "optimize": True}])
def test_a_changed_byte_is_declined_or_not_whatever_the_box(options):
    data, rng, outcomes = encoded(40, 48, 10, **options), np.random.default_rng(0), set()
    frame = data.index(b"\xff\xc0")
    for at in set(range(4, len(data))) - set(range(frame, frame + 9)):
        changed = bytearray(data)
        changed[at] = rng.choice([0, 0xFF, changed[at] ^ 1 << rng.integers(8)])
        if at < frame and changed[at] != data[at] and at in (4, 5, 22, 23, 91, 92):
            continue  # The length of a segment before the frame, which then cannot be found.
        whole, corner = by_kernels(bytes(changed)), by_kernels(bytes(changed), (0, 0, 3, 3))
        assert (whole is None) == (corner is None)
        assert whole is None or (whole[:3, :3] == corner).all()
        outcomes.add(whole is None)
    assert outcomes == {True, False}


@pytest.mark.slow
def test_a_cpu_without_wide_vectors_gets_the_same_pixels():
    test = f"{__file__}::test_any_region_has_pillows_pixels"
    settings = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=settings, check=True)
