"""Writing in place means what it means in NumPy, through every name and view, or raises."""

import random

import numpy as np
import pytest

import feedline as fl
from feedline.core.spec import as_specs
from feedline.graph.function import Graph
from feedline.ops.fusion import optimized
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of
from tests.scenarios.lines import split

# Each makes a new name, or writes to an old one. All arrays have two axes, of at least two entries.
NAMING = split("""
a ; a.T ; a[::-1] ; a[:, ::-1] ; a[...] ; a[None][0] ; np.flip(a) ; np.rot90(a) ; np.swapaxes(a, 0, 1)
a.reshape(a.shape[::-1]) ; a.ravel().reshape(a.shape) ; a.flatten().reshape(a.shape) ; np.atleast_2d(a)
a.copy() ; a + 0 ; a.astype(a.dtype) ; a.astype(a.dtype, copy=False) ; np.pad(a, 0) ; np.clip(a, None, None)
np.tile(a, 1) ; a[[0, 1]] ; a[:, [0, 1]] ; a[:2, :2] ; a[-2:] ; np.split(a, 1)[0] ; np.squeeze(a[None], 0)
a.real ; np.roll(a, 0) ; np.concatenate([a]) ; fl.ensure_shape(a, a.shape) ; np.broadcast_to(a, a.shape)
fl.cond(i == 1, lambda: a, lambda: a + 1) ; fl.cond(i > 0, bump, lambda v: v * 1, a)
fl.switch(i, [lambda: bump(a) + 0, lambda: a + 0, lambda: bump(bump(a[::-1])) + 0])
""")
WRITING = split("""
a += 1 ; a *= 2 ; a[0] = 7 ; a[:, -1] += i ; a[i % 2, 1] = 5 ; a[i:] = 3 ; a[a > 20] = 0 ; a[[1, 0]] = a[:2]
np.add(a, 1, out=a) ; np.negative(a, out=a, where=a > 9) ; np.clip(a, 2, 30, out=a) ; a.sort() ; a.fill(4)
np.add.at(a, ([0, 0], [1, 1]), 2) ; np.fill_diagonal(a, 9) ; np.copyto(a, 1, where=a < 5) ; a.flat[::3] = 8
row = a[0]; row += 1 ; value = a[0, 0]; value += 1 ; value = a[0, 0, ...]; value += 1 ; a[1:] = a[:-1]
for row in a[0], a[1]: row -= 1
""")


def bump(x):
    x += 1
    return x


def program(seed):
    chance, lines, count = random.Random(seed), [], 1
    for _ in range(chance.randint(2, 8)):
        lines.append(f"a = names[{chance.randrange(count)}]")
        if chance.random() < 0.55:
            lines.append(f"names.append({chance.choice(NAMING)})")
            count += 1
        else:
            lines.append(chance.choice(WRITING))
    return "\n".join(lines)


def check_programs(seeds):
    refused = 0
    for seed in seeds:
        code = program(seed)

        def fn(x, i, code=code):
            names = [x.copy()]
            exec(code, {"np": np, "fl": fl, "bump": bump, "names": names, "i": i})
            return tuple(names)

        spec, lengths = [("int64[4, 3]", [4, 4, 4]), ("int64[n, 3]", [2, 5, 3])][seed % 2]
        rows = list(zip(ragged("int64", lengths, 3), np.arange(3), strict=True))
        try:
            expected = [fn(*row) for row in rows]
            results = mapped(fn, (spec, "int64[]"), rows)
        except fl.TraceError as error:
            assert "may share its memory" in str(error) or "read-only" in str(error), code
            refused += 1
        except ValueError as error:
            assert "read-only" in str(error), code
            with pytest.raises(fl.TraceError):
                spec_of(fn, spec, "int64[]")
        else:
            np.testing.assert_equal(results, expected, code)
    assert refused < len(seeds) / 8


def test_random_writes_equal_numpy():
    check_programs(range(80))


@pytest.mark.slow
def test_many_random_writes_equal_numpy():
    check_programs(range(80, 4000))


def test_a_write_to_the_element_stays_in_its_function():
    def clear(ex):
        ex["ids"][ex["ids"] > 3] = 0
        return ex

    ids = np.arange(6).reshape(2, 3)
    source = fl.from_arrays({"ids": ids})
    assert source.map(clear)[1]["ids"].tolist() == [3, 0, 0]
    assert list(source.filter(lambda ex: clear(ex)["ids"][2] == 0))[0]["ids"].tolist() == [3, 4, 5]  # noqa: RUF015
    assert ids.max() == 5


