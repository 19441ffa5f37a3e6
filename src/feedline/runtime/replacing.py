"""`on_error="replace"`: another element stands in for one that fails."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import DenseColumn
from feedline.core.keys import key_of
from feedline.runtime.demand import Demand
from feedline.runtime.failing import can_pass, fatal
from feedline.runtime.order import Request
from feedline.runtime.parts import Done, Part, Wish
from feedline.runtime.readers import Cursors, Derived, Read, Reader

REAL = -1  # A further leaf of the rows: False for a stand-in.

# A stand-in is sought among the rows around the failure, which a stream has at hand. It is one of the very
# rows that are being read, so it never comes from another part of a split.
_NEAR = 256
_TRIES = 16  # Then, where any row can be reached, among all of them.
_STRIDE = 353  # A prime above `_NEAR`, so that the tries go through all of them.
_KEY = key_of("replace")


class _Windows:
    def slots(self, count: int) -> int:
        return count

    def consumed(self, position: int, count: int) -> Sequence[int]:
        return [position // _NEAR * _NEAR]

    def needed(self, stop: int, count: int) -> Sequence[int]:
        return [-(-stop // _NEAR) * _NEAR]

    def cursor(self, position: int, count: int) -> Cursors:
        return {}


def replacing(demand: Demand, reader: Reader, open_anywhere: Callable[[], Reader] | None) -> Reader:
    """The same rows, of which none fails. `open_anywhere` gives a reader of them that can seek."""
    anywhere = open_anywhere and functools.cache(open_anywhere)

    def read(request: Request) -> Part:
        near = reader.read if reader.can_seek else _held(reader, request)
        work = functools.partial(_replaced, demand, near, reader.count, anywhere)
        return Part(work, reader.read(request), request)

    return Derived(_Windows(), read, [reader], [""])  # type: ignore[arg-type]


def _held(reader: Reader, request: Request) -> Read:
    """The windows around those rows, which the stream will have forgotten by the time that they fail."""
    first, last = (int(each) // _NEAR * _NEAR for each in (request.positions.min(), request.positions.max()))
    part = reader.read(Request.over(range(first, min(last + _NEAR, reader.count)), int(request.laps[0])))
    return lambda others: part.take(others.positions - first)


def _replaced(
    demand: Demand, near: Read, count: int, anywhere: Callable[[], Reader] | None, part: Part, wish: Wish
) -> Done:
    if wish.is_idle:
        return Done(Chunk.blank(part.rows), part)
    everything, (own, request) = Wish(demand.leaves, final=True), part.inputs
    first = own.compute(everything)
    errors = {slot: error for slot, error in sorted(first.failed.items()) if can_pass(error)}
    dones, places, missing = [first], [np.arange(part.rows)], np.array(list(errors), np.int64)
    for turn in range(2 * _TRIES if anywhere else _NEAR):
        if not len(missing):
            break
        demand.run.check()
        failed = request.take(missing)
        if anywhere and turn >= _TRIES:
            bits = failed.keys(key_of(int(_KEY), turn)) % np.uint64(min(anywhere().count, 1 << 40))
            others = anywhere().read(failed.at(bits.astype(np.int64)))
        else:
            starts = failed.positions // _NEAR * _NEAR
            sizes = np.minimum(count - starts, _NEAR)
            step = failed.keys(_KEY).view(np.int64) % 2**32 + _STRIDE * turn
            ahead = 1 + step % np.maximum(sizes - 1, 1)
            others = near(failed.at(starts + (failed.positions - starts + ahead) % sizes))
        dones.append(others.compute(everything))
        places.append(missing)
        missing = np.delete(missing, dones[-1].each_slot)
    done = Done.merging(dones, places, everything)
    lost = {slot: error for slot, error in first.failed.items() if slot in missing or slot not in errors}
    for error in (errors[slot] for slot in missing.tolist()):
        error.advice = 'All the elements tried in its place fail too. To drop them: on_error="skip"'
        fatal(error)
    # The copies that pad a last batch are one element.
    for error in {
        (request.positions[s], request.laps[s]): e for s, e in errors.items() if s not in lost
    }.values():
        demand.run.meter.skip(error, replaced=True)
    real = DenseColumn(~np.isin(done.each_slot, list(errors)))
    chunk = Chunk(done.chunk.columns | {REAL: real}, done.chunk.places)
    return Done.of(chunk, done.each_slot if lost else None, lost).more(wish)
