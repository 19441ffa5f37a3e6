"""docs/migrating.md names all of tf.data, and nothing that does not exist."""

import functools
import inspect
import re
from pathlib import Path

import feedline as fl

PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
ROWS = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.startswith("| `")]


def resolve(root, path):
    return functools.reduce(getattr, path.split("."), root)


def test_every_public_dataset_method_has_a_row(tf):
    named = {name for row in ROWS for name in re.findall(r"`(?:Dataset\.)?(\w+)[`(]", row[0])}
    assert {name for name in dir(tf.data.Dataset) if not name.startswith("_")} - named == set()


def test_tensorflow_names_exist(tf):
    names = re.findall(r"\btf\.((?:\w+\.)*\w+)", PAGE)
    assert len(names) > 50
    for name in names:
        resolve(tf, name)


def test_feedline_names_and_their_keywords_exist():
    ours = "\n".join(cell for row in ROWS for cell in row[1:]) + re.sub(r"(?m)^\|.*$", "", PAGE)
    ours = re.sub(r"(?s)```py\n.*?```", "", ours)  # Those blocks are TensorFlow's.
    calls = re.findall(r"\b(fl|ds|it)\.((?:\w+\.)*\w+)(?:\(([^()]*)\))?", ours)
    assert len(calls) > 100
    ds = fl.range(4)
    with ds.iterator() as iterator:
        for owner, path, arguments in calls:
            found = resolve({"fl": fl, "ds": ds, "it": iterator}[owner], path)
            for keyword in re.findall(r"(\w+)=(?!=)", arguments):
                assert keyword in inspect.signature(found).parameters, f"{owner}.{path} has no {keyword}="
