"""The library's readers: kept open for local files, and shown just the needed parts of remote ones."""

import contextlib
import os
import resource
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.core.errors import FeedlineError
from feedline.storage.file import File

_idle: dict[Any, Any] = {}  # The least recently used first. Each operation on it is atomic.
os.register_at_fork(after_in_child=_idle.clear)


def library() -> Any:
    try:
        from array_record.python import array_record_module
    except ImportError:
        advice = "pip install 'feedline[array-record]'"
        raise FeedlineError(
            "reading ArrayRecord files needs array-record, which is missing.", advice
        ) from None
    return array_record_module


@contextlib.contextmanager
def local(file: File) -> Iterator[Any]:
    """A reader for this thread alone. One that has failed stays so, and is not kept."""
    key = file.plain().stored
    reader = _idle.pop(key, None) or _opened(key.path)
    yield reader
    _idle[key] = reader
    if len(_idle) > max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 64):
        _idle.pop(list(_idle)[0], None)  # noqa: RUF015 (another thread may change it meanwhile)


@contextlib.contextmanager
def sparse(size: int, parts: Mapping[int, bytes]) -> Iterator[Any]:
    """A reader of a file that has only these parts, by their offsets. The library takes nothing but paths."""
    with tempfile.NamedTemporaryFile(prefix="feedline-") as stand_in:
        stand_in.truncate(size)
        for start, data in parts.items():
            stand_in.seek(start)
            stand_in.write(data)
        stand_in.flush()
        reader = _opened(stand_in.name)
    yield reader


def _opened(path: str) -> Any:
    options = "readahead_buffer_size:0,max_parallelism:0"
    reader = library().ArrayRecordReader(path, options, file_reader_buffer_size=4096)
    if not reader.ok():  # It would pass for an empty file.
        raise RuntimeError("the file cannot be opened")
    return reader
