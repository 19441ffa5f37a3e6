"""The segmentation and detection recipes, on pictures in which each class is a shade of grey."""

import json

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.recipes import detection, imagenet, segmentation


def classes(number):
    mask = np.zeros((40 + 4 * number, 60), np.uint8)
    mask[5:25, 4 + 5 * number : 30 + 5 * number] = 1
    return mask


@pytest.fixture
def folder(tmp_path):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 90, "name": "b"}, {"id": 3, "name": "a"}]}
    for number in range(5):
        Image.fromarray(classes(number) * 255).convert("RGB").save(tmp_path / f"images/{number}.bmp")
        Image.fromarray(classes(number)).save(tmp_path / f"masks/{number}.png")
        coco["images"].append(
            {"id": 10 + number, "file_name": f"{number}.bmp", "height": 40 + 4 * number, "width": 60}
        )
        box = {"image_id": 10 + number, "category_id": 90, "bbox": [4 + 5 * number, 5, 26, 20]}
        coco["annotations"] += [box, box | {"iscrowd": 1, "category_id": 3}]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    return tmp_path


@pytest.mark.parametrize("train", [True, False])
def test_masks_stay_on_their_pictures(folder, train):
    ds = segmentation.load(folder / "images", folder / "masks", 2, train=train, size=32, channels_first=False)
    assert (ds.spec["image"], ds.spec["mask"]) == ("float32[2, 32, 32, 3]", "int64[2, 32, 32]")
    batches = list(ds)
    assert len(batches) == (2 if train else 3) and (train or batches[-1]["valid"].tolist() == [True, False])
    for batch in batches:
        for image, mask in zip(batch["image"] * imagenet.STD + imagenet.MEAN, batch["mask"], strict=True):
            is_bright = image[..., 0] > (image.max() + image.min()) / 2
            assert set(np.unique(mask)) <= {0, 1, 255} and (train or mask[0, 0] == 255)
            assert np.ptp(image) < 60 or (is_bright == (mask == 1)).mean() > 0.9


def test_every_mask_needs_one_image(folder, caplog):
    (folder / "masks/0.png").unlink()
    assert len(segmentation.load(folder / "images", folder / "masks", 1, train=True)) == 4
    assert "left out 1 images" in caplog.text
    (folder / "images/1.bmp").rename(folder / "images/2.png")
    with pytest.raises(fl.DataError, match=r"both this file and '2\.bmp'"):
        segmentation.load(folder / "images", folder / "masks", 1, train=True)
    (folder / "images/2.png").unlink()
    with pytest.raises(fl.DataError, match=r"(?s)no image called '1'.*masks/1\.png"):
        segmentation.load(folder / "images", folder / "masks", 1, train=True)


def test_boxes_stay_on_their_objects_in_a_mosaic(folder):
    ds = detection.load(folder / "coco.json", folder / "images", 2, train=True, size=64, epochs=2)
    assert ds.spec == {"image": "float32[2, 3, 64, 64]", "boxes": "float32[2, 4, 4]", "labels": "int64[2, 4]"}
    found = 0
    for each in ds.unbatch():
        for left, top, right, bottom in np.rint(each["boxes"][each["labels"] == 1]).astype(int):
            assert (each["image"][:, top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0)] > 0.75).all()
            found += 1
    assert found >= 10


def test_evaluation_letterboxes_each_image_once(folder):
    batches = list(detection.load(folder / "coco.json", folder / "images", 4, train=False, size=120))
    assert [batch["id"][batch["valid"]].tolist() for batch in batches] == [[10, 11, 12, 13], [14]]
    assert (batches[0]["boxes"][0].tolist(), batches[0]["size"][0].tolist()) == ([[8, 30, 60, 70]], [40, 60])
    assert detection.categories(folder / "coco.json")[batches[0]["labels"][0, 0]]["name"] == "b"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"category_id": 90', '"category_id": 7', "lacks the key or id 7"),
        ('"images"', "images", "cannot read COCO annotations"),
        ("3.bmp", "3.jpg", r"(?s)missing.*3\.jpg"),
        ('"height": 44', '"height": 60', r"(?s)is 44, not 60.*element 1"),
    ],
)
def test_annotations_that_do_not_fit(folder, old, new, message):
    (folder / "coco.json").write_text((folder / "coco.json").read_text().replace(old, new))
    with pytest.raises(fl.DataError, match=message):
        list(detection.load(folder / "coco.json", folder / "images", 2, train=False, size=32))
