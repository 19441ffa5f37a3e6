"""Random programs over the whole op set. Every result fits its inferred spec and equals plain NumPy's.

A program is a few lines of source, each run twice: traced in a `map`, and on each row's own arrays. A line
that NumPy refuses must be refused too. For a longer search, set FEEDLINE_SOUNDNESS_EXAMPLES.
"""

import os
import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.core import dim

EXAMPLES = int(os.environ.get("FEEDLINE_SOUNDNESS_EXAMPLES", 150))
DTYPES = [
    "bool",
    "uint8",
    "uint8",
    "int8",
    "uint16",
    "int32",
    "int64",
    "int64",
    "float32",
    "float32",
    "float64",
]
UFUNCS = sorted({u.__name__ for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature})

# x and y are earlier values, and i an integer scalar from 0 to 2. Each <WORD> is drawn from `choices`.
ELEMENTWISE = """
np.<UNARY>(x) ; np.<BINARY>(x, y) ; np.<BINARY>(x, <NUMBER>) ; x <OP> y ; x <OP> <NUMBER> ; <NUMBER> <OP> x
x <OP> i ; x <OP> x.shape[<AXIS>] ; x * (x.shape[<AXIS>] / 2) ; x <OP> np.arange(3).astype(<DTYPE>)
-x ; ~x ; x.astype('float32') ** 2
(abs(x) % 100).astype(<DTYPE>) ; x.astype('float32') / 255 ; x.astype('float16') ; x.astype('uint8') * 3 + 1
np.where(x > 1, x, y) ; np.where(x, <SMALL>, y) ; np.where(i == 1, x, 0.5)
np.select([x > 3, x > 1], [x, y])
np.clip(x, 1, 4) ; np.clip(x, None, 300) ; np.clip(x, -1, y) ; x.clip(0.5, 2) ; np.round(x / 3, <SMALL>)
np.isin(x, [1, 2, 5]) ; np.isin(x, y) ; np.nan_to_num(x / y) ; np.isclose(x, y) ; np.digitize(x, [0, 2, 4])
"""
REDUCING = """
np.<REDUCE>(x) ; np.<REDUCE>(x, axis=<AXIS>, keepdims=<FLAG>) ; np.<REDUCE>(x, axis=<FIRST>)
x.sum(axis=<AXES>) ; np.ptp(x, <AXIS>)
x.max(axis=<AXES>, initial=1) ; x.mean(axis=<AXES>) ; x.var(axis=<AXIS>, ddof=1) ; x.sum(dtype='float32')
x - x.mean(axis=<AXIS>, keepdims=True) ; np.cumsum(x) ; x.cumsum(<AXIS>) ; np.cumprod(x, <AXIS>)
np.sort(x, <AXIS>) ; np.argsort(x, <AXIS>, stable=True) ; np.diff(x, 2, <AXIS>) ; np.diff(x, prepend=0)
np.searchsorted(np.sort(x, None), y, <SIDE>) ; np.searchsorted([0, 2, 2, 5], x, <SIDE>) ; np.unique(x)
np.unique(x, True, True, True)[<SMALL> + 1] ; np.outer(x, y) ; np.fft.rfft(x, 4, <AXIS>).real
"""
JOINING = """
np.concatenate([x, y], <AXIS>) ; np.concatenate([x, x, x], <AXIS>) ; np.concatenate([x, y], None)
np.concatenate([[1], x, [2]]) ; np.stack([x, y], <AXIS>) ; np.stack([x, x * 2], -1) ; np.stack([x, x])
np.hstack([x, x]) ; np.vstack([x, x]) ; np.dstack([x, x]) ; np.column_stack([x, y]) ; np.append(x, i)
np.split(x, 2, <AXIS>)[1] ; np.split(x, [1, 3], <AXIS>)[<SMALL>] ; np.array_split(x, 3, <AXIS>)[<SMALL>]
np.tile(x, 2) ; np.tile(x, (i, 1)) ; np.repeat(x, <SIZE>, <AXIS>) ; np.repeat(x, (x.ravel() > 1) * 2)
np.repeat(x, fl.arange(x.shape[0]), 0) ; np.roll(x, <INDEX>, <AXIS>) ; np.roll(x, 1) ; np.tril(x, <INDEX>)
np.triu(x) ; np.zeros_like(x) ; np.ones_like(x, dtype=<DTYPE>) ; np.full_like(x, i) ; fl.full((<SIZE>, 2), i)
fl.full(x.shape, 1.5, 'float32') ; fl.arange(<SIZE>) ; fl.arange(i, x.shape[0], 2) ; fl.arange(x.size, i, -1)
"""
GATHERING = """
x[x > 1] ; x[y > 1] ; x[fl.arange(x.shape[0]) % 2 == 0] ; x[..., fl.arange(x.shape[-1]) != i] ; x[[0, -1]]
x[:, [1, 0, 1]] ; x[[0, 1], [1, 0]] ; x[[0], :, [0]] ; x[0, ..., [0, 0]] ; x[None, [[0], [0]], <SLICE>]
x[<SLICE>, fl.arange(i)] ; x[i == 1] ; x[np.nonzero(x)] ; np.flatnonzero(x) ; np.argwhere(x[None])
fl.take(x, fl.arange(i), <AXIS>) ; fl.take(np.arange(12.0).reshape(6, 2), (x > 1) * 3 - i)
np.take(x, [0, 2]) ; fl.take(x, i)
np.take(np.append(x, 1), [-7, 9], mode='wrap') ; np.take_along_axis(x, np.argsort(x, -1, stable=True), -1)
fl.one_hot((x > 1) + i - 1, 3, <DTYPE>) ; fl.one_hot((x.ravel() > 1) + i, 20).sum(axis=0)
fl.one_hot((x.ravel() > 1) * 2, i + 3, <DTYPE>).max(axis=0, initial=0)
fl.cond(i == 1, lambda: np.flip(x), lambda: x)
fl.cond(x.size > 0, lambda v: v.max(), lambda v: v.dtype.type(0), x)
fl.switch(i, [lambda: x[x > 1], lambda: x.ravel(), lambda: np.append(x, x)])
fl.cond(i > 0, lambda: fl.cond(i > 1, lambda: x * x, lambda: x + x), lambda: x)
"""
MOVING = """
x[<SLICE>] ; x[..., <SLICE>] ; x[<SLICE>, <SLICE>] ; x[<INDEX>] ; x[:, <INDEX>] ; x[None] ; x[..., None] ; x.T
x.reshape(-1) ; x.reshape(-1, 2) ; x.reshape(x.shape[::-1]) ; x.reshape(1, x.size) ; np.swapaxes(x, 0, <AXIS>)
np.moveaxis(x, <AXIS>, -1) ; np.expand_dims(x, <AXIS>) ; np.squeeze(x[None], 0) ; np.flip(x, <AXIS>)
np.flip(x) ; np.atleast_2d(x) ; fl.decode_raw(b'abcdef', 'uint8')[i : x.size]
np.pad(x[None], <SMALL>) ; np.pad(x, [(i, 1)] * x.ndim, constant_values=1) ; np.pad(x[None], 1, <MODE>)
np.broadcast_to(x, (<SIZE>, *x.shape)) ; np.rot90(x) ; fl.ensure_shape(x, x.shape)
fl.pad_to(x[None], (2, *[size + 1 for size in x.shape]))
np.lib.stride_tricks.sliding_window_view(x, 2, <AXIS>)
"""
# NumPy calls other BLAS routines for these, so they are compared loosely, and nothing builds on them.
ROUNDED = """
x @ x.T ; x @ y ; np.dot(x, np.ones(3, 'float32')) ; np.linalg.norm(x) ; np.linalg.norm(x, 1, <AXIS>) ; x ** y
np.fft.irfft(np.fft.rfft(x, axis=<AXIS>), 4, <AXIS>) ; np.abs(np.fft.fft(x, norm='ortho'))
"""
FAMILIES = [re.split(r" ; |\n", text.strip()) for text in (ELEMENTWISE, REDUCING, JOINING, GATHERING, MOVING)]
ROUNDED_LINES = re.split(r" ; |\n", ROUNDED.strip())


