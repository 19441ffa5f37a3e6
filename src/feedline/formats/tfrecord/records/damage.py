"""What can be wrong with a record, in the words that users read."""

from feedline.core.errors import DataError
from feedline.formats.tfrecord.records.framing import HEADER, LONGEST
from feedline.storage.faults import RECOVER


def bad_payload() -> DataError:
    return DataError("the record is damaged: its payload does not match its checksum (CRC32C).", RECOVER)


def bad_length() -> DataError:
    return DataError("the record is damaged: its length does not match its checksum (CRC32C).", RECOVER)


def cut_header(left: int) -> DataError:
    return DataError(f"the file is cut short: it ends after {left} of a header's {HEADER} bytes.", RECOVER)


def cut_record(left: int, size: int) -> DataError:
    return DataError(
        f"the file is cut short: it ends after {left:,} of the record's {size:,} bytes.", RECOVER
    )


def too_long(length: int, limit: int) -> DataError:
    claimed = f"{length:,} bytes{' or more' * (length == LONGEST)}"
    return DataError(
        f"the record's length is {claimed}, over the limit of {limit:,}.",
        "If records are really that large, raise the limit: max_record_bytes=...",
    )


def not_records(kind: str | None, advice: str) -> DataError:
    why = f"it looks like {kind}" if kind else "it does not start with a record's header"
    return DataError(
        f"this is not a TFRecord file: {why}.",
        advice or "If it only lies among the records, name those with a glob, such as 'data/*.tfrecord'.",
    )
