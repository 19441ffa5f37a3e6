import numpy as np
import PIL
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.graph.function import Graph
from feedline.ops.image.resized_crop import random_crop_box, random_resized_crop, resized_crop
from feedline.ops.image.resizing import resize, resize_shorter

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "area": Image.BOX}
SIDES = st.integers(1, 90)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def by_pillow(image, height, width, method="bilinear"):
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0)]
    return np.dstack([plane.resize((width, height), FILTERS[method]) for plane in planes])


def mapped(fn, spec, values):
    """The result's spec, and the rows of each of its leaves."""
    graph = Graph.identity(Spec(spec)).then(fn, "key")
    columns = {
        0: to_column(values, Spec(spec)),
        "key": to_column(np.arange(len(values), dtype="u8"), Spec("uint64[]")),
    }
    results = graph.whole.run(len(values), [columns[node.op.slot] for node in graph.whole.inputs])
    return graph.spec, [[column.row(row) for row in range(len(values))] for column in results]


@settings(max_examples=150)
@pytest.mark.parametrize("method", FILTERS)
@given(SIDES, SIDES, st.integers(1, 6), SIDES, SIDES, st.booleans())
def test_within_one_level_of_pillow(method, old_height, old_width, channels, height, width, harsh):
    if method == "bicubic" and int(PIL.__version__.split(".")[0]) < 13:  # It always resized across first.
        assume(old_height - height <= 2 * max(old_width - width, 0))
    image = noise(old_height, old_width, channels)
    image = image // 128 * np.uint8(255) if harsh else image
    resized = resize(image, height, width, method=method)
    assert resized.dtype == np.uint8
    assert np.abs(resized.astype(int) - by_pillow(image, height, width, method)).max() <= (
        method != "nearest"
    )
    floats = image.astype(np.float32)
    expected = by_pillow(floats, height, width, method)
    np.testing.assert_allclose(resize(floats, height, width, method=method), expected, atol=1e-3, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "int64", "float16", "float64", "complex128"])
def test_nearest_keeps_the_values_of_any_dtype(dtype):
    which = noise(13, 17, 3)
    values = np.random.default_rng(0).integers(0, 256, 256 * 16, np.uint8).view(dtype)[:256]
    expected = values[by_pillow(which, 20, 9, "nearest")]
    resized = resize(values[which], 20, 9, method="nearest")
    assert (resized.dtype, resized.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "float16", "float64"])
