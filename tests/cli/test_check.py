import re

import numpy as np
import pytest
from PIL import Image

import feedline as fl

SCRIPT = """
def prepare(ex):
    image = fl.decode_raw(ex["image"], "uint8").{shaping}
    image = fl.image.random_flip(fl.image.resize(image, 24, 24))
    image = fl.image.normalize(image.astype("float32"), [120, 110, 100], [60, 60, 60])
    return image.transpose(2, 0, 1), ex["label"]
ds = fl.read_tfrecords({path!r}).shuffle().map(prepare).batch(32)
"""
LAST = 'reshape(ex["height"], ex["width"], 3)'
FIRST = 'reshape(3, ex["height"], ex["width"]).transpose(1, 2, 0)'


def write(images, planar):
    records = [
        {
            "image": (x.transpose(2, 0, 1) if planar else x).tobytes(),
            "height": len(x),
            "width": x.shape[1],
            "label": n,
        }
        for n, x in enumerate(images)
    ]
    return fl.write_tfrecords("images.tfrecords", records)[0]


@pytest.fixture(params=["generated", "photos"])
def images(request, picture):
    if request.param == "generated":
        return [picture(24 + n, 60 - n) for n in range(12)]
    paths = sorted((request.getfixturevalue("shared") / "photos").rglob("*.[jJ][pP]*"))[:12]
    return [np.asarray(Image.open(path).convert("RGB").reduce(3)) for path in paths]


@pytest.mark.parametrize("planar", [True, False])
def test_the_wrong_layout_is_flagged_and_the_advice_mends_it(on_script, images, planar):
    path = write(images, planar)
    wrong, right = (LAST, FIRST) if planar else (FIRST, LAST)
    assert on_script("check", SCRIPT.format(shaping=right, path=path)).status == 0
    result = on_script("check", SCRIPT.format(shaping=wrong, path=path))
    assert result.status == 1 and "train1.py:3" in result.out
    old, new = re.search(r"Instead of: +(.*)\nwrite: +(.*)", result.out).groups()
    example = fl.read_tfrecords(path).first()
    mended = eval(f"fl.decode_raw(ex['image'], 'uint8').{wrong.replace(old, new)}", {"fl": fl, "ex": example})
    np.testing.assert_array_equal(mended, images[0])


def test_exchanged_height_and_width(on_script, images):
    script = SCRIPT.format(shaping='reshape(ex["width"], ex["height"], 3)', path=write(images, False))
    assert f"write:       {LAST}\n" in on_script("check", script).out


def test_cifar(on_script, shared):
    path = str(shared / "cifar10/test.tfrecords")
    wrong = on_script("check", SCRIPT.format(shaping="reshape(32, 32, 3)", path=path))
    assert wrong.status == 1 and "reshape(3, 32, 32).transpose(1, 2, 0)" in wrong.out
    right = on_script("check", SCRIPT.format(shaping="reshape(3, 32, 32).transpose(1, 2, 0)", path=path))
    assert right.status == 0 and "float32[batch, 3, 24, 24]" in right.out and "no problems" in right.out


def test_a_reshape_after_batch(on_script, picture):
    write([picture(32, 32) for _ in range(8)], planar=True)
    result = on_script(
        "check",
        """ds = fl.read_tfrecords("images.tfrecords").batch(4)
ds = ds.map(lambda ex: fl.decode_raw(ex["image"], "uint8").reshape(-1, 32, 32, 3) / 255)""",
    )
    assert result.status == 1 and "reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)" in result.out


def test_a_reshape_in_python(on_script, picture):
    write([picture(32, 32) for _ in range(8)], planar=True)
    result = on_script(
        "check",
        """ds = fl.read_tfrecords("images.tfrecords")
ds = ds.map_python(lambda ex: np.frombuffer(bytes(ex["image"]), "uint8").reshape(32, 32, 3))""",
    )
    assert result.status == 1 and "train.py:3" in result.out


@pytest.mark.parametrize(
    "kind, shaping",
    [
        ("noise", "reshape(32, 32, 3)"),
        ("noise", "reshape(3, 32, 32)"),
        ("grey noise", "reshape(32, 32, 3)"),
        ("one channel", "reshape(32, 32, 1)"),
        ("grey", "reshape(32, 32, 3).reshape(4, 8, 4, 8, 3).transpose(0, 2, 1, 3, 4).reshape(16, 8, 8, 3)"),
    ],
)
def test_silence(on_script, picture, kind, shaping):
    noise = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype=np.uint8)
    grey = np.stack([picture(32, 32)[..., :1] for _ in range(16)])
    kinds = {
        "noise": noise,
        "grey noise": noise[..., :1].repeat(3, 3),
        "one channel": grey,
        "grey": grey.repeat(3, 3),
    }
    write(kinds[kind], planar=False)
    shape = f'lambda ex: fl.decode_raw(ex["image"], "uint8").{shaping}'
    source = f'ds = fl.read_tfrecords("images.tfrecords").map({shape})'
    assert "no problems" in on_script("check", source).out


