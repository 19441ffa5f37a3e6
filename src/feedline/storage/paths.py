"""From a `files` argument to the files that it names. Nothing is opened."""

import collections
import fnmatch
import itertools
import os
import re
import reprlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from feedline.core.errors import ArgumentError, DataError
from feedline.core.text import counted, did_you_mean, listing
from feedline.storage.stores import File, LocalStore, RemoteStore, is_http, is_url, store_of

METADATA_SUFFIX = ".feedline.json"

_MOST_MISSING = 100  # Stop looking for shards after this many.
_SHARD = re.compile(r"(.*-)(\d{5,})(-of-(\d{5,})[^/]*)", re.DOTALL)
_SHARD_SET = re.compile(r"(.*)@(\d+)(\.[^/]*)?", re.DOTALL)
_RECORDS_NAME = re.compile(r"(\.(tf_?)?rec(ord)?s?|-of-\d{5,})(\.(gz|gzip|z|zz|zlib))?$", re.IGNORECASE)
_COMPANION_NAME = re.compile(
    r"^_|^(readme|licen[cs]e|manifest|meta(data)?|index|schema|stat(istic)?s|success|\w+sums)(\.\w+)?$"
    r"|(\.(\w*idx|\w*index|meta(data)?|jsonl?|ya?ml|toml|xml|html|txt|pbtxt|md|[ct]sv|log|ini|db|py|sh|ipynb"
    r"|np[yz]|pkl|crc|md5|sha\d+|lock|tmp|done|success)|[_-](index|idx|metadata)|_\$folder\$)$",
    re.IGNORECASE,
)


def resolve(files: Any, options: dict[str, Any]) -> list[File]:
    """The files that a path, folder, glob, `name@16` or URL names, sorted. A list keeps its own order."""
    several = isinstance(files, Iterable) and not isinstance(files, str | bytes | os.PathLike)
    names = [_name(each) for each in (files if several else [files])]
    if isinstance(files, set | frozenset):
        names.sort()  # A set's order differs between processes.
    names = [name for name in names if not name.endswith(METADATA_SUFFIX)]
    if not names:
        raise DataError("no record files were given.", "Pass a path, a folder, a glob, or a list of them.")
    with ThreadPoolExecutor(16) as pool:  # Each URL costs a round trip.
        each = pool.map if sum(map(is_url, names)) > 1 else map
        found = each(lambda name: _expand(name, store_of(name, options)), names)
        return list(itertools.chain.from_iterable(found))


def _name(given: Any) -> str:
    if not isinstance(given, str | bytes | os.PathLike) or not (name := os.fsdecode(given)) or "\0" in name:
        raise ArgumentError(
            f"files must be a path, a folder, a glob, a URL or a list of them, not {reprlib.repr(given)}."
        )
    name = name.removeprefix("file://")
    return name if is_url(name) else os.path.abspath(os.path.expanduser(name))


def _expand(name: str, store: LocalStore | RemoteStore) -> list[File]:
    if file := store.file(name):
        return [file]
    if (inside := store.listing(name)) is not None:
        return _records_among(inside, name, "*", store)
    if parts := _SHARD_SET.fullmatch(name):
        return _shard_set(name, parts[1], int(parts[2]), parts[3] or "", store)
    if re.search(r"[*\[]" if is_http(name) else r"[*?\[]", name):
        if matches := store.glob(name):
            return _records_among(matches, name, os.path.basename(name), store)
        raise DataError("no files match this pattern.", _nearby(name), path=name)
    raise DataError("no such file or folder: it does not exist.", _nearby(name), path=name)


def _records_among(paths: list[str], name: str, pattern: str, store: LocalStore | RemoteStore) -> list[File]:
    wanted = [path for path in sorted(paths) if not is_companion(os.path.basename(path), pattern)]
    files = [file for path in wanted if (file := store.file(path))]
    if not files:
        names = sorted(os.path.basename(path.rstrip("/")) for path in paths)
        raise DataError(
            f"no record files are here, only {listing(names, 6)}."
            if names
            else "no files are in this folder.",
            "To read the files in subfolders, write a glob such as 'data/**/*.tfrecord'." if wanted else "",
            path=name,
        )
    check_complete([file.path for file in files], pattern)
    return files


