import itertools
import operator

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings

DTYPES = ["bool", "uint8", "int8", "int32", "uint64", "int64", "float16", "float32", "complex64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes_follow_numpy(dtype):
    others = [True, 2, 2.5, 1j, np.float64(2), np.int16(2), np.ones(2, "uint32")]
    functions = [operator.add, operator.truediv, operator.eq, np.maximum, lambda a, b: np.where(True, a, b)]
    for fn, other in itertools.product(functions, others):
        traced = spec_of(lambda x, fn=fn, other=other: fn(x, other), f"{dtype}[2]")
        assert traced.dtype == fn(np.ones(2, dtype), other).dtype, (fn, other)


def test_sizes_act_as_python_numbers():
    def fn(x):
        return x / x.shape[0], x * (1 / (x.shape[0] + 1)), x.astype("uint8") + x.shape[0]

    assert_like_numpy(fn, "float32[n]", ragged("float32", [3, 1, 200]))


@pytest.mark.parametrize(
    "fn", [lambda x: x + 300, lambda x: x * -1, lambda x: np.where(x, x, 256), lambda x: np.full_like(x, -1)]
)
def test_a_constant_out_of_range_fails_when_built(fn):
    with pytest.raises(fl.ShapeError, match=r"(?s)out of range for uint8, which holds 0 to 255.*astype"):
        spec_of(fn, "uint8[3]")


def test_a_size_out_of_range_is_a_guard():
    rows = ragged("uint8", [3, 255, 256])
    assert guard_error(lambda x: x + x.shape[0], "uint8[n]", rows, "256 is out of range").record == 2


def test_comparing_dividing_and_clipping_take_any_constant():
    def fn(x):
        return x < 300, x == -1, x / 1000, np.clip(x, -5, 300), x < x.shape[0], x.clip(0, x.shape[0])

    assert_like_numpy(fn, "uint8[n]", ragged("uint8", [3, 400]))


def test_a_clash_of_sizes_fails_when_built():
    with pytest.raises(fl.ShapeError, match=r"np.add cannot broadcast int64\[n, 3\] with int64\[4\]"):
        spec_of(operator.add, "int64[n, 3]", "int64[4]")
    with pytest.raises(fl.ShapeError, match=r"the sizes n and n \+ 1"):
        spec_of(operator.add, "int64[n]", "int64[n + 1]")


def test_undecided_sizes_are_guarded_and_refined():
    assert spec_of(operator.add, "int64[n, 1]", "int64[3, m]") == "int64[3, m]"
    rows = [([1, 2], [3, 4]), ([1], [3]), ([1], [3, 4])]
    error = guard_error(operator.add, ("int64[n]", "int64[m]"), rows, r"broadcast int64\[n\] with int64\[m\]")
    assert error.record == 2


def test_an_undefined_ufunc_names_the_dtypes():
    with pytest.raises(fl.ShapeError, match=r"np.bitwise_and is not defined for float32\[2\]"):
        spec_of(lambda x: x & 1, "float32[2]")
    with pytest.raises(fl.TraceError, match=r"takes numbers, but was given bytes\[\]"):
        spec_of(lambda x: x + 1, "bytes[]")


def test_a_negative_power_of_an_integer_names_its_record():
    rows = [[1, 2, 3], [], [4, -1]]
    assert guard_error(lambda x: 2**x, "int64[n]", rows, "negative power").record == 2


def test_ragged_rows_meet_scalars_and_trailing_axes():
    rows = [(boxes, np.float32(row)) for row, boxes in enumerate(ragged("float32", [2, 0, 5, 1], 4))]

    def fn(boxes, scale):
        return boxes * np.float32([1, 2, 3, 4]) + scale, boxes / boxes[:, :1], boxes[:, None] - boxes

    assert_like_numpy(fn, ("float32[n, 4]", "float32[]"), rows)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ufunc", [np.exp, np.log1p, np.tan, np.cbrt, lambda x: x**1.7])
def test_results_do_not_depend_on_the_layout(ufunc, dtype):
    rows = ragged(dtype, [67] * 4)
    assert_like_numpy(lambda x: ufunc(x[::-1])[::-1], f"{dtype}[67]", rows, plain=ufunc)


def test_ufuncs_with_two_results():
    assert_like_numpy(lambda x: (divmod(x, 3), np.modf(x), np.frexp(x)), "float32[n]", ragged("f4", [2, 3]))


def test_functions_that_are_not_ufuncs():
    def fn(x):
        z = (x + 1j).astype("complex64")
        finite = np.nan_to_num(x, nan=-1, posinf=9)
        return finite, np.interp(finite, [0, 1], [5, 7]), x.round(1), z.real, z.imag, np.isposinf(x)

    assert_like_numpy(fn, "float32[n]", [np.float32([0.26, np.nan]), np.float32([np.inf, -np.inf, 2])])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "int64", "complex128"])
def test_where_on_large_arrays(dtype):
    rows = ragged("float32", [3000] * 2)
    assert_like_numpy(lambda x: np.where(x > 20, x.astype(dtype), np.ones((), dtype)), "float32[3000]", rows)


def test_byte_strings_compare_and_are_chosen():
    rows = [(strings(b"a", b"a\0", b""), b"a"), (strings(), b""), (strings(b"cat", b"car"), b"car")]

    def fn(words, word):
        return (
            words == word,
            words != "cat",
            np.isin(words, [b"", b"car"]),
            np.where(words == word, b"!", words),
        )

    assert [[leaf.tolist() for leaf in row] for row in mapped(fn, ("bytes[n]", "bytes[]"), rows)] == [
        [[True, False, False], [True] * 3, [False, False, True], [b"!", b"a\0", b""]],
        [[], [], [], []],
        [[False, True], [False, True], [False, True], [b"cat", b"!"]],
    ]


def test_byte_strings_do_not_mix_with_numbers():
    with pytest.raises(fl.ShapeError, match="cannot mix byte strings and numbers"):
        spec_of(lambda x: x == 1, "bytes[]")
