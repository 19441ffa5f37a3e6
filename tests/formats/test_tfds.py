"""Folders in each layout that TensorFlow Datasets writes, assembled by hand."""

import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.formats.protos import example, floats, ints, save, strings

PIXELS = np.arange(24, dtype="uint8").reshape(2, 4, 3)
DEPTH = np.array([[[0.1], [2.5]]], "float32")


def prepared(folder, features, splits, **info):
    """`splits` maps each name to its shards, and a shard is a list of records."""
    listed = [
        {"name": name, "shardLengths": [str(len(each)) for each in shards]} for name, shards in splits.items()
    ]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed} | info))
    if features:
        (folder / "features.json").write_text(json.dumps(features))
    for name, shards in splits.items():
        for number, shard in enumerate(shards):
            save(
                folder / f"toy-{name}.tfrecord-{number:05}-of-{len(shards):05}",
                [example(**each) for each in shard],
            )
    return folder


def group(**features):
    return {"featuresDict": {"features": features}}


def tensor(dtype, *shape, kind="tensor", **options):
    return {kind: {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, **options}}


def sequence(feature, length=-1):
    return {"sequence": {"feature": feature, "length": str(length)}}


def image(*shape, dtype="uint8"):
    return tensor(dtype, *shape, kind="image")


def legacy(name, content):
    return {"type": f"tensorflow_datasets.core.features.module.{name}", "content": content}


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def raw(values, dtype):
    return np.array(values, dtype).tobytes()


def ragged(values, *lengths, key="x"):
    rows = {f"{key}/ragged_row_lengths_{depth}": ints(*each) for depth, each in enumerate(lengths)}
    return {f"{key}/ragged_flat_values": values, **rows}


CASES = {
    "uint64": (tensor("uint64", 2), ints(-1, 1), "uint64[2]", [2**64 - 1, 1]),
    "float64": (tensor("float64", -1, 2), floats(0.5, 1), "float64[?, 2]", [[0.5, 1]]),
    "optional": (tensor("int8", optional=True), {}, "int8[]", -128),
    "bytes": (tensor("float64", -1, encoding="bytes"), strings(raw([0.1], "f8")), "float64[?]", [0.1]),
    "zlib": (tensor("bool", 2, encoding="zlib"), strings(zlib.compress(b"\1\0")), "bool[2]", [True, False]),
    "stored shape": (
        tensor("int16", -1, -1, encoding="bytes"),
        {"x/value": strings(raw([1, 2], "i2")), "x/shape": ints(2, 1)},
        "int16[?, ?]",
        [[1], [2]],
    ),
    "sequence of stored shapes": (
        sequence(tensor("uint8", -1, -1, encoding="bytes")),
        {"x/value": strings(b"\1\2", b"\3"), "x/shape": ints(1, 2, 1, 1)},
        "uint8[?, *, *]",
        [[[1, 2]], [[3]]],
    ),
    "fixed sequence": (sequence({"text": {}}, 2), strings(b"a", b""), "bytes[2]", [b"a", b""]),
    "boxes": (sequence({"boundingBox": {}}), floats(0, 0, 1, 1), "float32[?, 4]", [[0, 0, 1, 1]]),
    "nested": (
        sequence(sequence({"text": {}})),
        ragged(strings(b"a", b"b"), [0, 2]),
        "bytes[?, *]",
        [[], [b"a", b"b"]],
    ),
    "nested twice": (
        sequence(sequence(sequence(tensor("int32", 2)))),
        ragged(ints(1, 2, 3, 4), [2, 1], [1, 0, 1]),
        "int32[?, *, *, 2]",
        [[[[1, 2]], []], [[[3, 4]]]],
    ),
    "nested pairs": (
        sequence(sequence(tensor("int32"), 2)),
        ragged(ints(1, 2), [2]),
        "int32[?, 2]",
        [[1, 2]],
    ),
    "audio": (tensor("int64", -1, kind="audio"), ints(1, 2), "int64[?]", [1, 2]),
    "image": (image(-1, -1, 3), strings(png(PIXELS)), "uint8[height, width, 3]", PIXELS.tolist()),
    "16 bits": (
        image(1, 1, 1, dtype="uint16"),
        strings(png(np.array([[999]], "u2"))),
        "uint16[1, 1, 1]",
        [[[999]]],
    ),
    "float image": (
        image(1, 2, 1, dtype="float32"),
        strings(png(DEPTH.view("u1"))),
        "float32[1, 2, 1]",
        DEPTH.tolist(),
    ),
    "no frames": (sequence(image(2, 4, 3)), strings(), "uint8[?, 2, 4, 3]", []),
    "frames of any size": (
        sequence(image(-1, -1, 3)),
        strings(png(PIXELS), png(PIXELS[:1])),
        "uint8[?, *, *, 3]",
        [PIXELS.tolist(), PIXELS[:1].tolist()],
    ),
    "video": (
        tensor("uint8", -1, -1, -1, 3, kind="video"),
        strings(png(PIXELS)),
        "uint8[?, height, width, 3]",
        [PIXELS.tolist()],
    ),
    "legacy sequence": (
        legacy("Sequence", {"feature": legacy("Tensor", {"shape": [2], "dtype": "bool"}), "length": None}),
        ints(1, 0),
        "bool[?, 2]",
        [[True, False]],
    ),
    "legacy proto": (
        legacy("Tensor", json.dumps(tensor("int16", 1)["tensor"])) | {"proto_cls": "TensorFeature"},
        ints(5),
        "int16[1]",
        [5],
    ),
}


