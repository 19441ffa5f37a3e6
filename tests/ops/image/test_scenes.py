"""One draw moves all of a scene: what is painted into the image is found again where its marks say."""

import os

import numpy as np
import pytest

import feedline as fl

image, Scene = fl.image, fl.image.Scene
HEIGHT, WIDTH = 60, 80
BOXES = np.float32([[4, 6, 24, 22], [34, 22, 54, 42], [62, 44, 78, 58]])
CENTRES = (BOXES[:, :2] + BOXES[:, 2:]) / 2 - 0.5
SPEC = Scene(
    "uint8[h, w, 3]",
    masks={"class": "int64[h, w]", "each": "bool[n, h, w]"},
    boxes="float32[n, 4]",
    keypoints="float32[n, 1, 3]",
    labels="int64[n]",
)


def painted():
    """Box `i` fills channel `i`, and has the label and class `i + 1`."""
    each = np.zeros((3, HEIGHT, WIDTH), bool)
    for mask, (left, top, right, bottom) in zip(each, BOXES.astype(int), strict=True):
        mask[top:bottom, left:right] = True
    return Scene(
        np.moveaxis(each, 0, -1) * np.uint8(255),
        masks={"class": np.tensordot([1, 2, 3], each, 1), "each": each},
        boxes=BOXES,
        keypoints=np.float32([[[*centre, 2]] for centre in CENTRES]),
        labels=np.arange(1, 4),
    )


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