def test_nan_and_constants(on_script):
    result = on_script(
        "check",
        "ds = fl.from_arrays({'x': np.r_[np.nan, 1:20], 'k': np.full(20, 7)}).batch(8, pad_remainder=True)",
    )
    assert result.status == 0
    assert "'x' has NaN in 1 of" in result.out and "'k' is constant: it is always 7" in result.out
    assert "2 warnings" in result.out


@pytest.mark.parametrize(
    "shuffle, warning",
    [
        ("", "nothing shuffles them"),
        (".shuffle(20)", "too small"),
        (".shuffle(3000)", None),
        (".shuffle()", None),
    ],
)
def test_sorted_labels(on_script, shuffle, warning):
    fl.write_tfrecords("s.gz", fl.from_arrays({"label": np.arange(3000) // 300}), compression="gzip")
    out = on_script("check", f"ds = fl.read_tfrecords('s.gz'){shuffle}.batch(32)").out
    assert warning in out if warning else "sorted" not in out


def test_errors_print_as_messages(on_script):
    shape = on_script("check", "ds = fl.range(4).map(lambda x: x.reshape(2))")
    assert shape.status == 1 and "ShapeError: cannot reshape" in shape.err and "train.py:2" in shape.err
    crash = on_script("check", "ds = 1 / 0")
    assert crash.status == 1 and "ZeroDivisionError" in crash.err and "train1.py:2" in crash.err
    assert "Traceback" not in shape.err + crash.err


def test_targets(cli, on_script):
    assert on_script("check", "def ds(): return fl.range(9)\nif __name__ == '__main__': 1 / 0").status == 0
    assert on_script("check", "def ds(n): return fl.range(n)").status == 2
    assert on_script("check", "ds = [1]").status == 2
    assert [cli("check", target).status for target in ("train.py", "train.py:other", "no.py:ds")] == [2, 2, 2]


PAIRS = """
from feedline.ops.image import *
pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 12, 1), np.uint8).cumsum(1, np.uint8) // 4
def augment(x):
    image, mask = x["a"], x["b"]
    {}
    return {{"image": normalize(random_hue(image, 0.1), 1, 2).transpose(2, 0, 1), "y": mask}}
ds = fl.from_arrays({{"a": pixels.repeat(3, 3), "b": pixels.astype("int64")}}).map(augment).batch(3)
"""
COIN = "fl.random.bernoulli()"


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("image, mask = random_flip(image), random_flip(mask)", "problem"),
        (
            "image, mask = random_crop(image, 8, 8, seed=1), random_crop(mask, 8, 8, seed=1)[..., 0]",
            "problem",
        ),
        ("image, mask = (random_resized_crop(x, 8, 8, method='nearest') for x in (image, mask))", "problem"),
        ("image, mask = (rotate(x, fl.random.uniform(0, 9)) for x in (image, mask))", "problem"),
        (f"image, mask = (np.where({COIN}, x[:, ::-1], x) for x in (image, mask))", "problem"),
        (f"image, mask = (fl.cond({COIN}, flip, lambda y: y, x) for x in (image, mask))", "problem"),
        ("image = rand_augment(image)", "warning"),
        ("image, mask = random_affine(random_flip(Scene(image, masks=mask)), 8, degrees=9)", None),
        ("image, mask = rand_augment(mosaic([Scene(image, masks=mask)] * 4, 20))", None),
        (f"coin = {COIN}; image, mask = flip(image, where=coin), flip(mask, where=coin)", None),
        (f"image = fl.cond({COIN}, invert, lambda y: y, random_erase(image))", None),
        (f"image, mask = fl.cond({COIN}, random_flip, lambda y: y, Scene(image, masks=mask))", None),
        ("image, mask = random_flip(image), random_flip(image)", None),
    ],
)
def test_an_image_and_a_mask_that_are_moved_by_different_draws(on_script, line, finding):
    result = on_script("check", PAIRS.format(line))
    found = re.search(
        r"(?s)(\w+)\W+'image' and 'y' are moved by different random draws.*\.py:6.*Scene", result.out
    )
    assert (found and found[1], result.status) == (finding, finding == "problem"), result.out + result.err
