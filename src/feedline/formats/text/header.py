"""The top of a CSV file: its delimiter, and the names of its columns."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from feedline.core.errors import DataError
from feedline.formats.text.content import Content, decoded
from feedline.formats.text.cutting import LINES, ROWS, Grammar
from feedline.formats.text.lines import Layout

ADVICE = "If the names are in another line, such as below a title, pass header=LINE (0 for no names)."

_DELIMITERS = ",;\t|"
_LINES = 50  # To tell the delimiter by.


@dataclass(frozen=True)
class Header(Layout):
    names: tuple[str, ...] = ()
    text: bytes = b""
    is_spaced: bool = False  # Whether spaces around the cells are only there to be easy on the eye.

    @property
    def delimiter(self) -> str:
        return chr(self.grammar.delimiter)


def read_header(content: Content, line: int | None, delimiter: str | None, quote: str | None) -> Header:
    """Read on to the first row. `line` is the header's, 0 if there is none, or None for the first."""
    above = max((line or 1) - 1, 0)
    top = content.peek(Grammar(LINES), above + _LINES)
    lines = [top.text(row).decode(errors="replace") for row in range(min(top.rows, above + _LINES))]
    # A first line may name the delimiter, for Excel.
    if lines and (told := re.fullmatch(r'"?sep=([\x01-\x7f])"?[,;\t]*', lines[0], re.IGNORECASE)):
        delimiter, above = delimiter or told[1], max(above, 1)
    while above < len(lines) and not lines[above].strip(f"{_DELIMITERS} "):
        above += 1
    content.drop(top.starts[above] if above < top.rows else len(content.data))
    delimiter = delimiter or _delimiter(lines[above:])
    grammar = Grammar(ROWS, ord(delimiter), ord(quote) if quote else -1)
    if not (rows := content.peek(grammar, 1)).rows:
        return Header(grammar)
    try:
        quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        (cells,) = csv.reader([decoded(rows.text(0))], delimiter=delimiter, quotechar=quote, quoting=quoting)
    except csv.Error as error:
        raise DataError(f"cannot read the header: {error}.", ADVICE) from None
    if line == 0:
        return Header(grammar, tuple(f"column_{number + 1}" for number in range(len(cells))))
    names = [cell.strip() for cell in cells]
    if len(names) > 1 and not names[0] and all(names[1:]) and "index" not in names:
        names[0] = "index"  # As pandas and R write it.
    _check(names, above + 1, line is None)
    content.drop(rows.stops[0])
    is_spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    return Header(grammar, tuple(names), rows.text(0), is_spaced)


def _delimiter(lines: list[str]) -> str:
    """The one that most lines have, and of those, the one that the header has most of."""
    bare = [line for line in re.sub(r'"[^"]*"', "x", "\n".join(lines)).split("\n") if line] or [""]

    def likelihood(delimiter: str) -> tuple[bool, int]:
        return sum(delimiter in line for line in bare) > len(bare) / 2, bare[0].count(delimiter)

    return max(_DELIMITERS, key=likelihood)


def _check(names: list[str], line: int, is_assumed: bool) -> None:
    named = list(filter(None, names))
    numbers = [name for name in named if re.fullmatch(r"[-+]?[\d.,]+", name)]
    if is_assumed and numbers and numbers != [str(number) for number in range(max(len(numbers), 2))]:
        raise DataError(
            f"line {line} looks like data, not a header: it has the number {numbers[0]}.",
            f"If it is the header, pass header={line}. If the file has none, pass header=0.",
        )
    if len(set(named)) < len(named):
        twice = Counter(named).most_common(1)[0][0]
        raise DataError(f"the header, line {line}, has {twice!r} twice.", f"Rename one. {ADVICE}")
