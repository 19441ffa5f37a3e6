"""`feedline head`: the first records, feature by feature."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from feedline.cli import contents, terminal
from feedline.cli.calls import Call
from feedline.cli.files import Parsed, chunks, shown
from feedline.cli.request import Request, readable, reading
from feedline.cli.terminal import FAINT, NAME, SPEC, say
from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.core.ragged import Ragged, to_values
from feedline.core.values import spec_of
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.schema import Schema

_WIDTH = 72  # About how many characters of a list are shown.


@reading
def head(
    request: Request,
    count: Annotated[int, typer.Option("-n", min=0, metavar="N", help="How many records.")] = 3,
) -> None:
    """Print the first records."""
    call, number = readable(request.call().without(request.drop)), -1
    written = sidecar.schema_of(call.records) if call.records else None
    with contextlib.closing(chunks(call, None)) as source:
        records = (chunk.take(slice(row, row + 1)) for chunk in source for row in range(chunk.rows))
        for number, record in zip(range(count), records, strict=False):
            if number:
                say()
            file, position, _ = record.places.table[0].tolist()
            say((f"record {position}", NAME), (f" of {shown(record.places.paths[file] or '')}", FAINT))
            terminal.table(_of_payload(record, written) if call.records else _of_leaves(record, call))
    if count and number < 0:
        say("There are no records.")


def _of_leaves(record: Chunk, call: Call) -> list[list[terminal.Words]]:
    spec = call.dataset.spec
    leaves = enumerate(tree.named_leaves(spec))
    return [_row(name, to_values(record.columns[leaf], each)[0]) for leaf, (name, each) in leaves]


def _row(name: str, value: Any) -> list[terminal.Words]:
    return [name, (str(spec_of(value)), SPEC), _preview(value)]


def _of_payload(record: Chunk, written: Schema | None) -> list[list[terminal.Words]]:
    try:
        parsed = Parsed.of(record, written)
    except DataError:
        if written:
            raise
        return [[("not an Example:", FAINT), contents.preview(record.columns[0].row(0).tobytes())]]
    values = {name: parsed.values(name)[0] for name in parsed.columns}
    rows = [_row(name, value) for name, value in values.items()]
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
