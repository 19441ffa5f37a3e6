import collections

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, spec_of

ANY = "uint8[height, width, 3]"
IMAGES = [
    np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in [(9, 8), (6, 21), (5, 5)]
]


def test_crops_and_flips_equal_slices():
    def fn(x, n):
        cropped = fl.image.crop(x, n, 1, 3, n + 1)
        return (
            cropped,
            fl.image.center_crop(x, 4, 5),
            fl.image.flip(x, where=n > 0),
            fl.image.flip(x, vertical=True),
        )

    def plain(x, n):
        top, left = (x.shape[0] - 4) // 2, (x.shape[1] - 5) // 2
        return x[n : n + 3, 1 : n + 2], x[top : top + 4, left : left + 5], x[:, :: -1 if n else 1], x[::-1]

    assert_like_numpy(fn, (ANY, "int64[]"), list(zip(IMAGES, [2, 0, 1], strict=True)), plain)


def test_every_crop_and_flip_is_equally_likely():
    def fn(_):
        return fl.image.random_flip(fl.image.random_crop(np.arange(20).reshape(4, 5, 1), 2, 2))

    crops = fl.range(12_000).map(fn).batch(12_000).first()
    counts = collections.Counter(crop.tobytes() for crop in crops)
    assert len(counts) == 3 * 4 * 2
    assert min(counts.values()) > 420 and max(counts.values()) < 580


def test_frames_share_a_draw():
    for clip in mapped(lambda x: fl.image.random_crop(np.stack([x, x]), 3, 3), ANY, IMAGES):
        assert clip.shape == (2, 3, 3, 3) and (clip[0] == clip[1]).all()


def test_normalize():
    mean, std = [1.5, 2, 3], [3, 5, 7]
    assert_like_numpy(
        lambda x: fl.image.normalize(x, mean, std),
        ANY,
        IMAGES,
        lambda x: (x - np.float32(mean)) / np.float32(std),
    )


@pytest.mark.parametrize(
    ("fn", "spec", "message"),
    [
        (fl.image.flip, "uint8[8, 8]", "Add a channel"),
        (fl.image.flip, "bytes[]", "Decode it first"),
        (fl.image.random_flip, "uint8[3, 32, 32]", "channels first"),
        (lambda x: fl.image.flip(x, where=0.5), ANY, "one boolean"),
        (lambda x: fl.image.random_crop(x, 9, 8), "uint8[8, 8, 3]", "height is 9, but the image's is only 8"),
        (lambda x: fl.image.crop(x, 0, 5, 4, 4), "uint8[8, 8, 3]", "left is 5 and width is 4"),
        (lambda x: fl.image.normalize(x, [1, 2], 1), ANY, "mean for 2 channels"),
        (lambda x: fl.image.normalize(x, 1, [1, 0, 1]), ANY, "std of zero"),
    ],
)
def test_mistakes_are_found_when_built(fn, spec, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(fn, spec)


def test_an_image_that_is_too_small_is_named():
    assert spec_of(lambda x: fl.image.random_crop(x, 6, 6), ANY) == "uint8[6, 6, 3]"
    for fn in (fl.image.random_crop, fl.image.center_crop):
        assert (
            guard_error(lambda x, fn=fn: fn(x, 6, 6), ANY, IMAGES, "is 6, but the image's is only 5").record
            == 2
        )
    assert guard_error(lambda x: fl.image.crop(x, 4, 0, 3, 3), ANY, IMAGES, "whose height is 6").record == 1
