"""TFRecord files: everything between a `files` argument and verified payload bytes.

`paths` finds the files, and `RecordFiles` reads them in one of two ways:

- In order: `content` gives a file's bytes (through `remote` and `inflate`), `scan` cuts them into
  blocks of records, and `stream` joins the blocks of many files.
- By number: `index` says where a record lies, `copies` makes each file a plain local one, `gather`
  fetches the bytes (through `handles` and `mappings`), and `access` ties these together.

Both rest on `framing` and `crc`, and `faults` words what can go wrong.
"""

from feedline.formats.tfrecord.records.block import Block
from feedline.formats.tfrecord.records.files import MAX_DECOMPRESSED_BYTES, MAX_RECORD_BYTES, RecordFiles
from feedline.formats.tfrecord.records.framing import frame
from feedline.storage.paths import METADATA_SUFFIX

__all__ = ["MAX_DECOMPRESSED_BYTES", "MAX_RECORD_BYTES", "METADATA_SUFFIX", "Block", "RecordFiles", "frame"]
