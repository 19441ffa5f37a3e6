"""A reader is one stage of a running pipeline: it turns slots into parts, and says where it restarts.

Most readers are arithmetic on their inputs' positions. A stage that has to count rows writes a stream
instead, and a `Tape` makes a reader of that.
"""

import bisect
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from feedline.runtime.failing import failing, fatal
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.parts import Done, Part, Wish, as_run

# JSON for each stage that has a state, by its place in the pipeline: `1/2` is stage 2 of a join's input 1.
Cursors: TypeAlias = Mapping[str, Any]
# The cursors from which a reader, opened anew, soon gives the slot at a position.
Restart: TypeAlias = Callable[[int], Cursors]
Read: TypeAlias = Callable[[Request], Part]


class Reader:
    """Slots that can be read in any order, each of which holds one row. Subclasses say otherwise.

    Attributes:
        count: How many slots there are, as far as is known.
        is_dense: Each slot holds exactly one row.
        can_seek: Slots may be read in any order, from any thread. Otherwise they are read in rising order,
            by one thread, and only from the span last given to `reach`.
    """

    is_dense = can_seek = True

    def __init__(self, count: int, read: Read) -> None:
        self.count, self.read = count, read

    def reach(self, start: int, stop: int) -> int:
        """Get ready for that span, forget what lies before it, and tell how far it exists."""
        return min(stop, self.count)

    def seam(self, start: int, stop: int) -> int:
        """Where, in a span that was reached, the first slots end that can be had without joining parts."""
        return stop

    def restarts(self) -> Restart:
        """For the span that was reached, its end included. It stays valid, and holds no data."""
        return lambda position: {}

    def later(self, request: Request) -> Part:
        """`read`, but with even the arithmetic left to a worker, where that is possible."""
        return Part(self._read_now, request) if self.can_seek else self.read(request)

    def _read_now(self, part: Part, wish: Wish) -> Done:
        return self.read(part.inputs[0]).compute(wish)


class Arithmetic(Protocol):
    """How a stage's slots follow from its inputs'. Each method is given the inputs' counts."""

    def slots(self, *counts: int) -> int: ...
    def consumed(self, position: int, *counts: int) -> Sequence[int]: ...
    def needed(self, stop: int, *counts: int) -> Sequence[int]: ...
    def cursor(self, position: int, *counts: int) -> Cursors: ...


class Derived(Reader):
    """A reader whose slots are arithmetic on those of its inputs."""

    def __init__(
        self, rule: Arithmetic, read: Read, inputs: Sequence[Reader], prefixes: Sequence[str], slack: int = 0
    ) -> None:
        self._rule, self._inputs, self._prefixes, self._slack = rule, inputs, prefixes, slack
        self._counts = [each.count for each in inputs]
        self._check: Callable[[Sequence[Reader]], None] | None = None
        super().__init__(rule.slots(*self._counts), read)
        self.is_dense = all(each.is_dense for each in inputs)
        self.can_seek = all(each.can_seek for each in inputs)

    def reach(self, start: int, stop: int) -> int:
        while not self.can_seek:
            counts, end = self._counts, min(stop, self.count)
            firsts, ends = self._rule.consumed(min(start, end), *counts), self._rule.needed(end, *counts)
            for each, first, last in zip(self._inputs, firsts, ends, strict=True):
                each.reach(max(0, first - self._slack), last)
            self._counts = [each.count for each in self._inputs]
            if self._counts == counts:
                break
            self.count = self._rule.slots(*self._counts)  # An input has ended, which may move the others.
        if self._check and stop > self.count:
            check, self._check = self._check, None
            check(self._inputs)
        return min(stop, self.count)

    def seam(self, start: int, stop: int) -> int:
        rule, counts = self._rule, self._counts
        is_same = not self.can_seek and [*rule.consumed(start, *counts), *rule.needed(stop, *counts)] == [
            start,
            stop,
        ]
        return self._inputs[0].seam(start, stop) if is_same else stop

    def at_end(self, check: Callable[[Sequence[Reader]], None]) -> None:
        """Have its inputs checked when its end is known."""
        self._check = None if self.can_seek else check
        if self.can_seek:
            check(self._inputs)

    def restarts(self) -> Restart:
        inner = self._unchanging if self.can_seek else [each.restarts() for each in self._inputs]
        return functools.partial(_derived, self._rule, self._counts, self._prefixes, inner)

    @functools.cached_property
    def _unchanging(self) -> list[Restart]:
        return [each.restarts() for each in self._inputs]


