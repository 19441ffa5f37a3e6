"""A list of dicts is a dict of lists, wherever it comes from."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

import feedline as fl


def said(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]


ROWS = [{"messages": each} for each in ([], said("Hi", "Grüß dich"), said("a", "", "c\0"), [], said("?"))]


def from_parquet(folder):
    parquet.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet")
    return fl.read_parquet(folder / "a.parquet")


def from_lines(folder):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return fl.read_jsonl(folder / "a.jsonl")


SOURCES = {
    "parquet": from_parquet,
    "lines": from_lines,
    "sequence": lambda _: fl.from_sequence(ROWS),
    "declared": lambda _: fl.from_sequence(ROWS, {"messages": {"role": "bytes[?]", "content": "bytes[?]"}}),
    "generator": lambda _: fl.from_generator(lambda: iter(ROWS)),
    "arrays": lambda _: fl.from_arrays({"messages": [row["messages"] for row in ROWS]}),
    "function": lambda _: fl.range(len(ROWS)).map_python(lambda n: ROWS[n]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_messages_are_a_list_for_each_key(source, tmp_path):
    ds = SOURCES[source](tmp_path)
    assert ds.spec == {"messages": {"role": "bytes[?]", "content": "bytes[?]"}}
    for found, row in zip(ds, ROWS, strict=True):
        assert {key: [each.decode() for each in texts] for key, texts in found["messages"].items()} == {
            key: [message[key] for message in row["messages"]] for key in ("role", "content")
        }


def test_an_element_may_be_the_list_and_its_dicts_may_hold_more():
    calls = [[{"n": 1, "calls": []}, {"n": 2, "calls": [{"id": 7}, {"id": 8}]}], [{"n": 3, "calls": []}]]
    found = [(x["n"].tolist(), [list(ids) for ids in x["calls"]["id"]]) for x in fl.from_sequence(calls)]
    assert found == [([1, 2], [[], [7, 8]]), ([3], [[]])]


def test_dicts_with_other_keys_are_refused():
    odd = {"messages": [*said("Hi"), {"role": "assistant", "content": "Ho", "name": "Al"}]}
    with pytest.raises(fl.FeedlineError, match="all have the same keys"):
        fl.from_sequence([odd])
    with pytest.raises(fl.DataError) as caught:
        list(fl.from_sequence([*ROWS, odd]))
    assert caught.value.record == len(ROWS)
