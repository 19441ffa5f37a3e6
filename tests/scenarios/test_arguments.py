"""Every size, count and flag of the public API takes a value of rank 0, and refuses all else by name."""

import contextlib
import functools
import inspect
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedline as fl
from feedline import image, random
from feedline.recipes import cifar10, imagenet

PIXELS = np.zeros((8, 8, 3), "uint8")
BOXES, LABELS = np.float32([[0.1, 0.1, 0.5, 0.5]]), np.eye(2, dtype="float32")
FILE = "train.tfrecords"
NUMBERS = fl.range(16)
ROWS = fl.from_arrays({"ids": [[1], [2, 3]]})


def png():
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, "PNG")
    return buffer.getvalue()


def queue():
    return fl.Queue(32).feed(NUMBERS)


def call(fn, *args, **scalars):
    """A good call. Each keyword is tried in turn, as a count, a real number or a flag, by its type."""
    return [
        pytest.param(functools.partial(fn, *args, **scalars), name, id=f"{fn.__name__}-{name}")
        for name, value in scalars.items()
        if isinstance(value, int | float)
    ]


def fresh(method):
    """The method, called on a new queue each time."""
    return functools.wraps(method)(lambda *args, **kwargs: method(queue(), *args, **kwargs))


CALLS = [
    *call(fl.range, n=3),
    *call(fl.mix, [NUMBERS], seed=1),
    *call(fl.read_tfrecords, FILE, max_record_bytes=999, max_decompressed_bytes=999, local_copy=True),
    *call(fl.read_records, FILE, max_record_bytes=999, max_decompressed_bytes=999, local_copy=True),
    *call(fl.read_parquet, "a.parquet", infer_all=True),
    *call(fl.read_jsonl, "a.jsonl", infer_all=True),
    *call(fl.read_csv, "a.csv", infer_all=True, header=1, skip_first=1, skip_last=1),
    *call(fl.read_binary, "a.bin", "uint8[]", header=2),
    *call(fl.read_tokens, "a.bin", "uint16", length=2, stride=1),
    *call(fl.from_torch, [1, 2], batch_size=2, shuffle=True, drop_last=True, seed=1),
    *call(fl.write_tfrecords, "out", [{"a": 1}], shards=2),
    *call(fl.Queue, capacity=4, shuffle=True, min_after_dequeue=1, seed=1),
    *call(fresh(fl.Queue.put), 1, timeout=9.5),
    *call(fresh(fl.Queue.get), timeout=9.5),
    *call(fresh(fl.Queue.get_many), n=2, timeout=9.5),
    *call(NUMBERS.map, abs, seed=1),
    *call(NUMBERS.filter, lambda x: x > 1, seed=1),
    *call(NUMBERS.map_python, lambda x, rng: x, seed=1),
    *call(NUMBERS.flat_map, lambda x, rng: [x], seed=1),
    *call(NUMBERS.shuffle, buffer=4, seed=1, reshuffle=True),
    *call(NUMBERS.repeat, count=2),
    *call(NUMBERS.take, n=2),
    *call(NUMBERS.skip, n=2),
    *call(NUMBERS.shard, count=2, index=1),
    *call(NUMBERS.split, 0.5, 0.5, seed=1),
    *call(NUMBERS.batch, size=2, drop_remainder=False, pad_remainder=False),
    *call(
        NUMBERS.map_and_batch,
        abs,
        batch_size=2,
        num_parallel_calls=2,
        num_parallel_batches=2,
        drop_remainder=True,
    ),
    *call(ROWS.padded_batch, size=2, drop_remainder=True),
    *call(ROWS.ragged_batch, size=2, drop_remainder=True),
    *call(ROWS.bucket_by_length, lambda row: row["ids"].size, [2], [2, 2], drop_remainder=True),
    *call(ROWS.padded_batch, 2, pad_remainder=True),
    *call(ROWS.ragged_batch, 2, pad_remainder=True),
    *call(ROWS.bucket_by_length, lambda row: row["ids"].size, [2], [2, 2], pad_remainder=True),
    *call(ROWS.batch_by_size, lambda row: row["ids"].size, max_total=99, multiple=2, drop_remainder=True),
    *call(ROWS.batch_by_size, lambda row: row["ids"].size, 99, pad_remainder=True),
    *call(NUMBERS.filter_python, lambda n, rng: True, seed=1),
    *call(NUMBERS.take(2).load_state_dict, NUMBERS.state_dict(), strict=False),
    *call(ROWS.pack, length=4, max_segments=2),
    *call(NUMBERS.prefetch, n=2),
    *call(NUMBERS.with_options, threads=2, memory=9999, optimize=True),
    *call(NUMBERS.repeat().batch(4).distribute, rank=1, world_size=2, lanes=2),
    *call(NUMBERS.iterator, epoch=1),
    *call(NUMBERS.take(2).set_epoch, epoch=1),
    *call(fl.from_arrays(PIXELS[None]).show, count=1),
    *call(fl.decode_raw, b"ab", "uint8", little_endian=True, fixed_length=2),
    *call(fl.hash_bucket, b"ab", buckets=2),
    *call(fl.one_hot, 1, depth=2),
    *call(fl.pad_to, [1], (2,), cut=True),
    *call(fl.take, [1], 0, axis=0),
    *call(image.decode, png(), channels=3, orient=True, max_pixels=99),
    *call(image.resize, PIXELS, height=4, width=4, antialias=True),
    *call(image.resize_shorter, PIXELS, size=4, antialias=True),
    *call(image.crop, PIXELS, top=1, left=1, height=4, width=4),
    *call(image.center_crop, PIXELS, height=4, width=4),
    *call(image.crop_or_pad, PIXELS, height=4, width=4),
    *call(image.random_crop, PIXELS, height=4, width=4, seed=1),
    *call(image.random_crop_box, PIXELS, seed=1),
    *call(image.random_resized_crop, PIXELS, height=4, width=4, antialias=True, seed=1),
    *call(
        image.resized_crop,
        PIXELS,
        top=1,
        left=1,
        crop_height=4,
        crop_width=4,
        height=4,
        width=4,
        antialias=True,
    ),
    *call(image.decode_mask, png(), max_pixels=99),
    *call(image.letterbox, PIXELS, height=4, width=4, antialias=True),
    *call(image.mosaic, [PIXELS] * 4, height=4, width=4, seed=1),
    *call(image.random_affine, PIXELS, height=4, width=4, min_visible=0.5, seed=1),
    *call(image.crop_boxes, BOXES, PIXELS, 1, 1, height=4, width=4, min_visible=0.5),
    *call(image.flip, PIXELS, vertical=True, where=True),
    *call(image.flip_boxes, BOXES, vertical=True, where=True),
    *call(image.random_flip, PIXELS, vertical=True, p=0.5, seed=1),
    *call(image.to_grayscale, PIXELS, channels=3),
    *call(image.gaussian_blur, PIXELS, sigma=0.5, size=3),
    *call(image.posterize, PIXELS, bits=2),
    *call(image.rand_augment, PIXELS, num_ops=1, magnitude=1.5, seed=1),
    *call(image.random_erase, PIXELS, p=0.5, seed=1),
    *call(image.random_brightness, PIXELS, max_delta=0.5, seed=1),
    *call(image.random_hue, PIXELS, max_delta=0.5, seed=1),
    *call(image.random_contrast, PIXELS, lower=0.5, upper=1.5, seed=1),
    *call(image.random_saturation, PIXELS, lower=0.5, upper=1.5, seed=1),
    *call(image.mixup, np.zeros((2, 8, 8, 3), "float32"), LABELS, alpha=0.5, seed=1),
    *call(image.cutmix, np.stack([PIXELS] * 2), LABELS, alpha=0.5, channels_first=False, seed=1),
    *call(random.uniform, seed=1),
    *call(random.normal, seed=1),
    *call(random.beta, 1, 1, seed=1),
    *call(random.gamma, 2, seed=1),
    *call(random.exponential, seed=1),
    *call(random.lognormal, seed=1),
    *call(random.poisson, seed=1),
    *call(random.dirichlet, [1, 2], seed=1),
    *call(random.bernoulli, seed=1),
    *call(random.integers, 5, endpoint=True, seed=1),
    *call(random.permutation, [1, 2], axis=0, seed=1),
    *call(random.choice, [1, 2], replace=True, axis=0, seed=1),
    *call(cifar10.load, ".", "train", batch_size=2, threads=1, seed=1),
    *call(cifar10.load, ".", "train", 2, augment=True, epochs=1, shuffle=True, div255=True, prefetch=1),
    *call(
        imagenet.load,
        FILE,
        batch_size=2,
        train=True,
        size=8,
        epochs=1,
        channels_first=True,
        classes=9,
        seed=1,
    ),
]


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("arguments")):
        fl.write_tfrecords(FILE, [{"image": b"", "label": 1}])
        pq.write_table(pa.table({"n": [1]}), "a.parquet")
        for name, data in {"a.jsonl": b'{"n": 1}', "a.csv": b"n\n1\n2\n3\n", "a.bin": bytes(8)}.items():
            Path(name).write_bytes(data)
        yield


