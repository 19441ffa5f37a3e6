import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.dataset.sheet import contact_sheet
from tests.pictures import saved

COLOURS = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [0, 0, 0]])
IMAGES = np.ones((5, 20, 30, 3), np.uint8) * COLOURS[:, None, None]


def first_row(sheet, count=4):
    """The colour at the centre of each of the first tiles."""
    return np.asarray(sheet.image)[88, 88::168][:count]


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        IMAGES / 255,
        IMAGES / 127.5 - 1,
        np.float32((IMAGES - [124, 116, 104]) / [58, 57, 60]).transpose(0, 3, 1, 2),
        [saved(image) for image in IMAGES],
        fl.Ragged([image[: 10 + index] for index, image in enumerate(IMAGES)]),
    ],
    ids=["uint8", "unit", "signed", "normalised", "encoded", "ragged"],
)
def test_images_look_the_same_in_every_form(images, batch):
    ds = fl.from_arrays({"image": images, "label": np.arange(5)})
    if batch:
        ds = ds.ragged_batch(batch) if isinstance(images, fl.Ragged) else ds.batch(batch)
    sheet = ds.show()
    np.testing.assert_array_equal(first_row(sheet), COLOURS[:4])
    assert sheet.captions == [["0"], ["1"], ["2"], ["3"], ["4"]]


def test_grey_batches_of_an_endless_dataset_stop_at_the_count():
    sheet = fl.from_arrays((IMAGES[..., 0], np.arange(5))).repeat().batch(2).show(7)
    np.testing.assert_array_equal(first_row(sheet), COLOURS[:4, :1].repeat(3, axis=1))
    assert [caption[0] for caption in sheet.captions] == list("0123401")


def test_two_views_stand_side_by_side_and_boxes_are_no_image():
    views = {"a": IMAGES, "b": IMAGES[::-1], "boxes": np.zeros((5, 9, 4), np.float32)}
    pixels = np.asarray(fl.from_arrays(views).batch(5).show(1).image)
    assert pixels.shape[1] == 2 * 160 + 16
    np.testing.assert_array_equal(pixels[88, [88, 248]], COLOURS[[0, 4]])


def test_captions_name_classes_and_keep_text_harmless():
    ds = fl.from_arrays(
        {
            "image": IMAGES[:2],
            "label": np.float32([[0, 1, 0], [0.3, 0, 0.7]]),
            "name": [b"a\x1b\nb", b"x" * 9999],
        }
    )
    captions = contact_sheet(ds, ds.spec, ["ant", "bee", "cat"]).captions
    assert captions[0] == ["bee", r"name: a\x1b\nb"]
    assert captions[1][:2] == ["0.70 cat", "0.30 ant"]


def test_several_labels_have_their_own_names():
    ds = fl.from_arrays({"image": IMAGES[:1], "kind": [0], "label": [1]})
    names = {"kind": ["insect"], "label": ["ant", "bee"]}
    assert contact_sheet(ds, ds.spec, names).captions == [["insect", "bee"]]


def test_a_damaged_file_is_marked_and_the_rest_are_shown():
    sheet = fl.from_arrays([saved(IMAGES[0])[:40], saved(IMAGES[1])]).show()
    assert first_row(sheet)[1].tolist() == [0, 255, 0]
    red, green, _ = np.moveaxis(np.asarray(sheet.image)[8:168, 8:168].astype(int), 2, 0)
    assert (red - green > 100).any()  # The notice.


def test_it_saves_what_a_notebook_displays(tmp_path):
    sheet = fl.from_arrays(IMAGES).show()
    sheet.save(tmp_path / "sheet.png")
    assert (tmp_path / "sheet.png").read_bytes() == sheet._repr_png_()
    np.testing.assert_array_equal(Image.open(tmp_path / "sheet.png"), sheet.image)
    with pytest.raises(fl.ShapeError, match=r"sheet\.png"):
        sheet.save(tmp_path / "sheet.jpg")


def test_nothing_to_show():
    with pytest.raises(fl.ShapeError, match=r"(?s)no leaf .* looks like an image.*decode_raw"):
        fl.from_arrays({"image": [bytes(3072)], "ids": np.zeros((1, 20, 20), np.int64)}).show()
    with pytest.raises(fl.DataError, match="the dataset is empty"):
        fl.from_arrays(IMAGES).take(0).show()
    with pytest.raises(fl.ShapeError, match="at most 1,024"):
        fl.from_arrays(IMAGES).show(5000)


def marked(box_format="xyxy", boxes=((16, 32, 48, 96),)):
    mask = np.zeros((128, 128), np.int32)
    mask[:, 96:] = 3
    return fl.image.Scene(
        np.full((128, 128, 3), 100, np.uint8),
        masks=mask,
        boxes=boxes,
        keypoints=[[69.5, 19.5, 2], [69.5, 99.5, 0]],
        labels=[0],
        box_format=box_format,
    )


def in_a_clip(scene):
    masks = np.stack([scene.masks == 3] * 2)[None]
    return scene.replace(image=np.stack([scene.image] * 2), masks=masks, keypoints=scene.keypoints[None])


def normalised(scene):
    return {**scene, "image": (scene.image.astype("float32") / 255).transpose(2, 0, 1)}


@pytest.mark.parametrize(
    "make",
    [
        lambda ds: ds,
        lambda ds: ds.batch(2),
        lambda ds: ds.map(lambda x: {"scene": x.replace(masks=(x.masks == 3)[None, ..., None]), "id": 7}),
        lambda ds: ds.map(normalised).batch(2),
        lambda ds: ds.map(lambda x: fl.image.center_crop(x, 128, 128)).padded_batch(2),
        lambda ds: ds.map(lambda x: fl.image.center_crop(x, 128, 128)).ragged_batch(2),
        lambda ds: ds.map(lambda x: x.replace(image=np.stack([x.image] * 2))),
        lambda ds: ds.map(in_a_clip),
        lambda ds: ds.map(in_a_clip).batch(2),
        lambda ds: ds.map(lambda x: x.replace(image=np.stack([x.image] * 2), masks=x.masks[..., None])),
        lambda ds: fl.from_sequence([marked().replace(labels=fl.Ragged([[1, 2]]))] * 2),
        lambda ds: fl.from_sequence([marked("rel_yxyx", [[0.25, 0.125, 0.75, 0.375]])] * 2),
    ],
)
def test_a_scenes_marks_are_drawn_over_its_image(make):
    sheet = make(fl.from_sequence([marked()] * 2)).show(2)
    assert len(sheet.captions) == 2 and sheet.image.width == 2 * 264 + 8
    for left in (8, 272):
        tile = np.asarray(sheet.image)[8:264, left : left + 256]  # Twice the image's size.
        is_marked = (tile != 100).any(axis=2)
        assert is_marked[:, 192:].all() and tile[40, 140].tolist() == [255, 255, 0]
        assert np.flatnonzero(is_marked[150, :192]).tolist() == [32, 95]
        assert np.flatnonzero(is_marked[:, 80]).tolist() == [64, 191] and not is_marked[200, 140]
