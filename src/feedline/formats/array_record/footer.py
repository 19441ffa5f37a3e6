"""The end of an ArrayRecord file, which lists where its chunks of records lie."""

from typing import NamedTuple

import numpy as np

from feedline.core.errors import DataError
from feedline.formats.arrays.fixed import plain_size
from feedline.storage import faults
from feedline.storage.file import File

SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"

_PAGE, _PAGE_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40  # Each page starts with a header, even within a chunk.
_POSTSCRIPT = 512  # More than is used of the last page.
_OFFSET_AT = _PAGE_HEADER + _CHUNK_HEADER + 6  # In the last page: past a codec, three sizes, and a tag.
_CODECS = {ord("b"): "brotli", ord("z"): "zstd", ord("s"): "snappy"}


class Footer(NamedTuple):
    start: int
    data: bytes  # From there to the end of the postscript. Only padding follows.

    @classmethod
    def of(cls, file: File) -> "Footer":
        last = (size := plain_size(file)) - _PAGE
        postscript = b"" if size % _PAGE or last <= 0 else file.read(last, _POSTSCRIPT)
        if (
            postscript[_OFFSET_AT - 1 : _OFFSET_AT] != b"\x08"
            or (start := _varint(postscript, _OFFSET_AT)[0]) > last
        ):
            raise _unfinished(file)
        return cls(start, file.read(start, last - start) + postscript)

    def edges(self) -> np.ndarray | None:
        """Of a verified footer: each chunk's offset and then its own, or None if it is in another layout."""
        import pyarrow

        cuts = range(-self.start % _PAGE, len(self.data), _PAGE)
        chunk = self.data[: cuts.start] + b"".join(self.data[at + _PAGE_HEADER : at + _PAGE] for at in cuts)
        if chunk[24] != ord("r"):
            return None
        count, body = int.from_bytes(chunk[25:32], "little") - 1, chunk[_CHUNK_HEADER:]
        body = body[: int.from_bytes(chunk[8:16], "little")]
        values = body[sum(_varint(body, 1)) :]
        if body[0]:
            size, at = _varint(values, 0)
            values = pyarrow.decompress(values[at:], size, _CODECS[body[0]], asbytes=True)
        # After the metadata, each chunk has three fields of a tag and a varint. The first is its offset.
        data = np.frombuffer(values, np.uint8)
        ends = np.flatnonzero(data < 0x80)
        tags, lasts = ends[len(ends) - 6 * count :].reshape(-1, 6).T[:2]
        offsets = np.zeros(count, np.int64)
        for place in range(int((lasts - tags).max(initial=0))):
            digits = data[np.minimum(tags + 1 + place, lasts)].astype(np.int64) & 0x7F
            offsets |= np.where(tags + place < lasts, digits << 7 * place, 0)
        return np.append(offsets, self.start) if (data[tags] == 8).all() else None


def _unfinished(file: File) -> DataError:
    """The error for a file with no footer."""
    if SIGNATURE.startswith(head := file.read(0, len(SIGNATURE))):
        problem = "the file is cut short, or its writer was not closed: ArrayRecord's footer is missing."
        return DataError(problem, faults.RECOVER)
    return DataError(f"this is not an ArrayRecord file: it starts with {head!r}.")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and the offset after it."""
    digits = data[at : at + 10]
    size = next((place for place, digit in enumerate(digits, 1) if digit < 0x80), len(digits))
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(digits[:size])), at + size
