import functools
import re
from pathlib import Path

import numpy as np

import feedline.ops  # noqa: F401
from feedline.graph.dispatch import BY_NUMPY, IMPLEMENTATIONS


def test_the_manual_lists_exactly_the_traced_functions():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
    table = page[page.index("| family |") :].split("\n\n")[0]
    names = re.findall(r"`([\w.]+)`", table)
    listed = {functools.reduce(getattr, name.split("."), np) for name in names}
    methods = {
        key for key in (*IMPLEMENTATIONS, *BY_NUMPY) if hasattr(key, "__objclass__") or "item" in key.__name__
    }
    assert listed == {*IMPLEMENTATIONS, *BY_NUMPY} - methods - {np.ufunc}
