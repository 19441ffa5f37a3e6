"""CSV as a `Format`. pyarrow cuts the rows into cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedline.core.errors import DataError
from feedline.core.failures import attempt
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.formats.arrow.kinds import Kind
from feedline.formats.arrow.partitions import Partitioned
from feedline.formats.arrow.schema import Schema, check_named, is_asked
from feedline.formats.arrow.values import Values
from feedline.formats.format import Columns
from feedline.formats.text import CSV, header
from feedline.formats.text.cells import TEXT, Cells, Sample, is_missing, is_number, type_for
from feedline.formats.text.content import Content, shown, strings
from feedline.formats.text.cutting import Records
from feedline.formats.text.header import Header
from feedline.formats.text.lines import Lines
from feedline.storage.file import File

_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)


@dataclass(frozen=True, eq=False, kw_only=True)
class Csv(Partitioned, Lines):
    """Its fields are the arguments of `fl.read_csv`."""

    delimiter: str | None = None
    quote: str | None = '"'
    decimal: str | None = None
    header: int | None = None
    skip_first: int | None = None
    skip_last: int | None = None

    suffixes = CSV
    decoder = None  # type: ignore[assignment]  # Each file has a header of its own.

    def layout(self, content: Content) -> Header:
        found = header.read_header(content, self.header, self.delimiter, self.quote)
        if self.skip_first and (rows := content.peek(found.grammar, self.skip_first)).rows:
            content.drop(rows.stops[: self.skip_first][-1])
        return replace(found, spared=self.skip_last or 0)

    def scan_key(self) -> str:
        options = self.delimiter, self.quote, self.header, self.skip_first, self.skip_last
        return f"{super().scan_key()} {options}"

    def for_files(self, files: Sequence[File]) -> Self:
        samples: dict[str, Sample] = {}
        firsts: dict[str, tuple[Header, dict[str, str]]] = {}
        tops: dict[str, Header] = {}
        for file, top, records in self.samples(files):
            tops[file.path] = top
            for name in filter(None, top.names):
                samples.setdefault(name, Sample(name, self._decimal(top)))
            tables, failed = attempt(lambda rows: _split(top, records.take(rows)), records.rows, go_on=True)  # noqa: B023
            if len(failed) > records.rows / 2:
                raise _placed(failed[min(failed)], file)
            for table in tables:
                if file.path not in firsts:
                    firsts[file.path] = top, {n: c[0].as_py() for n, c in zip(top.names, table, strict=True)}
                for number, (name, cells) in enumerate(zip(top.names, table, strict=True)):
                    if name and is_asked((name,), self.features):
                        samples[name].see(cells, file.path)
                    elif name:  # Enough to tell a row of units by.
                        samples[name].see(cells[:100], file.path)
                    elif pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py():
                        problem = f"column {number + 1} has values, but no name."
                        raise _placed(DataError(problem, header.ADVICE), file)
        format = self.partitioned(files, samples)
        check_named(self.text, [*samples, *format.partitions.kinds])
        kinds = {name: sample.kind() for name, sample in samples.items()}
        for path, (_, cells) in firsts.items() if self.skip_first is None else ():
            _refuse_units({name: cell for name, cell in cells.items() if name}, samples, path)
        for name in kinds:
            if feature := (self.features or {}).get(name):
                kinds[name] = Kind(type_for(Spec(feature.spec)))
            elif name in self.text:
                kinds[name] = Kind(TEXT)
            kinds[name] = kinds[name].with_gaps(
                any(top.names and name not in top.names for top in tops.values())
            )
        return replace(
            format, schema=Schema(Kind(fields={**kinds, **format.partitions.kinds}), self.features)
        )

    def columns(self, layout: Header, records: Records, names: Sequence[str]) -> Columns:
        if not names:
            return {}
        own = pa.schema((name, pa.null()) for name in layout.names if name)
        self.check(self.partitions.added_to(own), names)
        used = [name for name in names if name in layout.names]
        arrays = dict(zip(used, _split(layout, records, used), strict=False))
        others = self.partitions.arrays(layout.path, names, records.rows)
        return {
            name: Cells(arrays[name], self._decimal(layout))
            if name in arrays
            else Values(others.get(name, pa.nulls(records.rows)))
            for name in names
        }

    def pieces(
        self, layout: Header, records: Records, names: Sequence[str], is_last: bool
    ) -> Iterator[tuple[slice, Columns | DataError]]:
        odd = dict(self._odd_rows(layout, records, is_last))
        # What is wrong with the header is no row's fault.
        self.columns(layout, records.take(slice(0)), names)

        def run(rows: slice) -> tuple[slice, Columns | DataError]:
            return rows, self.columns(layout, records.take(rows), names)

        start = 0
        for stop in [*sorted(odd), records.rows]:
            shifted = lambda rows: run(slice(start + rows.start, start + rows.stop))  # noqa: B023, E731
            runs, failed = attempt(shifted, stop - start, go_on=True)
            runs += [(slice(start + row, start + row + 1), error) for row, error in failed.items()]
            yield from sorted(runs, key=lambda each: each[0].start)
            if stop in odd:
                yield slice(stop, stop + 1), odd[stop]
            start = stop + 1

    def _decimal(self, top: Header) -> str | None:
        """Semicolons come from places where 1.234 may well be a thousand and more."""
        return self.decimal or (None if top.delimiter == ";" else ".")

    def _odd_rows(self, top: Header, records: Records, is_last: bool) -> Iterator[tuple[int, DataError]]:
        """Those that pyarrow would take for data."""
        for row in np.flatnonzero(records.misquoted).tolist():
            lines = counted(len(records.text(row).splitlines()), "line")
            problem = (
                f"a quote is never closed, or closed within a cell, in {lines}: {shown(records.text(row))}"
            )
            yield (
                row,
                DataError(problem, "Write a quote within quotes twice. If none is special, pass quote=None."),
            )
        alike = np.flatnonzero(records.stops - records.starts == len(top.text))
        for at, byte in enumerate(top.text[:32]):
            alike = alike[records.data[records.starts[alike] + at] == byte]
        for row in alike.tolist():
            if len(top.names) > 1 and records.text(row) == top.text:
                yield row, DataError("the header is repeated here.", "Remove that row.")
        if is_last and self.skip_last is None:
            last = records.text(records.rows - 1)
            cells = [cell.strip('" \t') for cell in last.decode(errors="replace").split(top.delimiter)]
            if _TOTAL.fullmatch(next(filter(None, cells), "")) and any(map(is_number, cells)):
                advice = "To leave it out, pass skip_last=1. If it is data, pass skip_last=0."
                yield records.rows - 1, DataError(f"the last row looks like a total: {shown(last)}", advice)


def _split(top: Header, records: Records, names: Sequence[str] | None = None) -> list[Any]:
    """The cells of those columns, or of all. An error has the row."""
    keys = [str(number) for number in range(len(top.names))]
    used = keys if names is None else [keys[top.names.index(name)] for name in names] or keys[:1]
    if not records.rows:
        return [pa.array([], pa.string()) for _ in used]
    lines = strings(records.column())
    # pyarrow would drop a byte-order mark from the first row, so an empty line stands before it.
    lines = pa.concat_arrays([blank := pa.array([""], lines.type), lines, blank])
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", lines.type))
    odd, data, quote = [], text[0].as_buffer(), top.grammar.quote
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=keys),
            pyarrow.csv.ParseOptions(
                delimiter=top.delimiter,
                quote_char=quote >= 0 and chr(quote),
                newlines_in_values=True,
                invalid_row_handler=lambda row: odd.append(row) or "error",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(used, pa.string()), include_columns=used
            ),
        )
    except pa.ArrowInvalid:
        if not odd:
            raise
        raise DataError(
            f"the header has {counted(len(keys), 'cell')}, but this row has {odd[0].actual_columns}: "
            + shown(odd[0].text),
            f"Quote the cells that hold {top.delimiter!r}, or pass another delimiter=.\n{header.ADVICE}",
            row=min(max((odd[0].number or 1) - 1, 0), records.rows - 1),
        ) from None
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]
    return [pc.utf8_trim_whitespace(each) for each in columns] if top.is_spaced else columns


def _refuse_units(first: dict[str, str], samples: dict[str, Sample], path: str) -> None:
    """Raise if the first row has no number where the others have, but words."""
    numeric = [
        cell
        for name, cell in first.items()
        if (counts := samples[name].counts)["text"] <= sum(counts[k] for k in ("integer", "long", "real")) > 0
        and not samples[name].has_codes
    ]
    words = [cell for cell in numeric if not is_missing(cell)]
    filled = [cell for cell in map(str.strip, first.values()) if cell]
    if numeric and all(re.fullmatch(r"[-–%]|\(\D*\)|\[\D*\]", cell) for cell in filled) and len(first) > 1:
        words = filled  # Nothing but signs for "no unit".
    if words and not any(map(is_number, words)):
        raise DataError(
            f"the first row looks like units or a second header: it has {shown(words[0])} above numbers.",
            "To leave it out, pass skip_first=1. If it is data, pass skip_first=0.",
            path=path,
            record=0,
        )


def _placed(error: DataError, file: File) -> DataError:
    error.path, error.row = file.path, None
    return error
