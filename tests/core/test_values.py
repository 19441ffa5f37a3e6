"""What users hand to a pipeline arrives with the values that it had, or is refused."""

import array
import types
from collections import OrderedDict, UserDict, UserList, deque

import numpy as np
import pytest

import feedline as fl


class Output(dict):
    """As `transformers` has it."""


def queued(element):
    with fl.Queue(1) as queue:
        queue.put(element)
        return queue.get()


WAYS_IN = {
    "from_sequence": lambda element: fl.from_sequence([element]).first(),
    "from_generator": lambda element: fl.from_generator(lambda: iter([element])).first(),
    "map_python": lambda element: fl.range(1).map_python(lambda _: element).first(),
    "flat_map": lambda element: fl.range(1).flat_map(lambda _: [element]).first(),
    "map": lambda element: fl.range(1).map(lambda _: element).first(),
    "from_arrays": lambda element: fl.from_arrays(element).batch(9).first(),
    "queue": queued,
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("mapping", [UserDict, Output, types.MappingProxyType, OrderedDict])
def test_any_mapping_is_a_dict(way, mapping):
    result = WAYS_IN[way](mapping({"ids": [1, 2], "pair": (mapping({"mask": [3, 4]}), [5, 6])}))
    assert (result["ids"].tolist(), result["pair"][0]["mask"].tolist()) == ([1, 2], [3, 4])


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([UserDict(ids=[1]), UserDict(other=[1])], "is not an array"),
        (np.ma.masked_equal([1, -999], -999), r"(?s)lose its mask.*x\.filled"),
        ([np.ma.masked_equal([1, -999], -999)], "lose its mask"),
        ([1.5, np.ma.masked], "lose its mask"),
        ([2**53 + 1, 0.5], "no dtype holds 9007199254740993"),
        ([2**63 + 1, -1], "no dtype holds"),
        ([2**64], "does not fit in 64 bits"),
        ([1, b"a"], "is not an array"),
    ],
)
def test_what_would_change_is_refused(way, value, message):
    with pytest.raises(fl.FeedlineError, match=message):
        WAYS_IN[way]({"x": value})


@pytest.mark.parametrize("way", WAYS_IN)
def test_what_can_be_kept_is_kept(way):
    result = WAYS_IN[way]({"large": [2**63 + 1, 3], "whole": np.ma.masked_equal([1, 2], -999)})
    assert (result["large"].tolist(), result["whole"].tolist()) == ([2**63 + 1, 3], [1, 2])


def test_large_integers_in_several_elements_stay_integers():
    assert [x.item() for x in fl.from_sequence([2**63 + 1, 3])] == [2**63 + 1, 3]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1e300, "float32"), (7e4, "float16"), (1e300j, "complex64"), (2**24 + 1, "float32"),
     (2**53 + 1, "float64"), (2**63 - 1, "float64"), (256, "uint8"), (-1, "uint64"), (2**63, "int64")],
)  # fmt: skip
def test_a_number_that_does_not_fit_its_dtype_names_its_element(value, dtype):
    with pytest.raises(fl.GuardError, match=f"does not fit in {dtype}") as caught:
        list(fl.from_sequence([1, value], f"{dtype}[]"))
    assert caught.value.record == 1


def test_a_float_may_round_and_infinity_is_a_value():
    assert list(fl.from_sequence([0.1, -np.inf, 3], "float32[]")) == [np.float32(0.1), -np.inf, 3]


def in_an_object_array(row):
    rows = np.empty(1, object)
    rows[0] = row
    return rows


@pytest.mark.parametrize(
    "holder",
    [deque, UserList, lambda row: array.array("q", row), lambda row: [row], lambda row: [(row,)],
     lambda row: [np.array(row)], lambda row: deque([row]), in_an_object_array, "torch", "torch rows"],
)  # fmt: skip
def test_a_buffer_may_be_filled_again(holder):
    if isinstance(holder, str):
        torch = pytest.importorskip("torch")
        holder = torch.tensor if holder == "torch" else lambda row: [torch.tensor(row)]

    def numbers():
        buffer = inner = holder([0])
        while np.ndim(inner[0]):
            inner = inner[0]
        for number in range(50):
            inner[0] = number
            yield {"x": buffer}

    assert [np.ravel(each["x"].tolist())[0] for each in fl.from_generator(numbers)] == list(range(50))


def test_the_spec_comes_from_each_element_as_it_was():
    def growing():
        ids = []
        for number in range(3):
            ids.append(number)
            yield ids

    assert [ids.tolist() for ids in fl.from_generator(growing)] == [[0], [0, 1], [0, 1, 2]]
