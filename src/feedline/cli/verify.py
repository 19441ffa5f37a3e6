"""`feedline verify`: every record, read as a pipeline would read it."""

import functools
from collections.abc import Callable, Iterator

import typer

import feedline as fl
from feedline.cli import terminal
from feedline.cli.files import chunks, shown
from feedline.cli.request import Request, advice_of, readable, reading
from feedline.cli.terminal import BAD, FAINT, GOOD, NAME, say
from feedline.core.chunk import Chunk
from feedline.core.column import entries
from feedline.core.errors import DataError
from feedline.core.text import counted
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord import sidecar
from feedline.storage.stores import is_url


@reading
def verify(request: Request) -> None:
    """Read every record, check its checksums, and list all the damage."""
    call = readable(request.call().without(request.drop))
    problems: dict[str | None, int] = {}

    def report(error: DataError) -> None:
        problems[error.path] = problems.get(error.path, 0) + 1
        where = {"record": error.record, "offset": error.offset, "feature": error.feature}
        place = "".join(f", {name} {value!r}" for name, value in where.items() if value is not None)
        say((shown(error.path or ""), NAME), place, ": ", error.problem)
        if advice := advice_of(error):
            terminal.paragraph(advice, FAINT, indent=2)

    whole = 0
    for chunk in chunks(call, "Verifying", report):
        whole += _decodable(chunk, report) if call.function is fl.read_image_folder else chunk.rows
    for error in _unlike_written(call.records) if call.records else ():
        if error.path not in problems:
            report(error)
    if call.absence:
        report(call.absence)
    everything = counted(len(call.files.paths), "file")
    if not problems:
        return say(("OK: ", GOOD), f"{counted(whole, 'record')} in {everything}, and no damage.")
    say()
    say(
        (f"{counted(sum(problems.values()), 'problem')} in {len(problems):,} of {everything}. ", BAD),
        f"Whole records: {whole:,}.",
    )
    if whole:
        say("To read only those:  ", (f'fl.{call.function.__name__}(..., on_error="skip")', terminal.SPEC))
    raise typer.Exit(1)


def _decodable(files: Chunk, report: Callable[[DataError], None]) -> int:
    """How many of these image files can be decoded, which is the only check that they have."""
    images, count = entries(files.columns[0]), 0
    for row, (file, _, _) in enumerate(files.places.table.tolist()):
        try:
            fl.image.decode(images.row(row).tobytes())
            count += 1
        except DataError as error:
            if not error.is_damage:
                raise
            report(DataError(error.problem, path=files.places.paths[file]))
    return count


def _unlike_written(files: Source) -> Iterator[DataError]:
    """What no checksum shows, but the writer's metadata does: a file that was cut between two records."""
    load = functools.cache(sidecar.Sidecar.load)
    for path, size in zip(files.paths, files.sizes, strict=True):
        for dataset, number, count in [] if is_url(path) else sidecar.memberships(path):
            if not (written := load(dataset)) or not number < count == len(written.shards):
                continue
            shard = written.shards[number]
            if not written.complete:
                yield DataError("its writer was stopped before it finished.", path=path)
            elif size != shard["bytes"] and (not size or sidecar.fingerprint(path)["head"] == shard["head"]):
                yield DataError(f"it has {size:,} bytes, but was written with {shard['bytes']:,}.", path=path)
