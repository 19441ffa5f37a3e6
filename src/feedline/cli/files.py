"""What the commands that take FILES share: finding them, going through their records, and parsing those."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from feedline.cli import terminal
from feedline.cli.terminal import WrongCall
from feedline.core.chunk import Chunk
from feedline.core.column import Column
from feedline.core.errors import DataError
from feedline.core.ragged import to_values
from feedline.core.text import listing
from feedline.formats.source import Source
from feedline.formats.tfrecord.example.survey import Survey
from feedline.formats.tfrecord.format import Payloads, open_records
from feedline.formats.tfrecord.records.framing import OVERHEAD
from feedline.formats.tfrecord.records.payloads import payloads_of
from feedline.formats.tfrecord.schema import Schema
from feedline.storage.paths import check_complete, is_companion
from feedline.storage.stores import is_url

Files = Annotated[
    list[str], typer.Argument(metavar="FILES...", help="Paths, folders, globs, name@16 or URLs.")
]


def record_names(names: list[str]) -> list[str]:
    """A shell expands a glob before feedline sees it, so this does for its matches what a glob would."""
    is_data = Payloads().is_data
    others = [n for n in names if os.path.isfile(n) and is_companion(os.path.basename(n), "*", is_data)]
    if 0 < len(others) < len(names):
        terminal.note(f"left out as no record files: {listing(map(os.path.basename, others), 6)}.")
        names = [name for name in names if name not in others]
    try:
        check_complete(names if len(names) > 1 else [], "*")
    except DataError as error:
        terminal.note(f"among these files, {error.problem}")
    return names


def open_files(names: list[str]) -> Source:
    try:
        return open_records(names)
    except DataError as error:
        if any(error.path == os.path.abspath(name) and not os.path.exists(name) for name in names):
            raise WrongCall(str(error)) from None
        raise


def shown(path: str) -> str:
    """A path as short as it can be while it still leads to the file."""
    return path if is_url(path) else path.removeprefix(os.path.join(os.getcwd(), ""))


def payloads(
    files: Source, verb: str, on_damage: Callable[[DataError], None] | None = None
) -> Iterator[Chunk]:
    """Every record, verified, under a progress bar. With `on_damage`, damaged ones go there instead."""
    # A compressed file's size says little of its records', so the bar goes by files unless all are plain.
    by_bytes = False
    with contextlib.suppress(DataError):  # Reading will meet the same fault, and report it in its turn.
        by_bytes = files.is_cheap
    total = sum(files.sizes) if by_bytes else len(files.paths) if len(files.paths) > 1 else None
    with terminal.progress(verb, total) as advance:
        for number in range(len(files.paths)):
            for piece in files.pieces(number, (), tolerant=on_damage is not None):
                if piece.raw:
                    yield (chunk := payloads_of(piece.raw))
                    advance(int(chunk.columns[0].sizes.sum()) + OVERHEAD * chunk.rows if by_bytes else 0)
                elif piece.error and on_damage:
                    on_damage(piece.error)
            advance(0 if by_bytes else 1)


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