MOVES = {
    "crop": lambda x, **_: image.crop(x, 10, 26, 40, 50),
    "center_crop": lambda x, **_: image.center_crop(x, 30, 45),
    "random_crop": lambda x, **seed: image.random_crop(x, 30, 40, **seed),
    "crop_or_pad": lambda x, **_: image.crop_or_pad(x, 91, 41),
    "flip": lambda x, **_: image.flip(x, vertical=True),
    "random_flip": image.random_flip,
    "resize": lambda x, **_: image.resize(x, 45, 130),
    "resize_shorter": lambda x, **_: image.resize_shorter(x, 77),
    "random_resized_crop": lambda x, **seed: image.random_resized_crop(x, 50, 50, scale=(0.3, 1), **seed),
    "letterbox": lambda x, **_: image.letterbox(x, 100),
    "letterbox in colour": lambda x, **_: image.letterbox(x, 48, 99, fill=(9, 8, 7)),
    "rotate": lambda x, **_: image.rotate(x, 90),
    "translate": lambda x, **_: image.translate(x, 20, -8),
    "shear": lambda x, **_: image.shear(image.crop_or_pad(x, 120, 140), 0.3, -0.1),
    "random_affine": lambda x, **seed: image.random_affine(
        x, 190, 200, degrees=180, scale=(0.8, 1.3), shear=10, translate=0.05, **seed
    ),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_painted_boxes_are_found_again(move):
    ds = fl.from_sequence([painted()] * 6, SPEC).map(move)
    scenes = [*ds, move(painted(), seed=1)]
    np.testing.assert_array_equal(scenes[-1].image, move(painted().image, seed=1))
    for scene, unfused in zip(scenes, ds.with_options(optimize=False), strict=False):
        np.testing.assert_equal(dict(scene), dict(unfused))
    for scene in scenes:
        assert isinstance(scene, Scene) and scene.masks["class"].dtype == np.int64
        assert set(np.unique(scene.masks["class"])) <= {0, *scene.labels}
        marks = scene.labels, scene.boxes, scene.masks["each"], scene.keypoints[:, 0]
        for label, box, mask, (x, y, visible) in zip(*marks, strict=True):
            paint = scene.image[..., label - 1] > 127
            np.testing.assert_array_equal(mask, scene.masks["class"] == label)
            if not (paint.any() and mask.any()):
                assert min(box[2:] - box[:2]) <= 1
                continue
            np.testing.assert_allclose(extent(paint), box, atol=1.5)
            np.testing.assert_allclose(extent(mask), box, atol=1.5)
            inside = -0.5 <= x <= paint.shape[1] - 0.5 and -0.5 <= y <= paint.shape[0] - 0.5
            assert visible == 2 * inside
            if (box[:2] > 0).all() and (box[2:] < paint.shape[::-1]).all():
                np.testing.assert_allclose(np.argwhere(paint).mean(axis=0), (y, x), atol=0.51)


@pytest.mark.slow
def test_the_geometry_is_that_of_albumentations():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    A = pytest.importorskip("albumentations")
    pairs = [
        (A.HorizontalFlip(p=1), image.flip),
        (A.VerticalFlip(p=1), lambda x: image.flip(x, vertical=True)),
        (A.Crop(26, 10, 76, 50), lambda x: image.crop(x, 10, 26, 40, 50)),
        (A.PadIfNeeded(70, 100, fill_mask=9), lambda x: image.crop_or_pad(x, 70, 100, mask_fill=9)),
        (A.Affine(rotate=(25, 25), p=1), lambda x: image.rotate(x, 25)),
        (
            A.Affine(rotate=(-40, -40), scale=(1.3, 1.3), p=1),
            lambda x: image.random_affine(x, degrees=(-40, -40), scale=(1.3, 1.3)),
        ),
    ]
    given = painted()
    mask = given.masks["class"].astype("uint8")
    for theirs, ours in pairs:
        options = A.BboxParams("pascal_voc", ["labels"]), A.KeypointParams("xy", remove_invisible=False)
        expected = A.Compose([theirs], *options)(
            image=given.image, mask=mask, bboxes=BOXES, labels=[1, 2, 3], keypoints=CENTRES
        )
        scene = ours(given.replace(masks=mask, keypoints=CENTRES))
        assert scene.labels.tolist() == expected["labels"]
        assert (scene.masks != expected["mask"]).mean() < 0.002
        np.testing.assert_allclose(scene.keypoints, expected["keypoints"], atol=1e-3)
        # It turns boxes about a point that is half a pixel from the one that it turns images about.
        np.testing.assert_allclose(
            scene.boxes, expected["bboxes"], atol=0.5 if isinstance(theirs, A.Affine) else 1e-3
        )


@pytest.mark.parametrize(
    ("box_format", "given", "expected"),
    [
        ("xyxy", [10, 20, 50, 40], [0, 10, 30, 30]),
        ("xywh", [10, 20, 40, 20], [0, 10, 30, 20]),
        ("cxcywh", [30, 30, 40, 20], [15, 20, 30, 20]),
        ("rel_yxyx", [20 / 60, 10 / 80, 40 / 60, 50 / 80], [0.25, 0, 0.75, 0.6]),
    ],
)
def test_boxes_keep_their_format(box_format, given, expected):
    scene = image.crop(Scene(painted().image, boxes=[given], box_format=box_format), 10, 20, 40, 50)
    assert scene.box_format == box_format
    np.testing.assert_allclose(scene.boxes, [expected], atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float32"])
@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ((9, 7), "a, b"),
        ((9, 7, 1), "a, b, 1"),
        ((9, 7, 5), "a, b, 5"),
        ((2, 9, 7), "n, a, b"),
        ((2, 9, 7, 1), "2, a, b, 1"),
    ],
)
def test_masks_of_any_dtype_and_layout(dtype, shape, text):
    mask = (np.random.default_rng(0).integers(0, 3, shape) * (2**53 + 1 if dtype == "int64" else 50)).astype(
        dtype
    )
    rows = [(np.zeros((9, 7, 3), np.uint8), mask)]
    ds = fl.from_sequence(rows, ("uint8[h, w, 3]", f"{dtype}[{text}]")).map(lambda x: Scene(x[0], masks=x[1]))
    moved = (
        ds.map(lambda x: image.translate(image.flip(image.resize(x, 18, 21)), 1, mask_fill=1)).first().masks
    )
    rows_axis = shape.index(9)
    expected = np.roll(
        np.flip(mask.repeat(2, rows_axis).repeat(3, rows_axis + 1), rows_axis + 1), 1, rows_axis + 1
    )
    np.moveaxis(expected, rows_axis + 1, 0)[0] = 1
    np.testing.assert_array_equal(moved, expected, strict=True)


