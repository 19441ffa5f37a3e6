"""The format that the manual shows, as it stands there."""

import re
from pathlib import Path

import numpy as np

import feedline as fl
from tests.formats.case import Case

PAGE = (Path(__file__).parents[3] / "docs" / "reading.md").read_text()
exec(re.search(r"^class Readings\(fl.Format\):\n(?:(?:    .*)?\n)+", PAGE, re.MULTILINE)[0])
ROW = np.dtype([("time", "<i8"), ("values", "<f4", 3)])


class Own(Case):
    suffix, id, other = ".readings", "time", "values"

    def write(self, path, numbers):
        np.array([(n, [n, n / 2, -1]) for n in numbers], ROW).tofile(path)

    def library(self, path):
        return [{"time": time, "values": values} for time, values in np.fromfile(path, ROW)]

    def read(self, files, *features, **options):
        return fl.read(files, *features, format=globals()["Readings"](rows=50), **options)