@pytest.mark.parametrize(("feature", "stored", "spec", "wanted"), CASES.values(), ids=CASES)
def test_each_kind_of_feature(tmp_path, feature, stored, spec, wanted):
    record = stored if isinstance(stored, dict) else {"x": stored}
    ds = fl.read_tfds(prepared(tmp_path, group(x=feature), {"train": [[record] * 3]}), "train")
    assert ds.spec == {"x": spec}
    assert [element["x"].tolist() for element in ds] == [wanted] * 3


@pytest.mark.parametrize(
    ("case", "bad", "message"),
    [
        ("uint64", {"x": ints(1, 2, 3, 4)}, "has 4 values, not 2"),
        ("bytes", {"x": strings(b"abc")}, "not a whole number of values"),
        ("zlib", {"x": strings(zlib.compress(bytes(1 << 20)))}, "holds more than 2 bytes"),
        ("stored shape", {"x/value": strings(b"ab"), "x/shape": ints(2, 2)}, "do not fill its shape"),
        ("nested", ragged(strings(b"a"), [2]), "do not add up"),
        ("nested", ragged(strings(b"a"), [2, -1]), "negative"),
        ("nested pairs", ragged(ints(1, 2, 3), [2, 1]), "another number"),
        ("no frames", {"x": strings(png(PIXELS), png(PIXELS[:1]))}, r"has the shape \[1, 4, 3\]"),
    ],
)
def test_a_record_that_contradicts_the_metadata_is_named(tmp_path, case, bad, message):
    feature, stored, *_ = CASES[case]
    good = stored if isinstance(stored, dict) else {"x": stored}
    with pytest.raises(fl.DataError, match=message) as caught:
        list(
            fl.read_tfds(prepared(tmp_path, group(x=feature), {"train": [[good, good, bad, good]]}), "train")
        )
    assert (caught.value.record, caught.value.feature) == (2, "x")


def test_translations_class_names_and_undecoded_images(tmp_path):
    features = group(
        pair={"translation": {"languages": ["de", "en"]}},
        objects=sequence(group(label={"classLabel": {"numClasses": "2"}}, area=tensor("int32"))),
        digit={"classLabel": {"numClasses": "3"}},
        image=image(2, 4, 3),
    )
    record = {
        "pair/de": strings(b"ja"),
        "pair/en": strings(b"yes"),
        "objects/label": ints(1),
        "objects/area": ints(9),
    }
    prepared(tmp_path, features, {"train": [[record | {"digit": ints(2), "image": strings(png(PIXELS))}]]})
    (tmp_path / "objects-label.labels.txt").write_bytes("chat\r\nélan\r\n".encode())
    ds = fl.read_tfds(tmp_path, "train", decode=False)
    assert ds.class_names == {"objects/label": ["chat", "élan"], "digit": ["0", "1", "2"]}
    assert ds.spec["objects"]["label"].shape == ds.spec["objects"]["area"].shape
    assert (ds.first()["pair"], ds.first()["image"]) == ({"de": b"ja", "en": b"yes"}, png(PIXELS))


