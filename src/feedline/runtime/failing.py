"""Rows that fail. Work returns them beside the others, and `on_error` says what becomes of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.errors import DataError
from feedline.core.failures import Failures, Partial, attempt, survivors
from feedline.core.origin import Origin
from feedline.runtime.meter import Meter
from feedline.runtime.parts import Done, Part, Wish


def tried(work: Callable[[Any], Chunk | Done], given: Any, *, go_on: bool) -> Done:
    """`work(given)`, where `given` is a chunk or a request, and `work` may raise for a bad row."""

    def some(rows: slice) -> tuple[slice, Done]:
        count = rows.stop - rows.start
        try:
            result = work(given if count == given.rows else given.take(rows))
        except Partial as partial:
            result = Done.of(
                partial.result or Chunk.blank(0), survivors(count, partial.failed), partial.failed
            )
        return rows, result if isinstance(result, Done) else Done.of(result)

    results, failed = attempt(some, given.rows, go_on=go_on)
    if len(results) == 1 and results[0][0] == slice(0, given.rows):
        return results[0][1]
    places = [np.arange(rows.start, rows.stop) for rows, _ in results]
    done = Done.merging([done for _, done in results], places, Wish(final=True))
    return Done(done.chunk, done.rest, _slots(results) if done.rows else done.slots, done.failed | failed)


def _slots(results: list[tuple[slice, Done]]) -> np.ndarray:
    return np.concatenate([rows.start + done.each_slot for rows, done in results])


def blame(failed: Failures, places: Places | None, origin: Origin | None, *, tolerant: bool) -> None:
    """Give each error its record and the user's line. Unless `tolerant`, no later stage may pass over it."""
    if not failed:
        return
    for row, error in {id(error): (row, error) for row, error in sorted(failed.items())[::-1]}.values():
        if places and error.path is None and error.record is None:
            error.row = row
            places.locate(error)
        error.row, error.origin = None, error.origin or origin
        if not tolerant:
            fatal(error)


def fatal(error: Any) -> Any:
    error.is_fatal = True
    return error


def can_pass(error: Exception) -> bool:
    return isinstance(error, DataError) and error.is_damage and not hasattr(error, "is_fatal")


def skipped(done: Done, meter: Meter) -> Done:
    """`done`, with the slots that failed simply empty. They are counted."""
    for _, error in sorted(done.failed.items()):
        if can_pass(error):
            meter.skip(error)
    return Done(done.chunk, done.rest, done.slots, {s: e for s, e in done.failed.items() if not can_pass(e)})


def skipping(leaves: frozenset[int], meter: Meter, part: Part, wish: Wish) -> Done:
    """The work of `on_error="skip"`. Which slots hold a row is known only once all is computed."""
    return skipped(part.inputs[0].compute(Wish(leaves, final=True)), meter).more(wish)


def failing(error: Exception, rows: int) -> Part:
    """Slots that hold only this error."""
    return Part(functools.partial(_fail, error), Chunk.blank(rows))


def with_failures(done: Done, rows: Part) -> Part:
    """The slots that gave `done`, whose good `rows` are given.

    Those that failed will do so again, at no cost.
    """
    parts = [rows, *(failing(error, 1) for error in done.failed.values())]
    return Part.merging(parts, [done.each_slot, *(np.array([slot]) for slot in done.failed)])


def _fail(error: Any, part: Part, wish: Wish) -> Done:
    if wish.is_idle and can_pass(error):  # It holds a row until something takes its place.
        return Done(part.inputs[0], part)
    return Done.nothing(dict.fromkeys(range(part.rows), error))
