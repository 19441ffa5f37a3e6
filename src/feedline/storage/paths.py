"""From a `files` argument to the files that it names. Nothing is opened."""

import collections
import fnmatch
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from feedline.core.errors import ArgumentError, DataError
from feedline.core.text import counted, did_you_mean, listing
from feedline.storage import urls
from feedline.storage.companions import METADATA_SUFFIX, IsData, is_asked_for, is_companion, is_hidden
from feedline.storage.entry import Entry
from feedline.storage.lookups import Store, look_up_all, try_listing
from feedline.storage.stores import LocalStore, store_of
from feedline.storage.threads import side_by_side
from feedline.storage.urls import is_url

PARTITION = re.compile(r"([^=*?]+)=(.*)")  # The name of a folder that stands for a column's value.

_MOST_NUMBERED = 1_000_000
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_NOT_DATA = {"_temporary", "_delta_log"}  # Spark's folders for unfinished work, and for a table's history.
_MOST_MISSING = 100  # Stop looking for shards after this many.
_SHARD = re.compile(r"(.*-)(\d{5,})(-of-(\d{5,})[^/]*)", re.DOTALL)
_SHARD_SET = re.compile(r"(.*)@(\d+)(\.[^/]*)?", re.DOTALL)


def resolve(files: Any, options: dict[str, Any], is_data: IsData) -> list[Entry]:
    """The files that a path, folder, glob, `name@16`, `{00..15}` or URL names. A list keeps its own order."""
    names = _names(files)
    if isinstance(files, set | frozenset):
        names.sort()  # A set's order differs between processes.
    names = [name for name in names if not name.endswith(METADATA_SUFFIX)]
    if not names:
        raise DataError("no data files were given.", "Pass a path, a folder, a glob, or a list of them.")
    stores: dict[Any, Store] = {}  # Those know the URLs' secrets, and the names go on without them.
    named = []
    for given in names:
        store = stores.get(root := urls.root(given)) or stores.setdefault(root, store_of(given, options))
        named += [(name, store) for name in _numbered(urls.bare(given))]
    found = look_up_all(named, _is_plain)

    def expand(number: int, _: object = None) -> list[Entry]:
        return [file] if (file := found[number]) else _expand(*named[number], is_data)

    is_slow = sum(not file and is_url(name) for file, (name, _) in zip(found, named, strict=True)) > 1
    return list(itertools.chain.from_iterable((side_by_side if is_slow else map)(expand, range(len(named)))))


def shared_folders(files: Any) -> frozenset[str]:
    """The folders with names such as `seed=1` that all of `files` spell out, and so do not tell apart."""
    spelled = [set(urls.bare(name).split("/")) for name in _names(files)]
    return frozenset(filter(PARTITION.fullmatch, set.intersection(*spelled) if spelled else ()))


def _names(files: Any) -> list[str]:
    several = isinstance(files, Iterable) and not isinstance(files, str | bytes | os.PathLike)
    return [_name(each) for each in (files if several else [files])]


def _name(given: Any) -> str:
    if not isinstance(given, str | bytes | os.PathLike) or not (name := os.fsdecode(given)) or "\0" in name:
        raise ArgumentError(
            f"files must be a path, a folder, a glob, a URL or a list of them, not {_described(given)}."
        )
    name = name.removeprefix("file://")
    return name if is_url(name) else os.path.abspath(os.path.expanduser(name))


def _described(given: Any) -> str:
    is_plain = given is None or isinstance(given, int | float) or given in ("", b"")
    return repr(given) if is_plain else f"a {type(given).__name__} like this"  # It may hold a signed URL.


def _is_plain(name: str) -> bool:
    """Whether it can only be the name of one file, or else of a folder."""
    return not (_is_pattern(name) or _SHARD_SET.fullmatch(name) or name.endswith("/"))


def _is_pattern(name: str) -> bool:
    return bool(re.search(r"[*?\[]", re.sub(r"://\[[^/]*", "://", name)))  # An IPv6 address is none.


def _expand(name: str, store: Store, is_data: IsData) -> list[Entry]:
    """The files of a name that is not that of one file."""
    if (inside := store.listing(name)) is not None:
        inside = _partitioned(name, inside, store) or inside
        known = [path for path in inside if not is_hidden(own := os.path.basename(path)) and is_data(own)]
        return _data_among(known or inside, name, "*", store, is_data)
    if parts := _SHARD_SET.fullmatch(name):
        return _shard_set(name, parts[1], int(parts[2]), parts[3] or "", store, is_data)
    if _is_pattern(name):
        if matches := _glob(name, store):
            return _data_among(matches, name, os.path.basename(name), store, is_data)
        raise DataError("no files match this pattern.", _nearby(name), path=name)
    raise DataError("no such file or folder: it does not exist.", _nearby(name), path=name)


