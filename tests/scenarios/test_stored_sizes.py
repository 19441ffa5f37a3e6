"""Records that hold their own sizes: raw pixels with height, width and channel, and any number of boxes."""

import pickle

import numpy as np
import pytest

import feedline as fl


def write(path, sizes):
    """Gives each record's image and boxes, by its id."""
    rng = np.random.default_rng(0)
    arrays = [
        (rng.integers(256, size=(*size, 3), dtype="uint8"), rng.random((number % 3, 4), "float32"))
        for number, size in enumerate(sizes)
    ]
    records = [
        {"id": number, "image": image.tobytes(), "gt": boxes.tobytes()}
        | dict(zip(("height", "width", "channel"), image.shape, strict=True))
        for number, (image, boxes) in enumerate(arrays)
    ]
    fl.write_tfrecords(path, records)
    return arrays, records


def parse(ex):
    image = fl.decode_raw(ex["image"], "uint8").reshape(ex["height"], ex["width"], ex["channel"])
    return {"id": ex["id"], "image": image, "gt": fl.decode_raw(ex["gt"], "float32").reshape(-1, 4)}


@pytest.fixture
def data(tmp_path):
    arrays, _ = write(tmp_path / "a.tfrecords", [(4 + n % 5, 9 - n % 4) for n in range(20)])
    return fl.read_tfrecords(tmp_path / "a.tfrecords").shuffle(seed=1).map(parse), arrays


def rows(ds):
    """The rows of all batches, which must be every record once, shuffled."""
    found = [{key: batch[key][row] for key in batch} for batch in ds for row in range(len(batch["id"]))]
    ids = [row["id"] for row in found]
    assert ids != sorted(ids) == list(range(20))
    return found


def test_sizes_print_by_name(data):
    ds, arrays = data
    assert ds.spec["image"] == "uint8[height, width, channel]"
    assert ds.spec["gt"] == "float32[gt_size // 4, 4]"
    for example in ds:
        np.testing.assert_array_equal(example["image"], arrays[example["id"]][0])
        np.testing.assert_array_equal(example["gt"], arrays[example["id"]][1])


def test_batch_fails_when_built_with_both_lines_and_every_way_out(tmp_path):
    def decode(ex):
        pixels = fl.decode_raw(ex["image"], "uint8")
        image = pixels.reshape(ex["height"], ex["width"], 3)
        return {"image": image}

    write(tmp_path / "a.tfrecords", [(2, 2)])
    ds = fl.read_tfrecords(tmp_path / "a.tfrecords").map(decode)
    with pytest.raises(fl.ShapeError) as caught:
        ds = ds.batch(32)
    assert len(caught.traceback) == 1
    assert str(caught.value).splitlines() == [
        "cannot batch 'image': its shape uint8[height, width, 3] can differ between records.",
        f"  test_stored_sizes.py:{caught.tb.tb_lineno}   ds = ds.batch(32)",
        "'height' and 'width' are read from each record here:",
        f"  test_stored_sizes.py:{decode.__code__.co_firstlineno + 2}   "
        'image = pixels.reshape(ex["height"], ex["width"], 3)',
        "Give it one size:       fl.image.resize(image, 224, 224)  or  fl.image.crop_or_pad(image, 224, 224)",
        "If it has one already:  fl.ensure_shape(image, (224, 224, 3))",
        "Or keep the sizes:      ds.padded_batch(32)  or  ds.ragged_batch(32)",
    ]


@pytest.mark.parametrize("fit", [fl.image.resize, fl.image.crop_or_pad])
def test_giving_it_one_size(data, fit):
    ds, arrays = data

    def fitted(ex):
        return {"id": ex["id"], "image": fit(fl.ensure_shape(ex["image"], (None, None, 3)), 6, 7)}

    ds = ds.map(fitted).batch(8)
    assert ds.spec["image"] == "uint8[batch, 6, 7, 3]"
    for row in rows(ds):
        np.testing.assert_array_equal(row["image"], fit(arrays[row["id"]][0], 6, 7))


def test_with_a_stored_channel_count_the_advice_fixes_that_too(data):
    ds = data[0].map(lambda ex: {"image": ex["image"]})
    with pytest.raises(fl.ShapeError, match=r"fl.ensure_shape\(image, \(None, None, 3\)\)"):
        ds.batch(8)


def test_saying_that_it_has_one_size(tmp_path):
    def ensured(ex):
        return {"id": ex["id"], "image": fl.ensure_shape(ex["image"], (4, 5, 3))}

    arrays, _ = write(tmp_path / "same.tfrecords", [(4, 5)] * 20)
    for row in rows(
        fl.read_tfrecords(tmp_path / "same.tfrecords").shuffle().map(parse).map(ensured).batch(8)
    ):
        np.testing.assert_array_equal(row["image"], arrays[row["id"]][0])

    write(tmp_path / "odd.tfrecords", [(4, 5)] * 7 + [(5, 4)])
    with pytest.raises(fl.ShapeError, match=r"\[5, 4, 3\]") as caught:
        list(fl.read_tfrecords(tmp_path / "odd.tfrecords").shuffle().map(parse).map(ensured).batch(8))
    assert caught.value.record == 7


def test_padding_keeps_every_value_and_fills_the_rest(data):
    ds, arrays = data
    for row in rows(pickle.loads(pickle.dumps(ds.padded_batch(8, {"gt": (3, 4)}, fill={"gt": -1})))):
        image, boxes = arrays[row["id"]]
        margins = [(0, extra) for extra in np.subtract(row["image"].shape, image.shape)]
        np.testing.assert_array_equal(row["image"], np.pad(image, margins))
        np.testing.assert_array_equal(row["gt"], [*boxes, *[[-1] * 4] * (3 - len(boxes))])


def test_one_fill_need_only_suit_the_leaves_that_are_padded():
    ds = fl.from_arrays({"image": np.ones((2, 2), "uint8"), "ids": [[1], [2, 3]]})
    assert ds.padded_batch(2, fill=-1).first()["ids"].tolist() == [[1, -1], [2, 3]]
    with pytest.raises(fl.ShapeError, match=r"cannot pad int64\[\?\] with 'x'"):
        ds.padded_batch(2, fill="x")


def test_a_ragged_batch_keeps_each_shape(data):
    ds, arrays = data
    ds = pickle.loads(pickle.dumps(ds.ragged_batch(8)))
    assert ds.spec["gt"] == "float32[batch, *, 4]"
    for row in rows(ds):
        np.testing.assert_array_equal(row["image"], arrays[row["id"]][0], strict=True)
        np.testing.assert_array_equal(row["gt"], arrays[row["id"]][1], strict=True)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("feature", "size", "numbers"),
    [
        ("image", 59, "59 values to [height, width, channel] = [4, 5, 3], which takes 60"),
        ("gt", 20, "5 values"),
    ],
)
def test_bytes_that_do_not_match_the_sizes_are_named(tmp_path, feature, size, numbers, optimize):
    path = tmp_path / "a.tfrecords"
    _, records = write(path, [(4, 5)] * 20)
    records[13][feature] = bytes(size)
    fl.write_tfrecords(path, records)
    with pytest.raises(fl.DataError) as caught:
        list(fl.read_tfrecords(path).shuffle().map(parse).padded_batch(8).with_options(optimize=optimize))
    assert (caught.value.path, caught.value.record, caught.value.feature) == (str(path), 13, feature)
    assert numbers in str(caught.value)
    assert f'fl.decode_raw(ex["{feature}"]' in str(caught.value)