def refusal(good, name, value):
    with pytest.raises(fl.ShapeError) as caught:
        good(**{name: value})
    assert re.search(rf"(\b|_){name}\b", caught.value.problem), "the argument is not named"
    return caught.value.problem


@pytest.mark.parametrize(("good", "name"), CALLS)
def test_rank_0_is_taken_and_all_else_refused_by_name(good, name):
    value = good.keywords[name]
    for scalar in (value, np.array(value), np.array(value)[()]):
        good(**{name: scalar})
    for other, shape in [([value], "[1]"), (np.full((2, 3), value), "[2, 3]"), ((), "[0]")]:
        assert shape in refusal(good, name, other)
    refusal(good, name, "2")
    if not isinstance(value, float):
        refusal(good, name, 1.5)
    if name != "axis":
        refusal(good, name, -2)


def test_no_size_count_or_flag_is_left_out():
    tried = {case.id for case in CALLS}
    owners = [(module, module.__all__) for module in (fl, image, random)]
    owners += [(kind, [name for name in vars(kind) if name[0] != "_"]) for kind in (fl.Dataset, fl.Queue)]
    functions = [getattr(owner, name) for owner, names in owners for name in names]
    scalars = {
        f"{fn.__name__}-{name}"
        for fn in functions
        if inspect.isfunction(fn)
        for name, each in inspect.signature(fn).parameters.items()
        if each.annotation in (int, bool, int | None, bool | None)
    }
    assert scalars - tried == {"read_tfds-decode", "to_ray-epoch"}  # These two need a folder, and Ray.


