"""Telling data from the files that lie beside it, by their names."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias

METADATA_SUFFIX = ".feedline.json"

IsData: TypeAlias = Callable[[str], bool]  # Whether a name is that of one of a format's files.

_COMPANION_NAME = re.compile(
    r"^_|^(readme|licen[cs]e|manifest|meta(data)?|index|schema|stat(istic)?s|success|\w+sums)(\.\w+)?$"
    r"|(\.(\w*idx|\w*index|meta(data)?|jsonl?|ya?ml|toml|xml|html|txt|pbtxt|md|[ct]sv|log|ini|db|py|sh|ipynb"
    r"|np[yz]|pkl|crc|md5|sha\d+|lock|tmp|done|success)|[_-](index|idx|metadata)|_\$folder\$)$",
    re.IGNORECASE,
)
# What Hugging Face's `map` and `filter` leave beside the data, with the same suffix and the same rows.
_CACHE_NAME = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def is_companion(name: str, pattern: str, is_data: IsData = lambda _: False) -> bool:
    """Whether a file is of a kind that lies beside the data: a marker, an index, metadata or notes."""
    if is_hidden(name) or (_CACHE_NAME.fullmatch(name) and not pattern.startswith("cache")):
        return True
    return bool(_COMPANION_NAME.search(name)) and not is_asked_for(name, pattern) and not is_data(name)


def is_asked_for(name: str, pattern: str) -> bool:
    return bool(suffix := os.path.splitext(name)[1]) and pattern.endswith(suffix)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.endswith(METADATA_SUFFIX)
