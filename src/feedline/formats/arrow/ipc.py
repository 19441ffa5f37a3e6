"""Arrow's IPC files and streams as a `Format`. A block is a record batch."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from feedline.core.errors import DataError
from feedline.formats.arrow import IPC, messages
from feedline.formats.arrow.gathering import Rows, has_views
from feedline.formats.arrow.kinds import UNSEEN, Kind, nodes
from feedline.formats.arrow.schema import Schema, kind_of
from feedline.formats.arrow.tabular import ARROW_ERRORS, Tabular, sampled, surveyed
from feedline.formats.format import Block, Columns
from feedline.formats.memo import Memo
from feedline.storage import faults, mappings
from feedline.storage.file import File

_PIECE = 3 << 20
_NEAR, _FAR = 4096, 4  # Batches whose headers are looked at for the schema, in a local and a remote file.
_MAPPED, _FOOTERS = 20_000, 256  # Files.


@dataclass(frozen=True, eq=False)
class Ipc(Tabular):
    has_footers: bool = False  # Without them the batches are found by a scan.
    is_mappable: bool = False  # Whether rows can be taken where they lie.

    suffixes = IPC

    def for_files(self, files: Sequence[File]) -> Self:
        kind, has_footers, is_mappable = UNSEEN, True, True
        for file, (own, is_stream, is_plain) in surveyed(_survey, sampled(files)):
            kind = kind.merged(own, file.path)
            has_footers, is_mappable = has_footers and not is_stream, is_mappable and is_plain
        return replace(
            self, schema=Schema(kind, self.features), has_footers=has_footers, is_mappable=is_mappable
        )

    @property
    def blocks(self) -> Any:
        return self._blocks if self.has_footers else None

    @property
    def take(self) -> Any:
        return self.take_mapped if self.is_mappable else None

    def read(self, file: File, block: Block, names: Sequence[str]) -> Iterator[Columns]:
        with _source(file, False) if file.is_plain_local else self._remote(file, block, names) as source:
            yield from self._pieces(self._reader(source, False, names).get_batch(block.place), names)

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Iterator[tuple[Block, Columns | DataError]]:
        with _source(file, is_stream := messages.is_stream(file)) as source:
            for own, size, batch in _batches(source, self._reader(source, is_stream, names), place):
                try:
                    for columns in self._pieces(batch, names) if names else [{}]:
                        rows = len(columns[names[0]]) if names else len(batch)
                        yield Block(rows, size, own), columns
                        own, size = None, 0
                except DataError as error:
                    yield Block(len(batch), size, own), error

    def scan_key(self) -> str:
        return "arrow"

    def _blocks(self, file: File) -> Sequence[Block]:
        if messages.is_stream(file):
            raise DataError("this is an Arrow stream, and the others have footers.", "Read the two apart.")
        return [Block(each.rows, each.size, number) for number, each in enumerate(messages.listed(file))]

    def take_mapped(self, file: File, rows: np.ndarray, names: Sequence[str]) -> Columns:
        kept = self.kept.setdefault("rows", {})
        if not (known := kept.get(file)):
            kept.clear() if len(kept) >= _MAPPED else None
            reader, batches = _open(source := pa.BufferReader(_mapped(file)), messages.is_stream(file)), []
            with contextlib.suppress(DataError, *ARROW_ERRORS):  # The index knows where the file ends.
                for _, _, batch in _batches(source, reader, None):
                    batch.validate()
                    batches.append(batch)
            known = kept[file] = Rows(reader.schema, batches)
        self.check(known.schema, names)
        return self.schema.columns(known.take(rows, self.schema.needed(names)), len(rows), names)

    def _remote(self, file: File, block: Block, names: Sequence[str]) -> Any:
        """pyarrow would fetch the footer for each batch, and then one column after another."""
        footer = self.kept.setdefault("footers", Memo(_FOOTERS)).of(file, messages.footer_of)
        start, header, _, body = footer.batches[block.place].tolist()
        is_whole = {path[0] for path in self.schema.needed(names)} >= set(self.schema.seen.fields or ())
        opened = file.open([(start, header + body)] * is_whole)
        opened.tail = footer.tail
        return opened

    def _reader(self, source: Any, is_stream: bool, names: Sequence[str]) -> Any:
        """One that leaves the other columns alone."""
        schema, used = _open(source, is_stream).schema, {path[0] for path in self.schema.needed(names)}
        self.check(schema, names)
        source.seek(0)
        return _open(source, is_stream, [n for n, name in enumerate(schema.names) if name in used] or [0])

    def _pieces(self, batch: Any, names: Sequence[str]) -> Iterator[Columns]:
        """Copies, since the batch may lie in a mapped file."""
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, array in arrays.items():
            try:
                array.validate(full=True)  # The format has no checksums, and an offset may point anywhere.
            except ARROW_ERRORS as cause:
                problem = f"the column is damaged: {faults.reason(cause)}."
                raise DataError(problem, faults.RECOVER, feature=name) from cause
        step = 1 + _PIECE * len(batch) // max(batch.nbytes, 1)
        for start in range(0, len(batch), step):
            copies = {name: pa.concat_arrays([array[start : start + step]]) for name, array in arrays.items()}
            yield self.schema.columns(copies, min(step, len(batch) - start), names)


def _survey(file: File) -> tuple[Kind, bool, bool]:
    """The kind of its rows, whether it is a stream, and whether it is stored as it lies in memory."""
    is_stream, most = messages.is_stream(file), _FAR if file.stored.is_remote else _NEAR
    with file.open() as opened:
        schema = _open(opened, is_stream).schema
    headers: list[messages.Header] = []
    with contextlib.suppress(DataError):  # Reading will meet it in its turn.
        for header in (
            itertools.islice(messages.streamed(file), most) if is_stream else messages.listed(file, most)
        ):
            headers.append(header)
    count = len(list(nodes(pa.struct(list(schema))))) - 1
    flags = np.any([[False] * count, *(each.gaps for each in headers if len(each.gaps) == count)], axis=0)
    is_plain = not has_views(schema) and not any(each.is_compressed for each in headers)
    return kind_of(schema, flags.tolist()), is_stream, is_plain


def _open(source: Any, is_stream: bool, fields: list[int] | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(source, options=options)


def _batches(source: Any, reader: Any, place: int | None) -> Iterator[tuple[int | None, int, Any]]:
    """Each batch from that place on, after its own place and its size."""
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        for number in range(place or 0, reader.num_record_batches):
            yield number, 1 << 20, reader.get_batch(number)
        return
    # A stream's dictionaries come before the batches that need them, so it cannot be joined in the middle.
    can_join = not any(pa.types.is_dictionary(each) for each, _, _ in nodes(pa.struct(list(reader.schema))))
    start = source.seek(place) if place else source.tell()
    for batch in reader:
        yield start if can_join else None, source.tell() - start, batch
        start = source.tell()
    if source.tell() - start < 8:
        raise messages.cut_short()
    if any(rest.strip(b"\0") for rest in iter(lambda: source.read(1 << 16), b"")):
        raise DataError(
            "more follows the stream's end: it is damaged, or several were joined.", faults.RECOVER
        )


def _source(file: File, is_stream: bool) -> Any:
    if file.is_plain_local:
        return pa.BufferReader(_mapped(file))
    return _Forwards(file) if is_stream else file.open()


def _mapped(file: File) -> Any:
    with faults.reading(path := file.local()):
        return pa.py_buffer(mappings.whole(path))


class _Forwards(io.RawIOBase):
    """A file's stream, which starts anew where it is told to seek."""

    def __init__(self, file: File) -> None:
        self._file, self._at, self._head = file, 0, b""
        self._stream = file.stream()

    def read(self, size: int = -1) -> bytes:
        """What was read before the first `seek` is kept: it is the schema, which is read twice."""
        size = min(size, self._file.size - self._at) if self._file.size >= 0 else size
        data = self._head[self._at : self._at + size]
        while len(data) < size and (more := self._stream.read(size - len(data))):
            data += more
        self._at += len(data)
        self._head += data * (self._at - len(data) == len(self._head) and not self._is_sought)
        return data

    _is_sought = False

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset:
            self._stream.close()
            self._stream = self._file.stream(offset)
        self._at, self._is_sought = offset, True
        return offset

    def tell(self) -> int:
        return self._at

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()
