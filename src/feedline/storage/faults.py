"""What can be wrong with any file, in the words that users read."""

import contextlib
import errno
from collections.abc import Iterator
from typing import TypeVar

from feedline.core.errors import LESS_MEMORY, ChangedError, DataError, UnavailableError
from feedline.core.text import counted, printable

E = TypeVar("E", bound=DataError)

RECOVER = (
    "Copy or write the file again. `feedline verify FILES` lists all the damage, "
    'and on_error="skip" reads the records that are whole.'
)


class Forbidden(UnavailableError):
    """The store refuses to say whether the file is there."""


MAKE_ROOM = (
    "Stream the files instead: ds.shuffle(10_000) needs no copy. Or set FEEDLINE_CACHE to a folder with "
    "room, and FEEDLINE_CACHE_LIMIT to how much of it may be used."
)


def at(error: E, path: str, record: int | None = None, offset: int | None = None) -> E:
    """`error`, with its place."""
    error.path, error.record, error.offset = path, record, offset
    return error


def passed_over(error: DataError) -> DataError:
    """`error`, for those who are skipping damage already and need not be told how."""
    error.advice = error.advice.removeprefix(RECOVER)
    return error


def cut_stream(compression: str) -> DataError:
    return DataError(f"the file is cut short: its {compression} stream stops before its end.", RECOVER)


def bad_stream(compression: str, cause: object) -> DataError:
    return DataError(
        f"the {compression} stream is damaged, and nothing after this can be read ({cause}).", RECOVER
    )


def out_of_memory(size: int | None = None) -> UnavailableError:
    return UnavailableError(
        f"there is not enough memory to read {f'{size:,} bytes of ' if size else ''}this record.",
        f"Allow the process more memory, or write smaller records.\n{LESS_MEMORY}",
    )


def no_room(what: str, size: int, most: int) -> UnavailableError:
    problem = f"random access, as for shuffle(), needs a local copy of {what}: about {size / 1e6:,.1f} MB."
    return UnavailableError(f"{problem} The cache folder can hold {most / 1e6:,.1f} MB.", MAKE_ROOM)


def inflates_too_far(limit: int) -> DataError:
    return DataError(
        f"the file decompresses to more than the limit of {counted(limit, 'byte')}.",
        "If it is really that large, raise the limit: max_decompressed_bytes=...",
    )


def wrong_compression(declared: str | None, found: str | None, known: tuple[str, ...]) -> DataError:
    actual = f"{found}-compressed" if found else f"not compressed with {' or '.join(known)}"
    return DataError(
        f"compression={declared!r} was given, but the file is {actual}.",
        "Leave `compression` out: it is found from each file's content.",
    )


def changed(path: str, how: str) -> ChangedError:
    return ChangedError(
        f"the file has changed since the pipeline was built: {how}.",
        "Let whatever writes it finish, then build the pipeline again.",
        path=path,
    )


def replaced(path: str) -> ChangedError:
    return changed(path, "it was replaced or written to")


def unreadable(path: str, cause: Exception) -> ChangedError | UnavailableError:
    if isinstance(cause, FileNotFoundError | NotADirectoryError):
        return changed(path, "it no longer exists")
    advice = "Raise the limit with `ulimit -n`." if getattr(cause, "errno", None) == errno.EMFILE else ""
    return UnavailableError(f"cannot read the file: {reason(cause)}.", advice, path=path)


def reason(cause: BaseException) -> str:
    return printable(getattr(cause, "strerror", None) or str(cause) or type(cause).__name__).rstrip(".")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn the system's errors into ours, for `path`. None of them is damage."""
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from error
