"""The sources of text files. They may be plain, or compressed with gzip, bzip2 or Zstandard."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.core import arguments
from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.reading import Features, Options, dataset_of, opens
from feedline.dataset.sources.tables import text_columns
from feedline.formats.text import CSV, JSON, TEXT
from feedline.storage.paths import shared_folders


@opens(*TEXT)
@public
def read_text(
    files: Any, *, encoding: str = "utf-8", on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """Each line, empty ones too, as `bytes[]` of UTF-8 without its end. See `fl.read` for the arguments."""
    from feedline.formats.text.lines import Lines

    format = Lines(encoding=_encoding(encoding))
    return dataset_of("read_text", files, format, None, on_error, storage_options)


@opens(*JSON)
@public
def read_jsonl(
    files: Any,
    features: Features = None,
    *,
    text: Sequence[str] = (),
    infer_all: bool = False,
    encoding: str = "utf-8",
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """A dict for each line of JSON Lines, or for each item of a file that is one JSON array.

    Args:
        files: As for `fl.read`, like `features`, `on_error` and `storage_options`.
        text: Keys whose values are given as text, whatever their types.
        infer_all: Read all the files first, so that every record has a say in the specs.
        encoding: That of the files. Text is always given as UTF-8.
    """
    from feedline.formats.text.jsonl import JsonLines

    files = list(files) if isinstance(files, Iterator) else files  # It is gone through twice.
    format = JsonLines(
        above=shared_folders(files),
        infer_all=arguments.flag("infer_all", infer_all),
        text=text_columns(text),
        encoding=_encoding(encoding),
    )
    return dataset_of("read_jsonl", files, format, features, on_error, storage_options)


@opens(*CSV)
@public
def read_csv(
    files: Any,
    features: Features = None,
    *,
    text: Sequence[str] = (),
    infer_all: bool = False,
    delimiter: str | None = None,
    quote: str | None = '"',
    decimal: str | None = None,
    header: int | None = None,
    skip_first: int | None = None,
    skip_last: int | None = None,
    encoding: str = "utf-8",
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """A dict for each row that is not empty. A column is `int64`, `float64`, `bool` or else text.

    Args:
        files: As for `fl.read`, like `features`, `on_error` and `storage_options`.
        text: Columns to give as text, whatever they hold.
        infer_all: Read all the files first, so that every row has a say in the specs.
        delimiter: Left out, it is a comma, semicolon, tab or bar, or what a `sep=` line says.
        quote: None if no character is special, as in many TSV files.
        decimal: The decimal mark, `"."` or `","`. Left out, numbers that could be misread are refused.
        header: The line that has the names, from 1. With 0 they are `column_1`, `column_2` and so on.
        skip_first: Rows under each header that are no data. Left out, a row of units is refused.
        skip_last: The same, at the end of each file. Left out, a total is refused.
        encoding: That of the files. Text is always given as UTF-8.
    """
    from feedline.formats.text.csv import Csv

    for name, sign in (("delimiter", delimiter), ("quote", quote)):
        is_character = isinstance(sign, str) and len(sign.encode()) == len(sign.strip("\r\n")) == 1
        if sign is not None and not is_character:
            raise ArgumentError(f"{name} must be one ASCII character, not {sign!r}.")
    counts = {"header": header, "skip_first": skip_first, "skip_last": skip_last}
    files = list(files) if isinstance(files, Iterator) else files  # It is gone through twice.
    format = Csv(
        above=shared_folders(files),
        text=text_columns(text),
        infer_all=arguments.flag("infer_all", infer_all),
        delimiter=delimiter,
        quote=quote,
        decimal=arguments.choice("decimal", decimal, (".", ",", None)),
        encoding=_encoding(encoding),
        **{name: arguments.integer(name, n, 0) for name, n in counts.items() if n is not None},  # type: ignore[arg-type]
    )
    return dataset_of("read_csv", files, format, features, on_error, storage_options)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, TypeError):
        raise ArgumentError(f"{name!r} is no encoding.", 'Name one such as "cp1252" or "utf-16".') from None