def _derived(
    rule: Arithmetic, counts: list[int], prefixes: Sequence[str], inner: list[Restart], position: int
) -> Cursors:
    found = dict(rule.cursor(position, *counts))
    for prefix, restart, at in zip(prefixes, inner, rule.consumed(position, *counts), strict=False):
        found |= above(prefix, restart(at))
    return found


def above(prefix: str, cursors: Cursors) -> Cursors:
    """An input's cursors, as the stage that joins it names them."""
    return {prefix + key: value for key, value in cursors.items()}


def below(prefix: str, cursors: Cursors) -> Cursors:
    """The inverse of `above`."""
    return {key.removeprefix(prefix): value for key, value in cursors.items() if key.startswith(prefix)}


class History:
    """The restarts of consecutive spans."""

    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._restarts: list[Restart] = []

    def add(self, first: int, restart: Restart) -> None:
        self._firsts.append(first)
        self._restarts.append(restart)

    def since(self, position: int) -> Restart:
        """For the positions from this one on. Earlier ones are forgotten."""
        old = max(0, bisect.bisect_right(self._firsts, position) - 1)
        del self._firsts[:old], self._restarts[:old]
        firsts, restarts = tuple(self._firsts), tuple(self._restarts)
        return lambda at: restarts[max(0, bisect.bisect_right(firsts, at) - 1)](at)


class Segment(NamedTuple):
    """The next rows of a stream."""

    first: int  # The number of the first. A stream may jump to `Want.first`.
    part: Part
    restart: Restart  # For these rows, and the end of them.

    @classmethod
    def empty(cls, first: int, restart: Restart) -> "Segment":
        """For a stream that has jumped to its end."""
        return cls(first, Part.joining([]), restart)


@dataclass
class Want:
    """What the reader of a stream is waiting for. It is a hint: results never depend on it."""

    first: int = 0
    rows: int = 1


class Tape(Reader):
    """The rows of a stream, by number. `open_stream` goes on from row `first`, whose cursors are `saved`.

    An error makes it endless, with every later row failing. So the error reaches whoever depends on those
    rows, in its turn, and is never taken for the end.
    """

    can_seek = False

    def __init__(self, open_stream: Callable[[Want], Iterator[Segment]], first: int, saved: Cursors) -> None:
        self.count, self._want = ENDLESS, Want(first)
        self._stream: Iterator[Segment] | None = open_stream(self._want)
        self._start = self._end = first  # Of the rows that are held.
        self._parts: list[Part] = []
        self._history = History()
        self._history.add(0, lambda position: saved)
        self._error: Exception | None = None

    def reach(self, start: int, stop: int) -> int:
        self._want.first = max(self._want.first, start)
        self._forget()
        while self._stream and self._end < stop:
            self._want.rows = max(1, stop - max(self._end, start))
            self._pull(self._stream)
            self._forget()
        return min(stop, self.count)

    def read(self, request: Request) -> Part:
        index = request.positions - self._start
        assert index.min() >= 0, "a stream cannot go back"
        if self._parts and index.max() < self._parts[0].rows:
            return self._parts[0].take(as_run(index))
        if not self._error:
            return Part.joining(tuple(self._parts), index)
        return Part.joining([*self._parts, failing(self._error, 1)], index.clip(max=self._end - self._start))

    def seam(self, start: int, stop: int) -> int:
        return min(stop, self._start + self._parts[0].rows) if self._parts else stop

    def restarts(self) -> Restart:
        restart, end = self._history.since(self._want.first), self._end
        return lambda position: restart(min(position, end))

    def _pull(self, stream: Iterator[Segment]) -> None:
        try:
            segment = next(stream, None)
        except Exception as error:
            self._stream, self._error = None, fatal(error)
            return
        if segment is None:
            self._stream, self.count = None, self._end
            return
        if segment.first != self._end:
            self._parts, self._start = [], segment.first
        self._end = segment.first + segment.part.rows
        self._parts += [segment.part] * bool(segment.part.rows)
        self._history.add(segment.first, segment.restart)

    def _forget(self) -> None:
        while self._parts and self._start + self._parts[0].rows <= self._want.first:
            self._start += self._parts.pop(0).rows
        if not self._parts:
            self._history.since(self._want.first)
