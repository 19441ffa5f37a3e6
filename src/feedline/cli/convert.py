"""`feedline convert`: TFRecord files from any that feedline reads."""

import enum
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.filesize import decimal as file_size

import feedline as fl
from feedline.cli import terminal
from feedline.cli.calls import Call
from feedline.cli.files import chunks, notes_of
from feedline.cli.request import Request, reading
from feedline.cli.terminal import FAINT, GOOD, NAME, SPEC, WrongCall, say
from feedline.core import tree
from feedline.core.text import counted
from feedline.dataset.sources.reading import call_by_name
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.records import frame
from feedline.formats.tfrecord.sidecar import Sidecar
from feedline.formats.tfrecord.writing.rows import keys_of
from feedline.formats.tfrecord.writing.shards import Shards, deflated
from feedline.formats.tfrecord.writing.writer import Leaves, write
from feedline.runtime.options import default_threads
from feedline.storage import urls


class Compression(enum.StrEnum):
    gzip = enum.auto()
    zlib = enum.auto()
    none = enum.auto()


@reading
def convert(
    request: Request,
    out: Annotated[str, typer.Argument(metavar="OUT", help="The file to write. Shards add -00000-of-00016.")],
    shards: Annotated[int, typer.Option(min=1, max=99_999, metavar="N", help="How many files to write.")] = 1,
    compression: Annotated[
        Compression | None, typer.Option(case_sensitive=False, help="By default, gzip if OUT ends in .gz.")
    ] = None,
) -> None:
    """Write any files as TFRecords, or reshard those."""
    # An OUT of another format is a source: the last match of a glob, with OUT forgotten.
    is_source = call_by_name(os.path.basename(out)) not in (None, fl.read_tfrecords)
    if not os.path.basename(out) or os.path.isdir(out) or urls.is_url(out) or is_source:
        raise WrongCall(
            f"OUT must be a local record file, such as data/train.tfrecords, not {urls.shown(out)!r}."
        )
    call = request.call().thorough().without(request.drop)
    if len(request.names) > 1 and (call.is_of_records or request.format) and os.path.exists(out):
        raise WrongCall(
            f"{out!r} exists, and may be a glob's last match.", "Name a new OUT, or remove that file."
        )
    for error in call.refusals():
        error.advice = f"{error.advice}\nOr leave it out: --drop {error.feature!r}"
        raise error
    if call.absence:
        raise call.absence
    chosen = compression or (Compression.gzip if out.endswith(".gz") else Compression.none)
    files = Shards(out, shards, None if chosen is Compression.none else chosen.value)
    if {path.resolve() for path in files.paths} & {Path(path).resolve() for path in call.files.paths}:
        raise WrongCall(f"writing {out!r} would replace a source.", "Write under another name.")
    with files:
        rows = _copy(call, files) if call.records else _write(call, files)
    name = out if shards == 1 else f"{out}@{shards}"
    size = file_size(sum(path.stat().st_size for path in files.paths))
    say((f"Wrote {counted(rows, 'record')}", GOOD), f" to {name} ({counted(shards, 'file')}, {size}).")
    say(("To look at them:  ", FAINT), f"feedline inspect {shlex.quote(name)}")


class _NoSidecar(Sidecar):
    """For records that came without one: it marks the write as unfinished, and then goes."""

    def save(self, path: str) -> None:
        if self.complete:
            Path(sidecar.location(path)).unlink(missing_ok=True)
        else:
            super().save(path)


def _copy(call: Call, shards: Shards) -> int:
    """Write and publish the payloads, byte for byte. Returns how many there are."""
    metadata = sidecar.describing(call.files) or _NoSidecar({}, {}, [])
    count = len(shards.paths)
    total = sum(chunk.rows for chunk in chunks(call, "Counting")) if count > 1 else None
    done = 0
    for chunk in chunks(call, "Writing"):
        owners = np.arange(done, done + chunk.rows) * count // total if total else np.zeros(chunk.rows, int)
        for shard in np.unique(owners).tolist():
            records = frame(chunk.columns[0].ragged().take(np.flatnonzero(owners == shard)))
            shards.append(shard, records, deflated(records) if shards.compression else None)
        done += chunk.rows
    shards.publish(metadata)
    return done


def _write(call: Call, shards: Shards) -> int:
    """Write and publish the elements, with a feature for each leaf. Returns how many there are."""
    spec, rows = call.dataset.spec, 0
    names = tree.names(spec)
    nesting = keys_of(dict.fromkeys(names) if isinstance(spec, dict) else spec, ())
    layouts = list(map(Layout.of, names, tree.leaves(spec)))
    # The plain lists. Where one is empty its key is left out, so that a reader's default fills it.
    lengths: dict[int, set[int]] = {leaf: set() for leaf, each in enumerate(layouts) if each.usual == (-1,)}
    layouts = [replace(each, optional=leaf in lengths) for leaf, each in enumerate(layouts)]

    def batches() -> Iterator[tuple[int, Leaves]]:
        nonlocal rows
        for chunk in chunks(call, "Writing"):
            rows += chunk.rows
            for leaf, seen in lengths.items():
                seen |= {int(chunk.columns[leaf].sizes.min()), int(chunk.columns[leaf].sizes.max())}
            yield chunk.rows, [(layout, chunk.columns[leaf]) for leaf, layout in enumerate(layouts)]

    write(shards, batches(), len(call.dataset) if len(shards.paths) > 1 else None, default_threads())
    if not rows:
        raise fl.DataError("there is nothing to write: it has no rows.", path=call.files.paths[0])
    for leaf, seen in lengths.items():
        if 0 not in seen:
            size = min(seen) if len(seen) == 1 else None
            layouts[leaf] = Layout.of(names[leaf], layouts[leaf].spec.with_outer([size]))
    shards.publish(Sidecar(nesting, dict(zip(names, layouts, strict=True)), []))
    notes = notes_of(call)
    terminal.table([[(each.key, NAME), (str(each.spec), SPEC), notes.get(each.key, "")] for each in layouts])
    return rows
