"""Computing a reader's slots in order, on the workers, for whoever has to see the rows."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.runtime.failing import can_pass
from feedline.runtime.order import ENDLESS, Request
from feedline.runtime.pace import Owner
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Cursors, Reader, Restart, Segment, Tape, Want
from feedline.runtime.run import Run

EVERYTHING = range(ENDLESS)
_WORTH_A_TASK = 2048  # Rows.


@dataclass(slots=True)
class Stretch:
    """Some of a reader's slots, computed."""

    slots: range | np.ndarray
    done: Done
    restart: Restart
    error: Exception | None = None  # What stopped it short.
    result: Any = None  # What `finish` made of it.


@dataclass
class Scan:
    """A pass over a reader's slots, in tasks whose size follows what they cost.

    Attributes:
        owner: Whose tasks they are.
        rows: How many slots its reader is waiting for. Only the last scan of a pipeline runs far ahead of
            that.
        finish: Further work on each stretch, done by the worker that computed it.
        keeps_failures: Rows that may be replaced later do not stop it.
    """

    run: Run
    owner: Owner
    reader: Reader
    lap: int
    wish: Wish
    rows: Callable[[], int] | None = None
    finish: Callable[[Done], Any] = lambda done: None
    keeps_failures: bool = False

    def over(self, slots: range | np.ndarray = EVERYTHING) -> Iterator[Stretch]:
        """An error is raised after the rows before it, however they fell into tasks."""
        ahead = self.run.ahead if self.rows else self.run.in_background
        for stretch in ahead(self.owner, self.tasks(slots)):
            error, stretch.error = stretch.error, None
            if len(stretch.slots) and (stretch.done.rows or not error):
                yield stretch
            if error:
                raise error

    def tasks(self, slots: Any) -> Iterator[Callable[[], Stretch]]:
        run, reader, given, pulled = self.run, self.reader, 0, 0
        while len(slots):
            rows = run.rows_for(self.owner, pulled / max(given, 1), exact=not self.rows)
            if self.rows:
                rows = min(rows, max(self.rows(), given // 8))
            some = slots[: rows if isinstance(slots, range) else slots.searchsorted(slots[0] + rows)]
            start, before = time.perf_counter(), run.pulled
            end = reader.reach(int(some[0]), int(some[-1]) + 1)
            if isinstance(some, range):
                if self.rows and (seam := reader.seam(some.start, end)) - some.start > _WORTH_A_TASK:
                    end = seam  # Going on past it would copy all these rows.
                request = Request.over(some := range(some.start, min(some.stop, end), some.step), self.lap)
            else:
                request = Request.of(some := some[some < end], self.lap)
            if not request.rows:
                return
            part, waited = reader.later(request), time.perf_counter() - start
            given, pulled, slots = given + len(some), pulled + run.pulled - before, slots[len(some) :]
            yield functools.partial(self._compute, some, part, reader.restarts(), waited)

    def _compute(self, slots: Any, part: Part, restart: Restart, waited: float) -> Stretch:
        stretch = Stretch(slots, self.run.pace(self.owner).measure(part, self.wish, waited), restart)
        if not (self.keeps_failures and all(map(can_pass, stretch.done.failed.values()))):
            count = min(stretch.done.failed, default=len(slots))
            stretch.done, stretch.error = stretch.done.until_failure()
            stretch.slots, stretch.done.failed = slots[:count], {}
        stretch.result = self.run.meter.timed(self.owner.account, self.finish)(stretch.done)
        return stretch


def counted(run: Run, owner: Owner, reader: Reader, lap: int, name: str, saved: Cursors) -> Reader:
    """The rows of a reader whose slots may hold any number of them, one to a slot.

    Its cursor is a slot, the rows used of it, and the rows so far.
    """
    cursor = saved.get(name, {"slot": 0, "used": 0, "row": 0})

    def restart(first: int, start: int, ends: np.ndarray, inner: Restart, row: int) -> Cursors:
        slot = int(ends.searchsorted(row - first, "right"))
        used = row - first - (int(ends[slot - 1]) if slot else 0)
        return {**inner(start + slot), name: {"slot": start + slot, "used": used, "row": row}}

    def stream(want: Want) -> Iterator[Segment]:
        row, used, slots = cursor["row"] - cursor["used"], cursor["used"], 0

        def wanted() -> int:  # In slots, at the rate so far.
            return -(-want.rows * (slots + 1) // (row + 1 - cursor["row"] + cursor["used"]))

        scan = Scan(run, owner, reader, lap, Wish(), wanted, lambda done: done.rest.compact())
        for stretch in scan.over(range(cursor["slot"], ENDLESS)):
            done, start, slots = stretch.done, int(stretch.slots[0]), slots + len(stretch.slots)
            ends = np.bincount(done.each_slot, minlength=len(stretch.slots)).cumsum()
            part = stretch.result.take(slice(used, None)) if used else stretch.result
            yield Segment(row + used, part, functools.partial(restart, row, start, ends, stretch.restart))
            row, used = row + done.rows, 0

    return Tape(stream, cursor["row"], saved)
