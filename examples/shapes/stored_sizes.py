"""Records that hold their own sizes: why they cannot be stacked, and the ways to batch them."""

import tempfile

import numpy as np

import feedline as fl


def parse(ex):
    image = fl.decode_raw(ex["image"], "uint8").reshape(ex["height"], ex["width"], ex["channel"])
    return {"image": image, "boxes": fl.decode_raw(ex["gt"], "float32").reshape(-1, 4)}


def resized(ex):
    image = fl.ensure_shape(ex["image"], (None, None, 3))
    return {"image": fl.image.resize(image, 16, 16), "boxes": fl.pad_to(ex["boxes"], (5, 4))}


def record(height, width, boxes):
    sizes = {"height": height, "width": width, "channel": 3}
    return sizes | {"image": bytes(height * width * 3), "gt": np.ones((boxes, 4), "float32").tobytes()}


with tempfile.TemporaryDirectory() as folder:
    fl.write_tfrecords(f"{folder}/train.tfrecords", [record(8 + n, 20 - n, n % 3) for n in range(8)])
    ds = fl.read_tfrecords(folder).shuffle().map(parse)
    print(ds.spec)
    try:
        ds.batch(4)
    except fl.ShapeError as error:
        print(error)
    for batches in (ds.map(resized).batch(4), ds.padded_batch(4), ds.ragged_batch(4)):
        print(batches.spec, "first image:", batches.first()["image"][0].shape)
