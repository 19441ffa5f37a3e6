"""A format with a table of blocks, which counts what is read."""

import collections

import numpy as np

import feedline as fl
from feedline.formats.format import Block, Format


class Numbers(Format):
    """A file of int64s, in blocks of `rows`."""

    suffixes = (".numbers",)

    def __init__(self, rows):
        self.rows, self.reads = rows, collections.Counter()

    def spec(self, file):
        return {"id": "int64[]"}

    def blocks(self, file):
        count = file.size // 8
        return [Block(min(self.rows, count - at), 8 * self.rows, at) for at in range(0, count, self.rows)]

    def read(self, file, block, names):
        self.reads[file.path, block.place] += 1
        return {"id": np.frombuffer(file.read(8 * block.place, 8 * block.rows), np.int64)}


def numbers(folder, count, files, rows):
    """The numbers up to `count`, and the counter of the blocks read."""
    for number, part in enumerate(np.array_split(np.arange(count), files)):
        part.tofile(folder / f"{number:03}.numbers")
    return fl.read(folder, format=(format := Numbers(rows))), format.reads
