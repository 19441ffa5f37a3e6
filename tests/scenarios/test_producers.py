"""Several producers on one queue: what their specs merge to."""

import itertools

import numpy as np
import pytest

import feedline as fl


def producer(spec, shape=(5, 3), count=4):
    return fl.from_sequence([np.ones(shape, "float32")] * count, f"float32{spec}")


@pytest.mark.parametrize(
    ("specs", "merged"),
    [
        (["[?, 3]", "[5, ?]"], "[5, 3]"),
        (["[?, ?]", "[?, ?]"], "[?, ?]"),
        (["[?, ?]", "[rows, ?]", "[?, 3]"], "[rows, 3]"),
        (["[n + 2, n]", "[?, ?]", "[5, ?]"], "[5, 3]"),
        (["[2*n - 1, n]", "[a, b]", "[?, 3]"], "[5, 3]"),
    ],
)
def test_the_merged_spec_does_not_depend_on_the_order_or_on_asking(specs, merged):
    for order in itertools.permutations(specs):
        q = fl.Queue(100)
        for spec in order:
            assert q.feed(producer(spec)).spec == q.spec
        assert q.spec == q.dataset().spec == q.spec == f"float32{merged}"
        assert [element.shape for element in q] == [(5, 3)] * 4 * len(specs)


def test_the_merged_spec_flows_on():
    q = fl.Queue(100).feed(producer("[?, 3]")).feed(producer("[5, ?]"))
    ds = q.dataset().map(lambda x: x.T).batch(4, drop_remainder=True)
    assert ds.spec == "float32[4, 3, 5]"
    assert [batch.shape for batch in ds] == [(4, 3, 5)] * 2


@pytest.mark.parametrize(
    "other",
    [
        {"x": "float32[?, 4]"},
        {"x": "float32[3]"},
        {"x": "int64[?, 3]"},
        {"y": "float32[?, 3]"},
        "float32[?, 3]",
    ],
)
def test_a_conflict_names_both_producers_and_changes_nothing(other):
    first, second = producer("[?, 3]").map(lambda x: {"x": x}), fl.from_sequence([], other)
    q = fl.Queue(100)
    q.feed(first)
    before = q.spec
    with pytest.raises(fl.ShapeError) as caught:
        q.feed(second)
    for part in ("q.feed(first)", "q.feed(second)", str(first.spec), str(second.spec)):
        assert part in str(caught.value)
    assert q.spec is before
    assert iter(second).epoch == 0
    assert len(list(q)) == 4  # It ends, so the refused producer is not waited for.


@pytest.mark.parametrize("specs", [("[n, n + 1]", "[3, 3]"), ("[2*n, n]", "[6, 4]"), ("[n, n]", "[3, 4]")])
def test_sizes_that_depend_on_each_other_conflict_too(specs):
    for order in itertools.permutations(specs):
        with pytest.raises(fl.ShapeError, match="cannot merge"):
            fl.merge_specs(*(f"int64{spec}" for spec in order))


def test_batches_of_two_sizes_share_a_queue_in_either_order():
    for sizes in itertools.permutations([2, 3]):
        q = fl.Queue(100)
        for size in sizes:
            q.feed(fl.range(4).batch(size))
        assert sorted(map(len, q.dataset())) == [1, 2, 2, 3]


@pytest.mark.parametrize("read", [list, lambda q: list(q.dataset()), lambda q: q.get_many(8)])
@pytest.mark.parametrize("loose_first", [True, False])
def test_the_merged_spec_is_enforced_on_every_producer(read, loose_first):
    loose, strict = producer("[?, 3]", shape=(6, 3)), producer("[5, ?]")
    q = fl.Queue(100)
    for each in (loose, strict) if loose_first else (strict, loose):
        q.feed(each)
    with pytest.raises(fl.ShapeError, match=r"expected float32\[5, 3\], but got the shape \[6, 3\]"):
        read(q)


def test_put_checks_and_copies():
    q, buffer = fl.Queue(4, {"x": "int64[2]"}), np.array([1, 2])
    q.put({"x": buffer})
    buffer[:] = 0
    with pytest.raises(fl.ShapeError, match=r"(?s)got the shape \[3\].*q\.put\(.*fl\.Queue\(4"):
        q.put({"x": [1, 2, 3]})
    q.close()
    assert [element["x"].tolist() for element in q] == [[1, 2]]
