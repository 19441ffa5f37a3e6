"""The long tail of NumPy, and `feedline.numpy`, against NumPy itself."""

import pickle
import warnings

import numpy as np
import pytest

import feedline as fl
import feedline.numpy as fnp
from feedline.core import tree
from feedline.core.elements import to_columns
from feedline.graph.dispatch import BY_NUMPY
from feedline.ops.numpy.table.running import ByNumpy
from tests.ops.everyday import LINES, SPEC, STATIC, element, function_of
from tests.ops.mapping import guard_error, mapped, ragged, spec_of

SAME = [element(seed) for seed in range(4)]
# Some rows share a shape, and so are computed together.
RAGGED = [element(seed, longer) for seed, longer in enumerate([0, 3, 0, 3, 1, 0])]
SOURCES = {"static": (SAME, STATIC), "symbolic": (SAME, SPEC), "ragged": (RAGGED, SPEC)}


def assert_equal(ours, theirs):
    assert type(ours) is type(theirs) or not isinstance(theirs, tuple)
    for a, b in zip(tree.leaves(ours), tree.leaves(theirs), strict=True):
        a, b = (np.array(each, object) if isinstance(each, bytes) else each for each in (a, b))
        np.testing.assert_array_equal(a, b, strict=True)


def check(line, kind):
    rows, spec = SOURCES[kind]
    expected = [function_of(line, np)(row) for row in rows]
    ds = fl.from_sequence(rows, spec).map(function_of(line, fnp))
    results = list(ds.ragged_batch(6).unbatch().with_options(threads=1))  # So that the rows run together.
    for ours, theirs in zip(results, expected, strict=True):
        assert_equal(ours, theirs)
    to_columns(results, ds.spec)  # It raises unless the sizes are those of the spec.


@pytest.mark.parametrize(
    "kind", ["ragged", *(pytest.param(k, marks=pytest.mark.slow) for k in ("static", "symbolic"))]
)
@pytest.mark.parametrize("line", LINES)
def test_a_line_equals_numpy(line, kind):
    with warnings.catch_warnings(action="ignore"):
        check(line, kind)


def test_every_function_of_the_table_has_a_line():
    text = " ".join(LINES)
    names = {function.__name__ for function in BY_NUMPY} - {"__getitem__"}
    assert {name for name in names if f".{name}(" not in text} == set()


@pytest.mark.parametrize(
    ("line", "spec"),
    [
        ("np.percentile(vol, [1, 99], axis=0)", "float64[2, w, 4]"),
        ("np.einsum('pc,hwc->hwp', pts, img)", "float64[h, w, p]"),
        ("la.svd(pts, full_matrices=False).Vh", "float64[min(p, 3), 3]"),
        ("np.insert(boxes, 0, 0, axis=0)", "float32[n + 1, 4]"),
        ("np.convolve(ts, [1, 2, 1])", "float64[t + 2]"),
        ("np.eye(lab.shape[0])", "float64[n, n]"),
        ("np.linspace(0, 1, 2 * ts.size)", "float64[2*t]"),
        ("np.mgrid[: mask.shape[0], :3]", "int64[2, h, 3]"),
        ("np.rot90(T, i)", "float32[k, k]"),
        ("ts.view('uint8')", "uint8[4*t]"),
        ("np.bincount(lab)", "int64[?]"),
        ("pts - pts[:1]", "float64[p, 3]"),
        ("ts[i : i + 8]", "float32[8]"),
    ],
)
def test_sizes_are_followed(line, spec):
    assert fl.from_sequence([], SPEC).map(function_of(line, fnp)).spec == spec


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("la.inv(boxes)", r"np\.linalg\.inv cannot take float32\[5, 4\]: .*square"),
        ("np.median(ts, axis=3)", "axis 3 is out of bounds"),
        ("np.percentile(ts, 101)", r"range \[0, 100\]"),
        ("np.einsum('ij,jk', boxes, pts)", r"np\.einsum cannot take float32\[5, 4\] and float64\[7, 3\]"),
        ("np.partition(ts, 20)", "out of bounds"),
        ("np.bincount(ts)", "Cannot cast"),
        ("np.add.reduceat(ts, [0, 20])", r"np\.add\.reduceat cannot take.*out-of-bounds"),
    ],
)
def test_what_numpy_always_refuses_is_refused_when_built(line, message):
    with pytest.raises((ValueError, TypeError, IndexError)) as theirs:
        function_of(line, np)(SAME[0])
    with pytest.raises(fl.ShapeError, match=message) as ours:
        fl.from_sequence([], STATIC).map(function_of(line, np))
    assert isinstance(ours.value, TypeError) == isinstance(theirs.value, TypeError)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("np.array([lab.size * 100, 2], 'uint8')", "500 is out of range for uint8"),
        ("img[0] = [lab.size * 100, 1, 1]; img", "500 is out of range for uint8"),
        ("lab[lab > 1] = np.nan; lab", "int64 cannot hold nan"),
        ("pts + pts[pts[:, 0] > 99][:1]", "cannot broadcast"),
    ],
)
def test_what_numpy_refuses_is_not_passed_over(line, message):
    with pytest.raises((ValueError, OverflowError)):
        function_of(line, np)(element(0))
    with pytest.raises(fl.ShapeError, match=message):
        fl.from_sequence(RAGGED, SPEC).map(function_of(line, fnp)).first()


