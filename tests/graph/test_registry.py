import functools
import operator
import re
from pathlib import Path

import numpy as np

import feedline.ops  # noqa: F401
from feedline.graph.dispatch import BY_NUMPY, IMPLEMENTATIONS


def test_the_manual_lists_exactly_the_traced_functions():
    page = (Path(__file__).parents[2] / "docs" / "map.md").read_text()
    table = page[page.index("| Family |") :].split("\n\n")[0]
    listed = {functools.reduce(getattr, name.split("."), np) for name in re.findall(r"`np\.([\w.]+)`", table)}
    methods = [getattr(kind, name) for kind in (np.ndarray, np.ufunc) for name in dir(kind) if name[0] != "_"]
    assert listed == {*IMPLEMENTATIONS, *BY_NUMPY} - {operator.getitem, operator.setitem, np.ufunc, *methods}
