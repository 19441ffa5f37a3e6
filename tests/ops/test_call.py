import collections

import numpy as np
import pytest

import feedline as fl
import feedline.numpy as fnp
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of

ndimage = pytest.importorskip("scipy.ndimage")
Rotation = pytest.importorskip("scipy.spatial.transform").Rotation

ROWS = ragged("float32", [3, 5, 3, 1], 4)


@pytest.mark.parametrize(
    ("fn", "args", "spec"),
    [
        (ndimage.gaussian_filter, [1], "float32[n, 4]"),
        (ndimage.zoom, [2], "float32[2*n, 8]"),
        (lambda q: Rotation.from_quat(q).as_matrix(), [], "float64[n, 3, 3]"),
        (lambda x: {"big": x[x > 25], "top": x.max()}, [], {"big": "float32[?]", "top": "float32[]"}),
    ],
)
def test_any_python_runs_in_the_middle_of_a_map(fn, args, spec):
    def traced(x):
        return fl.call(fn, x + 1, *args, spec=spec)

    assert spec_of(traced, "float32[n, 4]") == spec
    assert_like_numpy(traced, "float32[n, 4]", ROWS, lambda x: fn(x + 1, *args))
    np.testing.assert_equal(traced(ROWS[0]), fn(ROWS[0] + 1, *args))


def test_the_spec_may_use_the_sizes_of_the_arguments():
    def fn(x, count):
        by_name = fl.call(np.flipud, x, spec="float32[n, 4]")
        by_shape = fl.call(np.sort, x[x > 9], spec=fl.Spec("float32", x[x > 9].shape))
        by_value = fl.call(np.zeros, x.shape[0] + 1, spec="float64[n + 1]")
        assert (by_name.spec, by_shape.spec) == (x.spec, x[x > 9].spec)
        assert by_value.spec.shape == (x.spec.shape[0] + 1,)
        return by_name + x, by_shape, by_value

    assert [each[2].shape for each in mapped(fn, ("float32[n, 4]", "int64[]"), [(x, 2) for x in ROWS])] == [
        (4,), (6,), (4,), (2,),
    ]  # fmt: skip


@pytest.mark.parametrize("numpy", [np, fnp])
def test_each_call_gets_its_own_copy_of_a_constant(numpy):
    def draw(at, canvas, nested):
        canvas[at] += 1
        nested["canvas"][at] += 1
        return canvas + nested["canvas"]

    def fn(at):
        return fl.call(draw, at, numpy.zeros(3), {"canvas": outside}, spec="float64[3]")

    outside = np.zeros(3)
    np.testing.assert_array_equal(list(fl.range(3).map(fn)), 2 * np.eye(3))
    np.testing.assert_array_equal([fn(at) for at in range(3)], 2 * np.eye(3))


def test_a_kind_of_dict_is_passed_as_it_is():
    counts = collections.Counter([1, 1])
    ds = fl.range(3).map(lambda x: fl.call(lambda x, counts: counts[x], x, counts, spec="int64[]"))
    assert list(ds) == [0, 2, 0]


def test_a_new_size_is_new_in_each_call():
    spec = fl.Spec("float32[kept]")

    def fn(x):
        return fl.call(lambda x: x[:1], x, spec=spec) + fl.call(lambda x: x[:2], x, spec=spec)

    guard_error(fn, "float32[n]", ragged("float32", [3]), "cannot broadcast")


def test_the_function_gets_copies_and_python_values_and_may_reuse_its_buffer():
    seen, buffer = [], np.zeros(2, "float32")

    def fn(parts, text, count, option, table):
        seen.append((type(count), option, type(table), text.upper(), type(fnp.zeros(1))))
        buffer[:] = parts["x"][0]
        parts["x"][:] = -1
        return buffer

    def traced(x, text):
        return fl.call(fn, {"x": x}, text, x.shape[0], None, fnp.ones(2), spec="float32[2]") - x[0]

    results = mapped(traced, ("float32[n]", "bytes[]"), [(x, b"ab") for x in ragged("float32", [2, 3, 2])])
    assert not np.any(results)
    assert seen == [(int, None, np.ndarray, b"AB", np.ndarray)] * 3


def test_it_is_called_once_for_each_element_and_never_while_tracing(tmp_path):
    calls = []

    def fn(i):
        calls.append(i)
        return np.zeros(1 + (i == 3)) + 1 // int(i - 5)

    files = fl.write_tfrecords(tmp_path / "a.tfrecords", [{"i": i} for i in range(8)])
    ds = fl.read_tfrecords(files, on_error="skip").map(
        lambda ex: (ex["i"], fl.call(fn, ex["i"], spec="float64[1]"))
    )
    constant = fl.range(3).map(lambda i: fl.call(lambda: calls.append(0) or 1, spec="int64[]"))
    assert not calls
    assert [i for i, _ in ds.batch(8).unbatch()] == [0, 1, 2, 4, 6, 7] and sorted(calls) == list(range(8))
    assert list(constant) == [1, 1, 1] and len(calls) == 11


def test_a_draw_makes_it_repeatable():
    def fn(i):
        return fl.call(
            lambda seed: np.random.default_rng(seed).random(), fl.random.integers(2**62), spec="float64[]"
        )

    first, second = (list(fl.range(20).map(fn, seed=1).with_options(threads=n)) for n in (1, 2))
    assert first == second and len(set(first)) == 20


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x[:3], r"expected float32\[n, 4\], where n is 5, but got the shape \[3, 4\]"),
        (lambda x: x[:, : 7 - len(x)], r"expected float32\[n, 4\], but got the shape \[5, 2\]"),
        (lambda x: x if len(x) < 5 else x.astype(float), r"but got float64\[5, 4\]"),
        (lambda x: x if len(x) < 5 else None, "None is not an array"),
        (lambda x: x if len(x) < 5 else {}[0], "raised KeyError"),
    ],
)
def test_a_wrong_result_names_its_element_and_line(fn, message):
    error = guard_error(lambda x: fl.call(fn, x, spec="float32[n, 4]"), "float32[n, 4]", ROWS, message)
    assert error.record == 1 and "fl.call" in error.problem and "fl.call(fn" in error.origin.code


def test_mistakes_in_the_call():
    with pytest.raises(fl.ArgumentError, match="Pass it uncalled"):
        spec_of(lambda x: fl.call(x + 1, spec="int8[]"), "int8[]")
    one, other = (fl.from_sequence([], "int8[n]") for _ in range(2))
    with pytest.raises(fl.ArgumentError, match="several sizes named n"):
        fl.zip((one, other)).map(lambda pair: fl.call(np.append, *pair, spec="int8[n]"))