def test_a_clip_and_its_masks_share_one_draw():
    frames = np.random.default_rng(0).integers(0, 256, (4, 20, 30, 3), np.uint8)
    scene = Scene(frames, masks=frames[..., 0], boxes=[[0, 0, 30, 20]])
    moved = image.random_affine(image.random_crop(scene, 9, 9), degrees=50, method="nearest")
    np.testing.assert_array_equal(moved.masks, moved.image[..., 0])


def test_rand_augment_moves_the_marks_only_when_it_moves_the_picture():
    moved = 0
    for scene in fl.from_sequence([painted()] * 60, SPEC).map(lambda x: image.rand_augment(x, 1, 5)):
        moved += not np.array_equal(scene.boxes, BOXES)
        for label in scene.labels:
            paint = abs(scene.image[..., label - 1].astype(int) - scene.image[0, 40, label - 1]) > 100
            assert not paint.any() or (paint == (scene.masks["class"] == label)).mean() > 0.995
    assert 10 < moved < 35


@pytest.mark.parametrize(
    "change",
    [
        lambda x: image.random_hue(x, 0.2, seed=1),
        lambda x: image.normalize(x, 3, 9),
        lambda x: image.random_erase(x, 1, fill=(1, 2, 3), seed=1),
        lambda x: image.gaussian_blur(x, 2),
        image.standardize,
        image.to_grayscale,
        image.invert,
    ],
)
def test_colour_ops_change_the_image_alone(change):
    scene = painted()
    np.testing.assert_equal(dict(change(scene)), {**scene, "image": change(scene.image)})


def test_min_visible_and_select_drop_whole_instances():
    moved = image.random_affine(painted(), 60, 52, min_visible=0.6)
    assert moved.labels.tolist() == [2]
    chosen = painted().select(np.array([True, False, True]))
    assert (chosen.labels.tolist(), len(chosen.masks["each"]), len(chosen.keypoints)) == ([1, 3], 2, 2)


def test_a_scene_may_have_no_boxes():
    empty = Scene(
        painted().image, boxes=[], labels=np.zeros(0, int), masks=np.zeros((0, HEIGHT, WIDTH), bool)
    )
    moved = image.mosaic([image.random_affine(image.letterbox(empty, 32), degrees=9)] * 4, 40)
    assert (moved.boxes.shape, moved.labels.shape, moved.masks.shape) == ((0, 4), (0,), (0, 40, 40))


@pytest.mark.parametrize("size", [(70, 90), (200, 170)])
def test_a_mosaic_is_four_scenes_around_a_point(size):
    scenes = [image.resize(painted(), 40 + 9 * at, 50 + 7 * at) for at in range(4)]
    scenes = [scene.replace(labels=scene.labels + 10 * at) for at, scene in enumerate(scenes)]
    result = image.mosaic(scenes, *size, center=(0.4, 0.4), fill=(5, 6, 7), mask_fill=255)
    y, x = (round(0.4 * side) + 100 for side in size)
    canvas, classes = np.full((400, 400, 3), (5, 6, 7), np.uint8), np.full((400, 400), 255)
    for at, scene in enumerate(scenes):
        height, width = scene.image.shape[:2]
        top, left = y - height * (at < 2), x - width * (at % 2 == 0)
        canvas[top : top + height, left : left + width] = scene.image
        classes[top : top + height, left : left + width] = scene.masks["class"]
    shown = np.s_[100 : 100 + size[0], 100 : 100 + size[1]]
    np.testing.assert_array_equal(result.image, canvas[shown])
    np.testing.assert_array_equal(result.masks["class"], classes[shown])
    assert len(result.labels) == 12 if size[0] == 200 else 3 < len(result.labels) < 12
    for label, box, mask in zip(result.labels, result.boxes, result.masks["each"], strict=True):
        np.testing.assert_allclose(extent(mask), box, atol=1)
        assert (result.masks["class"][mask] == label % 10).all()
    alone = image.mosaic([scene.image for scene in scenes], *size, center=(0.4, 0.4), fill=(5, 6, 7))
    np.testing.assert_array_equal(alone, result.image)


