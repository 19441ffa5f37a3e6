import functools
import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.core import buffers
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.graph.function import Graph
from feedline.ops.fusion import optimized
from feedline.ops.image import resampling
from feedline.ops.image.decoding import Decode
from feedline.ops.image.resizing import Resize

image = fl.image
MEAN, STD = (124, 116, 104), (58, 57, 57)


def encoded(height, width, kind="JPEG", mode="RGB", **options):
    file = io.BytesIO()
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


FILES = [
    encoded(60, 81),
    encoded(75, 50, subsampling=0),
    encoded(41, 47, "PNG"),
    encoded(90, 33, subsampling=1, restart_marker_blocks=3),
    encoded(52, 64, progressive=True),
    encoded(33, 35, mode="L"),
    encoded(48, 48, mode="CMYK"),
]


def programs(fn):
    plain = Graph.identity({"image": Spec("bytes[]")}).then(lambda ex: fn(ex["image"]), "key").whole
    return plain, optimized(plain)


def run(program, files):
    keys = to_column(np.arange(len(files), dtype=np.uint64), Spec("uint64[]"))
    columns = {0: to_column(files, Spec("bytes[]")), "key": keys}
    results = program.run(len(files), [columns[node.op.slot] for node in program.inputs])
    return [column.row(row) for column in results for row in range(len(files))]


def train(data, **options):
    crop = image.random_resized_crop(image.decode(data), 24, 28, **options)
    return image.normalize(image.random_flip(crop), MEAN, STD).transpose(2, 0, 1)


def evaluate(data):
    return image.normalize(image.center_crop(image.resize_shorter(image.decode(data), 32), 28, 28), MEAN, STD)


def two_views(data):
    pixels = image.decode(data)
    return tuple(image.random_flip(image.random_resized_crop(pixels, 16, 16)) for _ in range(2))


