"""Finding the records of a text: its lines, its rows of cells, or the items of its JSON array."""

from typing import NamedTuple

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.kernel import inline_kernel, kernel

LINES, FILLED_LINES, ROWS, ITEMS = range(4)

_WHOLE, _BLANK, _MISQUOTED = range(3)
_LF, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH, _OPEN, _CLOSE = b'\n\r ",\\{}'
_BRACKET = 0x20  # The bit by which [ and ] differ from { and }.


class Grammar(NamedTuple):
    kind: int
    delimiter: int = -1
    quote: int = -1


class Records(NamedTuple):
    """Without their line ends."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    misquoted: np.ndarray  # Whether a quote is never closed, or closed in the middle of a cell.

    @property
    def rows(self) -> int:
        return len(self.starts)

    def take(self, rows: slice) -> "Records":
        return Records(self.data, self.starts[rows], self.stops[rows], self.misquoted[rows])

    def text(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.stops[row]].tobytes()

    def column(self) -> RaggedColumn:
        return RaggedColumn(self.data, (self.stops - self.starts)[:, None], self.starts)


def cut(data: np.ndarray, grammar: Grammar, bounds: np.ndarray | None = None) -> Records:
    """The records of `data`, or of each stretch between its `bounds`. A stretch's end ends a record."""
    data = np.require(data, np.uint8, ["C", "W"])  # So that there is one signature to compile.
    bounds = np.array([0, len(data)]) if bounds is None else bounds
    found = np.empty((3, len(bounds) + min(len(data) // 16, 1 << 18)), np.int64)
    if (count := _cut(data, bounds, *grammar, found)) > found.shape[1]:
        _cut(data, bounds, *grammar, found := np.empty((3, count), np.int64))
    return Records(data, found[0, :count].copy(), found[1, :count].copy(), found[2, :count] == _MISQUOTED)


@kernel
def _cut(
    data: np.ndarray, bounds: np.ndarray, kind: int, delimiter: int, quote: int, found: np.ndarray
) -> int:
    count = 0
    for stretch in range(len(bounds) - 1):
        start, end = bounds[stretch], bounds[stretch + 1]
        while start < end:
            state = _WHOLE
            if kind == ROWS:
                stop, state = _row_end(data, start, end, delimiter, quote)
            else:
                stop = _item_end(data, start, end) if kind == ITEMS else _line_end(data, start, end)
            after = stop + 1 + (stop + 1 < end and data[stop] == _CR and data[stop + 1] == _LF)
            if kind in (FILLED_LINES, ITEMS):
                while start < stop and data[start] <= _SPACE and data[start]:
                    start += 1
                while start < stop and data[stop - 1] <= _SPACE and data[stop - 1]:
                    stop -= 1
                state = _BLANK if start == stop else _WHOLE
            if state != _BLANK:
                if count < found.shape[1]:
                    found[0, count], found[1, count], found[2, count] = start, stop, state
                count += 1
            start = after
    return count


@inline_kernel
def _line_end(data: np.ndarray, at: int, end: int) -> int:
    while at < end:
        byte = data[np.uint64(at)]
        if byte <= _CR and (byte == _LF or byte == _CR):  # noqa: SIM109
            break
        at += 1
    return at


@inline_kernel
def _row_end(data: np.ndarray, at: int, end: int, delimiter: int, quote: int) -> tuple[int, int]:
    """As for pyarrow, a quote counts only at the start of a cell."""
    state, is_fresh, is_quoted, was_quoted = _BLANK, True, False, False
    while at < end:
        byte = data[np.uint64(at)]
        if is_quoted:
            is_quoted, is_fresh = byte != quote, byte == quote  # Another quote at once stands for one.
        elif byte == _LF or byte == _CR:  # noqa: SIM109
            break
        elif byte == delimiter:
            is_fresh, was_quoted = True, False
        elif byte == quote and is_fresh:
            is_quoted = was_quoted = True
            state = _WHOLE if state == _BLANK else state
        else:
            is_fresh = False
            if byte > _SPACE or not byte:
                state = _MISQUOTED if was_quoted or state == _MISQUOTED else _WHOLE
        at += 1
    return at, _MISQUOTED if is_quoted else state


@inline_kernel
def _item_end(data: np.ndarray, at: int, end: int) -> int:
    depth, is_quoted = 0, False
    while at < end:
        byte = data[np.uint64(at)]
        if byte == _QUOTE:
            is_quoted = not is_quoted
        elif is_quoted:
            at += byte == _BACKSLASH
        elif depth == 0 and (byte == _COMMA or byte == _CLOSE - _BRACKET):
            break
        else:
            depth += int(byte | _BRACKET == _OPEN) - int(byte | _BRACKET == _CLOSE)
        at += 1
    return min(at, end)
