"""A stream is a sequence of parts: runs of consecutive elements that are not computed yet.

Cutting, joining and dropping parts costs next to nothing, so one thread keeps the order, while the
elements are computed on any thread, and only if someone wants them.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from feedline.core.chunk import Chunk

ENDLESS = 1 << 62  # Stands for the length of what never ends.
_MOST_WANTED = 1 << 20  # A stream may lay out all the rows that it is asked for, though it has fewer.


@dataclass(slots=True)
class Part:
    rows: int
    read: Callable[[np.ndarray], Chunk]  # Computes some of the rows: at least one, in increasing order.

    @classmethod
    def holding(cls, chunk: Chunk) -> "Part":
        def read(rows: np.ndarray) -> Chunk:
            first, last = int(rows[0]), int(rows[-1])
            return chunk.take(slice(first, last + 1) if last - first < len(rows) else rows)

        return cls(chunk.rows, read)

    @classmethod
    def taking(cls, chunk: Chunk, order: np.ndarray) -> "Part":
        """The rows of `chunk` that `order` lists."""
        return cls(len(order), lambda rows: chunk.take(order[rows]))

    @classmethod
    def joining(cls, parts: Sequence["Part"]) -> "Part":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(part.rows for part in parts)])

        def read(rows: np.ndarray) -> Chunk:
            cuts = rows.searchsorted(starts).tolist()
            spans = zip(parts, starts, cuts, cuts[1:], strict=False)
            return Chunk.concatenate([part.read(rows[a:b] - start) for part, start, a, b in spans if a < b])

        return cls(int(starts[-1]), read)

    def pick(self, rows: range | np.ndarray) -> "Part":
        """The part made of just those rows, which are in increasing order."""
        if len(rows) == self.rows:
            return self
        if isinstance(rows, range):
            return Part(len(rows), lambda which: self.read(rows.start + rows.step * which))
        return Part(len(rows), lambda which: self.read(rows[which]))

    def then(self, transform: Callable[[Chunk], Chunk]) -> "Part":
        return Part(self.rows, lambda rows: transform(self.read(rows)))

    def read_any(self, rows: np.ndarray) -> Chunk:
        """Like `read`, but the last row may be repeated."""
        distinct = int(rows.searchsorted(rows[-1])) + 1
        chunk = self.read(rows[:distinct])
        return chunk if distinct == len(rows) else chunk.take(np.minimum(np.arange(len(rows)), distinct - 1))


Parts: TypeAlias = Generator[Part, None, None]
Wanted: TypeAlias = Callable[[], int]  # How many rows the reader would like next. A hint, and at least 1.


class Tap:
    """Takes exact numbers of rows from a stream, and tells the stream how many it is waiting for."""

    def __init__(self, open_stream: Callable[[Wanted], Iterable[Part]]) -> None:
        self._missing = [1]  # In a list, so that the stream holds no reference to the tap that holds it.
        missing = self._missing
        self._parts = iter(open_stream(lambda: missing[0]))
        self._part: Part | None = None
        self._used = 0
        self._error: Exception | None = None

    def take(self, rows: int, slack: int = 0) -> Part:
        """The next `rows` rows, or up to `slack` fewer where one of the stream's parts ends.

        Fewer still mean that the stream has ended or failed: `confirm_end` tells.
        """
        taken: list[Part] = []
        while rows:
            if self._part is None or self._used == self._part.rows:
                if rows <= slack:
                    break
                self._missing[0] = min(rows, _MOST_WANTED)
                try:
                    self._part, self._used = next(self._parts, None), 0
                except Exception as error:
                    # It waits, as the reader may have other rows to give first, or may never need this one.
                    self._parts, self._part, self._error = iter(()), None, error
                if self._part is None:
                    break
                continue  # It may have no rows.
            count = min(rows, self._part.rows - self._used)
            taken.append(self._part.pick(range(self._used, self._used + count)))
            self._used, rows = self._used + count, rows - count
        return Part.joining(taken)

    def put_back(self, part: Part) -> None:
        """Undo the taking of `part`, which must be the last rows taken."""
        rest = [self._part.pick(range(self._used, self._part.rows))] if self._part else []
        self._part, self._used = Part.joining([part, *rest]), 0

    def confirm_end(self) -> None:
        """After a short `take`: raise the error that cut it short, if one did."""
        if self._error:
            raise self._error


def resized(
    open_stream: Callable[[Wanted], Iterable[Part]], wanted: Wanted, enough: Wanted = lambda: ENDLESS
) -> Parts:
    """The same elements, in parts of the wanted size.

    Joining parts costs a copy, so half of that size will do, and so will `enough` rows.
    """
    tap = Tap(open_stream)
    while (part := tap.take(rows := wanted(), slack=max(rows // 2, rows - enough()))).rows:
        yield part
    tap.confirm_end()


def numbered(parts: Iterable[Part]) -> Iterator[tuple[int, Part]]:
    """Each part, with the position of its first row."""
    start = 0
    for part in parts:
        yield start, part
        start += part.rows


def select(open_stream: Callable[[Wanted], Iterable[Part]], span: range, wanted: Wanted) -> Parts:
    """The elements whose positions are in `span`. The stream is read no further than the last of them."""
    seen = 0

    def needed() -> int:
        return min(span[: wanted()][-1] + 1 - seen, 1 << 16)

    if not span:
        return
    for part in open_stream(needed):
        inside = range(span.start - seen, min(span.stop - seen, part.rows), span.step)
        seen, span = seen + part.rows, span[len(inside) :]
        if inside:
            yield part.pick(inside)
        if not span:
            return
