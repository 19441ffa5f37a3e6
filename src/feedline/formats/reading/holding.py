"""Reading records by number where no row is cheap: from their blocks, or from all the data, decoded once."""

import contextlib
import itertools
import threading
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.column import Column
from feedline.core.errors import ArgumentError, DataError, GuardError, UnavailableError
from feedline.core.functions.digest import digest
from feedline.core.progress import waiting
from feedline.core.storage import cache_root
from feedline.formats.format import Block
from feedline.formats.reading.ahead import ReadAhead
from feedline.formats.reading.columns import Wanted
from feedline.formats.reading.pieces import Piece, Pieces
from feedline.formats.reading.piling import Pile
from feedline.formats.reading.table import Damage
from feedline.formats.reading.taking import in_groups, no_rows
from feedline.storage import eviction, faults
from feedline.storage.cache import Lease, locked
from feedline.storage.threads import NEVER, ProcessLock

if TYPE_CHECKING:
    from feedline.formats.reading.source import Source

FOLDER = "decoded-v1"
_AHEAD = 3  # Blocks that are decoded beside the one whose turn it is.


class Budget(NamedTuple):
    memory: int = 1 << 30  # The pipeline's. Decoded data is held if it takes at most half.
    check: Callable[[], None] = lambda: None  # Raises once nobody waits for the rows.


class _Whole(NamedTuple):
    columns: dict[int, Column]  # Of the records that are not damaged.
    damage: list[Any]  # For each stretch of the others: whether it is a `GuardError`, and its `Damage`.
    lease: Lease | None = None


