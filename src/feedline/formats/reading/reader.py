"""Calling a format: whatever it gives becomes chunks that fit its spec, or errors that name their place."""

import abc
import contextlib
import json
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, DataError, FeedlineError
from feedline.core.failures import Partial, survivors
from feedline.core.spec import Spec
from feedline.formats.format import Block, Columns, Format, offers, part_of
from feedline.formats.reading.columns import Wanted
from feedline.formats.reading.table import Damage, Table
from feedline.formats.selection import Leaf, Selection
from feedline.storage import faults
from feedline.storage.file import File
from feedline.storage.threads import Stopped

if TYPE_CHECKING:
    from feedline.formats.reading.index import Index

_FILES_TRIED = 8  # For a spec, if the first are damaged.


class Gathering(Format, abc.ABC):
    """A scanned format that does for itself, faster, what is otherwise built on `scan` and `take_at`."""

    @abc.abstractmethod
    def table(self, file: File, tolerant: bool) -> Table:
        """As `Table.scanned` would make it, with its entries."""

    @abc.abstractmethod
    def gatherer(self, index: "Index", paths: Sequence[str]) -> Callable[[np.ndarray], Chunk]:
        """A function from records' numbers across the files to all of their `stored` columns."""


class Reader:
    def __init__(self, format: Any, files: Sequence[File], features: Any = None) -> None:
        if not offers(format, "spec") or not (_has_table(format) or offers(format, "scan")):
            raise ArgumentError(
                f"{format!r} is not a format: it needs the methods spec, and either blocks and read, or scan."
            )
        selection = Selection(features)
        self.format = part_of(format, "for_features")(selection.features) if selection.features else format
        with self.guarding(files[0]):
            self.format = part_of(self.format, "for_files")(files)
        self.has_table = _has_table(self.format)
        found, self.class_names = self._describe([file for file in files if file.size] or files)
        element = selection.applied(found)
        self.spec = tree.map_leaves(lambda leaf: leaf.spec, element)
        self.leaves: list[Leaf] = tree.leaves(element)
        self._stored: dict[frozenset[int], Wanted] = {}

    def wanted(self, leaves: Collection[int]) -> Wanted:
        return Wanted({leaf: self.leaves[leaf] for leaf in sorted(leaves)})

    def stored(self, leaves: Collection[int]) -> Wanted:
        """The columns of a raw chunk. Their numbers do not depend on `leaves`."""
        if (key := frozenset(leaves)) not in self._stored:
            self._stored[key] = self._raw(key) if offers(self.format, "decoder") else self.wanted(key)
        return self._stored[key]

    def _raw(self, leaves: Collection[int]) -> Wanted:
        stored = part_of(self.format, "stored")
        numbers = {name: number for number, name in enumerate(stored(self.names(range(len(self.leaves)))))}
        specs = {name: Spec(spec) for name, spec in stored(self.wanted(leaves).keys).items()}
        return Wanted({numbers[name]: Leaf(name, spec, spec) for name, spec in specs.items()})

    def names(self, leaves: Collection[int]) -> list[str]:
        """Those of the format's columns that these leaves are made from."""
        return list(dict.fromkeys(self.leaves[n].key for n in sorted(leaves) if self.leaves[n].found))

    def decoder(self, leaves: Collection[int]) -> Callable[[Chunk], Chunk]:
        if not offers(self.format, "decoder"):
            return lambda raw: raw.keeping(leaves)
        decode = self.format.decoder(self.names(leaves))
        stored = self.stored(leaves)
        wanted = self.wanted(leaves)

        def decoded(raw: Chunk) -> Chunk:
            try:
                given = decode({leaf.key: raw.columns[number] for number, leaf in stored.leaves.items()})
                return Chunk(wanted.checked(wanted.pick(given, raw.rows)[0]), raw.places)
            except Partial as partial:
                failed = {row: _placed(error, raw, row) for row, error in partial.failed.items()}
                places = raw.places.take(survivors(raw.rows, failed))
                picked = wanted.pick(partial.result, len(places.table))[0] if len(places.table) else None
                raise Partial(
                    None if picked is None else Chunk(wanted.checked(picked), places), failed
                ) from None
            except Exception as cause:
                if not (error := self._translated(cause)):
                    raise
                raise _placed(error, raw, error.row or 0) from error.__cause__

        return decoded

    def table(self, file: File, tolerant: bool) -> Table:
        """Damage that hides the count is in the table, or else raised, which it never is if `tolerant`."""
        try:
            with self.guarding(file):
                if self.has_table:
                    return Table.listed(self.format.blocks(file))
                if isinstance(self.format, Gathering):
                    table = self.format.table(file, tolerant)
                else:
                    with contextlib.closing(self.scan(file, None, [], tolerant)) as pieces:
                        table = Table.scanned(
                            pieces, tolerant=tolerant, entries=offers(self.format, "take_at")
                        )
        except DataError as error:
            if not (tolerant and error.is_damage):
                raise
            return Table([Block(1, max(file.size, 0))], damage=[Damage.of(error, 0, 0)])
        try:
            can_seek = file.can_seek
        except DataError as error:  # It is not compressed as was insisted, which the scan has noted.
            if not error.is_damage:
                raise
            can_seek = False
        table.is_plain_local = can_seek and not file.is_copy and not file.stored.is_remote
        return table if can_seek else table.unbroken()

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Generator[tuple[Block, Columns | DataError], None, None]:
        """The format's scan, with places as JSON gives them back. Damage that it raises is a last piece."""
        try:
            with self.guarding(file):
                for block, given in self.format.scan(file, place, names, tolerant):
                    if isinstance(given, DataError) and not given.is_damage:
                        raise given
                    if not type(block.rows) is type(block.nbytes) is type(block.place) is int:
                        place = json.loads(json.dumps(block.place, default=lambda value: value.tolist()))
                        block = replace(block, rows=int(block.rows), nbytes=int(block.nbytes), place=place)
                    if block.rows or isinstance(given, DataError):
                        yield block, given
        except DataError as error:
            if not error.is_damage:
                raise
            yield Block(0), error

    @contextlib.contextmanager
    def guarding(self, file: File) -> Iterator[None]:
        """Give what goes wrong in the format one of the three types, and the file's name."""
        try:
            yield
        except Stopped:
            raise
        except Exception as cause:
            error = self._translated(cause)
            if not error or error.is_damage:  # What was read may have been of another version.
                file.check_unchanged()
            if not error:
                raise
            if error.path in (None, file.stored.path):
                error.path = file.path
            raise error from error.__cause__

    def _translated(self, cause: Exception) -> DataError | None:
        if isinstance(cause, FeedlineError):
            return cause if isinstance(cause, DataError) else None
        if isinstance(cause, MemoryError):
            error: DataError = faults.out_of_memory()
        elif isinstance(cause, OSError) and cause.errno:
            error = faults.unreadable("", cause)
        elif isinstance(cause, part_of(self.format, "damage")):
            error = DataError(f"the data is damaged: {faults.reason(cause)}.", faults.RECOVER)
        else:
            return None
        error.path, error.__cause__ = None, cause
        return error

    def _describe(self, files: Sequence[File]) -> tuple[tree.Tree, Any]:
        """Damage is raised only if it leaves nothing to go by. Otherwise reading will meet it in its turn."""
        errors = []
        for file in files[:_FILES_TRIED]:
            try:
                with self.guarding(file):
                    return self.format.spec(file), part_of(self.format, "class_names")(file)
            except DataError as error:
                if not error.is_damage:
                    raise
                errors.append(error)
        raise errors[0]


def _has_table(format: Any) -> bool:
    return offers(format, "blocks") and offers(format, "read")


def _placed(error: DataError, raw: Chunk, row: int) -> DataError:
    error.row = row
    raw.places.locate(error).row = row
    return error
