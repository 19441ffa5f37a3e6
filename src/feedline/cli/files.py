"""Going through the records of a call, and parsing those that are payloads."""

import contextlib
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

from feedline.cli import terminal
from feedline.cli.calls import Call, files_of
from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column
from feedline.core.errors import DataError
from feedline.core.ragged import to_values
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.example.survey import Survey
from feedline.formats.tfrecord.format import Payloads
from feedline.formats.tfrecord.records.framing import OVERHEAD
from feedline.formats.tfrecord.records.payloads import payloads_of
from feedline.formats.tfrecord.schema import Schema
from feedline.runtime.failing import tried
from feedline.storage.stores import is_url

OnDamage: TypeAlias = Callable[[DataError], None] | None
Chunks: TypeAlias = Generator[Chunk, None, None]

_CLASSES_SHOWN = 10


def shown(path: str) -> str:
    """A path as short as it can be while it still leads to the file."""
    return path if is_url(path) else path.removeprefix(os.path.join(os.getcwd(), ""))


def chunks(call: Call, verb: str | None, on_damage: OnDamage = None) -> Chunks:
    """Every record, verified: its payload if the call has `records`, and otherwise its leaves.

    With a `verb` there is a progress bar. With `on_damage`, damaged records go there instead of being raised.
    """
    if call.is_of_records and not call.records:
        raise call.absence or DataError("there are no files.")
    if files := call.records or files_of(call.dataset):
        yield from _of_files(files, bool(call.records), verb, on_damage)
        return
    ds = call.dataset
    with terminal.progress(verb, len(ds)) as advance, contextlib.closing(ds.chunks()) as source:
        for chunk in source:
            yield chunk
            advance(chunk.rows)


def notes_of(call: Call) -> dict[str, str]:
    """What the numbers of some leaves stand for."""
    files, classes = files_of(call.dataset), call.dataset.class_names or {}
    notes: dict[str, str] = getattr(files and files.format, "notes", dict)()
    for name, each in (classes if isinstance(classes, dict) else {"label": classes}).items():
        first = ", ".join(f"{label} is {name!r}" for label, name in enumerate(each[:_CLASSES_SHOWN]))
        notes[name] = first + f", and {len(each) - _CLASSES_SHOWN:,} more" * (len(each) > _CLASSES_SHOWN)
    return notes


def _of_files(files: Source, as_payloads: bool, verb: str | None, on_damage: OnDamage) -> Chunks:
    leaves = range(0 if as_payloads else len(tree.leaves(files.spec)))
    decode = payloads_of if as_payloads else files.decoder(leaves)
    # Only plain TFRecord files say by their records how much of them has been read. Others go by files.
    by_bytes = False
    with contextlib.suppress(DataError):  # Reading will meet the same fault, and report it in its turn.
        by_bytes = bool(verb) and isinstance(files.format, Payloads) and files.is_cheap
    total = sum(files.sizes) if by_bytes else len(files.paths) if len(files.paths) > 1 else None
    with terminal.progress(verb, total) as advance:
        for number in range(len(files.paths)):
            with contextlib.closing(files.pieces(number, leaves, tolerant=bool(on_damage))) as pieces:
                for piece in pieces:
                    if piece.error and on_damage:
                        on_damage(piece.error)
                    for chunk in _decoded(decode, piece.raw, on_damage) if piece.raw else ():
                        yield chunk
                        advance(int(chunk.columns[0].sizes.sum()) + OVERHEAD * chunk.rows if by_bytes else 0)
            advance(0 if by_bytes else 1)


def _decoded(decode: Callable[[Chunk], Chunk], raw: Chunk, on_damage: OnDamage) -> Chunks:
    """The good rows. Without `on_damage`, the first bad one is raised after those before it."""
    done = tried(decode, raw, go_on=True)
    for row, error in sorted(done.failed.items()):
        assert isinstance(error, DataError)
        error.row = row
        raw.places.locate(error)
        if not (on_damage and error.is_damage):
            yield from [done.chunk.take(slice(row))] if row and not on_damage else ()
            raise error
        on_damage(error)
    if done.rows:
        yield done.chunk


@dataclass
class Parsed:
    """Some records' features: as their writer recorded them, or else as these very records have them."""

    survey: Survey
    schema: Schema
    columns: dict[str, Column]

    @classmethod
    def of(cls, chunk: Chunk, written: Schema | None) -> "Parsed":
        """Raises a `DataError` for a record that is not an Example."""
        with chunk.locating():
            survey = Survey.of(records := chunk.columns[0].ragged())
            schema = written or readable(survey)
            return cls(survey, schema, schema.parser()(records) if schema.features else {})

    def values(self, name: str, rows: Any = slice(None)) -> list[Any]:
        return list(to_values(self.columns[name].take(rows), self.schema.features[name].spec))


def readable(survey: Survey) -> Schema:
    """The inferred schema, less the features whose type differs between records."""
    return Schema.inferred(survey).select(
        name for name, seen in survey.features.items() if len(seen.kinds) < 2
    )
