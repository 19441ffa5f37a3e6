"""Records that have been read into memory, and whose payloads may be yet to check."""

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.column import RaggedColumn
from feedline.core.kernel import kernel
from feedline.core.memory import address_of, read_only
from feedline.formats.format import Columns
from feedline.formats.tfrecord.records import damage
from feedline.formats.tfrecord.records.crc import crc, masked

STORED = {"payload": "uint8[?]", "checksum": "int64[]"}
CHECKED = 1 << 32  # Added to a checksum that has been found to match.


def verified(stored: Columns) -> RaggedColumn:
    """The payloads. Raises a `DataError` with the row of the first that is damaged."""
    payloads, checksums = stored["payload"].ragged(), stored["checksum"].dense().values
    if len(checksums) and (checksums[0] if checksums.strides[0] == 0 else checksums.min()) < CHECKED:
        spans = np.array([payloads.starts, payloads.sizes, checksums], np.int64)
        if (row := _first_damaged(read_only(payloads.values), spans)) >= 0:
            error = damage.bad_payload()
            error.row = row
            raise error
    return payloads


def payloads_of(raw: Chunk) -> Chunk:
    """The verified payloads of a raw chunk, as column 0."""
    with raw.locating():
        return Chunk({0: verified(dict(zip(STORED, raw.columns.values(), strict=True)))}, raw.places)


@kernel
def _first_damaged(values: np.ndarray, spans: np.ndarray) -> int:
    for row in range(spans.shape[1]):
        start, length, checksum = spans[0, row], spans[1, row], spans[2, row]
        if length < 0 or (length > 0 and (start < 0 or start + length > values.size)):
            raise IndexError("a payload lies outside its array")
        if checksum < CHECKED and masked(crc(address_of(values) + start, length)) != checksum:
            return row
    return -1