class Held:
    """Some leaves of a source. It decodes all once told to, or once single blocks have cost as much."""

    def __init__(self, source: "Source", leaves: Collection[int], stored: Wanted, firsts: np.ndarray) -> None:
        self._source, self._leaves, self._stored, self._firsts = source, leaves, stored, firsts
        self._lock, self._spent = ProcessLock(), 0
        self._whole: _Whole | None = None
        self._latest: tuple[Any, list[Piece]] = (None, [])

    def take(self, numbers: np.ndarray, budget: Budget) -> Chunk:
        if not len(numbers):
            return no_rows(self._stored, self._source.paths)
        if not self._whole and self._spent > 2 * self._firsts[-1]:
            self.hold(budget)
        if self._whole:
            return self._from_whole(self._whole, numbers)
        return in_groups(self._firsts, lambda file, rows: self._from_file(file, rows, budget), numbers)

    def hold(self, budget: Budget) -> None:
        with self._lock():
            if not self._whole:
                with waiting("decoding the files, for random access") as say:
                    whole = self._decoded(budget, say)
                spans = np.array([each[:2] for _, each in whole.damage], np.int64).reshape(-1, 2)
                self._lost = spans[:, 0], spans.sum(axis=1), np.append(0, spans[:, 1].cumsum())
                self._whole, self._latest = whole, (None, [])

    def _from_file(self, file: int, rows: np.ndarray, budget: Budget) -> Chunk:
        blocks = self._source.blocks(file, True)
        firsts = np.cumsum([0, *(block.rows for block in blocks)])
        return in_groups(firsts, lambda n, some: self._from_block(file, blocks[n], some, budget), rows)

    def _from_block(self, file: int, block: Block, rows: np.ndarray, budget: Budget) -> Chunk:
        """The latest block is kept if it is small, as the next rows are often in it too."""
        records, (key, kept), chunks, size = rows + block.first, self._latest, [], 0
        is_known, seen = key == (file, block.first), []
        self._spent += 0 if is_known else block.rows
        for piece in kept if is_known else self._pieces((file, block), NEVER):
            budget.check()
            start, stop = records.searchsorted([piece.first, piece.first + piece.rows]).tolist()
            if start < stop and (error := piece.error):
                known = Damage.of(error, int(records[start]), 1)
                raise _error(isinstance(error, GuardError), known, self._source.paths[file], start)
            if start < stop and piece.raw:
                chunks.append(piece.raw.take(records[start:stop] - piece.first).compact())
            size += piece.raw.nbytes if piece.raw and not is_known else 0
            if size <= budget.memory // 8:
                seen.append(piece)
            elif stop == len(records):
                break
        if size <= budget.memory // 8:
            self._latest = (file, block.first), seen
        whole = Chunk.concatenate(chunks)
        return Chunk({leaf: column.read_only() for leaf, column in whole.columns.items()}, whole.places)

    def _from_whole(self, whole: _Whole, numbers: np.ndarray) -> Chunk:
        if numbers.min() < 0 or numbers.max() >= self._firsts[-1]:
            raise IndexError("a record number lies outside the files")
        if whole.lease:
            Lease.renew_all()
        table = np.full((len(numbers), 3), -1, np.int64)
        table[:, 0] = files = self._firsts.searchsorted(numbers, "right") - 1
        table[:, 1] = numbers - self._firsts[files]
        if whole.damage:
            starts, stops, lost = self._lost
            before = starts.searchsorted(numbers, "right")
            for row in np.flatnonzero((before > 0) & (numbers < stops[before - 1]))[:1].tolist():
                is_guard, known = whole.damage[before[row] - 1]
                known = Damage(int(table[row, 1]), *known[1:])
                raise _error(is_guard, known, self._source.paths[files[row]], row)
            numbers = numbers - lost[before]
        columns = {leaf: column.take(numbers) for leaf, column in whole.columns.items()}
        return Chunk(columns, Places(self._source.paths, table))

    def _decoded(self, budget: Budget, say: Callable[[str], None]) -> _Whole:
        """It starts in memory, and goes on in the cache folder once it is seen not to fit."""
        pile = Pile({n: leaf.spec for n, leaf in self._stored.leaves.items()}, self._stored.none())
        item, total, damage = self._item(), int(self._firsts[-1]), []
        if item.with_suffix(".json").exists() and (whole := _loaded(pile, item)):
            return whole
        with contextlib.ExitStack() as stack, _writing():
            most, is_on_disk = 0, False
            for file, piece, share in stack.enter_context(contextlib.closing(self._all(budget))):
                first = int(self._firsts[file]) + piece.first
                if piece.error:
                    damage.append(
                        [isinstance(piece.error, GuardError), Damage.of(piece.error, first, piece.rows)]
                    )
                elif piece.raw:
                    pile.add(piece.raw.columns, piece.rows)
                # By rows and by stored bytes. The lower one is believed, so that nothing is refused in vain.
                expected = int(pile.nbytes / max(done := (first + piece.rows) / total, share))
                if not is_on_disk and expected > budget.memory // 2:
                    say("waiting for another process to decode the files")
                    _lock(stack, item, budget)
                    if whole := _loaded(pile, item):
                        return whole
                    is_on_disk, most = True, eviction.capacity()
                if is_on_disk and expected > most:
                    raise faults.no_room("the decoded data", expected, most)
                if is_on_disk and pile.waiting > min(budget.memory // 8, 32 << 20):
                    eviction.make_room(pile.waiting)
                    pile.flush(item)
                where = "the cache folder" if is_on_disk else "memory"
                say(f"decoding about {expected / 1e6:,.0f} MB into {where}: {done:.0%}")
            if not is_on_disk:
                return _Whole(pile.held(), damage)
            pile.save(item, damage)
            if not (whole := _loaded(pile, item)):
                raise FileNotFoundError("it was removed meanwhile")
            return whole

    def _all(self, budget: Budget) -> Any:
        """Each piece in turn, after its file, and before the share of the stored bytes that it completes."""
        units = [(n, block) for n in range(len(self._firsts) - 1) for block in self._source.blocks(n, True)]
        ends = list(itertools.accumulate(block.nbytes for _, block in units))
        room = budget.memory // 8
        reading = ReadAhead(self._pieces, iter(units), 1, _AHEAD, room, room * self._source.is_remote)
        with contextlib.closing(reading):
            for ((file, block), pieces), end in zip(reading, ends, strict=True):
                for piece in pieces:
                    budget.check()
                    left = (block.first + block.rows - piece.first - piece.rows) / block.rows
                    yield file, piece, (end - block.nbytes * left) / max(ends[-1], 1)

    def _pieces(self, unit: tuple[int, Block], cancel: threading.Event) -> Pieces:
        file, block = unit
        stop = block.first + block.rows
        return self._source.pieces(
            file, self._leaves, start=block.place, stop=stop, tolerant=True, cancel=cancel
        )

    def _item(self) -> Path:
        try:
            name = digest((self._source.content(), sorted(self._leaves)))[:32]
        except ArgumentError:  # The format holds something that has no digest, so the copy is not shared.
            name = uuid.uuid4().hex
        return cache_root() / FOLDER / name


def _error(is_guard: bool, known: Damage, path: str, row: int) -> DataError:
    error = (GuardError if is_guard else DataError)(
        known.problem, known.advice, feature=known.feature, row=row
    )
    return faults.at(error, path, known.record, known.offset)


def _loaded(pile: Pile, item: Path) -> _Whole | None:
    lease, found = Lease(item), pile.load(item)
    return found and _Whole(*found, lease)


def _lock(stack: contextlib.ExitStack, item: Path, budget: Budget) -> None:
    """Be the one who writes `item` until `stack` closes. Whatever is then not part of a whole copy goes."""

    class Cancel(threading.Event):
        def is_set(self) -> bool:
            budget.check()
            return False

    def tidy(*_: object) -> None:
        with contextlib.suppress(OSError):
            kept = manifest.read_text() if (manifest := item.with_suffix(".json")).exists() else ""
            for path in item.parent.glob(f"{item.name}.*.values"):
                if f'"{path.name}"' not in kept:
                    path.unlink()

    item.parent.mkdir(parents=True, exist_ok=True)
    stack.enter_context(Lease(item))
    stack.enter_context(locked(item, Cancel()))
    stack.callback(tidy)
    tidy()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write the decoded data in {str(cache_root())!r}: {faults.reason(error)}."
        raise UnavailableError(problem, faults.MAKE_ROOM) from error
