"""Random chains of moves and arithmetic, against NumPy, with the rewrites and without."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl
from tests.ops.mapping import assert_like_numpy, mapped

ENDS = st.none() | st.integers(-7, 7)
SLICES = st.builds(slice, ENDS, ENDS, st.sampled_from([None, 1, 2, 3, -1, -2]))


def along(axis, entry):
    return (slice(None),) * axis + (entry,)


def padded(x, axis, widths, fill):
    return np.pad(x, [widths if at == axis else (0, 0) for at in range(x.ndim)], constant_values=fill)


def fitted(x, axis, size, fill=0):
    if isinstance(x, np.ndarray):
        return padded(x, axis, (0, size), fill)[along(axis, slice(size))]
    return fl.pad_to(x, [size if at == axis else None for at in range(x.ndim)], fill, cut=True)


def scaled(x, axis):
    """By another number at each place on the axis, if that is known."""
    size = x.shape[axis]
    return x * np.arange(1, size + 1, dtype="uint8").reshape(size, *[1] * (x.ndim - axis - 1))


def step(data, rank):
    """A function of an array and a small traced number, and the rank of its result."""
    axis, small = data.draw(st.integers(0, rank - 1)), st.integers(0, 3)
    a, b, fill, cut = (
        data.draw(small),
        data.draw(small),
        data.draw(st.sampled_from([0, 0, 7])),
        data.draw(SLICES),
    )
    order = data.draw(st.permutations(range(rank)))
    steps = [
        (lambda x, n: x.transpose(order), 0),
        (lambda x, n: np.flip(x, axis), 0),
        (lambda x, n: x[along(axis, cut)], 0),
        (lambda x, n: x[along(axis, slice(n - a, cut.stop, cut.step))], 0),
        (lambda x, n: x[along(axis, slice(cut.start, None, 2 * n - 3))], 0),
        (lambda x, n: padded(x, axis, (a, b), fill), 0),
        (lambda x, n: padded(x, axis, (n, b), fill), 0),
        (lambda x, n: padded(x, axis, (a, b), n), 0),
        (lambda x, n: fitted(x, axis, a + 6 * b, fill), 0),
        (lambda x, n: scaled(fitted(x, axis, a + 1), axis), 0),
        (lambda x, n: x.astype("float32") / 3, 0),
        (lambda x, n: x.astype("int16") * 3 + 1, 0),
        (lambda x, n: np.maximum(x, 9), 0),
    ]
    if rank > 1:
        steps.append((lambda x, n: padded(x, axis, (2, 2), fill)[along(axis, n - a)], -1))
    if rank < 5:
        steps += [
            (lambda x, n: x[along(axis, None)], 1),
            (lambda x, n: np.broadcast_to(x, (a, *x.shape)), 1),
            (lambda x, n: sliding_window_view(fitted(x, axis, 5), a + 1, axis), 1),
            (
                lambda x, n: sliding_window_view(
                    padded(x, axis, (2, 2), 0)[along(axis, slice(None, None, -1))], 2, axis
                ),
                1,
            ),
            (lambda x, n: fitted(x, axis, 6).reshape(*x.shape[:axis], 2, 3, *x.shape[axis + 1 :]), 1),
        ]
    fn, more = data.draw(st.sampled_from(steps))
    return fn, rank + more


@settings(max_examples=60)
@given(st.data())
def test_chains_equal_numpy(data):
    dtype = data.draw(st.sampled_from(["uint8", "uint8", "uint8", "int16", "float32", "int64"]))
    sizes = data.draw(st.lists(st.sampled_from([1, 3, 3, 5, 18, None]), min_size=1, max_size=3))
    rng, rank, steps = np.random.default_rng(data.draw(st.integers(0, 99))), len(sizes), []
    shapes = [[rng.choice([0, 1, 2, 4, 19, 33]) if n is None else n for n in sizes] for _ in range(4)]
    rows = [(rng.integers(0, 256, shape).astype(dtype), rng.integers(0, 4)) for shape in shapes]
    for _ in range(data.draw(st.integers(1, 6))):
        fn, rank = step(data, rank)
        steps.append(fn)

    def chain(x, n):
        for fn in steps:
            x = fn(x, n)
        return x

    spec = fl.Spec(dtype, sizes), fl.Spec("int64[]")
    assert_like_numpy(chain, spec, rows)
    inferred = fl.from_sequence(rows, spec).map(lambda row: chain(*row)).spec.shape
    for row in rows:
        assert all(a == b for a, b in zip(inferred, chain(*row).shape, strict=True) if isinstance(a, int))


MEAN, STD = np.float32([120, 110, 100]), np.float32([60, 61, 62])
ARITHMETIC = {
    "none": lambda x: x,
    "bytes": lambda x: 255 - x,
    "halves": lambda x: x.astype("float16") / 255,
    "halves by channel": lambda x: ((x - MEAN) / STD).astype("float16"),
    "floats": lambda x: x.astype("float32") / 255,
    "floats by channel": lambda x: (x - MEAN) / STD,
    "doubles": lambda x: np.sqrt(x / 255),
}


@pytest.mark.parametrize("arithmetic", ARITHMETIC)
@pytest.mark.parametrize("planar_in", [False, True])
@pytest.mark.parametrize("planar_out", [False, True])
def test_every_layout_of_an_image(arithmetic, planar_in, planar_out):
    def moved(x, sign):
        return np.pad(x, [(1, 2), (3, 1), (0, 0)], constant_values=5)[:, ::sign]

    def fn(x):
        x, change = x.transpose(1, 2, 0) if planar_in else x, ARITHMETIC[arithmetic]
        results = [change(moved(x[1:], 1)), moved(change(x[:-1]), -1), change(x[2:, ::-1])[..., ::-1]]
        return tuple(each.transpose(2, 0, 1) if planar_out else each for each in results)

    rng = np.random.default_rng(0)
    shapes = [(3, *size) if planar_in else (*size, 3) for size in [(4, 5), (9, 16), (7, 37), (70, 131)]]
    rows = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
    assert_like_numpy(fn, "uint8[3, h, w]" if planar_in else "uint8[h, w, 3]", rows)


def augment(image):
    image = fl.image.random_crop(fl.image.crop_or_pad(image, 40, 40), 32, 32)
    return fl.image.random_flip(image).astype("float32") / 255


def test_a_run_is_one_copy_whatever_the_sizes():
    names = "crop_or_pad, random_crop, random_flip, astype, divide: one copy through a lookup table"
    for spec in ("uint8[32, 32, 3]", "uint8[height, width, 3]"):
        assert names in fl.from_sequence([], spec).map(augment).explain()


def test_moves_join_across_arithmetic_and_a_reshape():
    def patches(image):
        return np.flip((image - MEAN) / STD, -1)[2:].reshape(2, 4, 2, 5, 3).transpose(0, 2, 1, 3, 4)

    plan = fl.from_sequence([], "uint8[10, 10, 3]").map(patches).explain()
    assert "subtract, divide, flip, slice, reshape, transpose: one copy" in plan
    assert_like_numpy(patches, "uint8[10, 10, 3]", list(np.arange(600).astype("uint8").reshape(2, 10, 10, 3)))


def test_a_result_that_is_used_twice_is_kept():
    def fn(x):
        shared = x[::-1].astype("float32")
        return shared, shared[1:] * 2, shared * shared

    assert_like_numpy(fn, "uint8[100]", [np.arange(100, dtype="uint8")])


def test_a_byte_that_no_element_holds_causes_no_error():
    def fn(x):
        return 2 ** x[::-1].astype("int8")

    assert_like_numpy(fn, "uint8[80]", [np.full(80, 3, np.uint8)])


def test_errors_are_the_same_with_rewrites():
    def fn(image):
        return fl.image.center_crop(fl.image.random_crop(image[1:], 4, 4)[:, image.shape[1] - 5 :], 3, 3) / 2

    rows = [np.zeros((*size, 3), np.uint8) for size in [(5, 5), (5, 8), (4, 5)]]
    messages = []
    for optimize in (True, False):
        with pytest.raises(fl.DataError) as caught:
            mapped(fn, "uint8[h, w, 3]", rows, optimize)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.slow
def test_tables_without_the_byte_permutes_of_this_cpu():
    script = "import sys, pytest; sys.exit(pytest.main([sys.argv[1], '-q', '-k', 'every_layout']))"
    generic = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script, __file__], env=generic, check=True)
