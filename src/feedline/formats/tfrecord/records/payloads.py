"""Records that have been read into memory, and whose payloads may be yet to check."""

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, read_only
from feedline.formats.format import Columns
from feedline.formats.tfrecord.records import damage
from feedline.formats.tfrecord.records.crc import crc_fetching, masked

STORED = {"payload": "uint8[?]", "checksum": "int64[]"}
CHECKED = 1 << 32  # Added to a checksum that has been found to match.
_AHEAD = 4096  # Payloads mostly lie back to back, so the bytes this far on are fetched meanwhile.


def verified(stored: Columns) -> RaggedColumn:
    """The payloads. Raises a `DataError` with the row of the first that is damaged."""
    payloads, checksums = stored["payload"].ragged(), stored["checksum"].dense().values
    if len(checksums) and (checksums.strides[0] or checksums[0] < CHECKED):
        arrays = payloads.values, payloads.starts, payloads.sizes, checksums
        if (row := _first_damaged(*(read_only(np.ascontiguousarray(each)) for each in arrays))) >= 0:
            error = damage.bad_payload()
            error.row = row
            raise error
    return payloads


def checked(payloads: Column) -> Columns:
    """The stored columns of payloads that their own file's checksums have vouched for."""
    return {"payload": payloads, "checksum": DenseColumn(np.broadcast_to(np.int64(CHECKED), payloads.rows))}


def payloads_of(raw: Chunk) -> Chunk:
    """The verified payloads of a raw chunk, as column 0."""
    with raw.locating():
        return Chunk({0: verified(dict(zip(STORED, raw.columns.values(), strict=True)))}, raw.places)


@kernel
def _first_damaged(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, checksums: np.ndarray) -> int:
    for row in range(len(checksums)):
        start, length, checksum = starts[row], lengths[row], checksums[row]
        if length < 0 or (length > 0 and (start < 0 or start + length > values.size)):
            raise IndexError("a payload lies outside its array")
        at = address_of(values) + start
        if checksum < CHECKED and masked(crc_fetching(at, length, at + _AHEAD)) != checksum:
            return row
    return -1
