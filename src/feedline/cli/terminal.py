"""All that the commands print. Nothing is read as markup, and control characters are shown, not obeyed."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from feedline.core.errors import FeedlineError
from feedline.core.text import printable

Words: TypeAlias = str | tuple[str, str]  # Some text, or some text and its style.

NAME, SPEC, FAINT, GOOD, DOUBT, BAD = "bold", "cyan", "dim", "green", "bold yellow", "bold red"

# Lines are never wrapped or cut, so that a path or a line of code can be copied.
out = Console(soft_wrap=True)
err = Console(soft_wrap=True, stderr=True)


class WrongCall(FeedlineError):
    """Arguments that a command cannot use. It exits with 2."""


def say(*words: Words, to: Console = out) -> None:
    """Print one line."""
    to.print(Text.assemble(*map(_text, words)))


def paragraph(text: str, style: str = "", *, indent: int = 0, to: Console = out) -> None:
    """Print several lines."""
    for line in text.split("\n"):
        say(" " * indent * bool(line), (line, style), to=to)


def heading(text: str) -> None:
    say()
    say((text, "bold"))


def table(rows: Sequence[Sequence[Words]], *, right: Collection[int] = (), indent: int = 2) -> None:
    """Print rows in columns. Those numbered in `right` are aligned to the right."""
    cells = [list(map(_text, row)) for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for number, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cell.align("right" if number in right else "left", width)
        line = Text(" " * indent) + Text("  ").join(itertools.compress(row, widths))
        line.rstrip()
        out.print(line)


def labelled(label: str, style: str, message: object, *, to: Console = out) -> None:
    """Print a message of any number of lines, such as an error, after a label."""
    first, *rest = str(message).split("\n")
    say((f"{label}: ", style), first, to=to)
    for line in rest:
        say(line, to=to)


def note(message: str) -> None:
    labelled("note", FAINT, message, to=err)


def complain(error: BaseException) -> None:
    label = "error" if type(error) in (WrongCall, FeedlineError) else type(error).__name__
    labelled(label, BAD, error, to=err)


@contextlib.contextmanager
def progress(verb: str | None, total: float | None = None) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if that is a terminal and there is a verb. Gives the function that advances it."""
    columns = (
        bars.TextColumn(verb or ""),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns,
        console=err,
        transient=True,
        disable=not (verb and err.is_terminal),
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(verb or "", total=total)
        yield lambda amount: bar.advance(task, amount)


def pictures(images: Sequence[np.ndarray]) -> None:
    """Print RGB images of one even height side by side, two pixels to a character, as far as they fit."""
    strip = np.hstack([np.pad(image, [(0, 0), (0, 1), (0, 0)]) for image in images])[:, : out.width - 2]
    for upper, lower in zip(strip[::2], strip[1::2], strict=True):
        pairs = zip(upper, lower, strict=True)
        say("  ", *(("▀", f"#{a.tobytes().hex()} on #{b.tobytes().hex()}") for a, b in pairs))


def _text(words: Words) -> Text:
    text, style = (words, "") if isinstance(words, str) else words
    return Text.assemble((printable(text), style))
