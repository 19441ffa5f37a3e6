"""The splits of a dataset laid out as on the Hugging Face Hub: by its card, or by its files' names."""

import collections
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fsspec.utils import glob_translate

from feedline.core.errors import DataError
from feedline.storage import faults, urls
from feedline.storage.small_files import read_small
from feedline.storage.stores import store_of

_CARD = "README.md"
_NO_DATA = re.compile(r"(^|/)(\.|__[^/]*/|(config|dataset_(infos?|dict)|state)\.json$)|\.(md|py)$")
_SHARD = re.compile(r"data/(\w+)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_WORDS = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?|eval(uation)?"}
_GAP = r"[-._ \d]"

Named = dict[str, list[str]]  # Each split's files, within the dataset.


class Split(NamedTuple):
    config: str
    name: str
    files: str | list[str]  # For a `read_` call: one path or glob where that will do.
    shards: int
    size: int


def splits(root: str, options: Mapping[str, Any] | None = None) -> list[Split]:
    """Those of a folder, or of a URL such as `hf://datasets/OWNER/NAME`. It costs a listing and the card."""
    store = store_of(root, options or {})
    root = urls.bare(root).rstrip("/") if urls.is_url(root) else os.path.abspath(root)
    entries = {path[len(root) + 1 :]: store.file(path) for path in sorted(store.glob(f"{root}/**"))}
    sizes = {name: entry.size for name, entry in entries.items() if entry}
    if not (names := [name for name in sizes if not _NO_DATA.search(name)]):
        raise DataError("no data files are here.", "Check its name, and that you may read it.", path=root)
    card = read_small(f"{root}/{_CARD}", options) if _CARD in sizes else None
    return [
        Split(config, split, _shortest(root, own, list(sizes)), len(own), sum(map(sizes.__getitem__, own)))
        for config, named in _configs(card or b"", names, f"{root}/{_CARD}").items()
        for split, own in named.items()
        if own
    ]


def _configs(card: bytes, names: list[str], path: str) -> dict[str, Named]:
    import yaml

    head = re.match(r"\s*---\s*\n(.*?)\n---\s*$", card.decode("utf-8-sig", "replace"), re.DOTALL | re.M)
    try:
        # Every value stays text, so that the language "no" is not False.
        configs = ((head and yaml.load(head[1], yaml.BaseLoader)) or {}).get("configs") or [{}]
        return {each.get("config_name", "default"): _declared(each, names) for each in configs}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        why = faults.reason(error)
        raise DataError(f"the card's configs are malformed: {why}.", "Name the files.", path=path) from error


def _declared(config: dict[str, Any], names: list[str]) -> Named:
    folder = os.path.normpath(config.get("data_dir") or ".")
    prefix = "" if folder == "." else f"{folder}/"
    inside = [name[len(prefix) :] for name in names if name.startswith(prefix)]
    patterns: Named = collections.defaultdict(list)
    for each in _listed(config.get("data_files") or []):
        split, paths = ("train", each) if isinstance(each, str) else (each["split"], each["path"])
        patterns[split] += _listed(paths)
    named = {split: [n for p in own for n in _matching(p, inside)] for split, own in patterns.items()}
    return {split: [prefix + name for name in own] for split, own in (named or _guessed(inside)).items()}


def _guessed(names: list[str]) -> Named:
    """By the shards' names, or else by a word in a folder's name, or else in the file's."""
    named = collections.defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        named[shard[1]].append(shard[0])
    for after in (rf"({_GAP}[^/]*)?/", rf"{_GAP}[^/]*$"):
        if any(named.values()):
            break
        for split, words in _WORDS.items():
            named[split] = list(filter(re.compile(rf"(^|/|{_GAP})({words}){after}").search, names))
    return named if any(named.values()) else {"train": names}


def _shortest(root: str, own: list[str], everything: list[str]) -> str | list[str]:
    start = own[0] if len(own) == 1 else os.path.commonprefix(own).rstrip("0123456789")  # noqa: RUF071
    for pattern in (start, f"{start}*{os.path.splitext(own[0])[1]}"):
        if list(_matching(pattern, everything)) == own:
            return f"{root}/{pattern}"
    return [f"{root}/{name}" for name in own]


def _matching(pattern: str, names: list[str]) -> Iterator[str]:
    return filter(re.compile(glob_translate(os.path.normpath(pattern))).match, names)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
