import itertools

import numpy as np
import pytest

import feedline as fl
from feedline.core import dim
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of, strings


def test_every_slice_has_numpys_values_and_a_true_size():
    ends = [None, -9, -3, -1, 0, 1, 4]
    slices = [slice(*each) for each in itertools.product(ends, ends, [1, 3, -1, -2])]
    rows = [np.arange(n) for n in range(8)]
    ds = fl.from_sequence(rows, "int64[n]").map(lambda x: (x, tuple(x[each] for each in slices)))
    length = ds.spec[0].shape[0].symbol
    for row, results in ds:
        for each, result, spec in zip(slices, results, ds.spec[1], strict=True):
            assert result.tolist() == row[each].tolist()
            assert dim.evaluate(spec.shape[0], {length: len(row)}) == len(result)


def test_traced_slices():
    ends = [-(2**63), -7, -2, 0, 3, 9, 2**63 - 1]
    rows = [
        (np.arange(5), *each) for each in itertools.product(ends, ends, [1, 2, -1, -3, 2**63 - 1, -(2**63)])
    ]
    assert_like_numpy(lambda x, a, b, c: x[a:b:c], ("int64[n]", "int64[]", "int64[]", "int64[]"), rows)


def window(x, start):
    return x[start : start + 10]


@pytest.mark.parametrize(
    ("fn", "spec", "expected"),
    [
        (lambda x: x[1:], "int64[n]", "max(n - 1, 0)"),
        (lambda x: x[:-1], "int64[n]", "max(n - 1, 0)"),
        (lambda x: x[:5], "int64[n]", "min(n, 5)"),
        (lambda x: x[-5:], "int64[n]", "min(n, 5)"),
        (lambda x: x[::2], "int64[2*n]", "n"),
        (lambda x: window(x, fl.random.integers(91)), "int64[100]", "10"),
        (lambda x: window(x, 10 * fl.random.integers(10)), "int64[100]", "10"),
        (lambda x: window(x, fl.random.integers(x.shape[0] - 9)), "int64[n]", "10"),
        (lambda x: window(x, fl.random.integers(92)), "int64[100]", "10"),
        (lambda x: window(x, fl.random.integers(-1, 5)), "int64[100]", "10"),
        (lambda x: window(x, x[0]), "int64[100]", "10"),
        (lambda x: window(x, x[0] % 50), "int64[100]", "10"),
        (lambda x: window(x, fl.random.integers(250).astype("uint8")), "int64[900]", "10"),
    ],
)
def test_sizes_are_as_telling_as_can_be_proved(fn, spec, expected):
    assert spec_of(fn, spec) == f"int64[{expected}]"


def test_ints_new_axes_and_ellipsis():
    rows = list(zip(ragged("float32", [2, 5, 3], 4), np.int8([-2, 4, 0]), strict=True))
    assert_like_numpy(
        lambda x, i: (x[i], x[-1, 2], x[None, ..., -1, None], x[np.int64(1), ...], x[()]),
        ("float32[n, 4]", "int8[]"),
        rows,
    )
    assert_like_numpy(lambda x: (x[-1:], x[::-2]), "bytes[?]", [strings(b"a", b"", b"cc"), strings(b"d")])


def test_ragged_leaves():
    rows = [fl.Ragged([[1, 2], [3], [4, 5, 6]]), fl.Ragged([[7], [8, 9]])]
    results = mapped(lambda x: (x[-1], x[1, -1], x[::-1], x[1:, :]), "int64[steps, *]", rows)
    assert [each.tolist() for each in results[0]] == [
        [4, 5, 6],
        3,
        [[4, 5, 6], [3], [1, 2]],
        [[3], [4, 5, 6]],
    ]
    assert [each.tolist() for each in results[1]] == [[8, 9], 9, [[8, 9], [7]], [[8, 9]]]
    with pytest.raises(fl.TraceError, match="Pad it first"):
        spec_of(lambda x: x[:, 0], "int64[steps, *]")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ((0, 4), "index 4 is out of range for axis 1"),
        ((0, 0, 0), "too many indices"),
        ((..., ...), "only one"),
        (1.0, "must be an integer"),
        (slice(0, 1, 0), "cannot be zero"),
    ],
)
def test_mistakes_are_found_when_built(index, message):
    with pytest.raises(fl.ShapeError, match=message):
        spec_of(lambda x: x[index], "int64[n, 4]")


def test_an_index_out_of_range_names_its_record():
    rows = ragged("int64", [3, 4, 2])
    assert guard_error(lambda x: x[-3], "int64[n]", rows, "index -3 is out of range .* length 2").record == 2


