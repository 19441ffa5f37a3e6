"""Tone, warps and RandAugment, against Pillow."""

import collections

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import feedline as fl

SHAPES = [(37, 53, 3), (40, 40, 1), (2, 1, 3), (1, 9, 1)]
RESAMPLING = {"nearest": Image.Resampling.NEAREST, "bilinear": Image.Resampling.BILINEAR}


def picture(shape):
    return (
        np.random.default_rng(0).normal([100, 140, 120][: shape[2]], 25, shape).clip(0, 255).astype(np.uint8)
    )


def by_pillow(image, fn):
    return np.atleast_3d(fn(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)))


def warped(matrix, **options):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, **options)


def distance(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    return np.abs(a.astype(float) - b).max()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "args"),
    [("invert", ()), ("equalize", ()), ("solarize", (120,)), ("solarize", (256,)), ("solarize", (99.5,))]
    + [("posterize", (bits,)) for bits in (1, 3, 8)],
)
def test_image_ops_are_exact(shape, name, args):
    expected = by_pillow(picture(shape), lambda image: getattr(ImageOps, name)(image, *args))
    assert distance(getattr(fl.image, name)(picture(shape), *args), expected) == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_autocontrast(shape):
    assert (
        distance(fl.image.autocontrast(picture(shape)), by_pillow(picture(shape), ImageOps.autocontrast)) <= 1
    )


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
@pytest.mark.parametrize("level", [0, 77, 255])
def test_a_flat_image_stays_flat(name, level):
    assert (getattr(fl.image, name)(np.full((30, 30, 3), level, np.uint8)) == level).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["Brightness", "Contrast", "Color", "Sharpness"])
@pytest.mark.parametrize("factor", [0, 0.37, 1, 1.9])
def test_enhancing_is_exact(shape, name, factor):
    expected = by_pillow(picture(shape), lambda image: getattr(ImageEnhance, name)(image).enhance(factor))
    assert distance(getattr(fl.image, f"enhance_{name.lower()}")(picture(shape), factor), expected) == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_grayscale_is_exact(shape):
    image = picture((*shape[:2], 3))
    expected = by_pillow(image, lambda image: image.convert("L"))
    assert distance(fl.image.to_grayscale(image), expected) == 0
    assert distance(fl.image.to_grayscale(image, 3), expected.repeat(3, axis=2)) == 0
    assert distance(fl.image.to_grayscale(image / np.float32(255)), expected / np.float32(255)) < 0.51 / 255


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", RESAMPLING)
def test_warps(shape, method):
    image, fill, matrix = picture(shape), (9, 8, 7)[: shape[2]], (0.91, 0.23, -3.3, -0.17, 1.21, 2.6)
    options = {"resample": RESAMPLING[method], "fillcolor": fill}
    for name, args, oracle in [
        ("affine", [matrix], warped(matrix, **options)),
        ("affine", [np.reshape(matrix, (2, 3))], warped(matrix, **options)),
        ("rotate", [-23.5], lambda image: image.rotate(-23.5, **options)),
        ("shear", [0.27, -0.11], warped((1, 0.27, 0, -0.11, 1, 0), **options)),
        ("translate", [5, -2], lambda image: image.rotate(0, translate=(5, -2), **options)),
    ]:
        result = getattr(fl.image, name)(image, *args, method=method, fill=fill)
        assert distance(result, by_pillow(image, oracle)) <= (method == "bilinear"), name


@pytest.mark.parametrize("method", RESAMPLING)
@pytest.mark.parametrize("channels", [2, 3])
def test_floats_warp_as_in_pillow(method, channels):
    image = np.random.default_rng(0).normal(size=(20, 31, channels)).astype(np.float32)
    planes = [Image.fromarray(image[..., channel]) for channel in range(channels)]
    expected = np.dstack([plane.rotate(40, RESAMPLING[method], fillcolor=-1) for plane in planes])
    assert distance(fl.image.rotate(image, 40, method=method, fill=-1), expected) < 1e-5


def transforms(sign):
    """RandAugment's, at a magnitude of 15, on an image that is 53 wide and 37 high."""
    options, factor = {"fillcolor": (128, 128, 128)}, 1 + 0.45 * sign
    return [
        warped((1, 0.15 * sign, 0, 0, 1, 0), **options),
        warped((1, 0, 0, 0.15 * sign, 1, 0), **options),
        warped((1, 0, 12 * sign, 0, 1, 0), **options),
        warped((1, 0, 0, 0, 1, 8 * sign), **options),
        lambda image: image.rotate(15 * sign, **options),
        lambda image: ImageEnhance.Brightness(image).enhance(factor),
        lambda image: ImageEnhance.Color(image).enhance(factor),
        lambda image: ImageEnhance.Contrast(image).enhance(factor),
        lambda image: ImageEnhance.Sharpness(image).enhance(factor),
        lambda image: ImageOps.posterize(image, 6),
        lambda image: ImageOps.solarize(image, 127.5),
        ImageOps.autocontrast,
        ImageOps.equalize,
        lambda image: image,
    ]


def test_rand_augment_draws_evenly_from_its_transforms():
    image = picture(SHAPES[0])
    candidates = np.stack([by_pillow(image, fn) for sign in (1, -1) for fn in transforms(sign)]).astype(
        np.int16
    )
    seen = collections.Counter()
    for result in fl.range(700).map(lambda _: fl.image.rand_augment(image, 1, 15, fill=128)):
        distances = np.abs(candidates - result).max(axis=(1, 2, 3))
        assert distances.min() <= 1
        seen[distances.argmin()] += 1
    assert len(seen) == 14 + 9  # Nine have a direction.
    assert all(25 < seen[index] + seen[index + 14] < 75 for index in range(14))


def test_rand_augment_draws_each_step_afresh():
    image = picture(SHAPES[1])
    ds = fl.range(300).map(lambda _: fl.image.rand_augment(image, 2, 20, method="bilinear"))
    assert len({result.tobytes() for result in ds}) > 150
