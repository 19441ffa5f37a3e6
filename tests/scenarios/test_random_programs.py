"""Random programs from all ops, dtypes and sources give the same fused, unfused and on real arrays."""

import random
import warnings

import numpy as np
import pytest

import feedline as fl
from tests.pictures import saved
from tests.scenarios.lines import FAMILIES, TABLED, filled, split, written

DTYPES = ["bool", "uint8", "uint8", "float16", "float32", "float32", "float64", "complex64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
IMAGES = split("""
fl.image.crop(x, i, 1, 4, 3) ; fl.image.center_crop(x, 4, 4) ; fl.image.crop_or_pad(x, 6, 12, fill=1)
x[1:, i:] ; x[i : i + 4, 1:5] ; x.transpose(2, 0, 1) ; x[..., ::-1] ; x[:, ::-1] ; x.astype('float32') / 255
fl.image.flip(x, vertical=<FLAG>, where=i == 1)
fl.image.resize(x, 5, 6 + i, method=<METHOD>, antialias=<FLAG>) ; fl.image.resize(x, 8, 8)
fl.image.resize_shorter(x, 6) ; fl.image.resized_crop(x, 1, i, 3, 3, 6, 5) ; fl.image.normalize(x, 3, 2)
fl.image.standardize(x) ; fl.image.letterbox(x, 9) ; fl.image.gaussian_blur(x, 1.0)
fl.image.rotate(x, 20 * i) ; fl.image.translate(x, i, 1) ; fl.image.adjust_brightness(x, 0.2)
fl.image.adjust_contrast(x, 1.5) ; fl.image.adjust_hue(x, 0.1) ; fl.image.to_grayscale(x)
fl.image.invert(x) ; fl.image.equalize(x) ; fl.image.posterize(x, 3) ; written(x, np.s_[i:4, :2], x[:1, 1:3])
np.pad(x, [(1, 2), (i, 0), (0, 0)])
""")
# A call on real arrays draws other numbers, so programs with these are only run fused and unfused.
DRAWING = split("""
fl.image.random_crop(x, 4, 4) ; fl.image.random_flip(x) ; fl.image.random_resized_crop(x, 6, 6)
fl.image.random_erase(x) ; fl.image.random_brightness(x, 0.3) ; fl.image.rand_augment(x)
x * fl.random.uniform() ; x + fl.random.normal(size=x.shape) ; fl.random.permutation(x)
fl.random.choice(x, 3) ; x[fl.random.integers(2) :]
""")


def source(chance, folder):
    """A dataset of dicts with a small number `i`, and the line that makes the first array of one."""
    rng, dtype = np.random.default_rng(chance.getrandbits(32)), chance.choice(DTYPES)
    kind = chance.choice(
        ["sequence", "arrays", "raw", "raw file", "raw file", "planes", "PNG", "JPEG", "batch"]
    )
    dtype, channels = ("uint8", 3) if kind in ("PNG", "JPEG") else (dtype, chance.choice([1, 3, 3, 4]))
    varies = kind not in ("arrays", "batch") and chance.random() < 0.5
    sides = rng.integers(6, 15, (5, 2)) if varies else [rng.integers(6, 15, 2)] * 5
    images = [
        rng.integers(0, 2 if dtype == "bool" else 120, (*side, channels)).astype(dtype) for side in sides
    ]
    rows = [{"i": row % 3, "x": x, "h": len(x), "w": x.shape[1]} for row, x in enumerate(images)]
    height, width = ("ex['h']", "ex['w']") if varies else sides[0]
    if kind == "sequence":
        return fl.from_sequence(rows), "ex['x']"
    if kind == "arrays":
        return fl.from_arrays({"i": np.arange(5) % 3, "x": np.asfortranarray(np.stack(images))}), "ex['x']"
    if kind == "batch":
        return fl.from_sequence(rows).batch(3).map(lambda ex: ex | {"i": ex["i"][1]}), "ex['x']"
    if kind in ("PNG", "JPEG"):
        return fl.from_sequence(
            [row | {"x": saved(row["x"], kind)} for row in rows]
        ), "fl.image.decode(ex['x'])"
    rows = [row | {"x": row["x"].tobytes()} for row in rows]
    path = folder / f"{chance.getrandbits(64)}.tfrecords"
    ds = fl.from_sequence(rows) if kind == "raw" else fl.read_tfrecords(fl.write_tfrecords(path, rows))
    shape = (
        f"({channels}, {height}, {width}).transpose(1, 2, 0)"
        if kind == "planes"
        else f"({height}, {width}, {channels})"
    )
    return ds, f"fl.decode_raw(ex['x'], {dtype!r}).reshape{shape}"


def function_of(lines, kept, settle=lambda x: x):
    def fn(ex):
        values = []
        for line, x, y in lines:
            names = {"x": values[x], "y": values[y]} if values else {}
            values.append(
                settle(eval(line, names | {"np": np, "fl": fl, "written": written, "ex": ex, "i": ex["i"]}))
            )
        return tuple(values[each] for each in kept)

    return fn


def outcome(ds):
    """The elements, and then the one that fails, if one does."""
    results = []
    try:
        results.extend(ds)
    except fl.DataError as error:
        return results, error.record
    return results, None


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        for x, y in zip(a, b, strict=True):
            np.testing.assert_array_equal(x, y, strict=True)


def check_program(seed, folder):
    """Gives whether results were compared with those on real arrays."""
    chance = random.Random(seed)
    ds, first = source(chance, folder)
    lines, spec, draws = [(first, 0, 0)], ds.map(function_of([(first, 0, 0)], [0])).spec[0], False
    for _ in range(chance.randint(2, 7)):
        family = chance.choice([IMAGES] * 8 * (spec.rank > 2) + [DRAWING] * 2 + [*FAMILIES, split(TABLED)])
        methods = ["'nearest'", "'bilinear'", "'bicubic'", "'area'"]
        line = filled(chance.choice(family), chance, spec.rank, METHOD=methods, DTYPE=[*map(repr, DTYPES)])
        longer = [*lines, (line, -1, chance.randrange(len(lines)))]
        try:
            built = ds.map(function_of(longer, [-1]))
        except (fl.FeedlineError, IndexError, TypeError):  # Which lines are refused is another test's matter.
            continue
        if built.spec[0].rank < 6 and not (
            spec.rank > 1 and ("outer" in line or "x.size," in line or "isin(x, y" in line)
        ):
            lines, spec, draws = longer, built.spec[0], draws or family is DRAWING
    kept = [-1] if chance.random() < 0.8 else [chance.randrange(len(lines)), -1]
    print(seed, ds.spec, *lines, kept, sep="\n")
    traced = ds.map(function_of(lines, kept)).with_options(threads=1)
    (fused, failed), (unfused, also_failed) = (
        outcome(traced.with_options(optimize=on)) for on in (True, False)
    )
    assert failed == also_failed
    assert_same(fused, unfused)
    if draws or not fused:
        return False
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        # The last bits of NumPy's results depend on the layout.
        eager = function_of(lines, kept, lambda x: np.array(x, order="C"))
        try:
            expected = [eager(ex) for ex in ds.take(len(fused))]
        except (ValueError, IndexError):  # A traced function skips what it does not use, and its guards.
            assert outcome(ds.map(function_of(lines, range(len(lines)))))[1] is not None
            return False
    assert_same(fused, expected)
    return True


def test_random_programs(tmp_path):
    assert sum(check_program(seed, tmp_path) for seed in range(25)) > 10


@pytest.mark.slow
@pytest.mark.parametrize("start", range(25, 6025, 500))
def test_many_random_programs(start, tmp_path):
    assert sum(check_program(seed, tmp_path) for seed in range(start, start + 500)) > 250
