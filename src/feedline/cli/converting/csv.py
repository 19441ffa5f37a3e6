"""CSV files, which Arrow cuts into cells. One pass settles each column's type, and a second converts."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedline.cli.converting import BATCH_BYTES, Reading, Source, arrow
from feedline.cli.converting.cells import Cells
from feedline.core.errors import DataError
from feedline.core.text import counted

_DELIMITERS = ",;\t|"
_LINES = 50  # After the header, to tell the delimiter by.
_HEADER_ADVICE = (
    "If the names are in another line, such as below a title, pass --header LINE (0 for no names)."
)


def read(paths: list[str], reading: Reading) -> Source:
    files = [_File.of(path, reading) for path in paths]
    names = files[0].names
    reading.check_names(names)
    columns = [Cells(name, reading.decimal, files[0].delimiter) for name in names]
    typed = {n: each for n, each in enumerate(columns) if each.name not in reading.text + reading.drop}
    rows = 0
    for file in files:
        if file.names != names:
            raise DataError(
                f"this file has the columns {file.names}, but the first has {names}.", path=file.path
            )
        for numbers, cells in file.blocks():
            rows += len(numbers)
            for number, column in typed.items():
                column.see(cells[number], numbers, file.path)
    for number, column in typed.items():
        if not column.name and set(column.counts) - {"missing"}:
            raise DataError(f"column {number + 1} has values, but no name.", _HEADER_ADVICE, path=paths[0])
    notes = {column.name: note for column in typed.values() if (note := column.settle())}
    batches = (
        pa.record_batch({each.name: each.convert(cells[n]) for n, each in enumerate(columns) if each.name})
        for file in files
        for _, cells in file.blocks()
    )
    return arrow.source(rows, batches, reading, notes)


@dataclass(frozen=True)
class _File:
    path: str
    encoding: str
    delimiter: str
    names: list[str]
    skipped: int  # The lines above the data.
    is_spaced: bool  # Whether spaces around the cells are only there to be easy on the eye.

    @classmethod
    def of(cls, path: str, reading: Reading) -> "_File":
        above = max((reading.header or 1) - 1, 0)
        with arrow.opened_text(path, reading.encoding) as file:
            lines = list(itertools.islice(file, above, above + _LINES))
        blank = len(list(itertools.takewhile(lambda line: not line.strip(f"{_DELIMITERS} \r\n"), lines)))
        if not (lines := lines[blank:]):
            raise DataError("this file has no header and no rows.", path=path)
        delimiter = reading.delimiter or _delimiter(lines)
        try:
            cells = next(parser := csv.reader(lines, delimiter=delimiter))
        except csv.Error as error:
            raise DataError(f"cannot read the header: {error}.", _HEADER_ADVICE, path=path) from None
        if reading.header == 0:
            return cls(
                path,
                reading.encoding,
                delimiter,
                [f"column_{n + 1}" for n in range(len(cells))],
                blank,
                False,
            )
        names = [cell.strip() for cell in cells]
        if len(names) > 1 and not names[0] and all(names[1:]) and "index" not in names:
            names[0] = "index"  # As pandas and R write it.
        _check_header(names, above + blank + 1, reading.header is None, path)
        is_spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        return cls(path, reading.encoding, delimiter, names, above + blank + parser.line_num, is_spaced)

    def blocks(self) -> Iterator[tuple[Any, list[Any]]]:
        """The rows that are not empty: their numbers, as a spreadsheet has them, and each column's cells."""
        done, last = self.skipped, ""
        for batch in self._batches():
            trimmed = [pc.utf8_trim_whitespace(cells) for cells in batch.columns]
            filled = functools.reduce(pc.or_, (pc.not_equal(cells, "") for cells in trimmed))
            numbers = pa.array(np.arange(len(batch)) + done + 1)
            yield (
                numbers.filter(filled),
                [each.filter(filled) for each in (trimmed if self.is_spaced else batch.columns)],
            )
            done, last = done + len(batch), batch.columns[-1][-1].as_py() if len(batch) else last
        if last.endswith(("\n", "\r")) and self._ends_in_quotes():
            raise DataError(f"a quote in row {done:,} is never closed: {last!r:.60}", path=self.path)

    def _ends_in_quotes(self) -> bool:
        with arrow.opened_text(self.path, self.encoding) as file:
            return sum(line.count('"') for line in file) % 2 == 1

    def _batches(self) -> Iterator[pa.RecordBatch]:
        odd = []

        def on_odd_row(row: Any) -> str:
            if not row.text.strip(f"{self.delimiter} \t"):
                return "skip"
            odd.append(row)
            return "error"

        keys = [str(number) for number in range(len(self.names))]
        with arrow.opened_text(self.path, self.encoding) as file:
            if not any(itertools.islice(file, self.skipped, self.skipped + 1)):
                return
            try:
                yield from pyarrow.csv.open_csv(
                    self.path,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,  # So that it knows the number of a bad row.
                        block_size=BATCH_BYTES,
                        skip_rows=self.skipped,
                        column_names=keys,
                        encoding=self.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.delimiter,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=on_odd_row,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
                )
            except pa.ArrowInvalid as error:
                if not odd:
                    advice = f"Look for an unclosed quote. A row can have {BATCH_BYTES >> 20} MB at most."
                    raise DataError(f"cannot read this as CSV: {error}", advice, path=self.path) from None
                raise DataError(
                    f"the header has {counted(len(keys), 'cell')}, "
                    f"but row {odd[0].number:,} has {odd[0].actual_columns}:\n"
                    f"  {odd[0].text!r:.80}",
                    f"Quote the cells that hold {self.delimiter!r}, or name another --delimiter.\n"
                    + _HEADER_ADVICE,
                    path=self.path,
                ) from None


def _delimiter(lines: list[str]) -> str:
    """The one that most lines have, and of those, the one that the header has most of."""
    bare = re.sub(r'"[^"]*"', "", "".join(lines)).splitlines() or [""]

    def likelihood(delimiter: str) -> tuple[bool, int]:
        return sum(delimiter in line for line in bare) > len(bare) / 2, bare[0].count(delimiter)

    return max(_DELIMITERS, key=likelihood)


def _check_header(names: list[str], line: int, is_assumed: bool, path: str) -> None:
    named = list(filter(None, names))
    if len(set(named)) < len(named):
        twice = max(named, key=named.count)
        raise DataError(
            f"the header, line {line}, has {twice!r} twice.", f"Rename one. {_HEADER_ADVICE}", path=path
        )
    numbers = [name for name in named if re.fullmatch(r"[-+]?[\d.,]+", name)]
    if is_assumed and numbers and numbers != [str(number) for number in range(max(len(numbers), 2))]:
        raise DataError(
            f"line {line} looks like data, not a header: it has the number {numbers[0]}.",
            f"If it is the header, pass --header {line}. If the file has none, pass --header 0.",
            path=path,
        )
