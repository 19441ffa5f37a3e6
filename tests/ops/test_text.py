import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def mapped(rows, fn):
    return [each.tolist() for each in fl.from_arrays(rows).map(fn)]


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (0, 1936946117179621456),
        (3, 1486536572171691163),
        (7, 2513219638405408418),
        (16, 1080060857502750420),
        (32, 1917831512995979081),
        (64, 8468179876952591436),
        (65, 5089956174350597567),
        (200, 525935771297148851),
    ],
)
def test_hashes_never_change(length, expected):
    assert fl.hash_bucket(bytes(range(length)), 2**63 - 1) == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_hash_as_their_decimal_text(dtype):
    numbers = np.array([[0, 9, 10], [100, np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    hashed = fl.hash_bucket(numbers, 2**40)
    assert hashed.dtype == np.int64
    assert hashed.tolist() == fl.hash_bucket(numbers.astype(str), 2**40).tolist()


def test_rows_of_any_length_hash_as_their_strings_do():
    rows = [[b"a", b"bc"], [], [b"", b"a", "é".encode()]]
    expected = [[fl.hash_bucket(word, 97) for word in row] for row in rows]
    assert mapped(fl.Ragged(rows), lambda x: fl.hash_bucket(x, 97)) == expected


@given(st.one_of(*(st.lists(keys, min_size=2, unique=True) for keys in (st.binary(), st.integers(-99, 99)))))
def test_lookup_agrees_with_a_list(keys):
    known = keys[::2]
    expected = [known.index(key) if key in known else -1 for key in keys]
    assert fl.lookup(keys, known, default=-1).tolist() == expected


def test_a_mapping_gives_its_values():
    assert fl.lookup([[b"b", "é".encode()]], {"é": 0.5, b"b": 2.0}).tolist() == [[2.0, 0.5]]
    assert fl.lookup([7, 8], {7: "seven"}, default="other").tolist() == [b"seven", b"other"]
    assert fl.lookup(np.uint64(2**64 - 1), {2**64 - 1: 3}) == 3


def test_unknown_keys_can_go_to_hash_buckets():
    found = mapped([b"b", b"zebra"], lambda x: fl.lookup(x, ["a", "b"], default=2 + fl.hash_bucket(x, 10)))
    assert found == [1, 2 + fl.hash_bucket(b"zebra", 10)]


def test_a_large_vocabulary_survives_pickling():
    words = [f"word{number}" for number in range(200_000)]
    ds = fl.from_arrays(words[::-997]).map(lambda x: fl.lookup(x, words))
    assert list(pickle.loads(pickle.dumps(ds))) == list(range(200_000))[::-997]


def test_an_unknown_key_names_itself_and_its_element():
    rows = {"words": fl.Ragged([[b"a", b"a"], [], [b"oops", b"a"]])}
    with pytest.raises(
        fl.DataError, match=r"(?s)b'oops' is not in the vocabulary, which has 1 key.*default="
    ) as caught:
        mapped(rows, lambda x: fl.lookup(x["words"], ["a"]))
    assert (caught.value.record, caught.value.feature) == (2, "words")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.hash_bucket(1.5, 10), r"byte strings or integers, not float64\[\]"),
        (lambda: fl.hash_bucket(b"a", 0), "buckets must be at least 1"),
        (lambda: fl.hash_bucket(b"a", 2**63), "must fit in an int64"),
        (lambda: fl.lookup(b"a", ["a", "b", b"a"]), "b'a' twice, the second time at position 2"),
        (lambda: fl.lookup(b"a", ["a", 1]), "has the key 1"),
        (lambda: fl.lookup(1, ["a"]), "must be an integer"),
        (lambda: fl.lookup(1, [2**63]), "cannot hold"),
        (lambda: fl.lookup(b"a", "vocab.txt"), "From a file"),
        (lambda: fl.lookup(b"a", {"a", "b"}), "sorted"),
        (lambda: fl.lookup(b"a", []), "is empty"),
        (lambda: fl.lookup(b"a", {"a": [1, 2]}), "one number or string"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(fl.ShapeError, match=message):
        call()
