"""Decompressing gzip and zlib in bounded memory, however many streams follow one another."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline.storage import faults

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_INPUT = 256 << 10
_OUTPUT = 1 << 20


def inflate(pieces: Iterable[bytes], again: Callable[[], Iterable[bytes]], kind: str) -> Iterator[Any]:
    """The decompressed bytes, in pieces, up to any damage. `again` gives the input a second time."""
    from isal import isal_zlib

    fed = done = 0

    def counted() -> Iterator[memoryview]:
        nonlocal fed
        for piece in _sliced(pieces):
            yield piece
            fed += len(piece)

    try:
        for out in _streams(counted(), kind, isal_zlib):
            done += len(out)
            yield out
    except isal_zlib.error:  # type: ignore[misc]
        # A call that fails drops its output, good records included. So go there again, and creep up to it.
        try:
            for out in _streams(_creeping(again(), fed), kind, zlib):
                yield out[done:]
                done = max(done - len(out), 0)
        except zlib.error as error:
            raise faults.bad_stream(kind, error) from None


def _streams(pieces: Iterable[Any], kind: str, library: Any) -> Iterator[bytes]:
    stream = None
    for piece in pieces:
        more = True
        while more:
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
    if stream is not None:
        raise faults.cut_stream(kind)


def _sliced(pieces: Iterable[bytes]) -> Iterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _INPUT):
            yield memoryview(piece)[start : start + _INPUT]


def _creeping(pieces: Iterable[bytes], first: int) -> Iterator[memoryview]:
    """The same bytes, one at a time in the slice that starts at `first`."""
    position = 0
    for piece in _sliced(pieces):
        if position + len(piece) > first > position - _INPUT:
            yield from (piece[byte : byte + 1] for byte in range(len(piece)))
        else:
            yield piece
        position += len(piece)
