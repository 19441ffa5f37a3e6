"""Putting users' words into messages."""

import difflib
from collections.abc import Iterable


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a terminal shows them instead of obeying them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Iterable[object], limit: int = 12) -> str:
    """`'a', 'b' and 'c'`, cut short after `limit` names."""
    shown = [repr(name) for name in names]
    if len(shown) > limit:
        shown[limit:] = [f"{len(shown) - limit} more"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown) or "none"


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """` Did you mean 'label'?`, or nothing when no known name is close."""
    close = difflib.get_close_matches(str(name), [str(each) for each in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def counted(count: int, noun: str) -> str:
    """`1 record`, `4,000 records`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