def test_other_dtypes_are_kept(dtype):
    image = (noise(13, 17, 3) // 2).astype(dtype)
    resized = resize(image, 20, 9)
    assert resized.dtype == dtype
    np.testing.assert_allclose(resized, by_pillow(image.astype("float32"), 20, 9), atol=0.501)


def test_a_nan_spoils_only_the_pixels_that_it_weighs_in():
    image = np.ones((40, 40, 1), np.float32)
    image[20, 20] = np.nan
    assert np.isnan(resize(image, 40, 40)).sum() == 1
    assert np.isnan(resize(image, 20, 20, method="area")).sum() == 1


@pytest.mark.parametrize("method", FILTERS)
def test_leading_axes_are_frames(method):
    frames = noise(2, 3, 21, 30, 3)
    expected = [[resized_crop(f, 2, 5, 11, 20, 7, 9, method=method) for f in clip] for clip in frames]
    np.testing.assert_array_equal(resized_crop(frames, 2, 5, 11, 20, 7, 9, method=method), expected)
    np.testing.assert_array_equal(expected[1][2], resize(frames[1, 2, 2:13, 5:25], 7, 9, method=method))


def test_ragged_images_and_traced_sizes():
    images = [noise(30, 41, 3), noise(8, 5, 1), noise(64, 64, 4)]
    spec, (fixed, halved) = mapped(
        lambda x: (resize(x, 16, 12), resize(x, x.shape[0] // 2, x.shape[1])), "uint8[h, w, c]", images
    )
    assert spec == ("uint8[16, 12, c]", "uint8[h // 2, w, c]")
    for image, one, other in zip(images, fixed, halved, strict=True):
        np.testing.assert_array_equal(one, resize(image, 16, 12))
        np.testing.assert_array_equal(other, resize(image, len(image) // 2, image.shape[1]))


def test_resize_shorter():
    images = [noise(375, 500, 3), noise(50, 33, 3), noise(9, 9, 3)]
    _, (resized,) = mapped(lambda x: resize_shorter(x, 256), "uint8[h, w, 3]", images)
    assert [each.shape for each in resized] == [(256, 341, 3), (387, 256, 3), (256, 256, 3)]
    np.testing.assert_array_equal(resized[0], resize(images[0], 256, 341))
    assert mapped(lambda x: resize_shorter(x, 6), "uint8[50, 33, 3]", images[1:2])[0] == "uint8[9, 6, 3]"


def torchvision_box(rng, height, width):
    """`RandomResizedCrop`'s rule, from its documentation."""
    for _ in range(10):
        area, ratio = height * width * rng.uniform(0.08, 1), np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3)))
        tall, wide = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < tall <= height and 0 < wide <= width:
            return rng.integers(height - tall + 1), rng.integers(width - wide + 1), tall, wide
    tall, wide = min(height, round(width / (3 / 4))), min(width, round(height * 4 / 3))
    return (height - tall) // 2, (width - wide) // 2, tall, wide


@pytest.mark.parametrize("sides", [(375, 500), (6, 6), (300, 40)])
def test_boxes_have_torchvisions_distribution(sides):
    _, boxes = mapped(random_crop_box, "uint8[h, w, c]", [np.zeros((*sides, 0), np.uint8)] * 4000)
    rng = np.random.default_rng(0)
    expected = np.transpose([torchvision_box(rng, *sides) for _ in range(4000)])
    for ours, theirs in zip(boxes, expected, strict=True):
        shares = [np.searchsorted(np.sort(each), np.arange(500)) / 4000 for each in (ours, theirs)]
        assert np.abs(shares[0] - shares[1]).max() < 0.044  # Kolmogorov and Smirnov's test, at 0.1%.


def test_a_mask_can_follow_the_crop():
    image = noise(50, 60, 3)
    box = random_crop_box(image, seed=3)
    np.testing.assert_array_equal(random_resized_crop(image, 8, 9, seed=3), resized_crop(image, *box, 8, 9))
    assert len({tuple(map(int, random_crop_box(image, seed=seed))) for seed in range(5)}) == 5
    assert tuple(random_crop_box(noise(10, 400, 1), scale=(1, 1))) == (0, 193, 10, 13)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: resize(x, 0, 4), ArgumentError, "height must be at least 1, not 0"),
        (lambda x: resize(x, (4, 4), 4), ArgumentError, "height must be a scalar"),
        (lambda x: resize(x, 4, 4, method="cubic"), ArgumentError, "Did you mean 'bicubic'"),
        (lambda x: resize(x[..., 0], 4, 4), ShapeError, r"Add a channel: image\[..., None\]"),
        (lambda x: resize(b"file", 4, 4), ShapeError, "Decode it first"),
        (lambda x: resize(x.astype(int), 4, 4), ShapeError, "For a mask, pass method='nearest'"),
        (lambda x: resize(x, 2**40, 2**40), GuardError, "the limit is 4,294,967,296 values"),
        (lambda x: resize(x[:0], 4, 4), ShapeError, "has no pixels"),
        (
            lambda x: mapped(lambda y: resize_shorter(y, 4), "uint8[h, w, 3]", [x, x[:0]]),
            GuardError,
            "0 by 9",
        ),
        (
            lambda x: resized_crop(x, 1, 0, 8, 9, 4, 4),
            GuardError,
            r"8 by 9 at \(1, 0\) does not fit in an image of 8",
        ),
        (lambda x: random_resized_crop(x, 4, 4, scale=0.5), ArgumentError, "scale must be a pair"),
        (lambda x: random_resized_crop(x, 4, 4, ratio=(2, 1)), ArgumentError, r"Write ratio=\(1, 2\)"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(noise(8, 9, 3))
