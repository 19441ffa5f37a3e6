"""Telling and undoing compression in bounded memory, however many streams follow one another."""

import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.core.errors import DataError
from feedline.storage import faults
from feedline.storage.settings import Settings

HEAD = 512  # Bytes that are enough to tell.

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zlib": rb"\x78[\x01\x9c\xda]",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # It may start with a frame to skip.
}
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_ARROW_NAMES = {"bzip2": "bz2", "zstd": "zstd"}
_INPUT = 256 << 10
_OUTPUT = 1 << 20
_ARROW_OUTPUT = 64 << 10  # A call that fails drops its output, so this much may be lost before damage.


def compression_of(head: bytes, settings: Settings) -> str | None:
    """The compression of a file that starts so. Names are no guide."""
    found = next((kind for kind in settings.compressions if _looks_like(kind, head[:HEAD])), None)
    if found and settings.is_plain and settings.is_plain(head[:HEAD]):
        found = None
    if head and settings.compression not in ("auto", found):
        raise faults.wrong_compression(settings.compression, found, settings.compressions)
    return found


def _looks_like(kind: str, head: bytes) -> bool:
    if re.match(_MAGIC[kind], head):
        return True
    if kind != "zlib" or not head or head[0] & 0x8F != 8:
        return False
    try:  # The rarer zlib headers are also common letters.
        stream = zlib.decompressobj()
        return bool(stream.decompress(head, HEAD)) or stream.eof
    except zlib.error:
        return False


def decompressed(
    pieces: Iterable[bytes], again: Callable[[], Iterable[bytes]], kind: str, size: int, limit: int
) -> Iterator[Any]:
    """The content of `size` stored bytes, in pieces, up to any damage. `again` gives them a second time."""
    source, room = _Input(pieces), limit
    try:
        for piece in _inflated(source, again, kind) if kind in _WINDOW_BITS else _by_arrow(source, kind):
            yield piece[:room]
            if (room := room - len(piece)) < 0:
                raise faults.inflates_too_far(limit)
    except DataError as error:
        if error.is_damage and size > source.used:
            error.problem += f" That gives up the last {size - source.used:,} of its {size:,} stored bytes."
        elif error.is_damage and size < 0:
            error.problem += f" That gives up all after its first {source.used:,} stored bytes."
        raise


class _Input(io.RawIOBase):
    """The stored bytes, and how many of them have been used."""

    def __init__(self, pieces: Iterable[Any]) -> None:
        self.restart(_sliced(pieces, _INPUT))

    def restart(self, pieces: Iterator[Any]) -> None:
        self.pieces, self.rest, self.used, self.ended = pieces, b"", 0, False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """All `size` bytes, so that where a decoder stops does not depend on how they arrived."""
        parts = []
        while size > 0 and (piece := self.rest or next(self.pieces, b"")):
            parts.append(piece[:size])
            self.rest, size = piece[size:], size - len(piece)
        data = b"".join(parts)
        self.used, self.ended = self.used + len(data), not data
        return data


def _inflated(source: _Input, again: Callable[[], Iterable[bytes]], kind: str) -> Iterator[Any]:
    from isal import isal_zlib

    done = 0
    try:
        for out in _streams(source, kind, isal_zlib):
            done += len(out)
            yield out
    except isal_zlib.error:  # type: ignore[misc]
        # A call that fails drops its output, good records included. So go there again, and creep up to it.
        source.restart(_creeping(again(), source.used))
        try:
            for out in _streams(source, kind, zlib):
                yield out[done:]
                done = max(done - len(out), 0)
        except zlib.error as error:
            raise faults.bad_stream(kind, error) from None


def _streams(source: _Input, kind: str, library: Any) -> Iterator[bytes]:
    stream = None
    for piece in source.pieces:
        end, more = source.used + len(piece), True
        while more:
            source.used = end - len(piece)
            if stream is None:
                if not (piece := bytes(piece).lstrip(b"\0")):  # Archivers pad to a whole block.
                    break
                if kind == "gzip" and piece[0] != 0x1F:
                    raise faults.bad_stream(kind, "other bytes follow its end")
                stream = library.decompressobj(_WINDOW_BITS[kind])
            yield (out := stream.decompress(piece, _OUTPUT))
            if stream.eof:
                piece, stream = stream.unused_data, None
            else:
                piece = stream.unconsumed_tail
                more = bool(piece) or len(out) == _OUTPUT
        source.used = end
    if stream is not None:
        raise faults.cut_stream(kind)


def _by_arrow(source: _Input, kind: str) -> Iterator[bytes]:
    import pyarrow

    try:
        with pyarrow.CompressedInputStream(pyarrow.PythonFile(source, "r"), _ARROW_NAMES[kind]) as stream:
            while out := stream.read(_ARROW_OUTPUT):
                yield out
    except (OSError, pyarrow.ArrowInvalid) as error:  # Those of `source` pass through as they are.
        cut = faults.cut_stream(kind) if source.ended else None
        raise cut or faults.bad_stream(kind, faults.reason(error)) from None


def _sliced(pieces: Iterable[bytes], size: int) -> Iterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), size):
            yield memoryview(piece)[start : start + size]


def _creeping(pieces: Iterable[bytes], first: int) -> Iterator[memoryview]:
    """The same bytes, one at a time for a slice's length from `first`."""
    position = 0
    for piece in _sliced(pieces, _INPUT):
        low, high = (min(max(edge - position, 0), len(piece)) for edge in (first, first + _INPUT))
        parts = piece[:low], *(piece[byte : byte + 1] for byte in range(low, high)), piece[high:]
        yield from filter(len, parts)
        position += len(piece)
