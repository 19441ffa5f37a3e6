"""From the bytes of TFRecord files to verified payloads.

In order, `scan` cuts a file into pieces. By number, `walk` finds where each record lies, `gather` fetches
the bytes (through `handles`, and `nearby` ones together), and `access` ties these together. Both give
`payloads`, rest on `framing` and `crc`, and word what can go wrong in `damage`.
"""

from feedline.formats.tfrecord.records.framing import frame

MAX_RECORD_BYTES = 1 << 30
MAX_DECOMPRESSED_BYTES = 64 << 30

__all__ = ["MAX_DECOMPRESSED_BYTES", "MAX_RECORD_BYTES", "frame"]
