"""WebDataset: tar archives in which neighbouring files of one name, but for their suffixes, are a sample."""

import functools
import io
import itertools
import math
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.formats.arrays.npy import parse_array
from feedline.formats.format import Block, Columns
from feedline.formats.samples.members import Encoding, Members, Sample, member_columns
from feedline.formats.samples.tar import Archive, InMemory
from feedline.storage.file import File

KEY = "__key__"

_ENCODINGS = {
    "cls": Encoding(int, Spec("int64[]")),
    "npy": Encoding(parse_array),
    "json": Encoding(is_json=True),
}
_SEARCHED = 8 << 20  # How far to look past damage for samples that tell the specs.
_LEAST_PIECE, _MOST_PIECE = 16 << 10, 1 << 20


@dataclass(slots=True)
class _Sample:
    start: int
    end: int
    members: dict[str, bytes]
    error: DataError | None = None
    is_counted: bool = True  # False for a stretch of damage, which may have had any number of samples.
    starts: dict[str, int] = field(default_factory=dict)  # The offset of each member's content.


@dataclass(frozen=True, kw_only=True)
class WebDataset(Members):
    seen: frozenset[str] = field(default_factory=frozenset)  # The members of the samples that were looked at.

    suffixes = (".tar", ".tgz")
    compressions = ("gzip", "bzip2", "zstd")

    def for_files(self, files: Sequence[File]) -> Self:
        sampled = self.sampled(files)
        for file, some in sampled.items():
            _check_neighbours(some, file)
        if not (samples := list(itertools.chain.from_iterable(sampled.values()))):
            raise DataError("the archives have no samples.", "A sample's files are named KEY.SUFFIX.")
        members = dict.fromkeys(member for sample in samples for member in sample)
        return replace(self.described(members, samples), seen=frozenset(members))

    def encoding(self, member: str) -> Encoding:
        return _ENCODINGS.get(member.rpartition(".")[2], Encoding())

    def samples(self, file: File) -> Generator[tuple[Sample, int], None, None]:
        with io.BufferedReader(stream := file.stream(), _LEAST_PIECE) as source:
            first = None
            for sample in self._grouped(Archive(source, 0, stream.size), None, search=_SEARCHED):
                if not sample.error:
                    yield sample.members, sample.end - sample.start
                first = first or sample.error
        if first:
            raise first

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Iterator[tuple[Block, Columns | DataError]]:
        members, start = self.stored(names), place or 0
        step = min(max(file.size // 64, _LEAST_PIECE), _MOST_PIECE) if file.size >= 0 else _MOST_PIECE
        piece: list[_Sample] = []

        def pieces() -> Iterator[tuple[Block, Columns]]:
            if piece:
                offsets = np.array([sample.start for sample in piece])
                block = Block(len(piece), piece[-1].end - piece[0].start, piece[0].start, offsets=offsets)
                columns = member_columns([sample.members for sample in piece], members)
                piece.clear()
                yield block, columns

        if set(members) <= {KEY} and file.is_plain_local:  # Only the headers are needed.
            (raw := file.open()).seek(start)
            archive = Archive(io.BufferedReader(raw, _LEAST_PIECE), start, file.size)
        else:
            archive = Archive(io.BufferedReader(stream := file.stream(start), step // 4), start, stream.size)
        with archive.source:
            for sample in self._grouped(archive, members, search=math.inf if tolerant else 0):
                if not sample.error:
                    piece.append(sample)
                if sample.error or sample.end - piece[0].start >= step:
                    yield from pieces()
                if sample.error:
                    yield Block(int(sample.is_counted), sample.end - sample.start), sample.error
            yield from pieces()

    def take_at(self, file: File, starts: np.ndarray, sizes: np.ndarray, names: Sequence[str]) -> Columns:
        members, ranges, samples = self.stored(names), file.gather(starts, sizes), []
        for row, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            archive = Archive(InMemory(ranges.row(row).data), start, start + size)
            found = list(self._grouped(archive, members, stop=start + size))
            if len(found) != 1 or found[0].error:
                error = (found and found[-1].error) or DataError("the sample is no longer where it was.")
                error.row = row
                raise error
            samples.append(found[0])
        columns = {member: _in_place(samples, member, ranges) for member in members if member != KEY}
        return columns | member_columns([sample.members for sample in samples], members.keys() & {KEY})

    def is_plain(self, head: bytes) -> bool:
        return head[257:262] == b"ustar"

    def scan_key(self) -> str:
        return f"webdataset 1 {sorted(self.seen)} {self.features is None}"

    def _grouped(
        self,
        archive: Archive,
        wanted: Collection[str] | None,
        search: float = 0,
        stop: int | None = None,
    ) -> Iterator[_Sample]:
        """Samples that lie back to back. One beside damage counts only if it has all the usual members.

        After damage, a header is looked for up to the offset `search`.
        """
        sample = _Sample(archive.position, archive.position, {})
        lost: _Sample | None = None

        def ended(is_sure: bool) -> Iterator[_Sample]:
            is_whole = (is_sure and not lost) or (self.seen and self.seen <= sample.members.keys())
            if lost and not is_whole:
                lost.end = sample.end
            yield from [lost] if lost else ()
            yield from [sample] if sample.members and is_whole else ()

        def is_wanted(name: str) -> bool:
            return wanted is None or _parts(name)[1] in wanted

        while True:
            try:
                for name, data, at, end in archive.members(is_wanted, stop):
                    key, suffix = _parts(name)
                    if not suffix:
                        continue
                    if sample.members and key != sample.members[KEY]:
                        yield from ended(True)
                        sample, lost = _Sample(sample.end, end, {}), None
                    sample.members.setdefault(KEY, key)
                    sample.error = sample.error or self._fault(sample, name, suffix, data)
                    sample.members[suffix], sample.starts[suffix], sample.end = data or b"", at, end
                yield from ended(True)
                return
            except DataError as error:
                if not error.is_damage:
                    raise
                start = sample.end
                if lost or (self.seen and self.seen <= sample.members.keys()):
                    yield from ended(False)
                else:
                    start = sample.start
                lost = _Sample(start, max(archive.position, start), {}, error, is_counted=False)
            if not (search and archive.recover(search)):
                yield lost
                return
            lost.end = archive.next_header
            sample = _Sample(lost.end, lost.end, {})

    def _fault(self, sample: _Sample, name: str, suffix: str, data: bytes | None) -> DataError | None:
        if data is None:
            problem = f"{name!r} is a link or a sparse file, so its content is not here."
            advice = "Write the archive with `tar --dereference --hard-dereference`, and without `--sparse`."
        elif suffix in sample.members:
            problem, advice = f"the sample has {name!r} twice.", "Give each sample a key of its own."
        elif suffix not in self.seen and self.seen and self.features is None:
            problem = f"{name!r} has a suffix that the first samples lack, and so is not in the spec."
            advice = "List the features that you need, or declare it as fl.Feature(spec, default=...)."
        else:
            return None
        return DataError(problem, advice, feature=suffix, offset=sample.start)


def _in_place(samples: Sequence[_Sample], member: str, ranges: RaggedColumn) -> Column:
    """One of the `member_columns`, left where it lies in the samples' bytes."""
    having = [sample for sample in samples if member in sample.starts]
    present = np.array([member in sample.starts for sample in samples])
    spans = np.array(
        [(each.starts[member] - each.start, len(each.members[member])) for each in having], np.int64
    )
    within, sizes = spans.reshape(-1, 2).T.copy()
    strings = RaggedColumn(ranges.values, sizes[:, None], ranges.starts[present] + within)
    return RaggedColumn.of(np.arange(len(having)), present.astype(np.int64), strings)


@functools.lru_cache(16)  # Each name is asked for twice in a row.
def _parts(name: str) -> tuple[bytes, str]:
    """A member's key and suffix. The suffix is empty for metadata and for hidden files, as macOS adds."""
    base = name.rfind("/") + 1
    top = name.partition("/")[0]
    if (dot := name.find(".", base)) <= base or (top.startswith("__") and top.endswith("__")):
        return b"", ""
    return name[:dot].encode(errors="surrogateescape"), name[dot + 1 :].lower()


def _check_neighbours(samples: Sequence[Sample], file: File) -> None:
    earlier: dict[bytes, Sample] = {}
    for sample in samples:
        if (other := earlier.setdefault(sample[KEY], sample)).keys() & sample.keys() == {KEY}:
            key = sample[KEY].decode(errors="replace")
            first, second = (f"{key}.{max(each.keys() - {KEY})}" for each in (other, sample))
            problem = f"{first!r} and {second!r} lie apart in the archive, so they do not make one sample."
            raise DataError(problem, "Write it with `tar --sort=name`.", path=file.path)
