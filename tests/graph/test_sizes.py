import math

import numpy as np
import pytest

import feedline as fl
from feedline.core.spec import as_specs
from feedline.graph.function import Graph
from feedline.graph.node import Input
from feedline.graph.sizes import Length
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of


def test_sizes_do_arithmetic_as_ints_do():
    def fn(x):
        n = x.shape[0]
        values = 2 * n + 1, (n - 5) // 2, (n - 5) % 3, -n, n / 2, n**2, abs(n - 3), n > 2, n == 4, x.size
        return tuple(np.stack([value]) for value in values)

    assert_like_numpy(fn, "int8[n, 3]", ragged("int8", [4, 0, 9], 3))


def test_shape_rules_follow_the_arithmetic():
    def fn(x):
        return fl.full((2 * x.shape[0] + 1, np.minimum(x.shape[0], 8)), 0)

    assert spec_of(fn, "int8[n]") == "int64[2*n + 1, min(n, 8)]"


def test_what_is_provable_is_a_plain_bool():
    def fn(x, y):
        assert x.shape == y.shape and x.shape[0] != x.shape[0] + 1
        return x

    assert spec_of(fn, "int8[n]", "int8[n]") == "int8[n]"
    with pytest.raises(fl.TraceError, match="needs the value"):
        spec_of(fn, "int8[n]", "int8[m]")


def test_a_size_read_from_a_feature_has_its_name_through_a_cast():
    ds = fl.from_sequence([{"count": 2}], {"count": "int32[]"})
    first, second = ds.map(lambda ex: (fl.full(ex["count"], 0), fl.arange(ex["count"].astype("int64")))).spec
    assert first == second == "int64[count]"


def test_a_negative_size_is_a_guard():
    error = guard_error(
        lambda x: fl.full(x.shape[0] - 2, 0), "int64[n]", [[1, 2], [1]], r"\(n - 2\) must be at least 0"
    )
    assert error.record == 1


@pytest.mark.parametrize(
    "number",
    ["n", "n // 2 + 1", "abs(n)", "np.minimum(n, 5)", "np.maximum(n, 1) + 1", "np.add(n, n)",
     "np.int64(2) * n", "np.int32(2) * n", "np.uint8(100) * n", "np.squeeze(n)", "np.ravel(n)[0]",
     "np.clip(n, None, None)", "np.prod((n, 2))", "np.minimum(n + 9, 2)", "np.array([n, 2])[:1]",
     "np.minimum(n, 5).astype('int16')", "n / 2", "np.sqrt(n)", "round(n / 2)", "round(n / 7, 1)",
     "math.ceil(n / 2)", "math.floor(n * 0.7)", "divmod(n, 2)[0]", "(n > 1) + (n > 2)", "n * (n > 1)",
     "x.size", "np.size(x)"],
)  # fmt: skip
def test_a_number_made_of_a_size_has_the_type_that_it_has_in_numpy(number):
    def fn(x):
        factor = eval(number, {"np": np, "math": math, "x": x, "n": x.shape[0]})
        return x * factor, x.astype("float32") * factor

    assert_like_numpy(fn, "uint8[n]", [np.uint8([200, 100, 7]), np.uint8([9, 255])])


def ops_behind_the_shape(fn, spec):
    graph = Graph.identity(as_specs(spec)).then(fn, "keys").then(lambda x: np.stack(x.shape), "more keys")
    nodes = graph.program([0]).steps
    assert all(isinstance(node.inputs[0].op, Input) for node in nodes if isinstance(node.op, Length))
    return [node.op for node in nodes if node.spec.rank and node is not graph.results]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: np.concatenate([[1], x, y, [2]]),
        lambda x, y: np.concatenate([np.concatenate([x, y]), np.pad(x, 2)[1:], fl.full(y.shape[0] + 1, 0)]),
        lambda x, y: np.pad(np.sort(x * 2)[:-1], 3, "edge")[::2],
        lambda x, y: (x[:, None] * y).T.reshape(-1),
        lambda x, y: np.tile(fl.take(x, y * 0), 2).reshape(-1, 2),
        lambda x, y: np.fft.rfft(fl.one_hot(x * 0, y.shape[0] + 1)),
        lambda x, y: fl.cond(x[0] > 1, lambda: x + 1, lambda: x[::-1]),
    ],
)
def test_a_shape_is_had_without_the_values(fn):
    specs, rows = (
        ("int64[n]", "int64[m]"),
        list(zip(ragged("int64", [3, 8]), ragged("int64", [5, 2]), strict=True)),
    )
    assert not ops_behind_the_shape(lambda row: fn(*row), specs)
    for shape, x in mapped(lambda x, y: ((z := fn(x, y)).shape, z), specs, rows):
        assert shape == x.shape


def test_the_shape_of_an_image_is_had_from_its_header():
    def fn(data):
        image = fl.image.random_flip(fl.image.resize_shorter(fl.image.decode(data), 32))
        return fl.image.normalize(fl.image.adjust_hue(image, 0.1), 128, 64).transpose(2, 0, 1)

    assert not ops_behind_the_shape(fn, "bytes[]")
