"""Random programs over the whole op set. Every result fits its inferred spec and equals plain NumPy's.

A program is a few lines of source, each run twice: traced in a `map`, and on each row's own arrays. A line
that NumPy refuses must be refused too. For a longer search, set FEEDLINE_SOUNDNESS_EXAMPLES.
"""

import os
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.core import dim
from tests.scenarios.lines import DTYPES, FAMILIES, ROUNDED_LINES, filled, written

EXAMPLES = int(os.environ.get("FEEDLINE_SOUNDNESS_EXAMPLES", 80))


def pad_to(x, shape):
    return np.pad(x, [(0, wanted - size) for size, wanted in zip(x.shape, shape, strict=True)])


PLAIN = SimpleNamespace(
    arange=np.arange,
    full=np.full,
    take=lambda table, indices, axis=0: np.take(table[None], indices, range(table.ndim)[axis] + 1)[0],
    one_hot=lambda x, depth, dtype="float32": (np.asarray(x)[..., None] == np.arange(depth)).astype(dtype),
    cond=lambda pred, if_true, if_false, *operands: (if_true if pred else if_false)(*operands),
    switch=lambda index, branches: branches[index](),
    ensure_shape=lambda x, shape: x,
    pad_to=pad_to,
    decode_raw=np.frombuffer,
)


def inputs(random):
    """Rows and their specs. A named size is drawn for each row, or is by chance the same in all of them."""
    rng, count = np.random.default_rng(random.getrandbits(32)), random.choice([1, 2, 5, 9])
    kind = random.choice(["static", "symbolic", "ragged", "ragged"])
    shape = [random.choice([1, 2, 3, 4, 11] + ["n", "n", "m"] * (kind != "static")) for _ in range(3)]
    shape = ["n", *shape[1:]] if kind == "ragged" and random.random() < 0.5 else shape
    shape = shape[: random.choice([1, 1, 2, 2, 3])]
    shapes = [shape, shape[random.randrange(len(shape) + 1) :]]
    dtypes = [random.choice(DTYPES) for _ in shapes]
    low = random.choice([0, 2, 2])
    sizes = rng.integers(low, random.choice([5, 20]), (count if kind == "ragged" else 1, 2))

    def value(shape, dtype, n, m):
        numbers = rng.uniform(
            -3 * (dtype[0] in "if"),
            2 if dtype == "bool" else 9,
            [{"n": n, "m": m}.get(size, size) for size in shape],
        )
        return np.asarray(numbers if dtype[0] == "f" else np.floor(numbers)).astype(dtype)

    def text(shape):
        return f"[{', '.join(map(str, shape))}]"

    rows = [
        (
            np.asarray(rng.integers(3)),
            *(value(*each, *sizes[row % len(sizes)]) for each in zip(shapes, dtypes, strict=True)),
        )
        for row in range(count)
    ]
    return rows, ("int64[]", *(dtype + text(shape) for shape, dtype in zip(shapes, dtypes, strict=True)))


def step(line, x, y, ops):
    """A function that appends the result of `line` to a tuple of values."""
    code = compile(line, "<program>", "eval")
    return lambda values: (
        *values,
        eval(code, {"np": np, "fl": ops, "written": written, "i": values[0], "x": values[x], "y": values[y]}),
    )


def with_numpy(fn, rows):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [tuple(np.array(value, order="C") for value in fn(row)) for row in rows]


def has_unknown_one(specs, rows, leaves):
    """NumPy stretches any size of 1. A traced function stretches only those that its specs show."""
    return any(
        isinstance(size, dim.Dim) and row[leaf].shape[axis] == 1
        for leaf in leaves
        for axis, size in enumerate(specs[leaf].shape)
        for row in rows
    )


def assert_fits(specs, values):
    known = {}
    pairs = [
        each for spec, x in zip(specs, values, strict=True) for each in zip(spec.shape, x.shape, strict=True)
    ]
    for size, actual in pairs:
        if isinstance(size, dim.Dim) and size.symbol:
            known.setdefault(size.symbol, actual)
    for size, actual in pairs:
        low, high = dim.bounds(size)
        assert low <= actual <= high
        if all(symbol in known for symbol in dim.symbols(size)):
            assert dim.evaluate(size, known) == actual, f"{size} is not {actual}"
    assert [spec.dtype for spec in specs] == [x.dtype for x in values]


def assert_equals_numpy(ds, expected, rounded=False):
    fast, plain = (list(ds.with_options(threads=1, optimize=optimize)) for optimize in (True, False))
    for ours, unoptimized, theirs in zip(fast, plain, expected, strict=True):
        assert_fits(ds.spec, ours)
        for leaf, (a, b, c) in enumerate(zip(ours, unoptimized, theirs, strict=True)):
            np.testing.assert_array_equal(a, b, strict=True)
            if rounded and leaf == len(ours) - 1 and c.dtype.kind == "f":
                tolerance = 100 * np.finfo(c.dtype).eps
                scale = np.abs(c[np.isfinite(c)]).max(initial=1)
                np.testing.assert_allclose(a, c, tolerance, tolerance * scale, strict=True)
            else:
                np.testing.assert_array_equal(a, c, strict=True)


@settings(max_examples=EXAMPLES)
@given(st.randoms(use_true_random=True))
def test_random_programs_fit_their_specs_and_equal_numpy(random):
    rows, specs = inputs(random)
    ds, rounded = fl.from_sequence(rows, specs), False
    note(f"{specs}, with the shapes {[[x.shape for x in row[1:]] for row in rows]}")
    favourite = random.choice(FAMILIES)
    for remaining in reversed(range(random.randint(1, 7))):
        last = len(rows[0]) - 1
        x, y = random.choice([last, last, random.randint(1, last)]), random.randint(1, last)
        family = random.choice([favourite, favourite, *FAMILIES] + [ROUNDED_LINES] * (not remaining))
        line = filled(random.choice(family), random, rows[0][x].ndim)
        note(f"v{last + 1} = {line}  # x = v{x}: {ds.spec[x]}, y = v{y}: {ds.spec[y]}")
        try:
            expected = with_numpy(step(line, x, y, PLAIN), rows)
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError):
            # On a scalar's shape, or between Python numbers, it is Python that raises.
            with pytest.raises((fl.FeedlineError, IndexError) if "shape[" in line else fl.FeedlineError):
                list(ds.map(step(line, x, y, fl)))
            note("  (refused)")
            continue
        if max(row[-1].size for row in expected) > 5000 or expected[0][-1].ndim > 5:
            continue
        excuses = {
            "broadcast": has_unknown_one(ds.spec, rows, (x, y)),
            "has the size 8": "i:i + 2" in line,
            "cannot assign": has_unknown_one(ds.spec, rows, (x, y)),
            # NumPy skips some checks when an array is empty.
            "out of range": any(not row[x].size for row in rows),
            "the mask": any(not row[y].size for row in rows),
        }
        try:
            extended = ds.map(step(line, x, y, fl))
            if any(excuses.values()):
                list(extended)
        except fl.ShapeError as error:
            if not any(applies and words in str(error) for words, applies in excuses.items()):
                raise
            continue
        ds, rows, rounded = extended, expected, family is ROUNDED_LINES
    assert_equals_numpy(ds, rows, rounded)
    # With the values on the way dropped, the rewrites can fuse more.
    assert_equals_numpy(ds.map(lambda values: values[-1:]), [row[-1:] for row in rows], rounded)