RGB = np.zeros((8, 8, 3), np.uint8)
CLIP = np.stack([RGB] * 5)


def test_the_format_waits_for_boxes_that_come_later():
    scene = Scene(RGB, box_format="xywh").replace(boxes=np.float32([[1, 1, 2, 2]]))
    assert image.flip(scene).boxes.tolist() == [[5, 1, 2, 2]]


def test_marks_beyond_their_picture_do_not_land_on_its_neighbours():
    scene = Scene(
        RGB, boxes=[[6, 6, 12, 12], [9, 0, 12, 4]], keypoints=[[10, 3, 2], [np.nan, 3, 2], [7, 3, 2]]
    )
    joined = image.mosaic([scene] * 4, 16, center=(0.5, 0.5))
    assert joined.boxes.tolist() == [[6, 6, 8, 8], [14, 6, 16, 8], [6, 14, 8, 16], [14, 14, 16, 16]]
    assert joined.keypoints[:, 2].tolist() == [0, 0, 2] * 4
    assert len(image.random_affine(scene, 40, degrees=(45, 45)).boxes) == 1


def test_empty_lists_stand_for_no_instances():
    some = {"image": RGB, "masks": np.ones((1, 8, 8), bool), "boxes": np.float32([[0, 0, 8, 8]])}
    spec = {"image": "uint8[?, ?, 3]", "masks": "bool[?, ?, ?]", "boxes": "float32[?, 4]"}
    ds = fl.from_sequence([some | {"masks": [], "boxes": []}, some], spec)
    assert [x.masks.shape for x in ds.map(lambda x: image.rotate(Scene(**x), 9))] == [(0, 8, 8), (1, 8, 8)]
    four = [Scene(RGB, boxes=[], labels=[])] + [Scene(RGB, boxes=some["boxes"], labels=[7])] * 3
    np.testing.assert_array_equal(image.mosaic(four, 16).labels, np.array([7] * 3), strict=True)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, **fill: image.rotate(x, 45, **fill),
        lambda x, **fill: image.letterbox(x, 12, 8, **fill),
        lambda x, **fill: image.mosaic([x] * 4, 99, **fill),
    ],
)
def test_each_mask_has_a_fill_that_it_can_hold(move):
    scene = Scene(RGB, masks={"known": np.ones((8, 8), bool), "class": RGB[..., 0]})
    masks = move(scene, mask_fill={"class": 255}).masks
    assert (masks["class"][0, 0], masks["known"][0, 0]) == (255, False)
    with pytest.raises(fl.ArgumentError, match=r"(?s)mask_fill: .*255, which is no bool.*may have its own"):
        move(scene, mask_fill=255)
    with pytest.raises(fl.ArgumentError, match="mask_fill names 'klass'"):
        move(scene, mask_fill={"klass": 255})


@pytest.mark.parametrize("antialias", [True, False])
def test_a_mask_takes_the_very_pixels_that_a_nearest_resize_does(antialias):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 1), np.uint8)
    scene = image.resize(Scene(pixels, masks=pixels), 19, 14, method="nearest", antialias=antialias)
    np.testing.assert_array_equal(scene.masks, scene.image)


def test_boxes_in_the_wrong_units_are_refused():
    with pytest.raises(fl.DataError, match=r"'rel_yxyx' is in fractions, but the box \[1, 1, 5, 5\]"):
        Scene(RGB, boxes=[[1, 1, 5, 5]], box_format="rel_yxyx")
    rows = [[[0, 0, 0.5, 0.5]], [[0.5, 0.5, 0.2, 0.2], [4, 4, 2, 2]], [[0.5, 0.5, 0.25, 0.25]]]
    ds = fl.from_sequence(rows, "float32[?, 4]")
    with pytest.raises(fl.DataError, match=r"(?s)'cxcywh' is in pixels.*element 2"):
        list(ds.map(lambda x: Scene(RGB, boxes=x, box_format="cxcywh")))

    def scaled(scene):
        height, width = scene.image.shape[:2]
        boxes = scene.labels * np.stack([width, height, width, height])
        return Scene(scene.image, boxes=boxes, box_format="cxcywh").boxes

    ds = fl.from_sequence([Scene(RGB, labels=rows[2])], Scene("uint8[h, w, 3]", labels="float64[?, 4]"))
    assert ds.map(scaled).first().tolist() == [[4, 4, 2, 2]]