@pytest.mark.parametrize(
    "build",
    [
        lambda n: NUMBERS.batch(n),
        lambda n: NUMBERS.map_and_batch(abs, n),
        lambda n: ROWS.padded_batch(n),
        lambda n: ROWS.ragged_batch(n),
        lambda n: ROWS.bucket_by_length(lambda row: row["ids"].size, [2], [2, n]),
        lambda n: ROWS.pack(n),
        lambda n: NUMBERS.shuffle(n),
        lambda n: NUMBERS.shard(n, 0),
        lambda n: fl.Queue(n),
        lambda n: queue().get_many(n),
    ],
)
def test_a_size_of_zero_is_refused(build):
    with pytest.raises(fl.ShapeError, match="at least 1, not 0"):
        build(0)


def test_zero_is_legal_where_it_has_a_meaning():
    assert list(NUMBERS.prefetch(0)) == list(NUMBERS.skip(0)) == list(range(16))
    assert list(NUMBERS.take(0)) == list(NUMBERS.repeat(0)) == []


def test_rank_0_values_act_as_python_numbers_do():
    ds = NUMBERS.map_and_batch(
        abs, np.array(5), num_parallel_calls=np.uint8(2), drop_remainder=np.array(True)
    )
    assert (ds.spec, len(ds), type(ds.spec.shape[0])) == ("int64[5]", 3, int)


def test_a_traced_size_must_be_a_scalar_too():
    ds = fl.from_arrays({"image": PIXELS[None], "size": [[4, 4]]})
    with pytest.raises(fl.ShapeError, match=r"height must be an integer scalar \(rank 0\), not int64\[2\]"):
        ds.map(lambda example: image.resize(example["image"], example["size"], 4))
