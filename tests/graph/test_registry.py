import functools
import operator
import re
from pathlib import Path

import numpy as np

import feedline.ops  # noqa: F401
from feedline.graph.tensor import IMPLEMENTATIONS


def test_the_manual_lists_exactly_the_traced_functions():
    page = (Path(__file__).parents[2] / "docs" / "map.md").read_text()
    table = page[page.index("| Family |") :].split("\n\n")[0]
    listed = {functools.reduce(getattr, name.split("."), np) for name in re.findall(r"`np\.([\w.]+)`", table)}
    assert listed == set(IMPLEMENTATIONS) - {operator.getitem, np.ndarray.astype, np.ufunc}
