"""`feedline verify`: both checksums of every record."""

import functools
from collections.abc import Iterator

import typer

from feedline.cli import terminal
from feedline.cli.files import Files, open_files, payloads, record_names, shown
from feedline.cli.terminal import BAD, FAINT, GOOD, NAME, say
from feedline.core.errors import DataError
from feedline.core.text import counted
from feedline.formats.source import Source
from feedline.formats.tfrecord import sidecar
from feedline.storage.stores import is_url


def verify(files: Files) -> None:
    """Check every record's checksums, and list all the damage."""
    opened = open_files(record_names(files))
    problems: dict[str | None, int] = {}

    def report(error: DataError) -> None:
        problems[error.path] = problems.get(error.path, 0) + 1
        place = "" if error.record is None else f", record {error.record}, offset {error.offset}"
        say((shown(error.path or ""), NAME), place, ": ", error.problem)
        if error.advice.strip():
            terminal.paragraph(error.advice.strip(), FAINT, indent=2)

    whole = sum(chunk.rows for chunk in payloads(opened, "Verifying", report))
    for error in _unlike_written(opened):
        if error.path not in problems:
            report(error)
    everything = counted(len(opened.paths), "file")
    if not problems:
        return say(("OK: ", GOOD), f"{counted(whole, 'record')} in {everything}, and no damage.")
    say()
    say(
        (f"{counted(sum(problems.values()), 'problem')} in {len(problems):,} of {everything}. ", BAD),
        f"Whole records: {whole:,}.",
    )
    if whole:
        say("To read only those:  ", ('fl.read_tfrecords(files, on_error="skip")', terminal.SPEC))
    raise typer.Exit(1)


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
