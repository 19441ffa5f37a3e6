"""`feedline head`: the first records, feature by feature."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from feedline.cli import contents, terminal
from feedline.cli.files import Files, Parsed, open_files, record_names, shown
from feedline.cli.terminal import FAINT, NAME, SPEC, say
from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.core.ragged import Ragged
from feedline.core.values import spec_of
from feedline.formats.source import Source
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.records.payloads import payloads_of
from feedline.formats.tfrecord.schema import Schema

_WIDTH = 72  # About how many characters of a list are shown.


def head(
    files: Files, count: Annotated[int, typer.Option("-n", min=0, metavar="N", help="How many records.")] = 3
) -> None:
    """Print the first records."""
    opened = open_files(record_names(files))
    written, number = sidecar.schema_of(opened), -1
    with contextlib.closing(_records(opened)) as records:
        for number, record in zip(range(count), records, strict=False):
            if number:
                say()
            file, position, _ = record.places.table[0].tolist()
            say((f"record {position}", NAME), (f" of {shown(opened.paths[file])}", FAINT))
            terminal.table(_rows(record, written))
    if count and number < 0:
        say("There are no records.")


def _records(files: Source) -> Any:
    for number in range(len(files.paths)):
        for piece in files.pieces(number, ()):
            assert piece.raw
            yield from (payloads_of(piece.raw.take(slice(row, row + 1))) for row in range(piece.rows))


def _rows(record: Chunk, written: Schema | None) -> list[list[terminal.Words]]:
    try:
        parsed = Parsed.of(record, written)
    except DataError:
        if written:
            raise
        return [[("not an Example:", FAINT), contents.preview(record.columns[0].row(0).tobytes())]]
    values = {name: parsed.values(name)[0] for name in parsed.columns}
    rows: list[list[terminal.Words]] = [
        [name, (str(spec_of(value)), SPEC), _preview(value)] for name, value in values.items()
    ]
    mixed = [] if written else [name for name in parsed.survey.features if name not in values]
    rows += [[name, "", ("its type differs between steps", FAINT)] for name in mixed]
    return rows or [[("no features", FAINT)]]


def _preview(value: Any, room: int = _WIDTH) -> str:
    if isinstance(value, bytes) or (not isinstance(value, Ragged) and not value.ndim):
        is_bytes = isinstance(value, bytes) or value.dtype == object
        return contents.preview(bytes(value)) if is_bytes else str(value)
    return f"[{', '.join(_entries(value, room))}]"


def _entries(values: Any, room: int) -> Iterator[str]:
    for index in range(len(values)):
        if index and room <= 0:
            yield "..."
            return
        yield (text := _preview(values[index], room))
        room -= len(text) + 2
