"""`read`, and what every `read_` call is made of."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from feedline.core.errors import ArgumentError, DataError, public
from feedline.core.text import listing
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.tfrecords import read_tfrecords
from feedline.dataset.stages.files import Files
from feedline.formats.format import has_suffix
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.format import Payloads
from feedline.storage.companions import is_companion
from feedline.storage.paths import resolve

Features: TypeAlias = Mapping[str, Any] | Sequence[str] | None
Options: TypeAlias = Mapping[str, Any] | None
Read = TypeVar("Read", bound=Callable[..., Dataset])

_suffixes: dict[Callable[..., Dataset], Sequence[str]] = {read_tfrecords: Payloads.suffixes}


def opens(*suffixes: str) -> Callable[[Read], Read]:
    """Mark a `read_` call as the one that `read` makes for files with these endings."""

    def mark(call: Read) -> Read:
        _suffixes[call] = suffixes
        return call

    return mark


def dataset_of(
    name: str, files: Any, format: Any, features: Features, on_error: str, storage_options: Options
) -> Dataset:
    """The records of some files, as the stage `name`."""
    return Dataset(Files(name, Source(files, format, features, storage_options=storage_options), on_error))


@public
def read(
    files: Any,
    features: Features = None,
    *,
    format: Any = None,
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """Files of any format, which is told by their suffix.

    Args:
        files: A path, folder, glob, `name@16`, `name-{000..099}.tar` or URL, or a list of them.
        features: A list of names, such as `["text", "meta/id"]`, or a spec or `fl.Feature` for each name.
            Left out, all are read, and their specs are inferred and then enforced.
        format: An `fl.Format` of your own.
        on_error: `"skip"` drops damaged records and those that fail in a later `map`, and `"replace"`
            has others stand in for them. Each is logged, and counted in `iterator.stats().skipped`.
        storage_options: Passed to fsspec, for remote files.
    """
    if isinstance(format, str):
        calls = listing(sorted(call.__name__ for call in _suffixes), 20)
        raise ArgumentError(f"format must be an fl.Format, not {format!r}.", f"Call one of {calls} instead.")
    if format is not None:
        return dataset_of("read", files, format, features, on_error, storage_options)
    files = list(files) if isinstance(files, Iterator) else files  # It is gone through twice.
    call = call_for(files, storage_options)
    if features is not None and "features" not in inspect.signature(call).parameters:
        raise ArgumentError(f"{call.__name__} reads these files, which have no features.", "Leave them out.")
    chosen = {} if features is None else {"features": features}
    return call(files, **chosen, on_error=on_error, storage_options=storage_options)


def call_for(
    files: Any, storage_options: Options = None, otherwise: Callable[..., Dataset] | None = None
) -> Callable[..., Dataset]:
    """The `read_` call for these files, by their names alone. `otherwise` is for names that say nothing."""
    known = [suffix for suffixes in _suffixes.values() for suffix in suffixes]
    options = dict(storage_options) if isinstance(storage_options, Mapping) else {}
    # Shards of records often have no suffix, so a folder's files cannot be told by theirs alone.
    entries = resolve(files, options, lambda name: has_suffix(name, known) or not is_companion(name, "*"))
    paths = {os.path.basename(e.path.partition("?")[0] if e.is_remote else e.path): e.path for e in entries}
    found: dict[Callable[..., Dataset], str] = {}
    # Notes and metadata, such as a .txt or a .json, count only where there is nothing else.
    for names in ([name for name in paths if not is_companion(name, "*")], paths):
        found = found or {call: name for name in names if (call := call_by_name(name))}
    if otherwise and not found:
        return otherwise
    if len(found) == 1:
        return next(iter(found))
    if found:
        calls = " or ".join(f"fl.{call.__name__}" for call in found)
        problem, advice = f"the files are of several formats: {listing(found.values())}.", f"Call {calls}."
    else:
        problem = (
            f"cannot tell the format from the name. The known suffixes are {listing(sorted(known), 40)}."
        )
        advice = "Call the format's own function, such as fl.read_tfrecords, or pass format=YourFormat()."
    raise DataError(problem, advice, path=next(iter(paths.values())))


def call_by_name(name: str) -> Callable[..., Dataset] | None:
    marked = next((call for call, suffixes in _suffixes.items() if has_suffix(name, suffixes)), None)
    is_bare = "." not in name.removesuffix(".gz") and not is_companion(name, "*")
    return marked or (read_tfrecords if is_bare else None)
