"""Text as a `Format`: what those of lines, JSON and CSV share, and the plainest of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from feedline.core.column import entries, nest
from feedline.core.errors import DataError
from feedline.formats.arrow.tabular import Keeping, sampled, surveyed
from feedline.formats.format import Block, Columns
from feedline.formats.text import TEXT
from feedline.formats.text.content import Content, strings
from feedline.formats.text.cutting import LINES, Grammar, Records, cut
from feedline.storage import faults
from feedline.storage.file import File
from feedline.storage.threads import NEVER

_SAMPLE, _REMOTE_SAMPLE = 8 << 20, 512 << 10  # Bytes of text, over all files.


@dataclass(frozen=True)
class Layout:
    """How one file is written."""

    grammar: Grammar
    spared: int = field(default=0, kw_only=True)  # Records at its end that are no data.
    path: str = field(default="", kw_only=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lines(Keeping):
    """A place is an offset. Text in another encoding than UTF-8 has none, and is read from its start."""

    encoding: str = "utf-8"

    suffixes = tuple[str, ...](TEXT)
    compressions = ("gzip", "bzip2", "zstd")

    def layout(self, content: Content) -> Any:
        """The file's `Layout`. It drops all that comes before the first record."""
        return Layout(Grammar(LINES))

    def columns(self, layout: Any, records: Records, names: Sequence[str]) -> Columns:
        return {"record": nest(records.column())}

    def pieces(
        self, layout: Any, records: Records, names: Sequence[str], is_last: bool
    ) -> Iterator[tuple[slice, Columns | DataError]]:
        """The run's columns, in parts around any damage."""
        yield slice(0, records.rows), self.columns(layout, records, names)

    def check_end(self, layout: Any, content: Content) -> None:
        """Raise if the file, of which the last is in `content`, shows that it was cut short."""

    def spec(self, file: File) -> Any:
        return "bytes[]"

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        def decode(stored: Columns) -> Columns:
            strings(lines := entries(stored["record"]).packed())
            return {"element": nest(lines)}

        return decode

    def scan(
        self, file: File, place: Any, names: Sequence[str], tolerant: bool
    ) -> Iterator[tuple[Block, Columns | DataError]]:
        layout = self._layout_of(file) if place else None
        with Content(file, self.encoding, place or 0) as content:
            layout = layout or self._begin(file, content)
            for records, end in content.runs(layout.grammar, layout.spared):
                edges = content.offset + np.append(records.starts, end)
                for rows, given in self.pieces(layout, records, names, content.is_ended):
                    start, size = int(edges[rows.start]), int(edges[rows.stop] - edges[rows.start])
                    block = Block(rows.stop - rows.start, size)
                    if self.encoding == "utf-8":
                        block = replace(block, place=start, offsets=edges[rows])
                    if isinstance(given, DataError):
                        given.offset = block.place
                    yield block, given
            self.check_end(layout, content)

    @property
    def take_at(self) -> Any:
        return self._take_at if self.encoding == "utf-8" else None

    def scan_key(self) -> str:
        return f"{type(self).__name__} 1 {self.encoding}"

    def samples(self, files: Sequence[File]) -> Iterable[tuple[File, Any, Records]]:
        """Runs of records from the start of some of the files, each with its file and layout."""
        if self.infer_all:
            return self._all_runs(files)
        share = (_REMOTE_SAMPLE if files[0].stored.is_remote else _SAMPLE) // len(some := sampled(files))

        def sample(file: File) -> list[tuple[Any, Records]]:
            runs: list[tuple[Any, Records]] = []
            most = share * (4 if 0 <= file.size <= share else 1)  # A small one is seen whole, even inflated.
            with Content(file.serving(NEVER, share), self.encoding) as content:
                layout = self._begin(file, content)
                try:
                    for records, end in content.runs(layout.grammar, layout.spared):
                        count = int(records.starts.searchsorted(most - content.offset))
                        runs.append((layout, records.take(slice(max(count, 1)))))
                        if content.offset + end >= most * 0.9:
                            break
                except DataError as error:  # Reading will meet damage in its turn.
                    if not (runs and error.is_damage):
                        raise
            return runs or [(layout, cut(np.empty(0, np.uint8), layout.grammar))]

        return [(file, *run) for file, runs in surveyed(sample, some) for run in runs]

    def _all_runs(self, files: Sequence[File]) -> Iterator[tuple[File, Any, Records]]:
        for file, layout in surveyed(self._layout_of, files):
            yield file, layout, cut(np.empty(0, np.uint8), layout.grammar)  # It may have only a header.
            try:
                with Content(file, self.encoding) as content:
                    self._begin(file, content)
                    for records, _ in content.runs(layout.grammar, layout.spared):
                        yield file, layout, records
            except DataError as error:  # Reading will meet damage in its turn.
                if not error.is_damage:
                    raise

    def _take_at(self, file: File, starts: np.ndarray, sizes: np.ndarray, names: Sequence[str]) -> Columns:
        layout, bounds = self._layout_of(file), np.append(0, sizes.cumsum())
        records = cut(file.gather(starts, sizes).packed().values, layout.grammar, bounds)
        if not np.array_equal(records.starts, bounds[:-1]):
            raise faults.changed(file.path, "its records are not where they were")
        return self.columns(layout, records, names)

    def _begin(self, file: File, content: Content) -> Any:
        content.begin()
        return self.kept.setdefault(("layout", file.path), replace(self.layout(content), path=file.path))

    def _layout_of(self, file: File) -> Any:
        if not (layout := self.kept.get(("layout", file.path))):
            with Content(file.serving(NEVER, 64 << 10), self.encoding) as content:
                layout = self._begin(file, content)
        return layout
