"""Finding and quoting the line of the user's code that caused something."""

import linecache
import os
import sys
from dataclasses import dataclass
from types import FrameType

from feedline.core.text import printable

_LAYERS = ("core", "storage", "formats", "graph", "ops", "runtime", "integrations", "dataset", "numpy")
# Recipes and commands are written on the public API, so their lines count as a user's.
_LIBRARY = (*(f"feedline.{layer}." for layer in _LAYERS), "numpy.", "optree.", "contextlib.", "functools.")


def in_library(frame: FrameType) -> bool:
    """Whether `frame` runs feedline, or a library that stands between it and its caller."""
    return f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARY)


@dataclass(frozen=True, slots=True)
class Origin:
    """A line of user code. Prints as `train.py:21   ds = ds.batch(32)`."""

    file: str
    line: int
    code: str

    @classmethod
    def here(cls) -> "Origin":
        """The innermost line on the stack that is not the library's."""
        frame = sys._getframe(1)
        while frame.f_back and in_library(frame):
            frame = frame.f_back
        return cls.at(frame.f_code.co_filename, frame.f_lineno)

    @classmethod
    def at(cls, file: str, line: int) -> "Origin":
        return cls(file, line, linecache.getline(file, line).strip())

    @property
    def place(self) -> str:
        return printable(f"{os.path.basename(self.file)}:{self.line}")

    def __str__(self) -> str:
        return f"{self.place}   {printable(self.code)}".rstrip()