def test_a_sizes_name_does_not_pass_for_its_value_in_text():
    with pytest.raises(fl.TraceError, match="f-string"):
        spec_of(lambda x: f"{x.shape[0]:03d} rows", "int64[n]")


def test_sizes_that_never_agree_are_refused_when_built():
    with pytest.raises(fl.ShapeError, match=r"\[n\] and \[n \+ 1\] have to agree"):
        spec_of(lambda x: np.einsum("i,i", x, np.append(x, 0)), "float32[n]")


def test_what_numpy_refuses_for_one_element_names_it_and_can_be_skipped(tmp_path):
    matrices = [np.eye(2) * scale for scale in (1, 2, 0, 4)]
    assert guard_error(np.linalg.inv, "float64[2, 2]", matrices, r"np\.linalg\.inv: Singular").record == 2
    files = fl.write_tfrecords(tmp_path / "a.tfrecords", [{"x": x} for x in matrices])
    ds = fl.read_tfrecords(files, on_error="skip").map(lambda ex: np.linalg.inv(ex["x"]))
    assert [x[0, 0] for x in ds] == [1, 0.5, 0.25]
    short = ragged("float32", [9, 8, 2])
    assert guard_error(lambda x: np.partition(x, 5), "float32[n]", short, "out of bounds").record == 2
    assert guard_error(np.bincount, "int64[n]", [[1], [-1]], "negative").record == 1


def test_a_size_that_the_rule_did_not_foresee_is_an_error():
    def positives(x):
        return np.apply_along_axis(lambda row: row[row > 0], 1, x)

    rows = [np.ones((2, 3)), np.eye(2, 3)]
    assert guard_error(positives, "float64[2, 3]", rows, r"expected float64\[2, 3\].*\[2, 1\]").record == 1


def test_empty_rows_give_what_numpy_gives():
    def fn(x):
        return (
            np.median(x),
            np.nanmean(x),
            np.histogram(x, 2, (0, 50))[0],
            np.cross(x[:, None] * [1, 2, 3], [0, 0, 1]),
        )

    rows = ragged("float32", [0, 3, 0])
    with warnings.catch_warnings(action="ignore"):
        assert_equal(tuple(mapped(fn, "float32[n]", rows)), tuple(map(fn, rows)))


@pytest.mark.parametrize(
    "fn",
    [
        np.median,
        lambda x: np.percentile(x, [5, 95], axis=1),
        lambda x: np.nanstd(x, (0, 2), keepdims=True),
        lambda x: np.add.reduce(x, 1),
        lambda x: np.argpartition(x, 2, axis=1),
        lambda x: np.cross(x, x[::-1]),
        lambda x: np.linalg.svd(x, full_matrices=False)[1],
    ],
)
def test_one_call_serves_a_column_and_gives_each_rows_own_bits(fn, monkeypatch):
    monkeypatch.delattr(ByNumpy, "_by_row")
    rows = np.random.default_rng(0).normal(size=(5, 4, 3001, 3)).astype("float32")
    assert_equal(fl.from_arrays(rows).map(fn).batch(5).first(), np.stack([fn(x) for x in rows]))


def test_a_long_axis_is_not_computed_when_built():
    assert spec_of(np.linalg.inv, "float64[50000, 50000]") == "float64[50000, 50000]"


def test_a_view_is_not_mistaken_for_a_copy():
    def fn(x):
        bits = x.view("int32")
        x[0] = 1
        return bits

    with pytest.raises(fl.TraceError, match="may share its memory"):
        spec_of(fn, "float32[3]")
    with pytest.raises(fl.TraceError, match="read-only"):
        spec_of(lambda x: fnp.asarray(np.zeros(3)).fill(x[0]), "float32[3]")


