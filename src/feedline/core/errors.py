"""The errors. Each says what is wrong, where, and what to write instead."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from feedline.core.origin import Origin, in_library
from feedline.core.text import did_you_mean, printable

P = ParamSpec("P")
R = TypeVar("R")

LESS_MEMORY = "Keep less ready: ds.with_options(memory=256 << 20). Batches, buffers and caches come on top."


class FeedlineError(Exception):
    """The base of every error that feedline raises.

    It prints as the problem, then the line of user code, then the advice.
    """

    def __init__(self, problem: str, advice: str = "", *, origin: Origin | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice
        self.origin = origin

    def _lines(self) -> list[str]:
        return [self.problem, f"  {self.origin}" if self.origin else "", self.advice]

    def __str__(self) -> str:
        return "\n".join(filter(None, self._lines()))


class ShapeError(FeedlineError, ValueError):
    """Shapes, dtypes or keys that do not fit together."""


class ArgumentError(ShapeError, TypeError):
    """An argument whose type or value cannot be used."""


class TraceError(FeedlineError):
    """A traced function did something that needs real values, or that is outside the traced subset."""


class AccessError(FeedlineError, TypeError):
    """`len`, indexing or a full shuffle of a dataset that has no random access, or no end."""


class StateError(FeedlineError):
    """An iterator state that belongs to another pipeline, or an iterator used where it cannot be."""


class DataError(FeedlineError):
    """A file or record that is damaged, or is not what the pipeline expects.

    Attributes:
        path: The file, if the data came from one.
        record: The record's number within the file, from 0.
        offset: The byte at which the record starts (after decompression, in a compressed file).
        feature: The feature at fault, if one is.
    """

    is_damage = True  # The data itself is at fault. Nothing else may be skipped or replaced.
    choices: tuple[str, ...] = ()  # The files' columns, where they can be opened only with some left out.

    def __init__(
        self,
        problem: str,
        advice: str = "",
        *,
        origin: Origin | None = None,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        feature: str | None = None,
        row: int | None = None,
    ) -> None:
        super().__init__(problem, advice, origin=origin)
        self.path = path
        self.record = record
        self.offset = offset
        self.feature = feature
        # Code that sees only a column gives the row; `Chunk.locating` turns that into the file and record.
        self.row = row

    def _lines(self) -> list[str]:
        where = [
            self.path is not None and printable(self.path),
            self.record is not None and f"{'record' if self.path else 'element'} {self.record}",
            self.offset is not None and f"offset {self.offset}",
            self.feature is not None and f"feature {self.feature!r}",
        ]
        place = ", ".join(part for part in where if part)
        problem, *rest = super()._lines()
        return [problem, place and f"  in {place}", *rest]


class UnavailableError(DataError):
    """A disk, a network or the memory failed. The data may well be whole."""

    is_damage = False


class ChangedError(DataError):
    """A file was replaced, cut or removed since the pipeline was built."""

    is_damage = False


class GuardError(DataError, ShapeError):
    """An element whose shape broke a rule that could not be decided when the pipeline was built."""


def raised_by(who: str, cause: Exception, **where: Any) -> DataError:
    """The error for what the user's own code raised. A lack of memory is no fault of the record."""
    problem = f"{who} raised {type(cause).__name__}: {cause}"
    if isinstance(cause, MemoryError):
        return UnavailableError(problem, LESS_MEMORY, **where)
    is_string = isinstance(cause, TypeError) and re.search(r"\bString\b", str(cause))
    advice = "A byte string is an array: x.item() gives its bytes." if is_string else ""
    return DataError(problem, advice, **where)


def public(fn: Callable[P, R]) -> Callable[P, R]:
    """Mark an entry point: its errors cite the caller's line, and their tracebacks end there."""

    @functools.wraps(fn)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            try:
                return fn(*args, **kwargs)
            except TypeError:
                if not in_library(sys._getframe(1)):
                    _check_call(fn, args, kwargs)
                raise
        except FeedlineError as error:
            point_at_user(error)
            raise  # A bare `raise` adds no frame of its own.

    return entry


def _check_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """If the arguments do not fit the signature of `fn`, raise an error that shows it."""
    signature = inspect.signature(fn)
    try:
        signature.bind(*args, **kwargs)
        return
    except TypeError as refusal:
        why = f"{refusal}."
    shown = {
        name: each.replace(annotation=each.empty)
        for name, each in signature.parameters.items()
        if name != "self"
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in shown.values())
    if not takes_any and (unknown := [name for name in kwargs if name not in shown]):
        part = next((name for name in shown if name in unknown[0].split("_")), unknown[0])
        why = f"it has no argument {unknown[0]!r}.{did_you_mean(part, shown)}"
    name = fn.__qualname__.removesuffix(".__init__").rpartition(".")[2]
    usage = f"Its arguments are: {name}{inspect.Signature(list(shown.values()))}"
    raise ArgumentError(f"{name} cannot be called like this: {why}", usage) from None


def point_at_user(error: FeedlineError) -> None:
    """Drop the library's frames from the traceback, and cite the user's line if none is cited yet."""
    if error.origin is None and not isinstance(error, DataError):
        error.origin = Origin.here()
    error.__traceback__ = _user_frames(error.__traceback__)


def _user_frames(trace: TracebackType | None) -> TracebackType | None:
    if trace is None:
        return None
    rest = _user_frames(trace.tb_next)
    if in_library(trace.tb_frame):
        return rest
    return TracebackType(rest, trace.tb_frame, trace.tb_lasti, trace.tb_lineno)
