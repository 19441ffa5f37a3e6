"""`feedline convert`: TFRecord files from other kinds of data."""

import enum
import importlib
import importlib.util
import io
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal as file_size

import feedline as fl
from feedline.cli import terminal
from feedline.cli.converting import Batch, Reading, Source, records
from feedline.cli.files import open_files, record_names
from feedline.cli.terminal import FAINT, GOOD, NAME, SPEC, WrongCall, say
from feedline.core.text import counted
from feedline.formats.tfrecord.layout import Layout
from feedline.formats.tfrecord.sidecar import Sidecar
from feedline.formats.tfrecord.writing.rows import keys_of
from feedline.formats.tfrecord.writing.shards import Shards
from feedline.formats.tfrecord.writing.writer import write
from feedline.runtime.options import default_threads
from feedline.storage.stores import is_url

# The module in `converting` that reads each kind of file, by the end of its name.
_READERS = {
    "arrays": r"\.npz",
    "parquet": r"\.(parquet|parq|pq)",
    "csv": r"\.(csv|tsv|tab|txt)(\.(gz|bz2|zst))?",
    "jsonl": r"\.(jsonl|ndjson|json)(\.(gz|bz2|zst))?",
}
_TABLES = ("parquet", "csv", "jsonl")
_OPTIONS = {
    "drop": ("arrays", *_TABLES),
    "text": _TABLES,
    "delimiter": ["csv"],
    "decimal": ["csv"],
    "header": ["csv"],
}


class Compression(enum.StrEnum):
    gzip = enum.auto()
    zlib = enum.auto()
    none = enum.auto()


def convert(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="An image folder, or .npz, Parquet, CSV, JSON Lines or TFRecord files."
        ),
    ],
    out: Annotated[str, typer.Argument(metavar="OUT", help="The file to write. Shards add -00000-of-00016.")],
    shards: Annotated[int, typer.Option(min=1, max=99_999, metavar="N", help="How many files to write.")] = 1,
    compression: Annotated[
        Compression | None, typer.Option(case_sensitive=False, help="By default, gzip if OUT ends in .gz.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave this column or array out.")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Store this column as text.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of CSV and JSON Lines.")] = "utf-8-sig",
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHAR", help="CSV: by default , ; | or tab, as found.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(metavar="CHAR", help="CSV: the decimal mark, . or ,")] = None,
    header: Annotated[
        int | None, typer.Option(min=0, metavar="LINE", help="CSV: the line of names; 0 for none.")
    ] = None,
) -> None:
    """Write images, arrays or tables as records, or reshard records."""
    reading = Reading(
        drop or [], text or [], encoding, delimiter and delimiter.replace("\\t", "\t"), decimal, header
    )
    kind, paths = _kind_of(sources)
    _check_options(reading, kind)
    chosen = compression or (Compression.gzip if out.endswith(".gz") else Compression.none)
    # An OUT that names a table is a source: the last match of a glob, with OUT forgotten.
    if not os.path.basename(out) or os.path.isdir(out) or is_url(out) or _reader_for(out):
        raise WrongCall(f"OUT must be a local record file, such as data/train.tfrecords, not {out!r}.")
    if len(sources) > 1 and kind == "records" and os.path.exists(out):
        raise WrongCall(
            f"{out!r} exists, and may be a glob's last match.", "Name a new OUT, or remove that file."
        )
    files = Shards(out, shards, None if chosen is Compression.none else chosen.value)
    opened = open_files(record_names(paths)) if kind == "records" else None
    if {path.resolve() for path in files.paths} & {
        Path(path).resolve() for path in (opened.paths if opened else paths)
    }:
        raise WrongCall(f"writing {out!r} would replace a source.", "Write under another name.")
    with files:
        rows = records.copy(opened, files) if opened else _write(_read(kind, paths, reading), files, paths[0])
    name = out if shards == 1 else f"{out}@{shards}"
    size = file_size(sum(path.stat().st_size for path in files.paths))
    say((f"Wrote {counted(rows, 'record')}", GOOD), f" to {name} ({counted(shards, 'file')}, {size}).")
    say(("To look at them:  ", FAINT), f"feedline inspect {shlex.quote(name)}")


def _reader_for(path: str) -> str | None:
    return next((kind for kind, end in _READERS.items() if re.search(f"{end}$", path, re.IGNORECASE)), None)


def _kind_of(sources: list[str]) -> tuple[str, list[str]]:
    if len(sources) == 1 and os.path.isdir(sources[0]):
        inside = sorted(path for path in Path(sources[0]).iterdir() if not path.name.startswith((".", "_")))
        if parts := [str(path) for path in inside if _reader_for(path.name) == "parquet"]:
            return "parquet", parts
        return "images" if any(path.is_dir() for path in inside) else "records", sources
    kinds = set(map(_reader_for, sources))
    if None in kinds:  # Whatever else a glob matched is left out, or refused as no record file.
        return "records", sources
    if len(kinds) > 1:
        raise WrongCall("the sources are of several kinds.", "Convert each kind by itself.")
    if absent := next((path for path in sources if not os.path.isfile(path)), None):
        raise WrongCall(f"there is no local file {absent!r}.")
    return str(kinds.pop()), sources


def _check_options(reading: Reading, kind: str) -> None:
    for option, kinds in _OPTIONS.items():
        if getattr(reading, option) not in (None, []) and kind not in kinds:
            raise WrongCall(f"--{option} does not apply to this kind of source.")
    if reading.decimal not in (None, ".", ","):
        raise WrongCall(f'--decimal takes "." or ",", not {reading.decimal!r}.')
    if reading.delimiter is not None and not re.fullmatch(r"[\t !#-~]", reading.delimiter):
        raise WrongCall(f"--delimiter takes one ASCII character, or \\t, not {reading.delimiter!r}.")
    try:
        io.TextIOWrapper(io.BytesIO(), reading.encoding)
    except LookupError:
        raise WrongCall(
            f"--encoding takes a name such as cp1252 or utf-16, not {reading.encoding!r}."
        ) from None


def _read(kind: str, paths: list[str], reading: Reading) -> Source:
    if kind in _TABLES and not importlib.util.find_spec("pyarrow"):
        raise fl.FeedlineError("tables are read by pyarrow, which is not installed.", "pip install pyarrow")
    with terminal.progress("Reading"):
        return importlib.import_module(f"feedline.cli.converting.{kind}").read(paths, reading)


def _write(source: Source, files: Shards, path: str) -> int:
    layouts: dict[str, Layout] = {}

    def batches() -> Iterator[Batch]:
        with terminal.progress("Writing", source.rows) as advance:
            for rows, leaves in source.batches:
                layouts.update({layout.key: layout for layout, _ in leaves})
                yield rows, leaves
                advance(rows)

    write(files, batches(), source.rows, default_threads())
    if not layouts:
        raise fl.DataError(
            f"there is nothing to write: it has no {'columns' if source.rows else 'rows'}.", path=path
        )
    files.publish(Sidecar(keys_of(dict.fromkeys(layouts), ()), layouts, []))
    terminal.table(
        [[(key, NAME), (str(each.spec), SPEC), source.notes.get(key, "")] for key, each in layouts.items()]
    )
    return source.rows
