"""What the per-image ops share (columns, traced arguments, errors), and the random ones' distributions."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

RGB = np.random.default_rng(0).integers(1, 256, (12, 17, 3), np.uint8)
OPS = {
    "contrast": lambda image, x: fl.image.adjust_contrast(image, x),
    "hue": lambda image, x: fl.image.adjust_hue(image, x),
    "gray": lambda image, x: fl.image.to_grayscale(image),
    "blur": lambda image, x: fl.image.gaussian_blur(image, 3 * x),
    "sharpness": lambda image, x: fl.image.enhance_sharpness(image, 2 * x),
    "equalize": lambda image, x: fl.image.equalize(image),
    "rotate": lambda image, x: fl.image.rotate(image, 90 * x, fill=200 * x),
    "translate": lambda image, x: fl.image.translate(image, 4 * x, method="bilinear"),
}


def draws(fn, count=400):
    return fl.range(count).map(lambda _: fn()).batch(count).first()


@pytest.mark.parametrize("name", OPS)
def test_ragged_clips_with_traced_arguments_match_one_image_at_a_time(name):
    shapes = [(2, 9, 14, 3), (0, 5, 5, 3), (1, 0, 4, 3), (3, 21, 4, 3), (1, 1, 1, 3)]
    clips = [np.random.default_rng(1).integers(0, 256, shape, np.uint8) for shape in shapes]
    amounts = np.linspace(0.1, 0.9, len(clips))
    ds = fl.from_arrays((fl.Ragged(clips), amounts)).map(lambda pair: OPS[name](*pair))
    for result, clip, amount in zip(pickle.loads(pickle.dumps(ds)), clips, amounts, strict=True):
        assert result.shape == (*clip.shape[:3], 1 if name == "gray" else 3)
        for frame, original in zip(result, clip, strict=True):
            np.testing.assert_array_equal(frame, OPS[name](original, amount))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2, 5]), st.floats(0.01, 9))
def test_blur_mirrors_images_smaller_than_its_filter(height, width, channels, sigma):
    image = np.random.default_rng(0).random((height, width, channels), np.float32)
    radius = int(np.ceil(3 * sigma))
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    expected = np.pad(image, [(radius, radius), (radius, radius), (0, 0)], "reflect")
    for axis in (0, 1):
        expected = (
            np.lib.stride_tricks.sliding_window_view(expected, len(weights), axis) @ weights / weights.sum()
        )
    np.testing.assert_allclose(fl.image.gaussian_blur(image, sigma), expected, atol=1e-5)


def test_neutral_arguments_change_nothing():
    neutral = {"adjust_brightness": 0, "adjust_contrast": 1, "adjust_saturation": 1, "adjust_hue": 0}
    for name, amount in (neutral | {"gaussian_blur": 0, "rotate": 0}).items():
        np.testing.assert_array_equal(getattr(fl.image, name)(RGB, amount), RGB)


@pytest.mark.parametrize(
    ("name", "args", "measure", "low", "high"),
    [
        ("brightness", [0.2], lambda pixels: pixels[:, 0] - 0.5, -0.2, 0.2),
        ("contrast", [0.5, 1.5], lambda pixels: (pixels[:, 0] - 0.25) * 4, 0.5, 1.5),
        ("saturation", [0.5, 1.5], lambda pixels: (0.5 - pixels[:, 2]) * 4, 0.5, 1.5),
        ("hue", [0.1], lambda pixels: (pixels[:, 1] - pixels[:, 2]) * 4 / 6, -0.1, 0.1),
    ],
)
def test_random_colour_covers_its_range(name, args, measure, low, high):
    image = np.float32([[[0.5, 0.25, 0.25], [0, 0, 0]]])
    drawn = measure(draws(lambda: getattr(fl.image, f"random_{name}")(image, *args))[:, 0, 0])
    np.testing.assert_allclose(
        np.percentile(drawn, [0, 50, 100]), np.linspace(low, high, 3), atol=(high - low) / 12
    )


def test_a_seed_repeats_a_draw_on_real_arrays():
    first, again, other = (fl.image.random_hue(RGB, 0.5, seed=seed).tobytes() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_erasing_paints_one_rectangle_anywhere(dtype):
    image = np.full((40, 50, 3), 9, dtype)
    results = draws(lambda: fl.image.random_erase(image, 0.75, scale=(0.1, 0.2), fill=(1, 2, 3)))
    painted = (results == (1, 2, 3)).all(axis=-1)
    assert (results[~painted] == 9).all()
    areas = painted.sum(axis=(1, 2))
    assert (areas == painted.any(axis=1).sum(axis=1) * painted.any(axis=2).sum(axis=1)).all()
    assert 0.68 < (areas > 0).mean() < 0.82
    assert 180 < areas[areas > 0].min() < 220 < 380 < areas.max() < 430
    assert all(edge.any() for edge in (painted[:, 0], painted[:, -1], painted[..., 0], painted[..., -1]))


def mixed(mix, shape, dtype, **options):
    """Batches of three images, flat at 0, 100 and 200, and a last batch of one."""
    images = np.ones((601, *shape), dtype) * (np.arange(601) % 3 * 100).astype(dtype).reshape(-1, 1, 1, 1)
    ds = fl.from_arrays((images, np.eye(3, dtype=np.float32)[np.arange(601) % 3])).batch(3)
    return list(ds.map(lambda batch: mix(*batch, **options)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 0.501), ("float32", 1e-3)])
def test_mixup_blends_images_as_it_does_labels(dtype, tolerance):
    batches = mixed(fl.image.mixup, (4, 5, 3), dtype, alpha=0.5)
    for images, labels in batches:
        assert images.dtype == dtype
        assert np.abs(images - (labels @ [0, 100, 200]).reshape(-1, 1, 1, 1)).max() < tolerance
        np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
    assert np.var([labels[0, 0] for _, labels in batches]) == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize(("shape", "first"), [((20, 30, 3), False), ((3, 20, 30), True)])
def test_cutmix_labels_follow_the_area(shape, first):
    batches = mixed(fl.image.cutmix, shape, "uint8", channels_first=first)
    for images, labels in batches:
        areas = np.stack([(images == level).mean(axis=(1, 2, 3)) for level in (0, 100, 200)], axis=1)
        np.testing.assert_allclose(labels, areas, atol=1e-6)
        assert (images.min(axis=1 if first else 3) == images.max(axis=1 if first else 3)).all()
    assert 0.2 < np.mean([1 - labels[0, 0] for _, labels in batches]) < 0.4


def test_boxes_follow_their_masks_through_a_crop_and_a_flip():
    corners = np.array([[2, 3, 9, 12], [15, 20, 20, 30], [0, 0, 1, 1]])
    masks = np.zeros((3, 20, 30, 1), np.uint8)
    for mask, (top, left, bottom, right) in zip(masks, corners, strict=True):
        mask[top:bottom, left:right] = 1

    def augment(example):
        masks, boxes = example
        window, flip = fl.image.random_crop_box(masks[0]), fl.random.bernoulli()
        boxes, survived = fl.image.crop_boxes(boxes, masks, *window)
        masks = fl.image.flip(fl.image.flip(fl.image.crop(masks, *window), where=flip), vertical=True)
        return masks, fl.image.flip_boxes(fl.image.flip_boxes(boxes, where=flip), vertical=True), survived

    elements = (
        fl.from_arrays((masks[None], np.float32([corners / (20, 30, 20, 30)]))).repeat(200).map(augment)
    )
    for cropped, boxes, survived in elements:
        assert boxes.dtype == np.float32
        assert survived.tolist() == cropped.any(axis=(1, 2, 3)).tolist()
        for mask, box in zip(cropped[survived], boxes[survived], strict=True):
            ys, xs, _ = mask.nonzero()
            edges = ys.min(), xs.min(), ys.max() + 1, xs.max() + 1
            np.testing.assert_allclose(box * (mask.shape[:2] * 2), edges, atol=1e-4)


def test_a_window_can_pad_and_can_ask_for_a_visible_share():
    image, boxes = np.zeros((10, 10, 3), np.uint8), np.float32([[0, 0, 0.5, 0.5], [0, 0.4, 1, 1]])
    moved, survived = fl.image.crop_boxes(boxes, image, -10, 0, 20, 5, min_visible=1)
    np.testing.assert_allclose(moved, [[0.5, 0, 0.75, 1], [0.5, 0.8, 1, 1]])
    assert survived.tolist() == [True, False]
    assert fl.image.crop_boxes(boxes[:0], image, 0, 0, 5, 5)[1].shape == (0,)


@pytest.mark.parametrize("sigma", [-1.0, np.nan, 1e9])
def test_a_traced_argument_out_of_range_names_its_element(sigma):
    with pytest.raises(fl.DataError, match="sigma must be a number from 0 to 256") as caught:
        list(fl.from_arrays(np.array([1.0, sigma])).map(lambda x: fl.image.gaussian_blur(RGB, x)))
    assert caught.value.record == 1


def test_channels_that_only_the_data_tells_are_checked():
    with pytest.raises(fl.DataError, match=r"3 channels, not \[12, 17, 2\]") as caught:
        list(fl.from_arrays(fl.Ragged([RGB, RGB[..., :2]])).map(lambda x: fl.image.adjust_hue(x, 0.1)))
    assert caught.value.record == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.image.adjust_brightness(RGB, 32), "delta must be a number from -1 to 1, not 32"),
        (lambda: fl.image.adjust_contrast(RGB, [1, 2]), "factor must be a scalar"),
        (lambda: fl.image.adjust_contrast(RGB / 255, 1), r"(?s)uint8 or float32 images.*astype"),
        (lambda: fl.image.adjust_contrast(np.zeros((3, 32, 32), np.uint8), 1), "channels first"),
        (lambda: fl.image.adjust_hue(RGB[..., :1], 0.1), r"3 channels, not uint8\[12, 17, 1\]"),
        (lambda: fl.image.random_contrast(RGB, 2, 1), "low <= high"),
        (lambda: fl.image.rand_augment(RGB.astype("float32")), "before converting or normalising"),
        (lambda: fl.image.rand_augment(RGB, method="bicubic"), "method must be one of"),
        (lambda: fl.image.gaussian_blur(RGB, 1, size=22), "size=23"),
        (lambda: fl.image.rotate(RGB, 5, fill=(1, 2)), "fill has 2 values"),
        (lambda: fl.image.rotate(RGB, 5, fill=256), "fill must be a number from 0 to 255"),
        (lambda: fl.image.affine(RGB, np.eye(3)), r"\[6\] or \[2, 3\], not \[3, 3\]"),
        (lambda: fl.image.random_erase(RGB, scale=(0.5, 0.1)), "scale must be"),
        (lambda: fl.image.mixup(RGB[None], [3]), "fl.one_hot"),
        (lambda: fl.image.mixup(RGB[None], np.eye(2, dtype="float32")), "a label for each image"),
        (
            lambda: fl.image.cutmix(np.zeros((2, 3, 8, 8), np.uint8), np.eye(2, dtype="float32")),
            "channels_first",
        ),
        (lambda: fl.image.flip_boxes([[1, 2, 30, 40]]), "Divide pixel coordinates"),
        (lambda: fl.image.flip_boxes(np.zeros((4, 7))), "ymin, xmin, ymax, xmax"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(fl.ShapeError, match=message):
        call()


@pytest.mark.parametrize("mix", [fl.image.mixup, fl.image.cutmix])
def test_padding_is_never_mixed_into_a_real_row(mix):
    images = np.random.default_rng(0).integers(0, 256, (7, 16, 16, 3), np.uint8)
    ds = fl.from_arrays({"image": images, "label": np.eye(7, dtype="float32")})

    def last(**options):
        return list(ds.batch(5, **options).map(lambda x: mix(x["image"], x["label"], 50.0)))[-1]

    for padded, short in zip(last(pad_remainder=True), last(), strict=True):
        np.testing.assert_array_equal(padded[:2], short)
    # The last real row is what the padding copies, so a leak shows only once the copies are changed.
    spoilt = ds.batch(5, pad_remainder=True).map(lambda x: x | {"label": x["label"] * x["valid"][:, None]})
    _, labels = list(spoilt.map(lambda x: mix(x["image"], x["label"], 50.0)))[-1]
    np.testing.assert_allclose(labels[:2].sum(axis=1), 1, atol=1e-6)
    assert 0 < labels[0, 6] < 1


def test_the_padding_is_followed_when_a_map_moves_the_rows():
    def backwards(batch):
        return {key: value[::-1] for key, value in batch.items()}

    def mixed(batch):
        return batch | {"x": fl.image.mixup(batch["x"], batch["x"], 50.0)[1]}

    ds = fl.from_arrays({"x": np.eye(2, dtype="float32")}).batch(4, pad_remainder=True)
    batch = ds.map(backwards).map(mixed).first()
    np.testing.assert_array_equal(batch["x"].min(axis=1) > 0, batch["valid"])
    with pytest.raises(fl.TraceError, match="mix them in another"):
        ds.map(lambda batch: mixed(backwards(batch)))


def test_mixing_needs_to_know_which_rows_are_padding():
    ds = fl.from_arrays({"x": np.ones((3, 2), "float32")}).batch(4, pad_remainder=True)
    assert ds.map(lambda b: fl.image.mixup(*[b["x"][b["valid"]]] * 2)).first()[0].shape == (3, 2)
    with pytest.raises(fl.DataError, match="cannot tell the padding among 8 images"):
        ds.map(lambda b: fl.image.mixup(*[np.concatenate([b["x"]] * 2)] * 2)).first()