def is_companion(name: str, pattern: str) -> bool:
    """Whether a file is of a kind that lies beside records: a marker, an index, metadata or notes."""
    if name.startswith(".") or name.endswith(METADATA_SUFFIX):
        return True
    suffix = os.path.splitext(name)[1]
    asked_for = bool(suffix) and pattern.endswith(suffix)
    return bool(_COMPANION_NAME.search(name)) and not asked_for and not _RECORDS_NAME.search(name)


def check_complete(paths: list[str], pattern: str) -> None:
    """Raise if a shard is absent that `pattern` would have matched: that is what a killed writer leaves."""
    sets = collections.defaultdict(set)
    for parts in filter(None, map(_SHARD.fullmatch, paths)):
        sets[parts[1], len(parts[2]), parts[3], int(parts[4])].add(int(parts[2]))
    for (stem, width, tail, count), found in sets.items():
        first = int(count in found and 0 not in found)  # Some writers count from 1.
        numbers = range(first, first + min(count, len(found) + 100_000))
        absent = (f"{stem}{number:0{width}}{tail}" for number in numbers if number not in found)
        if missing := [path for path in absent if fnmatch.fnmatchcase(os.path.basename(path), pattern)]:
            raise _missing_shards(missing, count)


def _shard_set(name: str, stem: str, count: int, suffix: str, store: LocalStore | RemoteStore) -> list[File]:
    def shards(stem: str, suffix: str) -> Iterator[str]:
        return (f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(count))

    if not count:
        raise DataError("a set of shards needs at least one.", path=name)
    # The number follows the whole name, or stands before its extension.
    forms = [(stem, suffix)]
    forms += [(stem[: dot.start()], stem[dot.start() :] + suffix) for dot in re.finditer(r"\.(?!.*/)", stem)]
    if not is_http(name):
        beside = map(_SHARD.fullmatch, sorted(store.listing(os.path.dirname(name)) or ()))
        tails = {parts[3][4 + len(parts[4]) :] for parts in beside if parts and parts[1] == f"{stem}-"}
        forms += [(stem, tail) for tail in sorted(tails) if not suffix and not is_companion(f"x{tail}", "*")]
    form = next((f for f in forms if any(map(store.file, itertools.islice(shards(*f), 3)))), forms[0])
    files, missing = [], []
    for path in shards(*form):
        if file := store.file(path):
            files.append(file)
        else:
            missing.append(path)
            if len(missing) == _MOST_MISSING:
                break
    if missing:
        raise _missing_shards(missing, count)
    return files


def _missing_shards(missing: list[str], count: int) -> DataError:
    names = [os.path.basename(path) for path in missing[:_MOST_MISSING]]
    how_many = f"{'at least ' * (len(names) == _MOST_MISSING)}{len(names)} of {counted(count, 'shard')}"
    return DataError(
        f"{how_many} {'is' if len(names) == 1 else 'are'} missing: {listing(names, 4)}.",
        "The writer or the copy may not have finished. To read the shards that exist, pass a list.",
        path=missing[0],
    )


def _nearby(name: str) -> str:
    """A hint from what does lie in a local folder."""
    if is_url(name):
        return ""
    folder, base = os.path.split(name)
    if not os.path.isdir(folder):
        return "" if re.search(r"[*?\[]", folder) else f"The folder {folder!r} does not exist."
    names = sorted(os.path.basename(path) for path in LocalStore().listing(folder) or ())
    if shard := next((s for s in map(_SHARD.fullmatch, names) if s and base.startswith(s[1][:-1])), None):
        return f"For the shards beside it, write {f'{shard[1]}*'!r}."
    return f"Its folder holds {listing(names, 6)}.{did_you_mean(base, names[:1000])}"