@pytest.fixture(params=[group(a=group(n=tensor("int64"))), None], ids=["described", "inferred"])
def numbers(request, tmp_path):
    shards = [[{"a/n": ints(n)} for n in range(*span)] for span in [(0, 4), (4, 7), (7, 10), (10, 12)]]
    return prepared(tmp_path, request.param, {"train": shards[:3], "test": shards[3:]})


def test_an_image_of_unknown_channels_has_those_that_tensorflow_gives(tmp_path, tf):
    def saved(mode, kind, **options):
        Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    files = [saved(mode, "png") for mode in ("RGB", "L", "LA", "P", "RGBA", "1", "L")]
    files += [saved("P", "png", transparency=0), saved("L", "jpeg"), saved("L", "bmp")]
    prepared(tmp_path, group(x=image(-1, -1, -1)), {"train": [[{"x": strings(each)} for each in files]]})
    ds = fl.read_tfds(tmp_path, "train")
    assert ds.spec == {"x": "uint8[height, width, channels]"}
    for element, file in zip(ds, files, strict=True):
        np.testing.assert_allclose(element["x"], tf.image.decode_image(file).numpy(), atol=1, strict=True)


def test_splits(numbers):
    for split, wanted in {
        "train": range(10), "train[:25%]": range(2), "train[35%:]": range(4, 10), "train[-20%:]": [8, 9],
        "train[3:8]": range(3, 8), "train[5:5]+test": [10, 11], "train[1shard]": [4, 5, 6],
        "train[:2shard]": range(7), "test + train[:1]": [10, 11, 0], "all": range(12),
    }.items():  # fmt: skip
        ds = fl.read_tfds(numbers, split)
        assert ([element["a"]["n"] for element in ds], len(ds)) == (list(wanted), len(wanted)), split
    for split, message in {
        "trian": "Did you mean 'train'",
        "train[:11]": "outside a split of 10",
        "train[5:5]": "has no records",
        "train[:1%]+test[2:]": "has no records",
        "train[3]": "not a split",
    }.items():
        with pytest.raises(fl.ShapeError, match=message):
            fl.read_tfds(numbers, split)


def test_a_missing_shard_is_named_only_if_it_is_needed(numbers):
    (numbers / "toy-train.tfrecord-00002-of-00003").unlink()
    assert len(list(fl.read_tfds(numbers, "train[:7]"))) == 7
    with pytest.raises(fl.DataError, match=r"1 of 3 shards is missing: 'toy-train.tfrecord-00002-of-00003'"):
        list(fl.read_tfds(numbers, "train").shuffle())


def test_folders_that_cannot_be_read(tmp_path):
    (version := tmp_path / "toy" / "1.0.0").mkdir(parents=True)
    prepared(
        version, group(x={"pythonClassName": "mine.Mesh", "jsonFeature": {"json": "{}"}}), {"train": [[]]}
    )
    for folder, message in [
        (tmp_path, "toy/1.0.0"),
        (tmp_path / "absent", "does not exist"),
        (version, "unknown kind, 'Mesh'"),
    ]:
        with pytest.raises(fl.DataError, match=message):
            fl.read_tfds(folder, "train")
    with pytest.raises(fl.DataError, match="stored as 'riegeli'"):
        fl.read_tfds(prepared(version, None, {}, fileFormat="riegeli"), "train")


def test_one_channel_of_a_colour_palette_is_its_brightness(tmp_path):
    picture = Image.fromarray(PIXELS).convert("P")
    picture.save(file := io.BytesIO(), "png")
    prepared(tmp_path, group(x=image(2, 4, 1)), {"train": [[{"x": strings(file.getvalue())}]]})
    np.testing.assert_array_equal(fl.read_tfds(tmp_path, "train").first()["x"][..., 0], picture.convert("L"))
