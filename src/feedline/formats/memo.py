"""What a format has found out about each file, and can find out again."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

from feedline.storage.file import File

T = TypeVar("T")


class Memo:
    """It is no part of the format's pickle or digest."""

    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        self._known: dict[str, Any] = {}

    def of(self, file: File, find: Callable[[File], T]) -> T:
        with contextlib.suppress(KeyError):
            return self._known[file.path]
        if len(self._known) >= self._most:
            self._known.clear()
        found = self._known[file.path] = find(file)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self._most,)
