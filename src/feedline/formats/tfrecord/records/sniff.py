"""Telling what a file is from its first bytes. Names are no guide."""

import re

import numpy as np

from feedline.core.errors import DataError
from feedline.formats.tfrecord.records import damage
from feedline.formats.tfrecord.records.framing import first_length, mended_length
from feedline.storage.compression import HEAD

_UNPACK = "Unpack it first. Records can be read plain, or compressed once with gzip or zlib."
_IMAGE = "Read a folder of images with fl.read_image_folder."
_KINDS = [
    (rb"\x1f\x8b\x08", "a file that was compressed twice", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "Zstandard data", _UNPACK),
    (rb"BZh\d1AY", "bzip2 data", _UNPACK),
    (rb"\xfd7zXZ", "xz data", _UNPACK),
    (rb"\x04\x22\x4d\x18", "LZ4 data", _UNPACK),
    (rb"\xff\x06\0\0sNaPpY", "Snappy data", _UNPACK),
    (rb".{257}ustar", "a tar archive", "Read a WebDataset with fl.read_webdataset, or else unpack it."),
    (rb"PK\x03\x04", "a zip archive or an .npz file", "Unpack an archive. Read .npz with fl.read_npy."),
    (rb"PAR1", "a Parquet file", "Read it with fl.read_parquet."),
    (rb"ARROW1", "an Arrow file", "Read it with fl.read_arrow."),
    (rb"\x93NUMPY", "a NumPy array", "Read it with fl.read_npy."),
    (rb"\x89HDF", "an HDF5 file", ""),
    (
        rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        "an ArrayRecord or Riegeli file",
        "Read it with fl.read_array_record.",
    ),
    (rb"\xff\xd8\xff[\xc0-\xfe]", "a JPEG image", _IMAGE),
    (rb"\x89PNG", "a PNG image", _IMAGE),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page", "A download may have saved an error page."),
    (rb"(\xef\xbb\xbf)?\s*[{\[][^\0-\x08]*\Z", "JSON text", "Read it with fl.read_jsonl."),
    (rb"[^\0-\x08\x0e-\x1f]{4,}\Z", "text", "Read it with fl.read_text or fl.read_csv."),
    (rb"\0{12,}\Z", "zeros, as a download or a write that never finished leaves them", ""),
]


def starts_with_header(head: bytes) -> bool:
    """Some lengths spell a compression's magic number. A header, even a slightly damaged one, comes first."""
    data = np.frombuffer(bytearray(head), np.uint8)
    return first_length(data) >= 0 or mended_length(data) >= 0


def foreign(head: bytes) -> DataError | None:
    """The error for a file that starts with no header, if it is of a kind that we recognise."""
    for pattern, kind, advice in _KINDS:
        if re.match(pattern, head[:HEAD], re.DOTALL):
            return damage.not_records(kind, advice)
    return None
