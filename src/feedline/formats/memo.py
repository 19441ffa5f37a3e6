"""What a format has found out about each file, and can find out again."""

from collections.abc import Callable
from typing import Any, TypeVar

from feedline.storage.file import File

T = TypeVar("T")


class Memo:
    """It is no part of the format's pickle or digest."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def of(self, file: File, find: Callable[[File], T]) -> T:
        if file.path not in self._known:
            self._known[file.path] = find(file)
        return self._known[file.path]

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()
