"""Seeing which files the user's functions read, so that a disk cache can tell when those change.

An audit hook tells of what Python opens and lists. A function may read a file once and keep it, long before
anybody asks for a cache, so each stage remembers its first few. Only a `Journal` hears of all.
"""

import contextlib
import functools
import os
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from feedline.core.functions.stamps import Notes, is_input, stamp

T = TypeVar("T")

_REMEMBERED = 1000  # Files, for each stage.
_WRITING = os.O_WRONLY | os.O_CREAT
_READS, _LISTS = {"open", "sqlite3.connect"}, {"os.listdir", "os.scandir"}
_TEMPORARY = {"tempfile.mkstemp", "tempfile.mkdtemp"}
_EVENTS = frozenset({*_READS, *_LISTS, *_TEMPORARY, "os.remove"})
# What these read is code, which counts by what it does and not by its file.
_LOADERS = {"importlib._bootstrap", "importlib.metadata", "inspect", "linecache", "numba.core.caching"}


class Reads:
    """What one stage's function has read."""

    def __init__(self, first: Notes | None = None) -> None:
        self.first, self.journals = first or {}, set[Journal]()
        self._writes: dict[str, int] = {}  # How often it wrote each of its latest files.

    def __reduce__(self) -> tuple[Any, ...]:
        return Reads, (dict(self.first),)

    def watch(self, call: Callable[[], T]) -> T:
        """`call()`. What it reads counts, as does what the threads that it starts read."""
        _install()
        outer = _thread.watchers
        _thread.watchers = (*outer, self)
        try:
            return call()
        finally:
            _thread.watchers = outer

    def report(self, call: Callable[[], T], everything: bool) -> tuple[T, Notes]:
        """For a worker process: `call()`, and what the stage's own `Reads` should `add`."""
        known = set(self.first)
        with contextlib.closing(Journal([self] if everything else [])) as journal:
            result = call()
        new = {key: each for key, each in dict(self.first).items() if key not in known}
        return result, new | journal.notes

    def add(self, notes: Notes) -> None:
        for key, found in notes.items():
            if key in self.first or len(self.first) < _REMEMBERED:
                self.first[key] = found
            for journal in tuple(self.journals):
                journal.notes.setdefault(key, found)

    def lacks(self, key: str) -> bool:
        if self.journals:
            is_new = any(key not in journal.notes for journal in tuple(self.journals))
        else:
            is_new = len(self.first) < _REMEMBERED and key not in self.first
        while is_new and self._writes and key.strip("/"):  # A log, or scratch space, is no input.
            is_new, key = self._writes.get(key, 0) < 2, os.path.dirname(key)
        return is_new

    def wrote(self, path: str, times: int) -> None:
        self._writes[path] = self._writes.pop(path, 0) + times
        for notes in (self.first, *(journal.notes for journal in tuple(self.journals))):
            notes.pop(path, None)
        if len(self._writes) > _REMEMBERED:
            self._writes = dict(list(self._writes.items())[_REMEMBERED // 2 :])


class Journal:
    """All that some stages read until it is closed.

    So does what anybody reads in `keepers`: code of theirs that may keep a file's content for them.
    """

    def __init__(self, stages: Iterable[Reads], keepers: Collection[CodeType] = ()) -> None:
        self.notes: Notes = {}
        self.keepers, self.kept = {id(code): code for code in keepers}, Reads()
        self._stages = [*stages]
        self._earlier = {key: found for reads in self._stages for key, found in dict(reads.first).items()}
        for reads in (*self._stages, self.kept):
            reads.journals.add(self)
        if self._stages:
            _journals.add(self)
            _install()
            _wrap()

    def take(self) -> Notes:
        """What is new since the last call. The first also gives what the stages had read before."""
        notes, self._earlier = self._earlier, {}
        for key in list(self.notes):  # Other threads go on adding.
            with contextlib.suppress(KeyError):
                notes[key] = self.notes.pop(key)
        return notes

    def close(self) -> None:
        for reads in (*self._stages, self.kept):
            reads.journals.discard(self)
        _journals.discard(self)
        _wrap()


class _Thread(threading.local):
    # A finalizer may open a file, and so look at these, while `__init__` runs.
    watchers: tuple[Reads, ...] = ()
    is_noting = False

    def __init__(self) -> None:
        self.watchers = _started.get(threading.current_thread(), ())


class _Audited:
    """A function that has no audit event, with `before` called on its first argument."""

    def __init__(self, original: Any, before: Callable[[Any], None]) -> None:
        functools.update_wrapper(self, original)
        self.original, self._before = original, before

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._before(args[0] if args else kwargs.get("path"))
        return self.original(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.original, FunctionType)
        return MethodType(self, instance) if is_method else self

    def __eq__(self, other: object) -> bool:  # Libraries seek the original in `os.supports_fd` and the like.
        return self.original == getattr(other, "original", other)

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.original.__module__}:{self.original.__qualname__}",)


_journals: set[Journal] = set()
_started: weakref.WeakKeyDictionary[threading.Thread, tuple[Reads, ...]] = weakref.WeakKeyDictionary()
_thread = _Thread()
_WATCH = Reads.watch.__code__


@functools.cache
def _install() -> None:
    sys.addaudithook(_hear)


def _wrap() -> None:
    """Only while a journal is open. A finalizer may get here, so there is no lock: the last sets it right."""
    is_wanted = None
    while is_wanted != (is_wanted := bool(_journals)):
        for owner, name in ((os, "stat"), (os, "lstat"), (os, "access"), (threading.Thread, "start")):
            if isinstance(now := getattr(owner, name), _Audited) != is_wanted:
                before = _looking if owner is os else _starting
                setattr(owner, name, _Audited(now, before) if is_wanted else now.original)


def _looking(path: Any) -> None:
    if path is not None:
        _hear("open", (path, None, os.O_RDONLY))


def _starting(thread: threading.Thread) -> None:
    if _thread.watchers:
        _started[thread] = _thread.watchers


def _hear(event: str, args: tuple[Any, ...]) -> None:
    """Python calls this for every `id()` too, so the first test must be all that it costs."""
    if event in _EVENTS and (_thread.watchers or _journals) and not _thread.is_noting:
        _thread.is_noting = True
        try:
            _note(event, args)
        except (TypeError, ValueError):  # No path: a descriptor, or one that the call itself will refuse.
            pass
        finally:
            _thread.is_noting = False


def _note(event: str, args: tuple[Any, ...]) -> None:
    watchers = _thread.watchers
    path = os.fsdecode("." if args[0] is None else args[0])
    if event not in _LISTS and (event not in _READS or (event == "open" and args[2] & _WRITING)):
        for reads in watchers:
            reads.wrote(path, 1 + (event in _TEMPORARY))
        return
    key = os.path.join(path, "") if event in _LISTS else path
    lacking = [reads for reads in watchers if reads.lacks(key)]
    others = [
        each for each in tuple(_journals) if each.keepers and not any(each in w.journals for w in watchers)
    ]
    if not (lacking or others) or not is_input(path):
        return
    frame, is_ours = sys._getframe(), True
    while frame and (is_ours or others):
        if is_ours and frame.f_globals.get("__name__") in _LOADERS:
            return
        is_ours &= (code := frame.f_code) is not _WATCH
        lacking += [each.kept for each in others if id(code) in each.keepers]
        frame = frame.f_back  # type: ignore[assignment]
    notes = {key: stamp(key)} if lacking else {}
    for reads in lacking:
        reads.add(notes)