def test_what_depends_on_the_layout_is_refused_and_a_copy_settles_it():
    def fn(x, settle):
        flat = settle(x.T.reshape(-1))
        flat += 1
        return x, flat

    with pytest.raises(fl.TraceError, match=r"(?s)may share its memory.*flat \+= 1.*y\.copy\(\)"):
        spec_of(lambda x: fn(x, lambda y: y), "int64[2, 3]")
    assert_like_numpy(lambda x: fn(x, lambda y: y.copy()), "int64[n, 3]", ragged("int64", [1, 2], 3))


def mosaic(a, b, at):
    canvas = fl.full((12, 16, 3), 114, "uint8")
    canvas[:at, :at] = a[-at:, -at:]
    canvas[at : at + 3, at:][:, :4] = b[:3, :4]
    canvas[-2:, ::-2] = np.uint8([1, 2, 3])
    canvas[0, 0] = b[1, 1, ::-1]
    return canvas


def test_pasting_windows_copies_each_once():
    specs = "uint8[h, w, 3]", "uint8[?, ?, 3]", "int64[]"
    rows = list(
        zip(ragged("uint8", [6, 9, 7], 8, 3), ragged("uint8", [3, 4, 5], 5, 3), [1, 6, 4], strict=True)
    )
    assert_like_numpy(mosaic, specs, rows)

    def four(a, b, at):
        canvas = fl.full((2 * at, 2 * at, 3), 114, "uint8")
        for top, left, image in [(0, 0, a), (0, at, b), (at, 0, b), (at, at, a)]:
            canvas[top : top + at, left : left + at] = image[1 : 1 + at, :at]
        return canvas

    ds = fl.from_sequence(rows, specs).map(lambda row: four(*row))
    assert "4 assignments: one copy of each" in ds.explain()
    program = optimized(Graph.identity(as_specs(specs)).then(lambda row: four(*row), "keys").whole)
    copies = [type(node.op).__name__ for node in program.steps if node.spec.rank]
    assert copies == ["Paste"]
    assert_like_numpy(four, specs, [(a, b, 2) for a, b, _ in rows])


def assign(index, value):
    def fn(x, *others):
        x = x.copy()
        x[index] = others[0] if others else value
        return x

    return fn


def test_values_are_cast_and_broadcast_as_in_numpy():
    for index, value in [
        (0, 2.9),
        (np.s_[:, 1], np.int64([300])),
        (np.s_[1:], np.uint8([[[1, 2, 3]]])),
        ([0, 0], True),
    ]:
        assert_like_numpy(assign(index, value), "uint8[n, 3]", ragged("uint8", [2, 4], 3))
    rows = [np.array([b"a", b"bc"], object), np.array([b"d", b"e", b"f"], object)]
    for index in (0, np.s_[1:], [1]):
        assert_like_numpy(assign(index, b"new"), "bytes[n]", rows)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (assign(0, 300), "300 is out of range for uint8"),
        (assign(0, [1, 2]), r"cannot assign uint8\[2\] to places of the shape \[3\]"),
        (assign(0, b"a"), r"cannot assign bytes\[\] into"),
        (assign(np.s_[0, 3], 1), "index 3 is out of range"),
        (lambda x: x[0].__iadd__(x), r"cannot store uint8\[n, 3\] in uint8\[3\]"),
        (lambda x: np.add.at(np.zeros(9), x, 1), "import feedline.numpy as np"),
        (lambda x: x[0, 0].__setitem__(..., 1), "is a scalar"),
    ],
)
def test_mistakes_are_found_when_built(fn, message):
    with pytest.raises(fl.FeedlineError, match=message):
        spec_of(fn, "uint8[n, 3]")


def test_values_that_do_not_fit_their_places_name_the_element():
    rows = [([1, 2, 3], [4, 5]), ([1, 2], [4, 5])]
    assert guard_error(assign(np.s_[1:], None), ("int64[n]", "int64[m]"), rows, "cannot assign").record == 1
    assert guard_error(assign([2], 0), "int64[n]", [[1, 2, 3], [1]], "index 2 is out of range").record == 1