# A line that needs a value, a part of its advice, and the line as that advice would have it.
REFUSED = [
    ("LUT[mask]", "fl.take(table, index)", "fl.take(LUT, mask)"),
    ("int(boxes.shape[0] * 0.5)", "math.trunc(x)", "math.trunc(boxes.shape[0] * 0.5)"),
    ("int(boxes.shape[0])", "Leave it out", "boxes.shape[0]"),
    ("np.float32(math.sqrt(f))", "np.sqrt(x)", "np.sqrt(f)"),
    ("len(boxes)", "x.shape[0]", "boxes.shape[0]"),
    ("min(boxes.shape[0], 6)", "np.minimum(a, b)", "np.minimum(boxes.shape[0], 6)"),
    ("np.stack([b[2] - b[0] for b in boxes])", "x[:, 2] - x[:, 0]", "boxes[:, 2] - boxes[:, 0]"),
    ("img[::-1] if f < 0.5 else img", "fl.cond(", "fl.cond(f < 0.5, lambda: img[::-1], lambda: img)"),
    ("np.arange(lab.shape[0])", "fl.arange(n)", "fl.arange(lab.shape[0])"),
    ("vol.sum(i - 1)", "fl.switch(", "fl.switch(i - 1, [lambda k=k: vol.sum(k) for k in range(3)])"),
    ("np.median(T, i % 2)", "fl.switch(", "fl.switch(i % 2, [lambda k=k: np.median(T, k) for k in (0, 1)])"),
    ("la.eigvals(T).real", "fl.call(", "fl.call(lambda T: la.eigvals(T).real, T, spec='float32[k]')"),
    ("np.vectorize(abs)(lab)", "fl.call(", "fl.call(np.vectorize(abs), lab, spec='int64[n]')"),
    ("s.decode().title().encode()", "fl.call(", "fl.call(lambda s: s.decode().title(), s, spec='bytes[]')"),
    *(
        (line, "import feedline.numpy as np", line)
        for line in (
            "np.arange(lab.shape[0])", "np.arange(i)", "np.zeros((lab.size, 1))", "np.eye(i)",
            "np.float32(img)",
            "np.array([f, f])", "np.r_[ts, 0]", "np.mgrid[:i, :i]", "np.linspace(0, 1, i)", "np.asarray(img)",
            "c = np.zeros(3); c[0] = f; c", "c = np.zeros(9); c[i] = 1; c", "np.frombuffer(s, 'uint8')",
            "c = np.zeros(9); np.add.at(c, e[0], 1); c", "np.logical_and.reduce([ts > 0, ts < 1])",
        )
    ),
]  # fmt: skip


@pytest.mark.parametrize(("line", "advice", "mended"), REFUSED)
def test_a_refusal_names_a_way_that_works(line, advice, mended):
    source = fl.from_sequence(RAGGED, SPEC)
    with pytest.raises(fl.TraceError) as refusal:
        source.map(function_of(line, np))
    assert advice in refusal.value.advice
    results = source.map(function_of(mended, fnp if "feedline.numpy" in advice else np))
    assert_equal(tuple(results), tuple(map(function_of(line, np), RAGGED)))


def test_on_real_arrays_the_stand_in_is_numpy():
    row = fl.from_sequence(SAME, SPEC).first()
    with warnings.catch_warnings(action="ignore"):
        for line in LINES:
            assert_equal(function_of(line, fnp)(row), function_of(line, np)(SAME[0]))
    assert type(fnp.zeros(3)) is np.ndarray and type(fnp.float32(1)) is np.float32
    assert all(hasattr(fnp, name) for name in np.__all__) and fnp.pi == np.pi and not hasattr(fnp, "zeroes")


def test_the_stand_ins_scalar_types_are_dtypes():
    x = np.ones(2, fnp.float32)
    assert x.dtype == fnp.float32 == x.dtype.type and fnp.float32 == x.dtype and fnp.float32 != np.float64
    assert isinstance(x[0], fnp.float32) and not isinstance(1.0, fnp.float32) and isinstance(x, fnp.ndarray)
    assert np.issubdtype(fnp.uint8, fnp.integer) and np.iinfo(fnp.uint8).max == 255
    assert {np.float32: 1}[fnp.float32] == 1 and fnp.intp is fnp.int64


def test_the_stand_in_and_the_table_can_be_pickled_and_cached(tmp_path):
    for each in (fnp.float32, fnp.zeros, fnp.median, fnp.linalg.inv):
        assert pickle.loads(pickle.dumps(each)) is each
    assert pickle.loads(pickle.dumps(fnp.add.reduce))([1, 2]) == 3
    source = fl.from_arrays(np.arange(12.0).reshape(3, 4))
    ds = source.map(
        lambda x: fnp.float32(fnp.add.reduce(fnp.r_[x, fnp.median(x)]) + fnp.mgrid[: x[0] + 1].size)
    )
    assert list(pickle.loads(pickle.dumps(ds))) == list(ds.cache(tmp_path)) == [8.5, 32.5, 56.5]
    for q, first in ((0, 0), (100, 3)):
        assert source.map(lambda x, q=q: fnp.percentile(x, q)).cache(tmp_path).first() == first
