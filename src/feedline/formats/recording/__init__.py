"""Chunks written down once, and read back by the rows' numbers: in memory, or in files.

On disk, each `Writer` makes one piece, and a `Store` reads any list of pieces as one. See docs/formats.md.
"""

from feedline.formats.recording.memory import InMemory
from feedline.formats.recording.pieces import VERSION, Damaged, Writer
from feedline.formats.recording.store import Store

__all__ = ["VERSION", "Damaged", "InMemory", "Store", "Writer"]