def _glob(pattern: str, store: Store) -> list[str]:
    unwanted = _NOT_DATA - set(pattern.split("/"))
    return [path for path in store.glob(pattern) if unwanted.isdisjoint(path.split("/"))]


def _partitioned(folder: str, inside: list[str], store: Store) -> list[str]:
    """All that lies below a folder, if it holds only ones such as `year=2024`."""
    names = [os.path.basename(path.rstrip("/")) for path in inside]
    if "_delta_log" in names:
        raise DataError(
            "this is a Delta table, whose folder keeps the rows that were deleted or replaced.",
            "Pass its current files, as deltalake.DeltaTable(folder).file_uris() lists them.",
            path=folder,
        )
    others = [name for name in names if not is_companion(name, "*")]
    is_partitioned = others and all(map(PARTITION.fullmatch, others))
    return _glob(f"{folder.rstrip('/')}/*=*/**/*", store) if is_partitioned else []


def _numbered(name: str) -> Iterable[str]:
    """The names in one with ranges such as `{000..099}`, as a shell would write them out."""
    if not _RANGE.search(name) or os.path.lexists(name):
        return [name]
    parts = _RANGE.split(name)
    ends = list(zip(parts[1::3], parts[2::3], strict=True))
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ends) > _MOST_NUMBERED:
        raise ArgumentError(f"files names more than {_MOST_NUMBERED:,} files in {name!r}.")
    choices = [[parts[0]]]
    for (first, last), after in zip(ends, parts[3::3], strict=True):
        width = max((len(end) for end in (first, last) if end.startswith("0")), default=1)
        step = 1 if int(first) <= int(last) else -1
        choices.append([f"{number:0{width}}{after}" for number in range(int(first), int(last) + step, step)])
    return map("".join, itertools.product(*choices))


def _data_among(paths: list[str], name: str, pattern: str, store: Store, is_data: IsData) -> list[Entry]:
    wanted = [path for path in sorted(paths) if not is_companion(os.path.basename(path), pattern, is_data)]
    files: list[Entry] = []
    for path, file in zip(wanted, look_up_all([(path, store) for path in wanted], _is_plain), strict=True):
        if file:
            files.append(file)
        elif is_asked_for(path, pattern) and not any(each.startswith(f"{path}/") for each in paths):
            files += _expand(path, store, is_data)  # Spark writes a folder where others write a file.
    if not files:
        names = sorted(os.path.basename(path.rstrip("/")) for path in paths)
        raise DataError(
            f"no data files are here, only {listing(names, 6)}." if names else "no files are in this folder.",
            "To read the files in subfolders, write a glob such as 'data/**/*'." if wanted else "",
            path=name,
        )
    check_complete([urls.bare(file.path) for file in files], pattern)
    return files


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


def _shard_set(name: str, stem: str, count: int, suffix: str, store: Store, is_data: IsData) -> list[Entry]:
    def shards(stem: str, suffix: str) -> Iterator[str]:
        return (f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(count))

    if not count:
        raise DataError("a set of shards needs at least one.", path=name)
    # The number follows the whole name, or stands before its extension.
    forms = [(stem, suffix)]
    forms += [(stem[: dot.start()], stem[dot.start() :] + suffix) for dot in re.finditer(r"\.(?!.*/)", stem)]
    if (inside := try_listing(os.path.dirname(name), store)) is not None:
        beside = map(_SHARD.fullmatch, sorted(inside))
        tails = {parts[3][4 + len(parts[4]) :] for parts in beside if parts and parts[1] == f"{stem}-"}
        known = [tail for tail in tails if is_data(f"x{tail}")]
        wanted = known or [tail for tail in tails if not is_companion(f"x{tail}", "*")]
        forms += [(stem, tail) for tail in sorted(wanted) if not suffix]
    form = next((f for f in forms if any(map(store.file, itertools.islice(shards(*f), 3)))), forms[0])
    most = _MOST_NUMBERED if inside is None and store.file(next(shards(*form))) else len(inside or ())
    paths = list(itertools.islice(shards(*form), most + _MOST_MISSING))
    files = look_up_all([(path, store) for path in paths], _is_plain)
    if missing := [path for path, file in zip(paths, files, strict=True) if not file]:
        raise _missing_shards(missing, count)
    if len(paths) < count:
        raise ArgumentError(f"files names more than {_MOST_NUMBERED:,} files in {name!r}.")
    return list(filter(None, files))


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