@pytest.mark.parametrize("dtype", ["int64", "int32"])
@pytest.mark.parametrize(
    ("fn", "size"),
    [
        (lambda x, i: x[i : i + 3], "3"),
        (lambda x, i: x[i - 1 : i + 4 : 2], "3"),
        (lambda x, i: x[2 * i : 2 * (i + 1)], "2"),
        (lambda x, i: x[i : i + x.shape[0] // 2], "n // 2"),
    ],
)
def test_a_slice_has_the_size_that_it_is_written_with(fn, size, dtype):
    specs, number = ("int64[n]", f"{dtype}[]"), np.dtype(dtype).type
    rows = [(np.arange(6), number(1)), (np.arange(9), number(3))]
    assert spec_of(fn, *specs) == f"int64[{size}]"
    assert_like_numpy(fn, specs, rows)
    short = [*rows, (np.arange(4), number(3))]
    assert guard_error(fn, specs, short, r"(?s)leaves axis 0, of length 4.*x\[i:\]\[:8\]").record == 2
    assert_like_numpy(lambda x, i: x[i:][:3], specs, short)


def test_a_crop_that_allows_for_short_rows_still_does():
    def crop(x):
        start = fl.random.integers(np.maximum(x.shape[0] - 8, 0) + 1)
        return x[start : start + 8]

    assert [len(x) for x in mapped(crop, "int64[n]", [np.arange(3), np.arange(20)])] == [3, 8]


@pytest.mark.parametrize("use", [np.zeros_like, np.size, lambda piece: piece.shape[0]])
def test_a_short_slice_is_an_error_though_only_its_shape_is_used(use):
    ds = fl.from_arrays({"x": np.ones((2, 6)), "i": np.array([2, 3])})
    elements = iter(ds.map(lambda ex: use(ex["x"][ex["i"] : ex["i"] + 4])))
    np.testing.assert_array_equal(next(elements), use(np.ones(4)))
    with pytest.raises(fl.GuardError, match="has 3 entries instead of 4"):
        next(elements)


def four(ex):
    return ex["x"][ex["i"] : ex["i"] + 4]


def sized(ds):
    return ds.map(lambda ex: {"i": ex["i"], "size": four(ex).size})


def is_short(ex):
    return ex["size"] < 4


def sized_in_a_branch(ex):
    return {"size": fl.cond(ex["i"] > 0, lambda: four(ex), lambda: ex["x"][:4]).size}


SHORT_ONES = {
    "size": lambda ds: ds.filter(lambda ex: four(ex).size < 4),
    "ones_like": lambda ds: ds.filter(lambda ex: np.ones_like(four(ex)).sum() < 4),
    "ensure_shape": lambda ds: ds.filter(lambda ex: fl.ensure_shape(ex["x"][ex["i"] :][:4], (4,)).size < 4),
    "map": lambda ds: sized(ds).filter(is_short),
    "branch": lambda ds: ds.map(sized_in_a_branch).filter(is_short),
    "shuffle": lambda ds: ds.map(four).shuffle().filter(lambda x: x.size < 4),
    "buffer": lambda ds: ds.map(four).shuffle(2).filter(lambda x: x.size < 4),
    "cache": lambda ds: ds.map(four).cache().filter(lambda x: x.size < 4),
    "zip": lambda ds: fl.zip((ds, ds.map(four))).filter(lambda pair: pair[1].size < 4),
    "batch": lambda ds: ds.map(four).batch(2).filter(lambda x: x.shape[1] < 4),
    "concatenate": lambda ds: ds.map(four).concatenate(ds.map(four)).filter(lambda x: x.size < 4),
    "two filters": lambda ds: sized(ds).filter(lambda ex: ex["i"] >= 0).shuffle().filter(is_short),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", SHORT_ONES)
def test_a_filter_does_not_drop_a_row_by_a_size_that_was_not_checked(name, optimize):
    def kept(starts):
        ds = fl.from_arrays({"x": np.ones((4, 6)), "i": np.array(starts)})
        return list(SHORT_ONES[name](ds).with_options(optimize=optimize))

    assert kept([0, 1, 2, 2]) == []
    with pytest.raises(fl.GuardError, match=r"has 3 entries instead of 4|is 3, not 4"):
        kept([0, 1, 3, 2])


@pytest.mark.parametrize("between", [lambda ds: ds, lambda ds: ds.shuffle()])
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_short_slice_before_a_filter_is_a_bad_row_like_any_other(tmp_path, caplog, on_error, between):
    files = fl.write_tfrecords(tmp_path / "rows", ({"x": np.ones(6), "i": i} for i in (0, 1, 3, 2)))
    ds = between(sized(fl.read_tfrecords(files, on_error=on_error)))
    assert {int(ex["i"]) for ex in ds.filter(lambda ex: ex["size"] == 4)} == {0, 1, 2}
    assert "has 3 entries instead of 4" in caplog.text