@pytest.mark.parametrize(
    ("fn", "start", "decodes"),
    [
        (train, "decode, crop, resize, random_flip", 0),
        (lambda x: train(x, antialias=False), "decode, crop, resize, random_flip", 0),
        (lambda x: train(x, method="bicubic"), "decode, crop, resize, random_flip", 0),
        (lambda x: train(x, method="nearest"), "decode, crop, resize, random_flip", 0),
        (evaluate, "decode, resize, center_crop", 0),
        (lambda x: image.resize_shorter(image.decode(x, 1), 20), "decode, resize:", 0),
        (lambda x: image.flip(image.resize_shorter(image.decode(x, 4), 20)), "decode, resize, flip", 0),
        (
            lambda x: image.crop_or_pad(image.resize_shorter(image.decode(x), 20), 30, 30),
            "decode, resize, crop_",
            0,
        ),
        (
            lambda x: image.resize(image.random_crop(image.decode(x), 20, 30), 9, 9),
            "decode, crop, resize:",
            0,
        ),
        (lambda x: image.resize(image.decode(x)[5:-4, 20:], 9, 9), "decode, crop, resize:", 0),
        (lambda x: image.flip(image.resize(image.decode(x)[1::2, 1:], 9, 9)), "resize, flip", 1),
        (lambda x: image.flip(image.resize(image.decode(x)[1:, 1:].swapaxes(0, 1), 9, 9)), "resize, flip", 1),
        (
            lambda x: image.flip(image.resize(image.crop_or_pad(image.decode(x), 70, 70), 9, 9)),
            "resize, flip",
            1,
        ),
        (lambda x: image.flip(image.resize(image.decode(x, orient=True), 9, 9)), "resize, flip", 1),
        (lambda x: image.flip(image.resize(image.decode(np.stack([x, x])), 9, 9)), "resize, flip", 1),
        (two_views, "crop, resize, random_flip", 1),
    ],
)
def test_fused_results_are_identical(fn, start, decodes):
    plain, fused = programs(fn)
    assert fused.fusions()[-1].startswith(start) and fused.fusions()[-1].endswith("one pass over each image")
    assert sum(isinstance(node.op, Decode) for node in fused.steps) == decodes
    for ours, expected in zip(run(fused, FILES), run(plain, FILES), strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize(
    "ending", [b"", b"\xff\xd9", b"\xff\x00" * 400 + b"\xff\xd9"], ids=["cut", "closed", "garbled"]
)
def test_damage_below_the_crop_fails_alike(ending):
    files = [FILES[0], encoded(200, 64)[:-500] + ending]
    for program in programs(lambda x: image.resized_crop(image.decode(x), 0, 0, 8, 8, 4, 4)):
        with pytest.raises(DataError, match="the JPEG is damaged") as caught:
            run(program, files)
        assert (caught.value.row, caught.value.feature) == (1, "image")


def test_memory_is_that_of_one_image(monkeypatch):
    _, fused = programs(train)
    files = [encoded(600, 600, quality=1)] * 32
    run(fused, files[:1])
    monkeypatch.setattr(buffers, "_SMALLEST", 1 << 60)  # Recycled memory is hidden from tracemalloc.
    tracemalloc.start()
    run(fused, files)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 600 * 600 * 3


@pytest.mark.parametrize("optimize", [True, False])
def test_damaged_records_are_named_or_skipped(tmp_path, optimize):
    files = [*FILES[:2], FILES[0][:-200], *FILES[2:4], b"<html>", FILES[2][:-30], *FILES[4:]]
    (path,) = fl.write_tfrecords(tmp_path / "photos.tfrecords", [{"jpeg": each} for each in files])

    def pipeline(on_error):
        records = fl.read_tfrecords(path, on_error=on_error)
        return records.map(lambda ex: evaluate(ex["jpeg"])).batch(16).with_options(optimize=optimize)

    with pytest.raises(DataError, match="it is cut short") as caught:
        list(pipeline("raise"))
    assert (caught.value.path, caught.value.record, caught.value.feature) == (str(path), 2, "jpeg")
    batches = iter(pipeline("skip"))
    np.testing.assert_array_equal(np.concatenate(list(batches)), [evaluate(each) for each in FILES])
    assert batches.stats().skipped == 3


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float16", "float32", "float64", "int64"])
@pytest.mark.parametrize("crop", [lambda x: image.random_crop(x, 7, 5), lambda x: x[1:9, 2:8]])
def test_raw_pixels_of_any_dtype_are_cropped_and_resized_alike(dtype, crop):
    def shrink(data):
        pixels = fl.decode_raw(data, dtype).reshape(12, 10, 1)
        return image.flip(image.resize(crop(pixels), 4, 4, method="nearest" if "64" in dtype else "bilinear"))

    files = [np.random.default_rng(seed).uniform(0, 200, 120).astype(dtype).tobytes() for seed in range(3)]
    plain, fused = programs(shrink)
    np.testing.assert_array_equal(run(fused, files), run(plain, files), strict=True)


def window(x, case):
    height, width = 1 + 8 * case, 60 - 7 * case
    x = image.random_crop(
        image.crop_or_pad(image.random_flip(x), height + 20, width + 20, fill=9), height, width
    )
    return image.random_flip(x, vertical=True)[:: (1, -1, 3, -2)[case % 4], :: (2, 1, -1)[case % 3]]


def warp(x, case):
    method = "nearest" if x.dtype == np.int32 or case % 3 == 0 else "bilinear"
    return image.random_affine(x, 25, 31, degrees=180, scale=(0.7, 3), translate=1.0, method=method, fill=3)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32"])
@pytest.mark.parametrize("look", [window, lambda x, case: x[-1, case:], warp, "mosaic"])
def test_making_only_the_region_that_is_seen_changes_nothing(dtype, look, monkeypatch):
    def dirty(shape, dtype):
        return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype)

    def resized(data, case, copy=0):
        pixels = image.decode(data, max_pixels=10**6 + copy).astype(dtype)
        method = "nearest" if dtype == "int32" else resampling.METHODS[case % 4]
        sides = fl.random.integers(9, 150), fl.random.integers(9, 150)
        return image.resize(pixels, *sides, method=method, antialias=case < 4)

    def seen(data, case):
        if look == "mosaic":
            return warp(image.mosaic([resized(data, case, copy) for copy in range(4)], 90, 110, fill=7), case)
        return look(resized(data, case), case)

    monkeypatch.setattr(buffers, "empty", dirty)
    for case in range(8):
        plain, fused = programs(functools.partial(seen, case=case))
        assert not any(isinstance(node.op, Resize) for node in fused.steps)
        for ours, expected in zip(run(fused, FILES), run(plain, FILES), strict=True):
            np.testing.assert_array_equal(ours, expected, strict=True)
