"""Saying what the program is waiting for, in one passing line on a terminal."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from feedline.core.text import printable

_waits: dict[object, str] = {}  # Any thread may change it: each step is atomic.
os.register_at_fork(after_in_child=_waits.clear)


@contextlib.contextmanager
def waiting(what: str) -> Iterator[Callable[[str], None]]:
    """Show `what`, such as "building the index", while the block runs, if stderr is a terminal.

    Gives a function that changes the words, as to "copying 3 of 40 files". The newest wait is shown.
    """
    key = object()

    def say(words: str) -> None:
        _waits[key] = words
        _show()

    say(what)
    try:
        yield say
    finally:
        _waits.pop(key, None)
        _show()


def _show() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # No stderr, or a closed one.
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            terminal = sys.stderr.fileno()
            line = "".join(f"feedline: {printable(words)}" for words in list(_waits.values())[-1:])
            width = os.get_terminal_size(terminal).columns or 80  # A line that wraps cannot be erased.
            os.write(terminal, f"\r\x1b[K{line[: width - 1]}\r".encode())