def test_instances_that_come_last_are_not_taken_for_channels():
    ds = fl.from_sequence([], {"image": "uint8[h, w, 3]", "masks": "bool[h, w, n]", "boxes": "float32[n, 4]"})
    with pytest.raises(fl.ShapeError, match=r"(?s)has them last.*moveaxis"):
        ds.map(lambda x: Scene(**x))
    ds.map(lambda x: Scene(x["image"], masks=np.moveaxis(x["masks"], -1, 0), boxes=x["boxes"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.random_flip((RGB, RGB)), r"(?s)not a tuple.*fl\.image\.Scene\(image, masks="),
        (lambda: image.adjust_hue({"image": RGB}, 0.1), r"(?s)not a dict.*Scene"),
        (lambda: image.decode((b"", b"")), r"(?s)not a tuple.*Scene"),
        (lambda: Scene(RGB, masks=np.zeros((8, 9), int)), "height and width of its image"),
        (lambda: Scene(RGB, masks=np.zeros((8, 8, 8), int)), "cannot tell which axes"),
        (lambda: Scene(RGB, boxes=np.zeros((2, 5))), "rows of 4 numbers"),
        (lambda: Scene(RGB, keypoints=np.zeros(6)), "rows of 2 or 3 numbers"),
        (lambda: Scene(RGB, boxes=np.zeros((2, 4)), labels=[1]), "an entry of its labels for each box"),
        (lambda: Scene(RGB, boxes=np.zeros((2, 4)), masks=np.zeros((3, 8, 8))), "its masks for each box"),
        (lambda: Scene(CLIP, boxes=np.zeros((2, 4)), masks=np.zeros((2, 8, 8))), r"\[n, frames, height"),
        (lambda: image.mixup(Scene(CLIP), np.eye(5, dtype="float32")), "cannot mix the marks"),
        (lambda: Scene(RGB, box_format="coco"), "box_format must be one of"),
        (lambda: Scene(RGB).replace(mask=RGB), "Did you mean 'masks'"),
        (lambda: image.crop(Scene(RGB[None], boxes=np.zeros((1, 2, 4))), 0, 0, 4, 4), "before batch"),
        (lambda: image.mosaic([RGB] * 3, 9), "four scenes"),
        (lambda: image.mosaic([RGB] * 3 + [RGB[..., :1]], 9), "only their sizes may differ"),
        (lambda: image.mosaic([Scene(RGB)] * 3 + [Scene(RGB, labels=1)], 9), "the same parts"),
        (lambda: image.random_affine(RGB, scale=0.5), r"scale must be a pair"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(fl.ShapeError, match=message):
        call()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"boxes": np.float32([[30, 20, 10, 10]])}, r"not a box in the format 'xyxy'"),
        ({"boxes": np.float32([[0, 0, np.nan, 1]])}, "not a box"),
        ({"masks": np.zeros((8, 9), int)}, "height and width of its image"),
    ],
)
def test_a_bad_element_is_named(wrong, message):
    good = {"image": RGB, "masks": np.zeros((8, 8), int), "boxes": np.float32([[0, 0, 4, 4]])}
    spec = {"image": "uint8[h, w, 3]", "masks": "int64[?, ?]", "boxes": "float32[?, 4]"}
    with pytest.raises(fl.DataError, match=f"(?s){message}.*element 1"):
        list(fl.from_sequence([good, good | wrong], spec).map(lambda x: image.random_crop(Scene(**x), 4, 4)))