def choices(rank):
    axes = list(range(-rank, rank)) or [1]
    return {
        "UNARY": [u for u in UFUNCS if (getattr(np, u).nin, getattr(np, u).nout) == (1, 1)],
        "BINARY": [u for u in UFUNCS if (getattr(np, u).nin, getattr(np, u).nout) == (2, 1) and u != "power"],
        "OP": ["+", "-", "*", "/", "//", "%", "&", "|", "^", ">>", "<", ">=", "==", "!="],
        "REDUCE": "sum prod mean std var min max any all count_nonzero argmax argmin".split(),  # noqa: SIM905
        "NUMBER": [2, 3, "(-1)", 300, 0.5, True, "np.float32(1.5)", "np.int16(7)"],
        "SMALL": [0, 1, 2],
        "SIZE": [0, 2, "i", "x.size"],
        "INDEX": [0, 1, -1, "i", "-i"],
        "SLICE": [":", "1:", ":-1", "::2", "::-1", "i:", ":i", "i:i + 2", "-2:", "3:0:-2", ":x.size // 2"],
        "AXIS": axes,
        "FIRST": [0 if rank else None],
        "AXES": [(0,), (0, 1), (-2, -1), (0, -1)],
        "FLAG": [False, True],
        "DTYPE": [repr(dtype) for dtype in DTYPES],
        "SIDE": ["'left'", "'right'"],
        "MODE": ["'edge'", "'reflect'", "'wrap'"],
    }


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
        eval(code, {"np": np, "fl": ops, "i": values[0], "x": values[x], "y": values[y]}),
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
        words = choices(rows[0][x].ndim)
        line = re.sub(
            r"<([A-Z]+)>", lambda word, words=words: str(random.choice(words[word[1]])), random.choice(family)
        )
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
