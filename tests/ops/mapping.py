"""Running a function on rows, traced and with plain NumPy."""

import numpy as np
import pytest

import feedline as fl
from feedline.core import tree


def mapped(fn, spec, rows, optimize=True):
    """The results of a traced `fn`. A tuple of specs makes it a function of several arguments."""
    ds = fl.from_sequence(rows, spec).map(lambda row: fn(*row) if isinstance(spec, tuple) else fn(row))
    return list(ds.with_options(threads=1, optimize=optimize))


def spec_of(fn, *specs):
    return fl.from_sequence([], specs).map(lambda row: fn(*row)).spec


def assert_like_numpy(fn, spec, rows, plain=None):
    """`fn` gives NumPy's very bits, with rewrites or without, and whatever rows it is run with."""
    plain = plain or fn
    with np.errstate(all="ignore"):
        expected = [plain(*row) if isinstance(spec, tuple) else plain(row) for row in rows]
    alone = [mapped(fn, spec, [row])[0] for row in rows[:3]] + expected[3:]
    for results in (mapped(fn, spec, rows), mapped(fn, spec, rows, optimize=False), alone):
        for ours, theirs in zip(tree.leaves(tuple(results)), tree.leaves(tuple(expected)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def guard_error(fn, spec, rows, match):
    """The error of a function that builds, but fails on one of the rows."""
    ds = fl.from_sequence(rows, spec).map(lambda row: fn(*row) if isinstance(spec, tuple) else fn(row))
    with pytest.raises(fl.DataError, match=match) as caught:
        list(ds)
    return caught.value


def ragged(dtype, lengths, *trailing):
    rng = np.random.default_rng(0)
    return [rng.uniform(0, 50, (length, *trailing)).astype(dtype) for length in lengths]


def strings(*values):
    return np.array(values, object)
