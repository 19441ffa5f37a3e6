"""The image examples, on pictures that show what was done to them, and against Pillow."""

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from examples.pipelines import contrastive, detection, vision_transformer
from tests.pictures import saved


def write_images(folder, images):
    records = [{"image/encoded": saved(image), "image/class/label": n} for n, image in enumerate(images)]
    fl.write_tfrecords(folder / "train.tfrecord", records)
    return folder


def test_detection_boxes_stay_on_their_objects(tmp_path):
    """Each object is a rectangle in the channel of its class. The last is a crowd."""
    image = np.zeros((300, 400, 3), np.uint8)
    corners = np.array([[15, 20, 60, 70], [120, 200, 240, 320], [200, 40, 280, 120]])
    for channel, (top, left, bottom, right) in enumerate(corners):
        image[top:bottom, left:right, channel] = 255
    objects = dict(zip(detection.CORNERS, np.float32(corners / [300, 400, 300, 400]).T, strict=True))
    objects |= {"image/object/class/label": [0, 1, 2], "image/object/is_crowd": [0, 0, 1]}
    fl.write_tfrecords(tmp_path / "train.tfrecord", [objects | {"image/encoded": saved(image)}])

    batch, sides, counts = detection.pipeline(tmp_path, 32).first(), set(), set()
    for pixels, boxes, classes in zip(batch["image"], batch["boxes"], batch["classes"], strict=True):
        found = {}
        for channel in (0, 1):
            rows, columns = np.nonzero(
                pixels[..., channel] * detection.STD[channel] + detection.MEAN[channel] > 127
            )
            if rows.size:
                found[channel] = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
        count = len(found)
        assert classes.tolist() == [*found] + [-1] * (100 - count)
        np.testing.assert_allclose(boxes[:count] * detection.SIZE, [*found.values()], atol=1)
        assert not boxes[count:].any()
        counts.add(count)
        sides.update([found[0][1] < found[1][1]] if count == 2 else [])
    assert counts == {1, 2} and sides == {True, False}


def test_contrastive_views_are_independent_and_of_one_image(tmp_path):
    """Neither a crop nor the jitter turns a flat red or blue image into the other."""
    images = [np.full((40, 60, 3), colour, np.uint8) for colour in ((170, 110, 110), (110, 110, 170))]
    first, second = [], []
    for batch in contrastive.pipeline(write_images(tmp_path, images)).take(12):
        assert batch["first"].shape == batch["second"].shape == (32, 224, 224, 3)
        first.extend(batch["first"][:, 0, 0].tolist())
        second.extend(batch["second"][:, 0, 0].tolist())
    colours = np.array([first, second])
    grey = np.ptp(colours, axis=-1) == 0
    redder = colours[..., 0] > colours[..., 2]
    assert np.array_equal(*redder[:, ~grey.any(axis=0)])
    assert grey.mean() == pytest.approx(0.2, abs=0.04)
    assert grey.all(axis=0).mean() == pytest.approx(0.04, abs=0.03)
    untouched = (np.sort(np.rint(colours * 255)) == (110, 110, 170)).all(axis=-1)
    assert untouched.mean() == pytest.approx(0.2 * 0.8, abs=0.04)


def test_vision_transformer_mixes_images_and_labels_alike(written):
    folder = written(vision_transformer, 8)
    plain = fl.read_tfrecords(folder).shuffle().repeat().map(vision_transformer.augment).batch(8)
    shares = []
    for before, mixed in zip(plain.take(4), vision_transformer.pipeline(folder, 8), strict=False):
        shares.append(share := mixed["label"][0, before["label"][0]])
        for key, values in (("image", before["image"]), ("label", np.eye(1000)[before["label"]])):
            np.testing.assert_allclose(
                mixed[key], share * values + (1 - share) * np.roll(values, 1, 0), atol=1e-5
            )
    assert any(0.01 < share < 0.99 for share in shares)


def test_vision_transformer_evaluates_each_image_once(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (5, 320, 400, 3), "uint8")
    ds = vision_transformer.evaluation(write_images(tmp_path, images), 4)
    assert ds.spec["image"] == "float32[4, 224, 224, 3]"
    rows = {key: np.concatenate([batch[key] for batch in ds]) for key in ds.spec}
    assert rows["valid"].tolist() == [True] * 5 + [False] * 3
    assert rows["label"][:5].tolist() == [0, 1, 2, 3, 4]
    expected = [Image.fromarray(image).resize((320, 256), Image.BILINEAR) for image in images]
    np.testing.assert_allclose(
        (rows["image"][:5] + 1) * 127.5, np.stack(expected)[:, 16:240, 48:272], atol=1.001
    )
