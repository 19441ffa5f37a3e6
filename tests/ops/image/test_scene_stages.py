"""A scene is an element like any other."""

import pickle

import numpy as np
import pytest

import feedline as fl
from tests.pictures import saved

Scene = fl.image.Scene


def scenes(cut=0):
    rows = [
        {
            "image": saved(np.full((20 + n, 30, 3), n, np.uint8))[: -cut or None],
            "mask": saved(np.full((20 + n, 30), n, np.uint8))[: -cut or None],
            "boxes": np.tile([2, 2, 9, 9], (n, 1)),
        }
        for n in range(4)
    ]

    def scene(row):
        image, mask = fl.image.decode(row["image"]), fl.image.decode_mask(row["mask"])
        return Scene(image, masks=mask, boxes=row["boxes"], labels=row["boxes"][:, 0], box_format="xywh")

    return fl.from_sequence(rows, {"image": "bytes[]", "mask": "bytes[]", "boxes": "int64[n, 4]"}).map(scene)


def test_it_keeps_its_parts_and_format_from_stage_to_stage():
    ds = scenes().cache().filter(lambda x: x.boxes.shape[0] > 0).map_python(lambda x: x)
    scene = ds.map(lambda x: fl.cond(x.labels[0] > 0, fl.image.flip, lambda y: y, x)).first()
    for each in (scene, pickle.loads(pickle.dumps(scene))):
        assert (each.boxes.tolist(), each.box_format, each.keypoints) == ([[19, 2, 9, 9]], "xywh", None)
        assert list(dict(each)) == ["image", "masks", "boxes", "labels"] and each["masks"] is each.masks
    assert pickle.loads(pickle.dumps(scenes())).spec.boxes == "float32[n, 4]"


def test_it_is_batched_and_reaches_torch():
    torch = pytest.importorskip("torch")
    ds = scenes().map(lambda x: fl.image.letterbox(x, 16))
    padded = next(iter(ds.padded_batch(4, fill=Scene(0, masks=0, boxes=0, labels=-1)).to_torch()))
    assert isinstance(padded, Scene) and padded.image.shape == (4, 16, 16, 3)
    assert torch.equal((padded.labels >= 0).sum(1), torch.arange(4))
    ragged = next(iter(ds.ragged_batch(4).to_torch()))
    assert [len(boxes) for boxes in ragged.boxes] == [0, 1, 2, 3] and ragged.masks.shape == (4, 16, 16)
    counted = ds.map(dict).padded_batch(4, lengths_key="count").first()
    assert counted["count"].tolist() == [0, 1, 2, 3]


def test_four_are_zipped_for_a_mosaic():
    four = fl.zip(tuple(scenes().shuffle(seed=seed) for seed in range(4)))
    for parts, mosaic in four.map(lambda each: (each, fl.image.mosaic(each, 200))):
        assert len(mosaic.boxes) == len(mosaic.labels) == sum(len(each.boxes) for each in parts)
        np.testing.assert_array_equal(mosaic.masks, mosaic.image[..., 0])


def test_boxes_and_sizes_need_no_pixels():
    def marks(scene):
        scene = fl.image.random_flip(fl.image.random_hue(fl.image.resize_shorter(scene, 40), 0.1))
        scene = fl.image.random_affine(fl.image.mosaic([scene] * 4, 70), degrees=20)
        return scene.boxes, scene.image.shape, fl.image.resize_shorter(scene, 9).masks.shape

    np.testing.assert_equal(list(scenes(cut=20).map(marks)), list(scenes().map(marks)))
    with pytest.raises(fl.DataError, match="cut short"):
        scenes(cut=20).first()
